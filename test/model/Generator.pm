# Makes a case from a seed: a graph, and the steps that feed and disturb it.
#
# A stage is only given work whose result the promises determine.  So one that sees its messages
# in no certain order may add them up, but may not fold them into a "trail" that depends on it.

package Generator;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';

our @EXPORT = qw(generate);

# The case being made, and the streams that a further stage can read.
my ($case, @streams);

sub chance { return rand() < $_[0] }
sub pick { return $_[ rand @_ ] }
sub between { return $_[0] + int rand($_[1] - $_[0] + 1) }
sub is_source { return $_[0] =~ /^[ab]$/ }

sub add_stage
{
	my (%stage) = @_;

	$stage{number} = @{ $case->{stages} } + 1;
	$stage{name} //= "c$stage{number}";
	push @{ $case->{stages} }, \%stage;
	return \%stage;
}

# Where the watermark at a message is left to chance, so is the lateness of an earlier child.
sub add_output
{
	my ($stage, %output) = @_;
	my $may_go_back = $stage->{is_source} || $stage->{direct} || $stage->{in_order};
	my $stream = $stage->{name} . ($stage->{outputs} ? 'y' : 'x');

	push @{ $stage->{outputs} },
	  {
		stream => $stream,
		copies => pick([ 1, 1, 1, 1 ], [ 0, 1, 1, 2 ], [ 0, 1, 0, 1 ], [ 1, 0, 3, 0 ]),
		scatter => pick(1, 1, 3),
		shift => pick(0, 0, 7, $may_go_back ? -4 : 0),
		%output
	  };
	push @streams, $stream;
	return $stream;
}

sub add_source
{
	my ($name) = @_;

	push @{ $case->{sources} }, { name => $name, lag => pick(0, 5, 20), finite => chance(0.05) };
	return push @streams, $name if chance(0.7);

	my $stage = add_stage(name => $name, is_source => 1, inputs => [$name], logic => 'map');
	$stage->{mode} = pick('transform', 'swift');
	@$stage{qw(logic keys)} = ('trail', { $name => 'k' })
	  if $stage->{mode} eq 'transform' && chance(0.6);
	$stage->{form} = pick('message', 'message', 'batch', $stage->{keys} ? 'key' : ());
	add_output($stage) for 1 .. pick(1, 1, 2);
	return;
}

# Newer streams are likelier, so that graphs are deep as well as wide.
sub pick_inputs
{
	my ($count) = @_;
	my %seen;

	return grep { !$seen{$_}++ } map { $streams[ @streams * (1 - rand()**2) - 1e-9 ] } 1 .. $count;
}

# A stage with no key or state.  In Swift mode it is fused, unless it reads a source.
sub add_map
{
	my (@inputs) = @_;
	my $stage = add_stage(inputs => \@inputs, logic => 'map');

	$stage->{mode} = pick('swift', 'swift', 'transform');
	$stage->{form} = pick('message', 'message', 'batch', @inputs == 1 ? ('sql', 'none') : ());
	$stage->{spread} = chance(0.2);
	$stage->{fused} =
	  $stage->{mode} eq 'swift' && @inputs == 1 && !is_source($inputs[0]) && !$stage->{spread};
	return $stage;
}

sub add_timers
{
	my ($stage) = @_;

	$stage->{timers} = pick('timer', 'timer', 'timers');
	$stage->{own_time} = chance(0.4);
	return if $stage->{logic} ne 'trail';

	$stage->{delay} = pick(undef, undef, 0, 6);
	$stage->{overdue} = chance(0.3);

	# The end of input cuts a chain of timers short, at a point that no promise fixes.
	$stage->{chains} = chance(0.5) && !grep { $_->{finite} } @{ $case->{sources} };
	return;
}

sub add_keyed
{
	my ($inputs, %options) = @_;
	my $stage = add_stage(inputs => $inputs, in_order => chance(0.45), %options);
	my $has_timers = chance(0.6);

	$stage->{direct} = @$inputs == 1 && is_source($inputs->[0]) && !$stage->{in_order};
	$stage->{mode} = $has_timers ? 'transform' : pick('transform', 'swift');
	$stage->{form} = pick('message', 'message', 'message', 'key', 'batch');

	# A batch may hold messages from after a timer that it sets.
	$stage->{ordered} =
	  ($stage->{direct} || $stage->{in_order}) && ($stage->{form} eq 'message' || !$has_timers);
	$stage->{logic} = $stage->{ordered} && chance(0.8) ? 'trail' : 'sum';
	$stage->{sees_watermark} = $stage->{direct} && $stage->{form} eq 'message';
	$stage->{keys} = { map { $_ => pick('k', 'k', 'k % 3', 'v % 5') } @$inputs } if chance(0.93);
	$stage->{priority} = pick(-1, 1) if @$inputs > 1 && !$stage->{in_order} && chance(0.3);
	add_timers($stage) if $has_timers;
	return $stage;
}

sub add_computation
{
	my @inputs = pick_inputs(pick(1, 1, 1, 2, 2, 3));
	my $stage = chance(0.35) ? add_map(@inputs) : add_keyed(\@inputs);

	$stage->{skips} = chance(0.1);
	add_output($stage);
	add_output($stage, chance(0.3) ? (only_from => pick(@inputs)) : ())
	  if $stage->{form} !~ /sql|none/ && chance(0.3);
	return;
}

# One stage asks, and the next answers it.
sub add_cycle
{
	my ($input) = pick_inputs(1);
	my $answers = 'c' . (@{ $case->{stages} } + 2) . 'x';
	my $asker = add_keyed([ $input, $answers ], in_order => 0);
	my $requests = add_output($asker, only_from => $input);

	add_output(chance(0.5) ? add_map($requests) : add_keyed([$requests], in_order => 0));
	add_output($asker);
	$case->{has_cycle} = 1;
	return;
}

sub add_graph
{
	add_source($_) for chance(0.4) ? ('a', 'b') : 'a';

	# The chunks of a large backfill are logged in any order, which only the rows' ids show.
	add_output(add_stage(inputs => [$_], logic => 'map', mode => 'swift', form => 'message'))
	  for grep { $case->{is_large} && is_source($_) } @{ [@streams] };
	add_computation() for 1 .. between(0, 2);
	add_cycle() if chance(0.15);
	add_computation() for 1 .. pick(1, 1, 2, 3);

	my %is_read = map { $_ => 1 } map { @{ $_->{inputs} } } @{ $case->{stages} };
	my @sunk = grep { !$is_read{$_} || chance(0.15) } @streams;
	$case->{sinks} = { map { ('sink_' . ($_ + 1) => $sunk[$_]) } grep { $_ < 12 } keys @sunk };
	return;
}

# Rows around "now", with many equal times and some far behind, and perhaps a declared watermark.
sub write_step
{
	my ($source, $now, $count) = @_;
	my @items = map {
		+{
			label => sprintf('%s%04d', $source->{name}, ++$case->{rows}),
			k => int($case->{keys} * rand()**2),
			v => between(0, 996),
			at => $now + int(rand(15) - 50 * rand()**8),
		}
	} 1 .. $count;

	splice @items, pick(scalar @items, between(0, scalar @items)), 0,
	  { declared => $now + between(-10, 15) }
	  if chance(0.2);
	return { write => $source->{name}, items => \@items };
}

sub limits_step
{
	my $least = $case->{is_large} ? 50 : 1;

	return {
		limits => {
			max_rows_per_epoch => $least * pick(1, 3, 10, 30, $case->{workers} ? 2 : (1e6, 1e6)),
			cache_size => pick('64kB', '64kB', '200kB', '64MB'),
			max_backlog => $least * pick(1, 8, 40, 1e6),
		}
	};
}

sub partitions_step
{
	my @stages = grep { $_->{spread} || $_->{keys} && !$_->{is_source} } @{ $case->{stages} };

	return @stages ? { partitions => pick(1, 2, 3, 5), of => pick(@stages)->{name} } : ();
}

sub disturbances
{
	return (chance(0.4) ? partitions_step() : (), limits_step(), { run => 1 }) if !$case->{workers};
	return (
		{ sleep => pick(0, 0.005, 0.02, 0.05) },
		pick(
			([ partitions_step() ]) x 4,
			[ limits_step() ],
			[ { workers => between(1, 3) } ],
			([ { terminate => pick(0, 1) } ]) x 2,
			[ { crash => 1 } ],
			[ { pause => 1 }, partitions_step(), { run => 1 }, { start => 1 } ])->@*);
}

sub add_steps
{
	my @live = grep { !$_->{finite} } @{ $case->{sources} };
	my $size = $case->{is_large} ? 600 : $case->{workers} ? 40 : 14;
	my $now = 100;
	my @steps =
	  map { write_step($_, $now, pick(0, 1, 2) * between(1, $size)) } @{ $case->{sources} };

	$_->{backfill} = 1 for @steps;
	push @steps, limits_step(), $case->{workers} ? { start => 1 } : { run => 1 };
	for (1 .. (!@live ? 0 : $case->{is_large} ? 2 : between(3, 8)))
	{
		$now += between(0, 25);
		push @steps, write_step(pick(@live), $now, $case->{is_large} ? $size : between(0, $size));
		push @steps, disturbances() if chance($case->{workers} ? 0.9 : 0.25);
	}

	# Otherwise it ends with timers pending and messages held.  But an overdue timer that waits out
	# a delay keeps the watermark wherever the last epoch left it, so that has to fire.
	push @steps, map { +{ write => $_->{name}, items => [ { declared => $now + 200 } ] } } @live
	  if chance(0.6) || grep { $_->{overdue} && $_->{delay} } @{ $case->{stages} };
	push @steps, disturbances();
	push @steps, { wait => 1 } if $case->{workers};
	$case->{steps} = \@steps;
	return;
}

sub generate
{
	my ($seed) = @_;

	# Neighbouring seeds would begin alike.
	srand $seed * 2654435761 % 2**32;
	@streams = ();
	$case = {
		seed => $seed,
		stages => [],
		workers => $seed % 20 == 0 ? between(1, 3) : 0,
		is_large => chance(0.01),
		keys => pick(2, 6, 40),
		pad => pick(0, 0, 1500),
	};
	add_graph();
	$_->{partitions} = pick(1, 1, 2, 3)
	  for grep { $_->{spread} || $_->{keys} && !$_->{is_source} } @{ $case->{stages} };
	add_steps();
	return $case;
}

1;
