# A pipeline moves through its seven states, and keeps its place in each.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

my $node = start_node('states');

my $state = "SELECT flow.pipeline_state('counts')";

# Returns the session whose lock the handler is waiting for.
sub block_an_epoch
{
	my $blocker = open_session('SELECT pg_advisory_lock(1)');

	sql(<<~'SQL');
		CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql
			AS $$ BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NEW; END $$;
		CREATE TRIGGER gate BEFORE INSERT ON copies FOR EACH ROW EXECUTE FUNCTION gate();
		SELECT flow.start_pipeline('counts');
		SQL
	add_clicks(100);
	await("SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'advisory'");
	return $blocker;
}

scenario 'a start takes effect at commit' => sub {
	define_counts();
	add_clicks(100);
	is(sql("BEGIN; SELECT flow.start_pipeline('counts'); ROLLBACK; $state"),
		'unknown', 'not after a rollback');
	is(sql("SELECT flow.start_pipeline('counts'); $state"), 'working', 'but after a commit');
	is(sql("SELECT flow.start_pipeline('counts'); $state"), 'working', 'a second one is harmless');
	counts_are_right('working');
};

for ([qw(stop_pipeline draining stopped)], [qw(pause_pipeline pausing paused)])
{
	my ($call, $passing, $resting) = @$_;

	scenario "$call leads through $passing to $resting" => sub {
		define_counts();
		my $blocker = block_an_epoch();

		is(sql("SELECT flow.$call('counts'); $state"), $passing, 'it does not wait for the epoch');
		like(error_of("CALL flow.wait('counts', '$resting', '200 ms')"),
			qr/timeout/, "it is not $resting while the epoch runs");
		$blocker->query_safe('SELECT pg_advisory_unlock(1)');
		is(sql("CALL flow.wait('counts', '$resting'); $state"), $resting, 'but when that is over');

		my $copies = sql('SELECT count(*) FROM copies');
		is($copies, 100, 'the log is drained') if $resting eq 'stopped';
		add_clicks(50);
		$node->restart;
		is(sql($state), $resting, 'a restart leaves it so');
		is(sql('SELECT backlog FROM flow.pipelines'), 150 - $copies, 'new rows are captured');
		is(sql('SELECT count(*) FROM copies'), $copies, 'and not delivered');

		sql("SELECT flow.start_pipeline('counts')");
		counts_are_right('started again');
	};
}

scenario 'a working pipeline resumes after a restart' => sub {
	define_counts();
	sql("SELECT flow.start_pipeline('counts')");
	add_clicks(100);
	$node->restart;
	add_clicks(100);
	eventually('SELECT count(*) FROM copies', 200, 'by itself');
	counts_are_right('after the restart');
};

scenario 'until_idle stops when it has caught up' => sub {
	my $run = "SELECT flow.start_pipeline('counts', until_idle => true);"
	  . " CALL flow.wait('counts', 'stopped')";

	define_counts();
	for my $round (1, 2)
	{
		add_clicks(10_000);
		sql($run);
		counts_are_right("run $round");
	}

	start_writers();
	my $before = sql('SELECT count(*) FROM clicks');
	sql($run);
	cmp_ok(sql('SELECT count(*) FROM copies'), '>=', $before, 'also if writers never rest');
	stop_writers();
};

scenario 'finite sources lead to completed' => sub {
	define_sessions(source => ', finite => true');
	sql(<<~'SQL');
		INSERT INTO clicks (user_id, at)
		SELECT i % 7, timestamptz '2020-01-01' + i * i * interval '1 s' FROM generate_series(1, 500) i;
		SELECT flow.start_pipeline('sessions');
		SQL
	is(sql("CALL flow.wait('sessions'); SELECT flow.pipeline_state('sessions')"),
		'completed', 'by the time that flow.wait returns');
	same_rows('TABLE sessions', 'TABLE expected_sessions', 'with all timers fired');

	sql(<<~'SQL');
		DELETE FROM clicks WHERE user_id = 0;
		TRUNCATE sessions;
		SELECT flow.reset_pipeline('sessions', clear_state => true), flow.start_pipeline('sessions');
		CALL flow.wait('sessions', 'completed');
		SQL
	same_rows('TABLE sessions', 'TABLE expected_sessions', 'after a reset it reads the table anew');
};

scenario 'a query is read once' => sub {
	sql(<<~'SQL');
		CREATE TABLE squares (n bigint, square bigint);
		SELECT flow.create_pipeline('p');
		SELECT flow.add_source('p', 'q',
			from_query => 'SELECT n, n * n AS square FROM generate_series(1, 20000) n');
		SELECT flow.add_sink('p', 'q', to_table => 'squares');
		SELECT flow.start_pipeline('p');
		CALL flow.wait('p', 'completed');
		SQL
	$node->restart;
	is( sql("SELECT flow.start_pipeline('p'); CALL flow.wait('p'); SELECT flow.pipeline_state('p')"
		),
		'completed',
		'neither a restart nor a start revives it');
	same_rows('TABLE squares', 'SELECT n, n * n FROM generate_series(1, 20000) n', 'each row once');
};

scenario 'states that change faster than workers follow' => sub {
	my @calls = qw(start_pipeline start_pipeline stop_pipeline pause_pipeline);

	define_counts();
	define_sessions();
	sql("SELECT flow.start_pipeline('counts'), flow.start_pipeline('sessions')");
	start_writers();
	for (1 .. 30)
	{
		sql("SELECT flow.$calls[ random_between(0, $#calls) ]('$_')") for qw(counts sessions);
	}
	is(stop_writers(), '', 'no writer fails');
	sql("SELECT flow.start_pipeline('counts'), flow.start_pipeline('sessions')");
	counts_are_right('at the end');
	sessions_are_right('at the end');
};

scenario 'workers and run_pipeline take turns' => sub {
	define_counts();
	for (1 .. 3)
	{
		add_clicks(100);
		sql(<<~'SQL');
			SELECT flow.start_pipeline('counts');
			CALL flow.wait('counts');
			SELECT flow.pause_pipeline('counts');
			INSERT INTO clicks (user_id) VALUES (1);
			BEGIN; SELECT flow.run_pipeline('counts'); ROLLBACK;
			SELECT flow.run_pipeline('counts');
			SQL
	}
	counts_are_right('at the end');
};

done_testing();
