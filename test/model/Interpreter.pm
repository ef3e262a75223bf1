# What a case should give, worked out one stage at a time over whole streams.
#
# It knows nothing of epochs, partitions, caches or crashes, and passes over the steps that
# concern them.  Times are in seconds.
#
# A message's "lanes" name the groups within which it must keep its place.  Messages share one
# if their keys were equal at every hop since the last stage whose order is certain.

package Interpreter;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use List::Util qw(max min);

our @EXPORT = qw(interpret);

my $infinity = 9**9**9;

# The microseconds from PostgreSQL's epoch to time 0.
my $time_zero = 653_315_200_000_000;

my ($case, $given, %streams, %expected);

sub expect
{
	my ($heading, $lanes, @words) = @_;

	push @{ $expected{$heading} }, { line => join(' ', @words), lanes => $lanes };
	return;
}

sub source_row
{
	my ($item, $step, $source) = @_;

	return {
		%$item,
		pad => $case->{pad},
		origin => $given->{ $item->{label} } // 0,
		path => [],
		lanes => [ $source->{name}, $step->{backfill} ? () : 'live' ],
	};
}

# The source's transactions, each a list of rows and declared watermarks.  The first is the backfill.
sub transactions
{
	my ($source) = @_;
	my @transactions;

	for my $step (grep { ($_->{write} // '') eq $source->{name} } @{ $case->{steps} })
	{
		my @items = @{ $step->{items} };

		# A watermark that is declared before the first start follows the backfill.
		@items = ((grep { $_->{label} } @items), (grep { !$_->{label} } @items))
		  if $step->{backfill};
		push @transactions, [ map { $_->{label} ? source_row($_, $step, $source) : $_ } @items ];
	}
	push @{ $transactions[0] }, { declared => $infinity } if $source->{finite};
	return @transactions;
}

sub read_source
{
	my ($source) = @_;
	my ($backfill, @live) = transactions($source);
	my ($watermark, $newest, @messages) = (-$infinity, -$infinity);

	@$backfill = sort { ($a->{origin} // 0) <=> ($b->{origin} // 0) } @$backfill
	  if $case->{is_large};
	@$backfill = sort { ($a->{at} // $infinity) <=> ($b->{at} // $infinity) } @$backfill;
	for my $items ($backfill, @live)
	{
		while (my $item = shift @$items)
		{
			$watermark = max($watermark, $item->{declared} // ());
			next if !$item->{label};

			my $least_unread = min(map { $_->{at} // () } $item, @$items);
			$newest = max($newest, $item->{at});
			$watermark = max($watermark, min($newest - $source->{lag}, $least_unread));
			push @messages, { %$item, watermark => $watermark, late => $item->{at} < $watermark };
		}
		$watermark = max($watermark, $newest - $source->{lag});
	}
	$streams{ $source->{name} } = { messages => \@messages, watermark => $watermark };
	return;
}

# A "call" is a message or timer at a stage, with its input, key and lanes there.
sub emit
{
	my ($run, $call, $stream, $child, $suffix) = @_;
	my $step = ($call->{port} ? "$call->{port}." : '') . ($suffix // $call->{emitted}++);

	push @{ $streams{$stream}{messages} },
	  {
		%$child{qw(label k v at pad)},
		origin => $call->{origin},
		path => [ @{ $call->{path} }, $step ],
		late => $call->{late} || $child->{at} < $call->{on_time_from},
		lanes => [ map { "$_ $stream" } @{ $call->{lanes} } ],
	  };
	return;
}

sub send_children
{
	my ($run, $call, $v) = @_;
	my $outputs = $run->{stage}{outputs};

	for my $place (keys @$outputs)
	{
		my $output = $outputs->[$place];

		next if ($output->{only_from} // $call->{input}) ne $call->{input};
		for my $copy (1 .. $output->{copies}[ $v % 4 ])
		{
			my %child = (
				label => "$call->{label}/$call->{input}.$copy",
				k => $call->{k} + ($v + $copy) % $output->{scatter},
				v => ($v * 7 + $copy + $place) % 997,
				pad => $call->{pad});

			$child{at} = $call->{at} + $output->{shift} * ($child{v} % 2);
			$run->{newest} = max($run->{newest}, $child{at});
			emit($run, $call, $output->{stream}, \%child, $child{v} % 5 ? undef : "=$place-$copy")
			  if $child{v} % 13;
		}
	}
	return;
}

sub add_timer
{
	my ($run, $call, $stream, $at, $event_time) = @_;
	my $timer = $run->{timers}{ $call->{key} }{"$stream $at"} //= {
		stream => $stream,
		trigger_time => $at,
		due => $at + ($stream eq 'delayed' ? $run->{stage}{delay} : 0),
		at => $infinity
	};

	$event_time = $at if !$run->{stage}{own_time};
	return if $event_time >= $timer->{at};
	$timer->{at} = $event_time;
	$timer->{on_time_from} = max($event_time, $call->{on_time_from});
	$timer->{late} = $event_time < $timer->{on_time_from};
	return;
}

sub change_timers
{
	my ($run, $call, $choice, $now) = @_;
	my $stream = defined $run->{stage}{delay} && $choice % 2 == 0 ? 'delayed' : 'timers';
	my $timers = $run->{timers}{ $call->{key} } //= {};

	delete @$timers{ grep { /^$stream / } keys %$timers } if $choice % 5 >= 2;
	add_timer($run, $call, $stream, $now + 1 + $choice % 23, $now) if $choice % 5 < 4;
	return;
}

sub state_of
{
	my ($run, $call) = @_;

	return $run->{states}{ $call->{key} } //= { calls => 0, total => 0, windows => {} };
}

sub id_of
{
	my ($call) = @_;

	return join '/', "$call->{input}:$call->{origin}", @{ $call->{path} };
}

sub on_message
{
	my ($run, $call) = @_;
	my ($stage, $state) = ($run->{stage}, state_of($run, $call));
	my $is_trail = $stage->{logic} eq 'trail';
	my $window_end = $call->{at} - $call->{at} % 10 + 10;

	expect(
		"calls of $stage->{name}",
		$call->{lanes},
		@$call{qw(key label)},
		id_of($call),
		@$call{qw(k v pad at)},
		$call->{late} ? 'late' : (),
		$is_trail ? "total=$state->{total}" : (),
		$stage->{sees_watermark} ? "watermark=$call->{watermark}" : ());

	$state->{calls}++;
	$state->{total} =
	  $is_trail ? ($state->{total} * 31 + $call->{v}) % 10007 : $state->{total} + $call->{v};
	send_children($run, $call, $is_trail ? $state->{total} : $call->{v});

	if ($stage->{timers} && $is_trail && ($stage->{overdue} || !$call->{late}))
	{
		change_timers($run, $call, $state->{total}, $call->{at});
	}
	elsif ($stage->{timers} && !$call->{late})
	{
		$state->{windows}{$window_end} += $call->{v};
		add_timer($run, $call, 'timers', $window_end, $call->{at});
	}
	delete $run->{states}{ $call->{key} } if $is_trail && $state->{total} % 7 == 0;
	return;
}

sub on_timer
{
	my ($run, $call) = @_;
	my ($stage, $state) = ($run->{stage}, state_of($run, $call));
	my $is_trail = $stage->{logic} eq 'trail';
	my $now = $call->{trigger_time};

	$state->{calls}++;
	$state->{total} = ($state->{total} * 31 + $now) % 10007 if $is_trail;
	my $v = $is_trail ? $state->{total} : delete $state->{windows}{$now};

	expect("calls of $stage->{name}",
		$call->{lanes}, @$call{qw(key label)}, id_of($call), $v, $call->{at},
		$call->{late} ? 'late' : ());
	send_children($run, $call, $v);
	change_timers($run, $call, $state->{total}, $now) if $stage->{chains} && $v % 3 == 0;
	delete $run->{states}{ $call->{key} } if $is_trail && $state->{total} % 7 == 0;
	return;
}

sub fire_timers
{
	my ($run, $key, $clock) = @_;
	my ($stage, $timers) = ($run->{stage}, $run->{timers}{$key} //= {});

	while (
		my ($timer) =
		sort { $a->{due} <=> $b->{due} || $b->{stream} cmp $a->{stream} }
		grep { $_->{due} <= $clock } values %$timers)
	{
		delete $timers->{"$timer->{stream} $timer->{trigger_time}"};
		on_timer(
			$run,
			{
				%$timer,
				input => $timer->{stream},
				port => @{ $stage->{inputs} } + ($timer->{stream} eq 'delayed'),
				key => $key,
				label => "$stage->{name}\@$key\@$timer->{trigger_time}",
				k => $key eq '-' ? 0 : $key,
				pad => 0,
				origin => $time_zero + $timer->{trigger_time} * 1_000_000,
				path => [ $given->{"key $key"} // '?' ],
				lanes => [ "$stage->{name}=$key" . ($stage->{ordered} ? '' : ' timers') ],
			});
	}
	return;
}

sub call_for
{
	my ($stage, $port, $message) = @_;
	my $input = $stage->{inputs}[$port];
	my ($column, $modulus) = split / % /, $stage->{keys} ? $stage->{keys}{$input} : '';
	my $key = $column ? $message->{$column} % ($modulus // 1e9) : '-';
	my @lanes = grep { !($stage->{priority} && $_ eq 'live') } @{ $message->{lanes} };

	@lanes = ("$input $message->{label}") if $stage->{spread};
	@lanes = map { "$_ $stage->{name}=$key" } @lanes;
	@lanes = ("$stage->{name}=$key") if $stage->{ordered} || $stage->{in_order};
	return {
		%$message,
		input => $input,
		port => $port,
		key => $key,
		lanes => \@lanes,
		on_time_from => $stage->{direct} ? $message->{watermark} : $message->{at},
	};
}

sub compare_paths
{
	my ($left, $right) = @_;

	for my $i (0 .. min($#$left, $#$right))
	{
		my $order = length $left->[$i] <=> length $right->[$i] || $left->[$i] cmp $right->[$i];
		return $order if $order;
	}
	return @$left <=> @$right;
}

# The messages that in_order lets through by the watermark, in its order.
sub in_order
{
	my ($stage, $watermark, @calls) = @_;

	expect("dead letters of $stage->{name}", [], @$_{qw(key label)}, id_of($_))
	  for grep { $_->{late} } @calls;
	@calls = sort {
			 $a->{at} <=> $b->{at}
		  || $a->{port} <=> $b->{port}
		  || $a->{origin} <=> $b->{origin}
		  || compare_paths($a->{path}, $b->{path})
	} grep { !$_->{late} && $_->{at} < $watermark } @calls;
	return @calls;
}

# One of the orders that the messages may come in: the sources' live rows go as they were committed.
sub calls_for
{
	my ($stage) = @_;
	my (@live, @others);

	for my $port (keys @{ $stage->{inputs} })
	{
		for my $message (@{ $streams{ $stage->{inputs}[$port] }{messages} })
		{
			next if $stage->{skips} && $message->{v} % 6 == 0;
			push @{ $message->{lanes}[-1] eq 'live' ? \@live : \@others },
			  call_for($stage, $port, $message);
		}
	}
	return @others, sort { substr($a->{label}, 1) <=> substr($b->{label}, 1) } @live;
}

sub deliver
{
	my ($run, $call) = @_;
	my $stage = $run->{stage};
	my $stream = $stage->{outputs}[0]{stream};

	return emit($run, $call, $stream, $call) if $stage->{form} eq 'none';
	return on_message($run, $call) if $stage->{form} ne 'sql';
	emit($run, $call, $stream,
		{ %$call, label => "$call->{label}/$_", k => $call->{k} + $_, v => $call->{v} + $_ })
	  for 1 .. $call->{v} % 3;
	return;
}

sub run_computation
{
	my ($run) = @_;
	my $stage = $run->{stage};
	my $watermark = min(map { $streams{$_}{watermark} // -$infinity } @{ $stage->{inputs} });
	my @calls = calls_for($stage);

	# With no certain order, it makes no difference to fire all timers at the end.
	for my $call ($stage->{in_order} ? in_order($stage, $watermark, @calls) : @calls)
	{
		fire_timers($run, $call->{key}, $call->{on_time_from}) if $stage->{ordered};
		deliver($run, $call);
	}
	fire_timers($run, $_, $watermark) for sort keys %{ $run->{timers} };

	my @pending = map { values %$_ } values %{ $run->{timers} };
	for my $output (@{ $stage->{outputs} })
	{
		$streams{ $output->{stream} }{watermark} =
		   !$output->{only_from} ? min($watermark, map { $_->{on_time_from} } @pending)
		  : $stage->{in_order} ? $watermark
		  : $streams{ $output->{only_from} }{watermark};
	}
	expect("watermark of $stage->{name}", [], $watermark =~ s/Inf/Infinity/r) if !$stage->{fused};
	return;
}

# Its event times are those of the rows that it emits.
sub run_source_handler
{
	my ($run, $source) = @_;
	my $watermark = -$infinity;

	for my $items (transactions($source))
	{
		for my $item (@$items)
		{
			$watermark = max($watermark, $item->{declared} // ());
			on_message($run, { %{ call_for($run->{stage}, 0, $item) }, on_time_from => $watermark })
			  if $item->{label};
		}
		$watermark = max($watermark, $run->{newest} - $source->{lag});
	}
	$streams{ $_->{stream} }{watermark} = $watermark for @{ $run->{stage}{outputs} };
	return;
}

sub run_stage
{
	my ($stage) = @_;
	my ($name, $table) = ($stage->{name}, "state_$stage->{number}");
	my ($source) = grep { $_->{name} eq $name } @{ $case->{sources} };
	my $run = { stage => $stage, states => {}, timers => {}, newest => -$infinity };

	$streams{ $_->{stream} } = { messages => [] } for @{ $stage->{outputs} };
	delete @expected{ headings_of($stage) };
	$source ? run_source_handler($run, $source) : run_computation($run);

	while (my ($key, $timers) = each %{ $run->{timers} })
	{
		expect("timers of $name", [], $key, @$_{qw(stream trigger_time at)}) for values %$timers;
	}
	while (my ($key, $state) = each %{ $stage->{logic} eq 'map' ? {} : $run->{states} })
	{
		expect(
			$table, [],
			$key =~ s/-/0/r,
			@$state{qw(calls total)},
			map { "$_=$state->{windows}{$_}" } sort keys %{ $state->{windows} });
	}
	return;
}

sub headings_of
{
	my ($stage) = @_;

	return (map { "$_ of $stage->{name}" } 'watermark', 'dead letters', 'calls', 'timers'),
	  "state_$stage->{number}";
}

# Returns pairs of a heading and its lines, from the sources on.  The second argument has the
# parts of ids that are flow's to choose: the position of each source row, and "key K" for timers.
sub interpret
{
	($case, $given) = @_;
	%streams = %expected = ();
	read_source($_) for @{ $case->{sources} };

	# The first pass leaves out the answers in a cycle, on which its requests do not depend.
	for (0 .. ($case->{has_cycle} // 0))
	{
		run_stage($_) for @{ $case->{stages} };
	}

	my @sinks = sort keys %{ $case->{sinks} };
	for my $sink (@sinks)
	{
		expect($sink, $_->{lanes}, @$_{qw(label k v pad at)})
		  for @{ $streams{ $case->{sinks}{$sink} }{messages} };
	}
	return map { [ $_, $expected{$_} // [] ] } (map { headings_of($_) } @{ $case->{stages} }),
	  @sinks;
}

1;
