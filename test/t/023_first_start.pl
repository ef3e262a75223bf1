# The first start cuts cleanly between the backfill and live rows, and keeps no writer waiting.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

start_node('first_start');

sub fill_clicks
{
	my ($rows) = @_;

	return sql(<<~"SQL");
		SELECT setseed(@{[ seed() / 1e9 ]});
		INSERT INTO clicks (user_id, at)
		SELECT random() * 2000, timestamptz '2019-12-31' + random() * interval '1 day'
		FROM generate_series(1, $rows);
		SQL
}

sub start_among_writers
{
	start_writers();
	sql("SELECT flow.start_pipeline('$_')") for qw(counts sessions);
	sql("CALL flow.wait('$_')") for qw(counts sessions);
	await_writes(random_between(20, 200));
	is(stop_writers(), '', 'no writer fails');
	counts_are_right('after the start');
	sessions_are_right('after the start');
	return;
}

scenario 'a small table' => sub {
	define_counts();
	define_sessions();
	fill_clicks(1000);
	start_among_writers();
};

scenario 'a large, partitioned table in no order' => sub {
	sql(<<~'SQL');
		CREATE TABLE clicks (id bigserial, user_id bigint, at timestamptz) PARTITION BY HASH (id);
		CREATE TABLE even PARTITION OF clicks FOR VALUES WITH (MODULUS 2, REMAINDER 0);
		CREATE TABLE odd (at timestamptz, gone int, user_id bigint, id bigint NOT NULL);
		ALTER TABLE odd DROP gone;
		ALTER TABLE clicks ATTACH PARTITION odd FOR VALUES WITH (MODULUS 2, REMAINDER 1);
		SQL
	define_counts();
	define_sessions();
	fill_clicks(200_000);
	is(sql("SELECT pg_table_size('even') + pg_table_size('odd') > pg_size_bytes('8 MB')"),
		't', 'it is large enough to be read in parallel');
	start_among_writers();
};

scenario 'a transaction that is open at the start' => sub {
	define_counts();
	my $open = open_session('BEGIN; INSERT INTO clicks (user_id) VALUES (1)');
	my $start = spawn("SELECT flow.start_pipeline('counts')");

	await(  "SELECT count(*) > 0 FROM pg_stat_activity WHERE query ~ '^SELECT flow.start'"
		  . " AND wait_event_type IN ('Lock', 'Timeout', 'Extension')");
	is(error_of("SET lock_timeout = '2 s';" . 'INSERT INTO clicks (user_id) VALUES (2);' x 20),
		'', 'other writers do not queue behind the start');
	$open->query_safe('COMMIT');
	is(finish($start), '', 'which goes ahead when the transaction ends');
	counts_are_right('after the start');
};

scenario 'a writer whose snapshot is older than the start' => sub {
	define_counts();
	add_clicks(10);
	my $old = open_session('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM clicks');

	sql("SELECT flow.start_pipeline('counts')");
	$old->query_safe('INSERT INTO clicks (user_id) VALUES (1); COMMIT');
	counts_are_right('after its commit');
};

scenario 'a start whose snapshot is older than a writer' => sub {
	define_counts();
	my $old = open_session('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM clicks');

	add_clicks(10);
	$old->query_safe("SELECT flow.start_pipeline('counts'); COMMIT");
	counts_are_right('after the start');
};

done_testing();
