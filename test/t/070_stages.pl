# Watermarks and timers pass through all the stages of a graph.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

start_node('stages');

my $start = "SELECT flow.start_pipeline('sessions');";
my $wait = "CALL flow.wait('sessions');";

# Sessions are summed by the hour in which they closed, and those by day, each under a new key.
sub define_totals
{
	define_sessions(@_);
	return sql(<<~'SQL');
		CREATE TABLE open_hours (team int, hour timestamptz, clicks int DEFAULT 0, PRIMARY KEY (team, hour));
		CREATE TABLE open_days (day timestamptz PRIMARY KEY, clicks int DEFAULT 0);
		CREATE TABLE hours (LIKE open_hours);
		CREATE TABLE days (LIKE open_days);

		CREATE FUNCTION add(m sessions, INOUT s open_hours) LANGUAGE plpgsql AS $$
		BEGIN
			s.clicks := s.clicks + m.clicks;
			PERFORM flow.set_timer(s.hour + '1 h');
		END $$;
		CREATE FUNCTION add(m hours, INOUT s open_days) LANGUAGE plpgsql AS $$
		BEGIN
			s.clicks := s.clicks + m.clicks;
			PERFORM flow.set_timer(s.day + '25 h');
		END $$;
		CREATE FUNCTION shut(INOUT s open_hours) LANGUAGE plpgsql AS 'BEGIN PERFORM flow.emit(s); s := NULL; END';
		CREATE FUNCTION shut(INOUT s open_days) LANGUAGE plpgsql AS 'BEGIN PERFORM flow.emit(s); s := NULL; END';

		CREATE VIEW expected_days AS
		SELECT date_trunc('day', ended + '30 min') AS day, sum(clicks) FROM expected_sessions GROUP BY 1;

		SELECT flow.add_computation('sessions', 'hourly', '{sessions}',
			ARRAY['user_id % 5', $$date_trunc('hour', ended + '30 min', 'UTC')$$], '{hours}',
			state => 'open_hours', on_message => 'add', on_timer => 'shut', partitions => 3);
		SELECT flow.add_computation('sessions', 'daily', '{hours}', ARRAY[$$date_trunc('day', hour, 'UTC')$$],
			'{days}', state => 'open_days', on_message => 'add', on_timer => 'shut', in_order => true);
		SELECT flow.add_sink('sessions', 'days', to_table => 'days');
		SQL
}

# A click a minute, for that many days after those so far.
sub add_days
{
	my ($days) = @_;

	return sql(<<~"SQL");
		INSERT INTO clicks (user_id, at)
		SELECT abs(hashint4(i)) % 40, (SELECT coalesce(max(at), '2020-01-01') FROM clicks) + i * interval '1 min'
		FROM generate_series(1, $days * 1440) i
		SQL
}

sub closed_days_are_right
{
	my ($name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return same_rows('TABLE days',
		"SELECT * FROM expected_days WHERE day + '25 h' <= (SELECT watermark FROM flow.sources)",
		$name);
}

scenario 'flow.wait() waits for the last stage' => sub {
	define_totals();
	sql($start);
	for my $round (1 .. 3)
	{
		add_days(2);
		sql($wait);
		closed_days_are_right("round $round: the days that the watermark has passed");
	}
	is(sql('SELECT sum(late_messages) FROM flow.computations'), 0, 'nothing is late');
	same_rows(
		'SELECT DISTINCT watermark FROM flow.partitions',
		'SELECT watermark FROM flow.sources',
		'all partitions have the watermark of the source');
};

scenario 'under load, with crashes' => sub {
	define_totals();
	sql($start);
	for (1 .. 2)
	{
		start_writers();
		await_writes(random_between(50, 150));
		crash();
		stop_writers();
	}
	sql("SELECT flow.advance_watermark('sessions', 'clicks', '2021-01-01'); $wait");
	closed_days_are_right('each day once');
	is(sql('SELECT sum(late_messages) FROM flow.computations'), 0, 'nothing is late');
};

scenario 'until_idle and stop_pipeline drain all stages' => sub {
	sql("ALTER DATABASE $ENV{PGDATABASE} SET flow.max_rows_per_epoch = 50");
	define_totals();
	add_days(3);
	sql(<<~'SQL');
		SELECT flow.start_pipeline('sessions', until_idle => true);
		CALL flow.wait('sessions', 'stopped');
		SQL
	closed_days_are_right('until_idle');

	sql($start);
	add_days(5);
	await('SELECT messages = 8 * 1440 FROM flow.sources');
	sql("SELECT flow.stop_pipeline('sessions'); CALL flow.wait('sessions', 'stopped')");
	closed_days_are_right('stop_pipeline');
	is(sql("SELECT backlog FROM flow.computations WHERE computation = 'hourly'"), 0, 'no backlog');
};

scenario 'the end of finite input reaches the last stage' => sub {
	define_totals(source => ', finite => true');
	add_days(3);
	sql("$start CALL flow.wait('sessions', 'completed')");
	same_rows('TABLE days', 'TABLE expected_days', 'all days are closed');
	is(sql('SELECT count(*) FROM flow.timers'), 0, 'no timer is left');
};

scenario 'an idle source moves time on for a later stage, and then the graph rests' => sub {
	my $workers = "FROM pg_stat_activity WHERE backend_type = 'flow worker'";
	my $rest = "SELECT now() - max(state_change) $workers HAVING bool_and(state = 'idle')";
	my $next_xid = 'SELECT pg_snapshot_xmax(pg_current_snapshot())';

	sql('ALTER SYSTEM SET autovacuum = off; SELECT pg_reload_conf()');
	define_totals(source => ", idle_timeout => '100 ms'");

	# The watermark is 59 s behind the last click, and so a second short of the first day's timer.
	sql(<<~"SQL");
		$start
		INSERT INTO clicks (user_id, at) VALUES (1, '2020-01-01 12:00'), (2, '2020-01-02 01:00:58');
		SQL
	eventually('SELECT clicks FROM days', 1, 'the day closes');

	await("SELECT ($rest) > '2.5 s'");
	my $xid = sql($next_xid);
	eventually("SELECT ($rest) > '4 s'", 't', 'no epoch runs');
	is(sql($next_xid), $xid, 'no xid is taken');
};

for my $clock (qw(real_time system_time event_time))
{
	scenario "$clock timers in each stage, with no event_time in the source" => sub {
		sql(<<~"SQL");
			CREATE TABLE numbers (n int);
			CREATE TABLE results (n int, at timestamptz DEFAULT clock_timestamp());
			CREATE FUNCTION hold(m numbers) RETURNS void RETURN flow.set_timer(clock_timestamp() + '200 ms');
			CREATE FUNCTION pass_on() RETURNS numbers RETURN ROW((flow.key() -> 'n')::int + 1)::numbers;

			SELECT flow.create_pipeline('p'), flow.add_source('p', 's0', from_table => 'numbers');
			SELECT flow.add_stream('p', 's' || i, 'numbers'),
				flow.add_computation('p', 'c' || i, ARRAY['s' || i - 1], '{n}', ARRAY['s' || i],
					on_message => 'hold', on_timer => 'pass_on', timers => '$clock')
			FROM generate_series(1, 3) i;
			SELECT flow.add_sink('p', 's3', to_table => 'results'), flow.start_pipeline('p');
			SQL
		my $began = sql('INSERT INTO numbers VALUES (10), (20) RETURNING now()') =~ s/\n.*//sr;
		eventually('SELECT n FROM results ORDER BY n', "13\n23", 'all fire, with no further input');
		is(sql("SELECT min(at) >= timestamptz '$began' + '600 ms' FROM results"), 't',
			'none early');
	};
}

done_testing();
