# What the tests in test/t share.
#
# Queries go to the node that was started last, or given to use_node().  To reach another database
# or role, localize PGDATABASE or PGUSER.  FLOW_SEED repeats a run's random choices.

package FlowTest;

use strict;
use warnings FATAL => 'all';

use Carp qw(croak);
use Exporter 'import';
use IPC::Run;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(usleep);

our @EXPORT = qw(
  has_cron is_thorough start_node use_node scenario seed random_between
  sql error_of await eventually same_rows open_session spawn finish
  start_writers await_writes stop_writers crash
  define_counts define_sessions end_handler_with add_clicks counts_are_right sessions_are_right
);

my ($node, $seed, $writers, @sessions, @children);
my $scenarios = 0;
my $timeout = $PostgreSQL::Test::Utils::timeout_default;

sub has_cron
{
	my ($share) = run_command([qw(pg_config --sharedir)]);

	return -e "$share/extension/pg_cron.control";
}

# "make check-all" runs the cases that take too long for "make check".
sub is_thorough
{
	return $ENV{FLOW_THOROUGH};
}

# A running node with flow preloaded, and the extension not yet created.
sub start_node
{
	my ($name, $extra_conf) = @_;

	$node = PostgreSQL::Test::Cluster->new($name);
	$node->init;
	$node->append_conf('postgresql.conf', <<~'CONF' . ($extra_conf // ''));
		shared_preload_libraries = flow
		restart_after_crash = on
		log_statement = none
		timezone = UTC
		CONF
	$node->start;
	return $node;
}

sub use_node
{
	($node) = @_;
	return;
}

# A subtest in a new database with the extension.  It also fails if the server logs a fault.
sub scenario
{
	my ($name, $body) = @_;
	my $database = 'scenario_' . ++$scenarios;
	my $log_start = -s $node->logfile;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	sql("CREATE DATABASE $database");
	subtest $name => sub {
		local $ENV{PGDATABASE} = $database;
		eval { sql('CREATE EXTENSION flow'); $body->(); 1 } or fail("died: $@");

		my @faults = grep { /by signal (?!9:)|TRAP:|PANIC:|WARNING: .*(leak|not closed|still)/ }
		  split /\n/, slurp_file($node->logfile, $log_start);
		is("@faults", '', 'the server logs no fault');
	};
	$_->{run}->kill_kill for splice @sessions;
	$_->{run}->kill_kill for splice @children;
	await('SELECT true');
	sql("DROP DATABASE IF EXISTS $database WITH (FORCE)");
	return;
}

sub seed
{
	return $seed if defined $seed;
	$seed = $ENV{FLOW_SEED} // int rand 1e9;
	diag "FLOW_SEED=$seed";
	srand $seed;
	return $seed;
}

sub random_between
{
	my ($least, $greatest) = @_;

	seed();
	return $least + int rand($greatest - $least + 1);
}

sub _psql
{
	my ($query) = @_;
	my ($status, $out, $error) =
	  eval { $node->psql($ENV{PGDATABASE}, $query, timeout => $timeout) };

	# It dies if psql, finding no server, exits before it is given the query.
	return ('', $@) if $@;
	return ($out =~ s/^\n+//r, $status ? $error : '');
}

# Returns the output, less the blank lines that void functions put before it.
sub sql
{
	my ($query) = @_;
	my ($out, $error) = _psql($query);

	croak $error if $error;
	return $out;
}

sub error_of
{
	my ($query) = @_;

	return (_psql("\\set VERBOSITY verbose\n$query"))[1];
}

sub _poll
{
	my ($query, $expected) = @_;
	my $deadline = time + $timeout;
	my ($out, $error) = _psql($query);

	while (($error || $out ne $expected) && time < $deadline)
	{
		usleep(20_000);
		($out, $error) = _psql($query);
	}
	return $error || $out;
}

# Returns when the query gives true.
sub await
{
	my ($query) = @_;
	my $got = _poll($query, 't');

	croak "timed out with '$got' from: $query" if $got ne 't';
	return;
}

# Like is(), for a query that may take a while to give the answer.
sub eventually
{
	my ($query, $expected, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is(_poll($query, $expected), $expected, $name);
}

# The two queries give the same rows, as often, and at least one.
sub same_rows
{
	my ($got, $expected, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is(sql(<<~"SQL"), '', $name);
		WITH got AS ($got), expected AS ($expected)
		(SELECT 'extra ' || d::text FROM (TABLE got EXCEPT ALL TABLE expected) d LIMIT 5)
		UNION ALL
		(SELECT 'missing ' || d::text FROM (TABLE expected EXCEPT ALL TABLE got) d LIMIT 5)
		UNION ALL
		SELECT 'nothing to compare' WHERE NOT EXISTS (TABLE expected)
		SQL
}

# A connection that has run the query, and stays open for query_safe().
sub open_session
{
	my ($query) = @_;

	push @sessions, $node->background_psql($ENV{PGDATABASE});
	$sessions[-1]->query_safe($query);
	return $sessions[-1];
}

sub _start
{
	my @command = @_;
	my $child = { error => '' };

	$child->{run} = IPC::Run::start([ @command, $node->connstr($ENV{PGDATABASE}) ],
		'<', \undef, '>', \my $out, '2>', \$child->{error}, IPC::Run::timeout($timeout));
	push @children, $child;
	return $child;
}

# Begins a statement that is going to wait.  finish() returns its error, if any.
sub spawn
{
	my ($statement) = @_;

	return _start('psql', '--no-psqlrc', '--command', $statement);
}

sub finish
{
	my ($child) = @_;

	$child->{run}->finish;
	return $child->{error};
}

# Three clients insert clicks in all manner of transactions, with disorder of under a minute:
# they stay within the minute after "clock", which moves only between their transactions.
sub start_writers
{
	my $insert = sub {
		"INSERT INTO clicks (user_id, at) SELECT random() * $_[1], at + random() * interval '59 s'"
		  . " FROM clock, generate_series(1, $_[0]);";
	};
	my ($few, $bulk) = ($insert->(':rows', 999), $insert->(9000, 9999));
	my $begin = "\\set rows random(1, 9)\n\\set seed random(0, 999999)\n"
	  . 'BEGIN; LOCK clock IN SHARE MODE; SELECT setseed(:seed / 1e6);';
	my @scripts = (
		[ 300, "$begin $few COMMIT;" ],
		[ 50, "$begin $few ROLLBACK;" ],
		[ 100, "$begin $few SAVEPOINT a; $few ROLLBACK TO a; $few RELEASE a; $few COMMIT;" ],
		[ 1, "$begin $bulk COMMIT;" ],
		[ 1, "$begin $few SAVEPOINT a; $bulk ROLLBACK TO a; COMMIT;" ],
		[ 100, "UPDATE clock SET at = at + interval '1 min';" ]);
	my $log_start = -s $node->logfile;
	my $dir = PostgreSQL::Test::Utils::tempdir;

	append_to_file("$dir/$_", $scripts[$_][1] =~ s/;/;\n/gr) for keys @scripts;
	sql("CREATE TABLE IF NOT EXISTS clock AS SELECT timestamptz '2020-01-01' AS at");
	local $ENV{PGAPPNAME} = 'writer';
	$writers = _start(
		qw(pgbench --no-vacuum --client=3 --rate=600),
		"--time=$timeout",
		'--random-seed=' . random_between(1, 1e9),
		map { "--file=$dir/$_\@$scripts[$_][0]" } keys @scripts);
	$writers->{log_start} = $log_start;
	await_writes(20);
	return;
}

# Returns when the writers have done about that many more transactions.
sub await_writes
{
	my ($transactions) = @_;
	my $goal = sql("SELECT at + $transactions * interval '12 s' FROM clock");

	await("SELECT at > '$goal' FROM clock");
	return;
}

# Returns the errors that they met.
sub stop_writers
{
	$writers->{run}->signal('TERM');
	finish($writers);
	await("SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'writer'");
	return join "\n", slurp_file($node->logfile, $writers->{log_start}) =~ /writer (ERROR: .*)/g;
}

# Kills a worker or, as often, the whole server, and waits for recovery.
sub crash
{
	if (random_between(0, 1))
	{
		$node->stop('immediate');
		$node->start;
		return;
	}

	my $workers = "FROM pg_stat_activity WHERE backend_type = 'flow worker'";
	await("SELECT count(*) > 0 $workers");
	my @pids = split /\n/, sql("SELECT pid $workers ORDER BY pid");
	my $log_start = -s $node->logfile;

	kill 'KILL', $pids[ random_between(0, $#pids) ];
	$node->wait_for_log(qr/ready to accept connections/, $log_start);
	return;
}

my $clicks = 'CREATE TABLE IF NOT EXISTS clicks (id bigserial, user_id bigint, at timestamptz);';

# Pipeline "counts" keeps each user's totals, and copies each click with its place among them.
sub define_counts
{
	my %options = (partitions => 2, source => '', @_);

	return sql(<<~"SQL");
		$clicks
		CREATE TABLE counts (user_id bigint PRIMARY KEY, clicks int DEFAULT 0, id_sum bigint DEFAULT 0);
		CREATE TYPE copy AS (id bigint, user_id bigint, place int);
		CREATE TABLE copies (LIKE copy);

		CREATE FUNCTION count_click(c clicks, INOUT s counts) LANGUAGE plpgsql AS \$\$
		BEGIN
			s.clicks := s.clicks + 1;
			s.id_sum := s.id_sum + c.id;
			PERFORM flow.emit(ROW(c.id, c.user_id, s.clicks));
		END \$\$;

		SELECT flow.create_pipeline('counts');
		SELECT flow.add_stream('counts', 'copies', row_type => 'copy');
		SELECT flow.add_source('counts', 'clicks', from_table => 'clicks' $options{source});
		SELECT flow.add_computation('counts', 'count', inputs => '{clicks}', group_by => '{user_id}',
			state => 'counts', on_message => 'count_click', outputs => '{copies}',
			partitions => $options{partitions});
		SELECT flow.add_sink('counts', 'copies', to_table => 'copies');
		SQL
}

# Has the handler of "counts" run the statement after all its other effects.
sub end_handler_with
{
	my ($statement) = @_;

	return sql(<<~"SQL");
		CREATE OR REPLACE FUNCTION count_click(c clicks, INOUT s counts) LANGUAGE plpgsql AS \$\$
		BEGIN
			s := (s.user_id, s.clicks + 1, s.id_sum + c.id);
			PERFORM flow.emit(ROW(c.id, c.user_id, s.clicks));
			$statement;
		END \$\$;
		SQL
}

sub add_clicks
{
	my ($rows) = @_;

	return sql("INSERT INTO clicks (user_id) SELECT i % 10 FROM generate_series(1, $rows) i");
}

sub counts_are_right
{
	my ($when) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	sql("CALL flow.wait('counts', timeout => '$timeout s')");
	same_rows(
		'SELECT user_id, clicks, id_sum FROM counts',
		'SELECT user_id, count(*), sum(id) FROM clicks GROUP BY 1',
		"$when: state equals GROUP BY");
	same_rows(
		'SELECT id, user_id FROM copies',
		'SELECT id, user_id FROM clicks',
		"$when: the sink has each row once");
	return;
}

# Pipeline "sessions" ends a user's session after 30 minutes of silence.
sub define_sessions
{
	my %options = (partitions => 2, prefix => '', source => '', @_);

	return sql(<<~"SQL");
		$clicks
		CREATE TABLE open_sessions (
			user_id bigint PRIMARY KEY, started timestamptz, ended timestamptz, clicks int DEFAULT 0);
		CREATE TABLE sessions (LIKE open_sessions);

		CREATE VIEW expected_sessions AS
		SELECT user_id, min(at) AS started, max(at) AS ended, count(*) AS clicks
		FROM (SELECT *, count(*) FILTER (WHERE gap >= '30 min') OVER (PARTITION BY user_id ORDER BY at)
			  FROM (SELECT user_id, at, at - lag(at) OVER (PARTITION BY user_id ORDER BY at) AS gap
					FROM clicks) gaps) numbered
		GROUP BY user_id, numbered.count;

		CREATE FUNCTION on_click(c clicks, INOUT s open_sessions) LANGUAGE plpgsql AS \$\$
		BEGIN
			s.started := coalesce(s.started, c.at);
			s.ended := c.at;
			s.clicks := s.clicks + 1;
			PERFORM flow.set_timer(c.at + interval '30 min');
		END \$\$;

		CREATE FUNCTION on_silence(INOUT s open_sessions) LANGUAGE plpgsql AS \$\$
		BEGIN
			PERFORM flow.emit(s);
			s := NULL;
		END \$\$;

		SELECT flow.create_pipeline('sessions');
		SELECT flow.add_source('sessions', 'clicks', from_table => 'clicks', event_time => 'at',
			out_of_orderness => '59 s' $options{source});
		SELECT flow.add_computation('sessions', 'sessionize', inputs => '{clicks}',
			group_by => '{user_id}', in_order => true, state => 'open_sessions',
			on_message => '$options{prefix}on_click', on_timer => '$options{prefix}on_silence',
			outputs => '{sessions}', partitions => $options{partitions});
		SELECT flow.add_sink('sessions', 'sessions', to_table => 'sessions');
		SQL
}

# Closes all sessions, so no click may follow.
sub sessions_are_right
{
	my ($when) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	sql("SELECT flow.advance_watermark('sessions', 'clicks', max(at) + '30 min') FROM clicks");
	sql(sql("SELECT flow.pipeline_state('sessions')") eq 'working'
		? "CALL flow.wait('sessions', timeout => '$timeout s')"
		: "SELECT flow.run_pipeline('sessions')");
	same_rows('TABLE sessions', 'TABLE expected_sessions', "$when: sessions equal SQL's");
	is(sql(<<~'SQL'), '0|0|0', "$when: no state, timer or dead letter is left");
		SELECT (SELECT count(*) FROM open_sessions), (SELECT count(*) FROM flow.timers),
			   (SELECT count(*) FROM flow.dead_letters)
		SQL
	return;
}

1;
