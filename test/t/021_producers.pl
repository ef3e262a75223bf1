# Capture takes every committed row, and producers do not notice it.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

start_node('producers');

sub start_counts
{
	define_counts(@_);
	return sql("SELECT flow.start_pipeline('counts')");
}

my $bulk = 'INSERT INTO clicks (user_id) SELECT i % 10 FROM generate_series(1, 10000) i';
my $one = 'INSERT INTO clicks (user_id) VALUES (1)';

scenario 'COPY' => sub {
	my $copy = "COPY clicks (user_id) FROM STDIN;\n" . join('', map { $_ % 7 . "\n" } 1 .. 20_000);

	start_counts();
	like(error_of("${copy}oops\n\\.\n"), qr/invalid input syntax/, 'one fails at its last line');
	sql("$copy\\.\n");
	counts_are_right('after a good one');
};

scenario 'savepoints around spills' => sub {
	start_counts();
	sql(<<~"SQL");
		BEGIN; $one; SAVEPOINT a; $bulk; ROLLBACK TO a; COMMIT;
		BEGIN; $bulk; SAVEPOINT a; $one; SAVEPOINT b; $bulk; RELEASE b; ROLLBACK TO a; $one; COMMIT;
		BEGIN; SAVEPOINT a; $bulk; SAVEPOINT b; $bulk; ROLLBACK TO b; COMMIT;
		SQL
	counts_are_right('after the commits');
};

scenario 'serializable producers' => sub {
	start_counts();
	my @producers = map { open_session("BEGIN ISOLATION LEVEL SERIALIZABLE; $bulk") } 1 .. 3;

	for my $producer (@producers)
	{
		sql("BEGIN ISOLATION LEVEL SERIALIZABLE; $one; COMMIT; CALL flow.wait('counts')");
		$producer->query_safe("$one; COMMIT");
	}
	is(sql('SELECT count(*) FROM clicks'), 30_006, 'none is aborted');
	counts_are_right('after the commits');
};

scenario 'what a producer does after its insert' => sub {
	start_counts();
	is(sql("$one; SELECT lastval() = max(id) FROM clicks"), 't', 'lastval() is its own');
	is(sql("$bulk; SELECT lastval() = max(id) FROM clicks"), 't', 'also after a spill');
	is(error_of("BEGIN; $one; SET TRANSACTION READ ONLY; COMMIT"), '', 'it may become read-only');
	is(error_of("BEGIN; $one; DISCARD PLANS; ANALYZE clicks; $one; COMMIT"), '', 'or analyze');
	counts_are_right('after all that');
};

scenario 'a producer with no rights on flow' => sub {
	start_counts();
	sql(<<~'SQL');
		CREATE ROLE producer LOGIN;
		GRANT INSERT ON clicks TO producer;
		GRANT USAGE ON clicks_id_seq TO producer;
		SQL
	{
		local $ENV{PGUSER} = 'producer';
		like(error_of('TABLE flow.pipelines'), qr/permission denied/, 'it cannot see the pipeline');
		is(error_of("$one; $bulk"), '', 'it can insert');
	}
	counts_are_right('after its inserts');
};

scenario 'a large value outlives its row' => sub {
	sql(<<~'SQL');
		CREATE TABLE notes (body text);
		CREATE TABLE archive (body text);
		CREATE VIEW long_text AS SELECT string_agg(md5(i::text), '') FROM generate_series(1, 9999) i;
		SELECT flow.create_pipeline('p');
		SELECT flow.add_source('p', 'notes', from_table => 'notes');
		SELECT flow.add_sink('p', 'notes', to_table => 'archive');
		SELECT flow.start_pipeline('p');
		BEGIN; INSERT INTO notes TABLE long_text; TRUNCATE notes; COMMIT;
		CALL flow.wait('p');
		SQL
	same_rows('SELECT md5(body) FROM archive', 'SELECT md5(string_agg) FROM long_text', 'whole');
};

scenario "another pipeline's sink" => sub {
	start_counts();
	sql(<<~'SQL');
		CREATE TABLE latest (user_id bigint PRIMARY KEY, id bigint, place int);
		SELECT flow.create_pipeline('next');
		SELECT flow.add_source('next', 'copies', from_table => 'copies');
		SELECT flow.add_sink('next', 'copies', to_table => 'latest', mode => 'upsert');
		SELECT flow.start_pipeline('next');
		SQL
	sql("$bulk; $one; $bulk; $bulk; CALL flow.wait('counts'); CALL flow.wait('next')");
	same_rows(
		'TABLE latest',
		'SELECT user_id, max(id), count(*) FROM clicks GROUP BY 1',
		"each key's last row wins");
};

scenario 'a partitioned table' => sub {
	sql(<<~'SQL');
		CREATE TABLE clicks (id bigserial, user_id bigint, at timestamptz) PARTITION BY RANGE (at);
		CREATE TABLE old PARTITION OF clicks FOR VALUES FROM ('2019-01-01') TO ('2020-01-01');
		SQL
	start_counts();
	sql(<<~'SQL');
		INSERT INTO clicks (user_id, at) VALUES (1, '2019-06-01'), (2, '2019-06-01');
		CREATE TABLE new PARTITION OF clicks FOR VALUES FROM ('2020-01-01') TO ('2021-01-01');
		INSERT INTO new (user_id, at) VALUES (3, '2020-06-01');
		UPDATE clicks SET at = '2020-06-01' WHERE user_id = 1;
		SQL
	counts_are_right('after a new partition and a move');
};

done_testing();
