# A source's retention keeps rows that have been read, and flow.rewind() reads them again.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

start_node('rewind');

my $stop = "SELECT flow.stop_pipeline('p'); CALL flow.wait('p', 'stopped');";
my $run = "SELECT flow.start_pipeline('p'); CALL flow.wait('p');";

# The second stage counts each hour's rows, and emits that when the hour is over.
sub define
{
	my ($retention, $in_order) = @_;

	return sql(<<~"SQL");
		CREATE TABLE ticks (minute int, at timestamptz);
		CREATE TABLE open_hours (hour int PRIMARY KEY, n int DEFAULT 0);
		CREATE TABLE hours (LIKE open_hours);
		CREATE FUNCTION add(m ticks, INOUT s open_hours) LANGUAGE plpgsql AS \$\$
		BEGIN
			s.n := s.n + 1;
			PERFORM flow.set_timer(date_trunc('hour', m.at) + '1 h');
		END \$\$;
		CREATE FUNCTION shut(INOUT s open_hours) LANGUAGE plpgsql AS 'BEGIN PERFORM flow.emit(s); s := NULL; END';

		SELECT flow.create_pipeline('p'), flow.add_stream('p', 'shuffled', 'ticks'),
			flow.add_source('p', 'ticks', from_table => 'ticks', event_time => 'at', out_of_orderness => '0',
				retention => '$retention'),
			flow.add_computation('p', 'shuffle', '{ticks}', '{minute}', '{shuffled}', in_order => $in_order),
			flow.add_computation('p', 'hourly', '{shuffled}', '{minute / 60}', '{hours}', in_order => $in_order,
				state => 'open_hours', on_message => 'add', on_timer => 'shut'),
			flow.add_sink('p', 'hours', to_table => 'hours');
		$run
		SQL
}

# Sends and closes an hour, in two transactions.  Returns the time before that.
sub send_hour
{
	my ($hour) = @_;
	my $insert = "INSERT INTO ticks SELECT i, timestamptz '2020-01-01' + i * interval '1 min'";

	return sql(<<~"SQL") =~ s/\n.*//sr;
		SELECT now();
		$insert FROM generate_series($hour * 60, $hour * 60 + 29) i;
		$insert FROM generate_series($hour * 60 + 30, $hour * 60 + 59) i;
		SELECT flow.advance_watermark('p', 'ticks', max(at) + '1 min') FROM ticks;
		CALL flow.wait('p');
		SQL
}

sub hours_are
{
	my ($first, $last, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return same_rows('TABLE hours', "SELECT generate_series($first, $last), 60", $name);
}

for my $in_order (qw(false true))
{
	scenario "through two stages, with in_order $in_order" => sub {
		define('1 h', $in_order);
		my @began = map { send_hour($_) } 0 .. 3;
		hours_are(0, 3, 'the first time');
		like(
			error_of("SELECT flow.rewind('p', 'ticks', now())"),
			qr/is not stopped/,
			'not while it works');

		sql("$stop TRUNCATE hours; SELECT flow.rewind('p', 'ticks', '$began[2]'); $run");
		hours_are(2, 3, 'timers wait for the watermarks again');
		send_hour(4);
		hours_are(2, 4, 'new rows follow');

		sql(<<~"SQL");
			$stop TRUNCATE hours;
			SELECT flow.rewind('p', 'ticks', '-infinity');
			SELECT flow.configure('p', '{"partitions": 3}', 'shuffle'),
				flow.configure('p', '{"partitions": 1}', 'hourly');
			$run
			SQL
		hours_are(0, 4, 'from the beginning, with other partitions');
		is(sql('SELECT sum(late_messages + dead_letters) FROM flow.computations'),
			0, 'nothing is late');

		sql("$stop SELECT flow.rewind('p', 'ticks', now()); $run");
		hours_are(0, 4, 'from now, nothing is read again');
	};
}

scenario "a source whose handler gives the event time" => sub {
	define('1 h', 'true');
	sql(<<~"SQL");
		$stop
		CREATE FUNCTION same(m ticks) RETURNS ticks RETURN m;
		SELECT flow.reset_pipeline('p', true), flow.remove('p', 'shuffle'),
			flow.add_source('p', 'ticks', from_table => 'ticks', event_time => 'at', out_of_orderness => '0',
				retention => '1 h', on_message => 'same', outputs => '{shuffled}');
		$run
		SQL
	my @began = map { send_hour($_) } 0 .. 2;
	hours_are(0, 2, 'the first time');
	sql("$stop TRUNCATE hours; SELECT flow.rewind('p', 'ticks', '$began[1]'); $run");
	hours_are(1, 2, 'its watermark goes back too');
};

scenario 'a completed pipeline' => sub {
	my $complete = "SELECT flow.start_pipeline('p'); CALL flow.wait('p', 'completed');";

	define('1 h', 'false');
	send_hour(0);
	sql(<<~"SQL");
		$stop
		SELECT flow.reset_pipeline('p', true), flow.add_source('p', 'ticks', from_table => 'ticks',
			event_time => 'at', out_of_orderness => '0', retention => '1 h', finite => true);
		$complete
		TRUNCATE hours, ticks;
		SELECT flow.rewind('p', 'ticks', '-infinity');
		$complete
		SQL
	hours_are(0, 0, 'completes again, from its log');
};

scenario 'rows go when their retention is over' => sub {
	define('1 s', 'false');
	my $began = send_hour(0);
	my $log = sql("SELECT flow.log_name(id) FROM flow.part WHERE kind = 'source'");

	# Beyond this position are the last chunks, which stay for flow.peek().
	eventually(qq{SELECT count(*) FROM $log WHERE "#rows" > 0 AND "#position" < 2 ^ 61},
		0, 'even if no more come');
	sql($stop);
	like(
		error_of("SELECT flow.rewind('p', 'ticks', '$began')"),
		qr/only the rows that arrived after/,
		'and cannot be read again');
	like(
		error_of("SELECT flow.rewind('p', 'shuffled', now())"),
		qr/has no source/,
		'only sources rewind');
	like(error_of("SELECT flow.rewind('p', 'ticks', NULL)"), qr/cannot be NULL/, 'to some time');
};

scenario 'rows that a later stage still holds' => sub {
	define('1 h', 'true');
	sql(<<~"SQL");
		$stop
		SELECT flow.add_computation('p', 'shuffle', '{ticks}', '{minute}', '{shuffled}');
		$run
		SQL
	my $began = send_hour(0);
	sql(<<~"SQL");
		INSERT INTO ticks VALUES (60, '2020-01-01 01:00');
		CALL flow.wait('p');
		$stop
		TRUNCATE hours;
		SELECT flow.rewind('p', 'ticks', '$began');
		SELECT flow.advance_watermark('p', 'ticks', '2020-01-02');
		$run
		SQL
	same_rows(
		'TABLE hours',
		'SELECT minute / 60, count(*) FROM ticks GROUP BY 1',
		'are delivered once');
};

scenario 'two sources, and one of them twice' => sub {
	sql(<<~"SQL");
		CREATE TABLE a (n int);
		CREATE TABLE b (n int);
		CREATE TABLE merged (n int);
		SELECT flow.create_pipeline('p'),
			flow.add_source('p', 'a', from_table => 'a', retention => '1 h'),
			flow.add_source('p', 'b', from_table => 'b', retention => '1 h'),
			flow.add_computation('p', 'merge', '{a, b}', '{n}', '{merged}'),
			flow.add_sink('p', 'merged', to_table => 'merged');
		$run
		INSERT INTO a VALUES (1); INSERT INTO b VALUES (2); CALL flow.wait('p');
		SELECT now() AS later \\gset
		INSERT INTO a VALUES (3); INSERT INTO b VALUES (4); CALL flow.wait('p');
		$stop
		TRUNCATE merged;
		SELECT flow.rewind('p', 'a', :'later'), flow.rewind('p', 'b', :'later');
		SELECT flow.rewind('p', 'a', '-infinity');
		$run
		SQL
	is(sql('SELECT n FROM merged ORDER BY n'), "1\n3\n4", 'each is read from its own time');
};

done_testing();
