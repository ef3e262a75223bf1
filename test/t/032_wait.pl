# flow.wait() returns when the pipeline has caught up, and says why when it cannot.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

start_node('wait');

scenario 'it covers all that was committed before it' => sub {
	define_counts(partitions => 4);
	sql("SELECT flow.start_pipeline('counts')");
	is(sql(<<~'SQL' x 100) =~ s/\n//gr, 't' x 100, 'every time');
		INSERT INTO clicks (user_id) SELECT generate_series(1, 5);
		CALL flow.wait('counts');
		SELECT (SELECT count(*) FROM copies) = count(*) FROM clicks;
		SQL

	start_writers();
	is(sql(<<~'SQL' x 20) =~ s/\n//gr, 't' x 20, 'also while writers go on');
		SELECT count(*) AS before FROM clicks \gset
		CALL flow.wait('counts');
		SELECT count(*) >= :before FROM copies;
		SQL
	stop_writers();
};

scenario 'it refuses to wait in vain' => sub {
	my $wait = "CALL flow.wait('counts')";

	define_counts();
	like(error_of("CALL flow.wait('nope')"), qr/pipeline "nope" does not exist/, 'for no pipeline');
	like(error_of("CALL flow.wait('counts', 'asleep')"), qr/asleep/, 'for no state');
	like(error_of($wait), qr/cannot catch up, as it is not started/, 'before the start');

	sql("SELECT flow.start_pipeline('counts')");
	like(
		error_of("BEGIN; INSERT INTO clicks (user_id) VALUES (1); $wait"),
		qr/transaction that has written/,
		'for its own uncommitted rows');
	like(
		error_of("BEGIN ISOLATION LEVEL REPEATABLE READ; $wait"),
		qr/keeps one snapshot/,
		'where it would see no progress');
	is(error_of("BEGIN; $wait; COMMIT"), '', 'but waits in a transaction that has only read');

	sql("SELECT flow.pause_pipeline('counts'); CALL flow.wait('counts', 'paused')");
	add_clicks(1);
	like(error_of($wait), qr/cannot catch up, as it is paused/, 'for a paused backlog');
};

scenario 'it gives up' => sub {
	define_counts();
	sql("SELECT flow.start_pipeline('counts')");
	like(
		error_of("CALL flow.wait('counts', 'stopped', timeout => '100 ms')"),
		qr/timeout while waiting for pipeline "counts"/,
		'at its timeout');
	like(
		error_of("SET statement_timeout = 100; CALL flow.wait('counts', 'stopped')"),
		qr/statement timeout/,
		'when it is cancelled');

	my $waiter = spawn("CALL flow.wait('counts', 'stopped')");
	await("SELECT wait_event = 'Extension' FROM pg_stat_activity WHERE query ~ '^CALL'");
	sql("SELECT flow.drop_pipeline('counts')");
	like(finish($waiter), qr/pipeline "counts" does not exist/, 'when the pipeline is dropped');
};

scenario 'it does not hold back vacuum' => sub {
	define_counts();
	sql("SELECT flow.start_pipeline('counts')");
	my $waiter = spawn("CALL flow.wait('counts', 'stopped')");

	eventually(<<~'SQL', 't', 'it sleeps with no snapshot');
		SELECT backend_xmin IS NULL FROM pg_stat_activity WHERE query ~ '^CALL' AND wait_event = 'Extension'
		SQL
	sql("SELECT flow.stop_pipeline('counts')");
	is(finish($waiter), '', 'and wakes for its state');
};

scenario 'a session whose default is REPEATABLE READ' => sub {
	define_counts();
	sql("SELECT flow.start_pipeline('counts')");
	is(sql(<<~'SQL'), 'repeatable read', 'sees each result, and keeps its isolation');
		SET default_transaction_isolation = 'repeatable read';
		CREATE PROCEDURE try(INOUT isolation text) LANGUAGE plpgsql AS $$
		BEGIN
			FOR round IN 1 .. 50 LOOP
				INSERT INTO clicks (user_id, at) SELECT i, now() FROM generate_series(1, 1000) i;
				COMMIT;
				CALL flow.wait('counts');
				ASSERT (SELECT count(*) FROM copies) = round * 1000;
				isolation := current_setting('transaction_isolation');
				COMMIT;
			END LOOP;
		END $$;
		CALL try(NULL);
		SQL
};

scenario 'commits that are being gathered do not keep it waiting' => sub {
	sql("ALTER DATABASE $ENV{PGDATABASE} SET flow.intake_interval = '1 min'");
	define_counts();
	sql("SELECT flow.run_pipeline('counts')");
	add_clicks(1) for 1 .. 2;
	sql("SELECT flow.start_pipeline('counts'); CALL flow.wait('counts')");

	start_writers();
	await_writes(50);
	cmp_ok(sql('SELECT backlog FROM flow.sources'), '>', 0, 'a steady flow is gathered');
	is(error_of("CALL flow.wait('counts', timeout => '20 s');" x 20), '', 'but not for a caller');
	stop_writers();
	counts_are_right('hurried');
};

done_testing();
