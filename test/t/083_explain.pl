# flow.explain() names each thing that can hold a pipeline up, with the next step.
use strict;
use warnings;

use FlowTest;
use Test::More;

my $node = start_node('explain', "max_prepared_transactions = 1\nflow.max_backlog = 100");

# Waits until one line of the tree is like $reason, and checks the line after it.
sub says
{
	my ($pipeline, $reason, $advice) = @_;
	my $tree = "(SELECT string_agg(line, E'\\n') FROM flow.explain('$pipeline') line)";

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return eventually(
		"SELECT CASE WHEN tree ~ \$\$(?n)$reason.*\\n.*Next: .*$advice\$\$ THEN 'so' ELSE tree END FROM $tree t (tree)",
		'so', $reason);
}

sub start_counts
{
	define_counts(@_);
	add_clicks(10);
	return sql("SELECT flow.start_pipeline('counts'); CALL flow.wait('counts')");
}

sub is_troubled
{
	my ($pipeline, $title) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return like(
		sql("SELECT flow.graph('$pipeline')"),
		qr/"\Q$title\E<br>.*:::troubled$/m,
		"$title is marked");
}

scenario 'state and workers' => sub {
	define_counts();
	says('counts', 'Waits for the pipeline to be started', "start_pipeline\\('counts'\\)");
	sql("SELECT flow.start_pipeline('counts')");
	says('counts', 'Waits for messages', 'Send some');
	unlike(sql("SELECT flow.graph('counts')"), qr/:::troubled/, 'nothing is marked');
	is( sql("SELECT DISTINCT application_name FROM pg_stat_activity WHERE pid IN (SELECT pid FROM flow.partitions)"
		),
		'flow worker',
		'workers have a name');

	sql('ALTER SYSTEM SET flow.enabled = off; SELECT pg_reload_conf()');
	says('counts', 'Waits for a worker', 'flow.enabled = on');
	sql('ALTER SYSTEM RESET flow.enabled; ALTER SYSTEM SET max_worker_processes = 2');
	$node->restart;
	says('counts', 'Waits for a worker', 'raise max_worker_processes from 2');
	is_troubled('counts', 'pipeline counts');
	sql('ALTER SYSTEM RESET max_worker_processes');
	$node->restart;

	sql('CREATE PUBLICATION everything FOR ALL TABLES');
	says('counts', 'Publication "everything" includes the tables of flow', 'by name');
};

scenario 'time' => sub {
	sql(<<~'SQL');
		CREATE TABLE orders (id int, at timestamptz);
		CREATE TABLE payments (LIKE orders);
		CREATE FUNCTION on_order(m orders) RETURNS void RETURN flow.set_timer(m.at + '15 min');
		CREATE FUNCTION on_payment(m payments) RETURNS void RETURN flow.cancel_timers();
		CREATE FUNCTION on_timeout() RETURNS void LANGUAGE sql AS '';
		SELECT flow.create_pipeline('p');
		SELECT flow.add_source('p', t, from_table => t, event_time => 'at', out_of_orderness => '0', max_drift => '2 hours')
		FROM unnest('{orders, payments}'::text[]) t;
		SELECT flow.add_computation('p', 'match', inputs => '{orders}', group_by => '{id}', in_order => true,
			on_message => 'on_order', on_timer => 'on_timeout');
		SELECT flow.add_input('p', 'match', 'payments', on_message => 'on_payment');
		SELECT flow.start_pipeline('p');
		INSERT INTO orders VALUES (1, '2020-01-01 10:00Z');
		SQL
	says(
		'p',
		'watermark of "payments".*no row yet; 1 message held',
		"idle_timeout.*'p', 'payments'");
	sql("INSERT INTO payments VALUES (9, '2020-01-01 10:05Z'); INSERT INTO orders VALUES (2, '2020-01-01 11:05Z')"
	);
	sql("SELECT flow.advance_watermark('p', 'payments', '2020-01-01 10:05:00.01Z')");
	says('p', 'watermark of "payments".*10 min short; 60 min behind "orders".*next timer is then',
		'advance_watermark');

	sql("INSERT INTO orders VALUES (3, '2020-01-01 09:00Z'), (4, now() + '1 day')");
	says('p', '1 message of "orders" came late.*dead letters', 'out_of_orderness');
	says('p', 'Has 1 dead letter', "redrive\\('p', 'match'\\)");
	says('p', '1 row came dated in the future', 'clock');
	is_troubled('p', 'computation match');
	sql("INSERT INTO orders VALUES (5, '2020-01-01 15:00Z')");
	says('p', 'Waits for source "payments" to catch up.*max_drift', 'idle_timeout');
	like(
		sql("SELECT flow.explain('p')"),
		qr/computation "match", as above/,
		'a join is printed once');

	sql(<<~'SQL');
		CREATE TABLE pings (LIKE orders);
		CREATE FUNCTION on_ping(m pings) RETURNS void RETURN flow.set_timer('2999-01-01Z');
		SELECT flow.create_pipeline('q'), flow.add_source('q', 'pings', from_table => 'pings'),
			flow.add_computation('q', 'watch', inputs => '{pings}', on_message => 'on_ping',
				on_timer => 'on_timeout', timers => 'real_time'), flow.start_pipeline('q');
		INSERT INTO pings VALUES (1);
		SQL
	says('q', 'Waits for the clock to reach 2999-01-01.*next timer is then', 'by itself');
};

scenario 'a failing message, and a full downstream' => sub {
	start_counts(partitions => 1);
	sql(<<~'SQL');
		CREATE FUNCTION check_copy(m copy) RETURNS void LANGUAGE plpgsql AS $$
		BEGIN
			ASSERT m.id <> 15, E'no\nsecrets';
		END $$;
		SELECT flow.add_computation('counts', 'check', inputs => '{copies}', on_message => 'check_copy');
		CREATE ROLE watcher LOGIN IN ROLE pg_monitor;
		CREATE ROLE stranger LOGIN;
		GRANT USAGE ON SCHEMA flow TO stranger;
		INSERT INTO clicks (user_id) SELECT 4242 FROM generate_series(1, 1500);
		SQL
	says(
		'counts',
		'Has failed .* on {"id": 15.*: no secrets',
		"skip_message\\('counts', 'check'\\)");
	is(sql("SELECT lag > '0' FROM flow.pipelines"), 't', 'a later stage counts in the lag');
	add_clicks(10);
	says('counts', 'Waits for the readers of "copies"', 'flow.max_backlog');
	is_troubled('counts', 'computation check');

	{
		local $ENV{PGUSER} = 'watcher';
		says('counts', 'Has failed .* with SQLSTATE P0004', '');
		unlike(sql("SELECT flow.explain('counts'); SELECT flow.graph('counts'), flow.metrics()"),
			qr/secrets|user_id/, 'pg_monitor is told no values');
		like(error_of("SELECT flow.peek('counts', 'clicks')"), qr/must be owner/,
			'and cannot peek');
	}
	local $ENV{PGUSER} = 'stranger';
	like(error_of("SELECT flow.explain('counts')"), qr/must be owner/, 'others are told nothing');
	is(sql('SELECT flow.metrics()'), '', 'nor given figures');
};

scenario 'a throttler, and a hot key' => sub {
	start_counts(partitions => 1);
	sql(<<~'SQL');
		SELECT flow.add_throttler('counts', 'slow', rate => 1, burst => 1100),
			flow.set_spec('counts', jsonb_set(flow.get_spec('counts'), '{computations, count, throttler}', '"slow"'));
		INSERT INTO clicks (user_id) SELECT 7 FROM generate_series(1, 2000);
		SQL
	says(
		'counts',
		'Waits for throttler "slow": it lets 1 through',
		"configure\\('counts'.*'slow'\\)");
	says('counts', 'Key {"user_id": 7} has 100% of the messages', 'group_by');
	like(
		sql("SELECT flow.graph('counts', 'dot')"),
		qr{n2 -> n3 .* [1-9][\d.]*/s, backlog [1-9]\d+, lag [1-9]},
		'the edge has the rate and the lag');
};

scenario 'work that is due is not blamed on the watermark' => sub {
	sql(<<~'SQL');
		CREATE TABLE events AS SELECT i AS id, timestamptz '2020-01-01' + i * interval '1 s' AS at FROM generate_series(1, 2000) i;
		CREATE FUNCTION dawdle(m events) RETURNS void RETURN pg_sleep(0.01);
		SELECT flow.create_pipeline('p'), flow.add_throttler('p', 'slow', rate => 2),
			flow.add_source('p', 'events', from_table => 'events', event_time => 'at', out_of_orderness => '0'),
			flow.add_computation('p', 'c', '{events}', in_order => true, on_message => 'dawdle', throttler => 'slow'),
			flow.start_pipeline('p');
		SQL
	says('p', 'Waits for throttler "slow"', 'Raise its rate');
	sql(qq{SELECT flow.configure('p', '{"rate": 1e6, "burst": 1e6}', 'slow')});
	says('p', 'Is busy: \d+% of its time', 'partitions');
};

scenario 'locks' => sub {
	start_counts();
	foreach my $case (
		[ 'LOCK copies IN SHARE MODE', 'table public.copies' ],
		[ 'UPDATE counts SET clicks = clicks', 'table public.counts' ],
		[ 'REINDEX TABLE counts', 'table public.counts' ],
		[ 'SELECT FROM counts FOR UPDATE', 'a row' ],
		[ "SELECT flow.configure('counts', '{\"workers\": 1}')", 'the pipeline' ])
	{
		my ($statement, $what) = @$case;
		my $session = open_session('BEGIN');
		my $pid = $session->query_safe('SELECT pg_backend_pid()');

		$session->query_safe($statement);
		add_clicks(10);
		says(
			'counts',
			"Waits for a lock on $what.*, held by process $pid",
			"pg_terminate_backend\\($pid\\)");
		$session->query_safe('ROLLBACK');
		sql("CALL flow.wait('counts')");
	}

	my $looker = open_session('BEGIN; SELECT count(backlog) FROM flow.pipelines');
	my $migration = open_session('BEGIN; ALTER TABLE clicks ADD note text');
	says('counts', 'Waits for a lock on table public.clicks', 'pg_terminate_backend');
	like(
		sql('SELECT flow.metrics()'),
		qr/^flow_pipeline_working\S+ 1$/m,
		'looking and DDL do not wait for each other');
	$_->query_safe('ROLLBACK') for $looker, $migration;

	sql("BEGIN; LOCK copies; PREPARE TRANSACTION 'held'");
	says('counts', 'Waits for a lock on table public.copies, held by a prepared',
		'pg_prepared_xacts');
	sql("ROLLBACK PREPARED 'held'");
	counts_are_right('after all that');
};

scenario 'a backfill' => sub {
	sql(<<~'SQL');
		CREATE FUNCTION gate() RETURNS boolean STABLE LANGUAGE sql
			AS 'SELECT pg_advisory_xact_lock_shared(1) IS NULL';
		SQL
	define_counts(source => ", skip_if => 'id = 200000 AND gate()'");
	add_clicks(400_000);
	my $session = open_session('SELECT pg_advisory_lock(1)');

	sql(<<~'SQL');
		ANALYZE clicks;
		SELECT flow.add_throttler('counts', 'slow', rate => 100, burst => 100000),
			flow.set_spec('counts', jsonb_set(flow.get_spec('counts'), '{computations, count, throttler}', '"slow"')),
			flow.start_pipeline('counts');
		SQL
	my $progress = 'SELECT phase, round(progress, 1), time_left IS NOT NULL FROM flow.backfills';
	eventually($progress, 'reading|0.5|t', 'its reading shows');
	says('counts', 'Its backfill is reading: [45].% done, about .* left', '');
	says('counts', 'Waits for (the backfill of "clicks"|a lock)', '');

	$session->query_safe('SELECT pg_advisory_unlock(1)');
	eventually("SELECT phase, progress BETWEEN 0.2 AND 0.3, time_left > '0' FROM flow.backfills",
		'delivering|t|t', 'so does its delivery');
	sql(qq{SELECT flow.configure('counts', '{"rate": 1e9}', 'slow'); CALL flow.wait('counts')});
	is(sql($progress), '', 'until it is done');
};

scenario 'a backlog of many transactions' => sub {
	start_counts();
	sql(<<~'SQL');
		SELECT flow.pause_pipeline('counts');
		CALL flow.wait('counts', 'paused');
		DO $$
		BEGIN
			FOR i IN 1..60000 LOOP
				INSERT INTO clicks (user_id) VALUES (1), (2);
				COMMIT;
			END LOOP;
		END $$;
		SQL
	is(sql("SELECT backlog BETWEEN 100000 AND 140000, lag > '0' FROM flow.pipelines"),
		't|t', 'is estimated');
};

done_testing();
