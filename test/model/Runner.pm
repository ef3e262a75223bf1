# Runs a case in flow.
#
# One connection serves all cases, as a new one would spend longer on compiling than on the case.

package Runner;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use FlowTest;
use JSON::PP;

our @EXPORT = qw(run_case script_of disconnect);

my $json = JSON::PP->new->canonical;
my $session;

sub handler_spec
{
	my ($stage) = @_;
	my $state = $stage->{logic} eq 'map' ? undef : "state_$stage->{number}";
	my %handlers = (none => undef, sql => 'split');
	my @flags = qw(is_source timers own_time overdue chains sees_watermark);

	return (
		mode => $stage->{mode},
		outputs => [ map { $_->{stream} } @{ $stage->{outputs} } ],
		state => $state,
		on_message => exists $handlers{ $stage->{form} }
		? $handlers{ $stage->{form} }
		: join('_', 'per', $stage->{form}, $state // ()),
		parameters => {
			%$stage{ qw(name logic outputs), grep { $stage->{$_} } @flags },
			defined $stage->{delay} ? %$stage{delay} : ()
		});
}

sub add_computation
{
	my ($spec, $stage) = @_;
	my ($name, $inputs, $keys) = @$stage{qw(name inputs keys)};

	$spec->{computations}{$name} = {
		handler_spec($stage),
		inputs => $inputs,
		group_by => $keys && [ $keys->{ $inputs->[0] } ],
		in_order => $stage->{in_order} ? \1 : \0,
		partitions => $stage->{partitions},
		skip_if => $stage->{skips} ? 'v % 6 = 0' : undef,
		on_timer => $stage->{timers} && "per_$stage->{timers}_state_$stage->{number}",
	};
	$spec->{inputs}{$name}{$_} =
	  { group_by => $keys && [ $keys->{$_} ], priority => $stage->{priority} }
	  for @$inputs[ 1 .. $#$inputs ];
	$spec->{timer_streams}{$name}{delayed} = { delay => "$stage->{delay} s" }
	  if defined $stage->{delay};
	return;
}

sub spec_of
{
	my ($case) = @_;
	my %spec = (workers => $case->{workers} || 1);

	$spec{sources}{ $_->{name} } = {
		from_table => $_->{name},
		event_time => 'at',
		out_of_orderness => "$_->{lag} s",
		finite => $_->{finite} ? \1 : \0
	  }
	  for @{ $case->{sources} };
	$spec{sinks}{$_} = { stream => $case->{sinks}{$_}, to_table => $_ }
	  for keys %{ $case->{sinks} };

	for my $stage (@{ $case->{stages} })
	{
		my $source = $spec{sources}{ $stage->{name} };

		$spec{streams}{ $_->{stream} } =
		  { row_type => 'message', depends_on => $_->{only_from} && [ $_->{only_from} ] }
		  for @{ $stage->{outputs} };
		add_computation(\%spec, $stage) if !$source;
		%$source = (%$source, handler_spec($stage), partition_by => $stage->{keys} && ['k'])
		  if $source;
	}
	return $json->encode(\%spec) =~ s/"\w+":null,|,"\w+":null//gr;
}

sub write_sql
{
	my ($case, $step) = @_;
	my @statements;

	for my $item (@{ $step->{items} })
	{
		if (!$item->{label})
		{
			push @statements,
			  "SELECT flow.advance_watermark('p', '$step->{write}', t($item->{declared}))";
			next;
		}
		push @statements, [] if !ref $statements[-1];
		push @{ $statements[-1] }, "('$item->{label}', $item->{k}, $item->{v}, $item->{at})";
	}

	my $insert = "INSERT INTO $step->{write} SELECT label, k, v, t(at), repeat('x', $case->{pad})";
	return 'BEGIN',
	  (map { ref $_ ? "$insert FROM (VALUES " . join(', ', @$_) . ') r (label, k, v, at)' : $_ }
		  @statements), 'COMMIT';
}

sub limits_sql
{
	my ($case, $limits) = @_;
	my @names = sort keys %$limits;

	return map { "SET flow.$_ = '$limits->{$_}'" } @names if !$case->{workers};
	return (map { ("RESET flow.$_", "ALTER SYSTEM SET flow.$_ = '$limits->{$_}'") } @names),
	  'SELECT pg_reload_conf()';
}

sub step_sql
{
	my ($case, $step) = @_;

	return write_sql($case, $step) if $step->{write};
	return limits_sql($case, $step->{limits}) if $step->{limits};
	return "SELECT flow.configure('p', '{\"partitions\": $step->{partitions}}', '$step->{of}')"
	  if $step->{partitions};
	return "SELECT flow.configure('p', '{\"workers\": $step->{workers}}')" if $step->{workers};
	return "SELECT pg_sleep($step->{sleep})" if defined $step->{sleep};
	return
		"SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
	  . " WHERE backend_type = 'flow worker' ORDER BY pid LIMIT "
	  . ($step->{terminate} ? 'ALL' : 1)
	  if defined $step->{terminate};
	return "CALL flow.wait('p', timeout => '30 s')" if $step->{wait};
	return '-- crash' if $step->{crash};
	return map { "SELECT flow.${_}_pipeline('p')" } grep { $step->{$_} } qw(start pause run);
}

sub tables_of
{
	my ($case) = @_;

	return [ map { "state_$_->{number}" } grep { $_->{logic} ne 'map' } @{ $case->{stages} } ],
	  [ sort keys %{ $case->{sinks} } ];
}

# The case as a script for psql, which needs only handlers.sql.
sub script_of
{
	my ($case) = @_;

	return join '', map { "$_;\n" } "SELECT flow.drop_pipeline('p', if_exists => true)",
	  'TRUNCATE a, b', (map { "DELETE FROM $_" } 'calls', map { @$_ } tables_of($case)),
	  "SELECT flow.create_pipeline('p')", "SELECT flow.set_spec('p', '" . spec_of($case) . "')",
	  map { step_sql($case, $_) } @{ $case->{steps} };
}

sub disconnect
{
	$session->{run}->kill_kill if $session;
	undef $session;
	return;
}

sub execute
{
	my ($script) = @_;

	if (!$session)
	{
		await('SELECT true');
		$session = open_session("SET client_min_messages = error; SET statement_timeout = '40 s'");
		$session->set_query_timer_restart;
	}

	my $output = eval { $session->query($script) };
	return $output if defined $output;

	my $error = $session->{stderr} || $@;
	disconnect();
	die $error;
}

# Returns the lines of outcome() in handlers.sql, by heading.
sub run_case
{
	my ($case) = @_;
	my @parts = split /^-- crash;\n/m, script_of($case), -1;
	my $tables = join ', ', map { "'{" . join(',', @$_) . "}'" } tables_of($case);
	my %outcome;

	while (@parts > 1)
	{
		execute(shift @parts);
		disconnect();
		crash();
	}
	for (split /\n/, execute("$parts[0] SELECT * FROM outcome($tables)"))
	{
		push @{ $outcome{$1} }, $2 if /^(.+)\|(.*)$/;
	}
	return \%outcome;
}

1;
