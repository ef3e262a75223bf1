# A pipeline that has caught up cleans up after itself, and costs nothing while it rests.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_node('idle', 'autovacuum = off');

my $workers = "FROM pg_stat_activity WHERE backend_type = 'flow worker'";

# How often the workers have gone to sleep, where the system tells.
sub sleeps
{
	return join ' ', map { slurp_file($_) =~ /^voluntary_ctxt_switches:\s*(\d+)/m }
	  grep { -r } map { "/proc/$_/status" } split /\n/, sql("SELECT pid $workers ORDER BY pid");
}

# In bytes, of the only worker.
sub memory_used
{
	my $log_start = -s $node->logfile;

	sql("SELECT pg_log_backend_memory_contexts(pid) $workers");
	$node->wait_for_log(qr/Grand total: .* used/, $log_start);
	return (slurp_file($node->logfile, $log_start) =~ /Grand total: .* (\d+) used/)[0];
}

scenario 'logs are trimmed' => sub {
	define_counts();
	add_clicks(30_000);
	sql("SELECT flow.start_pipeline('counts')");
	add_clicks(30_000);
	sql("CALL flow.wait('counts')");
	add_clicks(1);
	my $log = sql('SELECT flow.log_name(id) FROM flow.log');
	eventually(qq{SELECT sum("#rows") FROM $log WHERE "#position" < 2 ^ 61},
		1, 'down to the last chunk');
	is(sql("SELECT count(*) FROM $log"), 2, 'and one for flow.peek()');
	counts_are_right('trimmed');
};

scenario 'table statistics are reported' => sub {
	define_counts();
	sql("SELECT flow.start_pipeline('counts')");
	for (1 .. 3)
	{
		add_clicks(100);
		sql("CALL flow.wait('counts')");
	}
	eventually("SELECT n_tup_ins FROM pg_stat_user_tables WHERE relname = 'copies'",
		300, 'also those of the last epoch');
};

scenario 'an idle pipeline takes no xid and does not poll' => sub {
	define_sessions(source => ", idle_timeout => '100 ms'");
	sql("SELECT flow.start_pipeline('sessions')");
	sql(<<~'SQL' x 3);
		INSERT INTO clicks (user_id, at) VALUES (1, now() - interval '1 day');
		CALL flow.wait('sessions');
		SQL
	my $rest = "SELECT now() - max(state_change) $workers HAVING bool_and(state = 'idle')";
	my $next_xid = 'SELECT pg_snapshot_xmax(pg_current_snapshot())';

	await("SELECT ($rest) > '2.5 s'");
	my ($xid, $sleeps) = (sql($next_xid), sleeps());
	eventually("SELECT ($rest) > '5 s'", 't', 'no epoch runs for seconds');
	is(sql($next_xid), $xid, 'no xid is taken');
	is(sql("SELECT count(backend_xmin) $workers"), 0, 'no snapshot is held');
  SKIP:
	{
		skip 'the system does not count context switches', 1 unless $sleeps;
		is(sleeps(), $sleeps, 'no worker wakes');
	}
};

scenario 'memory is flat over many epochs and errors' => sub {
	my $round = <<~'SQL';
		INSERT INTO clicks (user_id, at)
		SELECT id % 10, timestamptz '2020-01-01' + id * interval '4 min'
		FROM (SELECT nextval('clicks_id_seq') AS id FROM generate_series(1, 1000)) ids;
		CALL flow.wait('sessions');

		INSERT INTO clicks (user_id, at) VALUES (1, NULL);
		\set ON_ERROR_STOP off
		SELECT 'CALL flow.wait(''sessions'')' FROM generate_series(1, 200) \gexec
		\set ON_ERROR_STOP on
		SELECT flow.skip_message('sessions', 'sessionize');
		CALL flow.wait('sessions');
		SQL

	# Or plans would be cached only from their sixth use, which looks like growth.
	sql("ALTER DATABASE $ENV{PGDATABASE} SET plan_cache_mode = force_generic_plan");
	define_sessions(partitions => 1);
	sql(<<~'SQL');
		SELECT flow.configure('sessions', '{"max_rows_per_epoch": 1, "max_epoch_duration": 900}')
		SQL
	sql("SELECT flow.create_pipeline('sessions', workers => 1), flow.start_pipeline('sessions')");
	sql($round);
	my $before = memory_used();
	sql($round x 2);

	# Caches may still gain some 20 kB, once.  The least leak in each epoch would be 64 kB.
	cmp_ok(memory_used() - $before, '<', 48_000, 'over 4,000 epochs and 400 errors');
};

done_testing();
