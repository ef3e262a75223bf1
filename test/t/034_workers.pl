# Workers exist where there is something to run, and run it as its owner.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_node('workers');

my $processes =
  "FROM pg_stat_activity WHERE backend_type ~ '^flow' AND datname = current_database()";

sub reload_with
{
	my ($setting) = @_;

	$node->append_conf('postgresql.conf', $setting);
	$node->reload;
	return;
}

scenario 'a database with nothing to run has no process' => sub {
	define_counts();
	for my $call (qw(stop_pipeline pause_pipeline drop_pipeline))
	{
		sql("SELECT flow.start_pipeline('counts')");
		eventually("SELECT count(*) $processes AND backend_type ~ 'worker'", 2, 'two at the start');
		sql("SELECT flow.$call('counts')");
		eventually("SELECT count(*) $processes", 0, "none after $call");
	}
};

scenario 'a worker that is terminated or cancelled goes on' => sub {
	define_counts();
	sql("SELECT flow.start_pipeline('counts')");
	start_writers();
	for (1 .. 10)
	{
		sql("SELECT pg_cancel_backend(pid) $processes");
		await_writes(5);
	}
	sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_type ~ '^flow'");
	stop_writers();
	counts_are_right('after the launcher was terminated too');
};

# A worker that has lost a job and gets it back goes by the job's epoch to trust its cached ctids.
scenario 'an epoch that only moves a timer row counts as one' => sub {
	define_sessions(partitions => 1);
	sql("SELECT flow.start_pipeline('sessions')");
	sql(    "INSERT INTO clicks (user_id, at) VALUES ($_->[0], '2020-01-01 00:$_->[1]');"
		  . " CALL flow.wait('sessions')")
	  for [ 1, 0 ], [ 2, 2 ], [ 1, 20 ], [ 2, 22 ], [ 2, 35 ];

	my $timers = sql("SELECT 'flow.timers_' || id FROM flow.part WHERE kind = 'timers'");
	my $passed = "SELECT count(*) FROM $timers WHERE due = '2020-01-01 00:30'";
	my $epoch = sql('SELECT epoch FROM flow.job');

	is(sql($passed), 1, 'a postponed timer is stored under its old time');
	sql("SELECT pg_terminate_backend(pid) $processes");
	eventually($passed, 0, 'until a new worker reads it');
	cmp_ok(sql('SELECT epoch FROM flow.job'), '>', $epoch, 'which tells the others');
};

scenario "an ordinary role's pipeline" => sub {
	sql(<<~'SQL');
		CREATE ROLE alice LOGIN;
		CREATE ROLE bob LOGIN;
		GRANT USAGE ON SCHEMA flow TO alice, bob;
		CREATE SCHEMA AUTHORIZATION alice;
		SQL
	local $ENV{PGUSER} = 'alice';
	define_counts();
	define_sessions();
	sql(<<~'SQL');
		ALTER TABLE copies ADD author name DEFAULT session_user || ' ' || current_user;
		SELECT flow.start_pipeline('counts'), flow.start_pipeline('sessions');
		SQL
	start_writers();
	await_writes(200);
	is(stop_writers(), '', 'no writer fails');
	counts_are_right('as that role');
	sessions_are_right('as that role');
	is(sql('SELECT DISTINCT author FROM copies'), 'alice alice', 'workers are connected as it');

	local $ENV{PGUSER} = 'bob';
	is(sql('SELECT count(*) FROM flow.pipelines'), 0, 'another role does not see it');
	like(error_of("SELECT flow.stop_pipeline('counts')"), qr/42501/, 'and cannot stop it');
};

scenario "a database's defaults for transactions" => sub {
	define_counts();
	sql(<<~"SQL");
		ALTER DATABASE $ENV{PGDATABASE} SET default_transaction_isolation = serializable;
		ALTER DATABASE $ENV{PGDATABASE} SET search_path = '';
		SELECT flow.start_pipeline('counts');
		SQL
	local $ENV{PGOPTIONS} = '-c search_path=public';
	add_clicks(20_000);
	counts_are_right('do not reach the workers');
};

scenario 'many pipelines share two workers' => sub {
	sql('CREATE TABLE clicks (id bigserial, user_id bigint)');
	sql(join '', map { <<~"SQL" } 1 .. 20);
		CREATE TABLE mirror_$_ (LIKE clicks);
		SELECT flow.create_pipeline('p$_');
		SELECT flow.add_source('p$_', 'clicks', from_table => 'clicks');
		SELECT flow.add_sink('p$_', 'clicks', to_table => 'mirror_$_');
		SELECT flow.start_pipeline('p$_');
		INSERT INTO clicks (user_id) VALUES ($_);
		SQL
	sql(join '', map { "CALL flow.wait('p$_');" } 1 .. 20);
	same_rows(
		join(' UNION ALL ', map { "SELECT $_, * FROM mirror_$_" } 1 .. 20),
		'SELECT * FROM generate_series(1, 20), clicks',
		'each has every row');
	eventually("SELECT count(*) $processes", 2, 'with no more processes');
};

scenario 'several databases' => sub {
	for my $database (qw(one two three))
	{
		sql("CREATE DATABASE $database");
		local $ENV{PGDATABASE} = $database;
		sql('CREATE EXTENSION flow');
		define_counts();
		sql("SELECT flow.start_pipeline('counts')");
	}
	$node->restart;
	for my $database (qw(one two three))
	{
		local $ENV{PGDATABASE} = $database;
		add_clicks(random_between(1, 100));
		counts_are_right("in $database, after a restart");
	}
	sql("DROP DATABASE $_") for qw(one two three);
};

scenario 'flow.enabled' => sub {
	define_counts();
	sql("SELECT flow.start_pipeline('counts'); CALL flow.wait('counts')");
	reload_with('flow.enabled = off');
	eventually("SELECT count(*) $processes", 0, 'off ends the workers');
	add_clicks(100);
	$node->restart;
	like(error_of("CALL flow.wait('counts')"), qr/flow.enabled is off/, 'flow.wait says so');
	is(sql('SELECT state, backlog FROM flow.pipelines'), 'working|100', 'rows are still captured');

	reload_with('flow.enabled = on');
	eventually('SELECT count(*) FROM copies', 100, 'on resumes it');
};

# The launcher takes one slot.
$node->append_conf('postgresql.conf',
	"max_worker_processes = 2\nmax_logical_replication_workers = 0");
$node->restart;

scenario 'one slot for two owners' => sub {
	my $log_start = -s $node->logfile;

	define_counts(partitions => 4);
	add_clicks(100);
	sql("SELECT flow.start_pipeline('counts')");
	counts_are_right('with one worker of two');

	sql('CREATE ROLE carol LOGIN SUPERUSER');
	{
		local $ENV{PGUSER} = 'carol';
		define_sessions();
		sql("DELETE FROM clicks; SELECT flow.start_pipeline('sessions')");
		sql("INSERT INTO clicks (user_id, at) VALUES (1, '2020-01-01')");
	}
	is(sql("SELECT waiting_for FROM flow.computations WHERE pipeline = 'sessions'"),
		'a worker', 'the views say what the second lacks');
	sql("SELECT flow.stop_pipeline('counts')");
	sessions_are_right('when the slot is free');

	my @hints = slurp_file($node->logfile, $log_start) =~ /Raise max_worker_processes/g;
	is(scalar @hints, 1, 'the log says it once');
};

done_testing();
