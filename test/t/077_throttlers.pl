# A throttler's rate is shared by all that use it.  A busy machine may stay below it.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

start_node('throttlers');

sub define
{
	my ($rate, $burst) = @_;

	return sql(<<~"SQL");
		CREATE TABLE numbers (n int);
		CREATE TABLE calls (n int, caller text, amount int, pid int DEFAULT pg_backend_pid(),
			at timestamptz DEFAULT clock_timestamp());
		CREATE FUNCTION admitted(m numbers) RETURNS void LANGUAGE sql
			AS \$\$ INSERT INTO calls VALUES (m.n, 'admitted', 1) \$\$;
		CREATE FUNCTION asking(m numbers) RETURNS void LANGUAGE plpgsql AS \$\$
		BEGIN
			PERFORM flow.throttle('t', 2);
			INSERT INTO calls VALUES (m.n, 'asking', 2);
		END \$\$;

		SELECT flow.create_pipeline('p', workers => 3), flow.add_source('p', 'numbers', from_table => 'numbers'),
			flow.add_throttler('p', 't', rate => $rate, burst => $burst);
		SQL
}

# Counted from before the first row, as a call may be noted well after it was allowed.
sub send_within_rate
{
	my ($rows, $rate, $burst) = @_;
	my $began = sql('SELECT now()');

	sql(<<~"SQL");
		SELECT flow.start_pipeline('p');
		INSERT INTO numbers SELECT generate_series(1, $rows);
		CALL flow.wait('p');
		SQL
	is(sql(<<~"SQL"), 0, 'at no time has more than the burst and the rate been used');
		SELECT count(*) FROM (SELECT at, sum(amount) OVER (ORDER BY at) AS used FROM calls) c
		WHERE used > $burst + $rate * extract(epoch FROM at - '$began')
		SQL
	return;
}

scenario 'by partitions on several workers, and by flow.throttle()' => sub {
	define(300, 10);
	sql(<<~'SQL');
		SELECT flow.add_computation('p', 'a', '{numbers}', '{n}', on_message => 'admitted', throttler => 't'),
			flow.add_computation('p', 'b', '{numbers}', '{n}', on_message => 'asking');
		SQL
	send_within_rate(200, 300, 10);
	same_rows(
		'SELECT n, caller FROM calls',
		"SELECT n, unnest('{admitted, asking}'::text[]) FROM numbers",
		'each row is handled once by each');
	is(sql('SELECT count(DISTINCT pid) FROM calls'), 3, 'on three workers');
};

scenario "a source's" => sub {
	define(200, 5);
	sql(<<~'SQL');
		SELECT flow.add_source('p', 'numbers', from_table => 'numbers', throttler => 't'),
			flow.add_computation('p', 'a', '{numbers}', '{n}', on_message => 'admitted');
		SQL
	send_within_rate(200, 200, 5);
	same_rows('SELECT n FROM calls', 'TABLE numbers', 'each row is handled once');
};

for my $use ("on_message => 'admitted', throttler => 't'", "on_message => 'asking'")
{
	scenario "a low rate is raised, with $use" => sub {
		define(10, 2);
		sql(<<~"SQL");
			SELECT flow.add_computation('p', 'a', '{numbers}', '{n}', $use), flow.start_pipeline('p');
			INSERT INTO numbers SELECT generate_series(1, 10000);
			SQL
		await('SELECT count(*) > 0 FROM calls');
		sql(<<~'SQL');
			SELECT flow.configure('p', '{"rate": 1000000, "burst": 1000}', 't');
			CALL flow.wait('p');
			SQL
		same_rows('SELECT n FROM calls', 'TABLE numbers', 'the backlog goes at once');
	};
}

scenario 'a handler that would wait for an hour does not hold up a new rate' => sub {
	define(0.0005, 2);
	sql(<<~'SQL');
		SELECT flow.add_computation('p', 'a', '{numbers}', on_message => 'asking'),
			flow.configure('p', '{"max_rows_per_epoch": 1}'), flow.start_pipeline('p');
		INSERT INTO numbers VALUES (1), (2);
		SQL
	await('SELECT count(*) = 1 FROM calls');
	is(error_of(<<~'SQL'), '', 'flow.configure() returns') or return;
		SET lock_timeout = '10 s';
		SELECT flow.configure('p', '{"rate": 1000}', 't');
		SQL
	eventually('SELECT n FROM calls ORDER BY n', "1\n2", 'and the handler goes on');
};

scenario 'a new rate does not wait for the burst to be paid off at the old one' => sub {
	define(0.001, 100);
	sql(<<~'SQL');
		SELECT flow.add_computation('p', 'a', '{numbers}', on_message => 'admitted', throttler => 't'),
			flow.start_pipeline('p');
		INSERT INTO numbers SELECT generate_series(1, 200);
		SQL
	await('SELECT count(*) >= 100 FROM calls');
	sql(q{SELECT flow.configure('p', '{"rate": 1000}', 't'); CALL flow.wait('p')});
	same_rows('SELECT n FROM calls', 'TABLE numbers', 'the rest follows');
};

scenario 'jobs that share a throttler all get their turn' => sub {
	define(100, 5);
	sql(<<~'SQL');
		CREATE FUNCTION named(m numbers) RETURNS void LANGUAGE sql
			AS $$ INSERT INTO calls VALUES (m.n, flow.parameters() ->> 'name', 1) $$;
		SELECT flow.add_computation('p', name, '{numbers}', on_message => 'named', throttler => 't',
			parameters => jsonb_build_object('name', name))
		FROM unnest('{a, b, c, d, e, f}'::text[]) name;
		SELECT flow.start_pipeline('p');
		INSERT INTO numbers SELECT generate_series(1, 100000);
		SQL
	eventually('SELECT count(*) FROM (SELECT FROM calls GROUP BY caller HAVING count(*) >= 20) c',
		6, 'though each has a backlog');
};

scenario 'skipped rows are free' => sub {
	define(1, 5);
	sql(<<~'SQL');
		SELECT flow.add_source('p', 'numbers', from_table => 'numbers', skip_if => 'n % 2 = 1'),
			flow.add_computation('p', 'a', '{numbers}', on_message => 'admitted', throttler => 't',
				skip_if => 'n % 300 <> 0');
		SQL
	send_within_rate(1000, 1, 5);
	is(sql('SELECT n FROM calls ORDER BY n'), "300\n600\n900", 'the others do not wait for them');
};

done_testing();
