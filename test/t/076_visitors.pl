# A visitor spreads its pass over the period, and resumes it after a restart.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

my $node = start_node('visitors');

# Visits go through a second stage to the table "seen".
sub define
{
	my ($every, $keys) = @_;

	return sql(<<~"SQL");
		CREATE TABLE things (id int PRIMARY KEY, visits int DEFAULT 0);
		INSERT INTO things SELECT generate_series(1, $keys);
		ANALYZE things;
		CREATE TABLE seen (LIKE things, at timestamptz);
		CREATE FUNCTION visit(INOUT s things) LANGUAGE plpgsql AS \$\$
		BEGIN
			s.visits := s.visits + 1;
			PERFORM flow.emit(ROW(s.id, s.visits, clock_timestamp()));
		END \$\$;

		SELECT flow.create_pipeline('p'), flow.add_stream('p', 'visited', 'seen'),
			flow.add_computation('p', 'visit', outputs => '{visited}', state => 'things', on_visit => 'visit',
				visit_every => '$every', partitions => 2),
			flow.add_computation('p', 'relay', '{visited}', '{id}', '{seen}'),
			flow.add_sink('p', 'seen', to_table => 'seen'), flow.start_pipeline('p');
		SQL
}

sub stop_and_compare
{
	sql("SELECT flow.stop_pipeline('p'); CALL flow.wait('p', 'stopped')");
	same_rows(
		'SELECT id, visits FROM seen',
		'SELECT id, generate_series(1, visits) FROM things',
		'each visit is emitted once');
	return;
}

scenario 'passes are paced' => sub {
	my $began = sql('SELECT now()');

	define('1500 ms', 300);
	await('SELECT min(visits) >= 2 FROM things');
	stop_and_compare();
	is(sql(<<~"SQL"), 0, 'no visit is far ahead of an even pace');
		SELECT count(*) FROM (SELECT at, row_number() OVER (ORDER BY at) AS n FROM seen) s
		WHERE n > 60 + 200 * extract(epoch FROM at - '$began')
		SQL
};

scenario 'a pass resumes where it was' => sub {
	define('1 h', 36_000);
	my $visited = 0;

	for my $interrupt (sub { $node->restart }, \&crash, sub { sql(<<~'SQL') }, sub { })
		SELECT flow.pause_pipeline('p');
		CALL flow.wait('p', 'paused');
		SELECT flow.start_pipeline('p');
		SQL
	{
		await("SELECT count(*) > $visited + 3 FROM seen");
		$interrupt->();
		$visited = sql('SELECT count(*) FROM seen');
	}
	is(sql('SELECT max(visits) FROM things'), 1, 'no key is visited again');

	sql(q{SELECT flow.configure('p', '{"partitions": 3}', 'visit')});
	await("SELECT count(*) > $visited + 10 FROM seen");
	is(sql('SELECT visits FROM things WHERE id = 1'), 1, 'new partitions do not start over');
	stop_and_compare();
};

scenario 'no key is passed over in a crash' => sub {
	define('2 s', 400);
	await('SELECT count(*) > 50 FROM seen');
	crash();
	await('SELECT max(visits) >= 2 FROM things');
	await('SELECT min(visits) >= 1 FROM things');
	stop_and_compare();
	cmp_ok(sql('SELECT max(visits) - min(visits) FROM things'), '<=', 1, 'all are within a pass');
};

scenario 'a visitor with no input does not hold up the clock of its readers' => sub {
	define('1 day', 1);
	sql(<<~'SQL');
		CREATE TABLE alarms (LIKE seen);
		CREATE TABLE rung (id int);
		CREATE FUNCTION arm(m alarms) RETURNS void RETURN flow.set_timer(flow.system_time() + '300 ms');
		CREATE FUNCTION arm(m seen) RETURNS void LANGUAGE sql AS '';
		CREATE FUNCTION ring() RETURNS rung RETURN ROW((flow.key() -> 'id')::int)::rung;
		SELECT flow.add_source('p', 'alarms', from_table => 'alarms'),
			flow.add_computation('p', 'alarm', '{alarms, visited}', '{id}', '{rung}', on_message => 'arm',
				on_timer => 'ring', timers => 'real_time'),
			flow.add_sink('p', 'rung', to_table => 'rung');
		INSERT INTO alarms VALUES (7);
		SQL
	eventually('TABLE rung', 7, 'a timer fires between visits');
};

# A pass would take ten minutes.
scenario 'visits that are behind take turns with messages' => sub {
	define('1 s', 30_000);
	sql(<<~'SQL');
		CREATE TABLE pings (id int);
		CREATE FUNCTION ping(m pings) RETURNS void LANGUAGE sql AS '';
		SELECT flow.add_throttler('p', 'slow', rate => 50), flow.add_source('p', 'pings', from_table => 'pings'),
			flow.add_computation('p', 'visit', '{pings}', '{id}', '{visited}', state => 'things',
				on_message => 'ping', on_visit => 'visit', visit_every => '1 s', throttler => 'slow', partitions => 1);
		SQL
	my $visited = sql('SELECT count(*) FROM seen');
	await("SELECT count(*) > $visited + 10 FROM seen");
	sql('INSERT INTO pings SELECT generate_series(1, 20)');
	eventually("SELECT messages_in FROM flow.computations WHERE computation = 'visit'",
		20, 'all are handled');
};

scenario 'a stuck reader stalls the visits' => sub {
	sql("ALTER DATABASE $ENV{PGDATABASE} SET flow.max_backlog = 100");
	define('10 ms', 100);
	sql('ALTER TABLE seen ADD CONSTRAINT shut CHECK (false) NOT VALID');
	await('SELECT max(attempts) >= 6 FROM flow.errors');
	cmp_ok(sql("SELECT backlog FROM flow.computations WHERE computation = 'relay'"),
		'<=', 400, 'the backlog is bounded');
	sql('ALTER TABLE seen DROP CONSTRAINT shut');
	await('SELECT count(*) = 0 FROM flow.errors');
	stop_and_compare();
};

done_testing();
