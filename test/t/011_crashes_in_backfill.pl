# Crashes while a large table is logged, and while that log is read, lose and repeat nothing.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

start_node('backfill', 'flow.max_rows_per_epoch = 5000');
my $rows = 200_000;

# Over 8 MB, so that workers read it, and in no order of time.
sub fill_clicks
{
	return sql(<<~"SQL");
		SELECT setseed(@{[ seed() / 1e9 ]});
		INSERT INTO clicks (user_id, at)
		SELECT random() * 2000, timestamptz '2019-01-01' + random() * interval '1 day'
		FROM generate_series(1, $rows);
		SQL
}

sub crash_along_the_way
{
	my ($pipeline) = @_;
	my $size = sql(<<~"SQL");
		SELECT flow.start_pipeline('$pipeline');
		SELECT pg_database_size(current_database());
		SQL

	await("SELECT pg_database_size(current_database()) > $size + " . random_between(0, 500_000));
	crash();
	for my $goal (sort { $a <=> $b } map { random_between(1, 0.9 * $rows) } 1 .. 2)
	{
		await("SELECT messages_in >= $goal FROM flow.computations");
		crash();
	}
	return;
}

scenario 'state and an append sink' => sub {
	define_counts();
	fill_clicks();
	crash_along_the_way('counts');
	counts_are_right('after the crashes');
};

scenario 'messages in order, and timers' => sub {
	define_sessions();
	fill_clicks();
	crash_along_the_way('sessions');
	sessions_are_right('after the crashes');
};

scenario 'messages in order that do not fit the cache' => sub {
	sql("ALTER DATABASE $ENV{PGDATABASE} SET flow.cache_size = '2MB'");
	define_sessions();
	fill_clicks();
	crash_along_the_way('sessions');
	sessions_are_right('after the crashes');
};

scenario 'a parallel backfill that is about to commit is discarded' => sub {
	define_sessions();
	fill_clicks();
	sql(<<~'SQL');
		SELECT flow.start_pipeline('sessions'), flow.pause_pipeline('sessions');
		CALL flow.wait('sessions', 'paused');
		SQL
	open_session('BEGIN; SELECT FROM flow.log FOR NO KEY UPDATE');
	sql("SELECT flow.start_pipeline('sessions')");
	await("SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'transactionid'");

	is(sql('SELECT backlog FROM flow.sources'), 0, 'none of it shows');
	crash();
	sessions_are_right('after the crash');
};

scenario 'a backfill that is cut short is discarded' => sub {
	my $last = random_between(20_000, $rows);

	sql(<<~"SQL");
		CREATE FUNCTION gate(id bigint, at timestamptz) RETURNS timestamptz STABLE LANGUAGE plpgsql AS \$\$
		BEGIN
			IF id = $last THEN
				PERFORM pg_advisory_xact_lock(1);
			END IF;
			RETURN at;
		END \$\$;
		SQL
	define_counts(source => ", event_time => 'gate(id, at)', out_of_orderness => '0'");
	fill_clicks();
	open_session('SELECT pg_advisory_lock(1)');
	sql("SELECT flow.start_pipeline('counts')");
	await("SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'advisory'");

	sql("INSERT INTO clicks (user_id, at) VALUES (1, '2019-01-02')");
	is(sql('SELECT count(*) FROM copies'), 0, 'none of it is delivered before all is logged');
	crash();
	counts_are_right('after the crash');
};

done_testing();
