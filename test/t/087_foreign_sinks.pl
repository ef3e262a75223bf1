# A sink to a foreign table: what is refused, and that no failure of the other server loses a row.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

my $remote = start_node('remote');
my $local = start_node('local');
my $at_least_once = "processing_mode => 'at_least_once'";

sub remotely
{
	my ($query) = @_;

	return $remote->safe_psql('postgres', $query);
}

# While a session has advisory lock 1, the remote's inserts hang; with lock 2, its commits.
sub define_tables
{
	remotely(<<~'SQL');
		DROP SCHEMA public CASCADE;
		CREATE SCHEMA public;
		CREATE TABLE far (id int CHECK (id <> 13));
		CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN
			PERFORM pg_advisory_xact_lock_shared(TG_ARGV[0]::int);
			RETURN NEW;
		END $$;
		CREATE TRIGGER on_insert BEFORE INSERT ON far FOR EACH ROW EXECUTE FUNCTION hang(1);
		CREATE CONSTRAINT TRIGGER on_commit AFTER INSERT ON far INITIALLY DEFERRED
			FOR EACH ROW EXECUTE FUNCTION hang(2);
		SQL
	return sql(<<~"SQL");
		CREATE EXTENSION postgres_fdw;
		CREATE SERVER remote FOREIGN DATA WRAPPER postgres_fdw
			OPTIONS (host '@{[ $remote->host ]}', port '@{[ $remote->port ]}', dbname 'postgres', batch_size '100');
		CREATE USER MAPPING FOR CURRENT_USER SERVER remote;
		CREATE FOREIGN TABLE far (id int) SERVER remote;
		CREATE TABLE events (id int);
		CREATE TABLE split (id int) PARTITION BY RANGE (id);
		CREATE TABLE near PARTITION OF split FOR VALUES FROM (MINVALUE) TO (100);
		SELECT flow.create_pipeline('p', workers => 1);
		SELECT flow.add_source('p', 'events', from_table => 'events');
		SQL
}

my $add_far_partition = 'CREATE FOREIGN TABLE split_far PARTITION OF split DEFAULT'
  . " SERVER remote OPTIONS (table_name 'far')";

sub sink_to
{
	my ($table, @options) = @_;

	return "SELECT flow.add_sink(" . join(', ', "'p', 'events', '$table'", @options) . ');';
}

sub start_sink
{
	my @options = @_;

	define_tables();
	return sql(sink_to('far', $at_least_once, @options) . "SELECT flow.start_pipeline('p')");
}

sub add_events
{
	my ($first, $last) = @_;

	return sql("INSERT INTO events SELECT generate_series($first, $last)");
}

sub has_recovered
{
	my ($name) = @_;

	await('SELECT count(*) = 0 FROM flow.errors');
	sql("CALL flow.wait('p')");
	return same_rows('SELECT DISTINCT id FROM far', 'TABLE events', $name);
}

scenario 'refusals' => sub {
	define_tables();
	sql("$add_far_partition; CREATE VIEW seen AS TABLE split; CREATE VIEW seen_again AS TABLE seen"
	);
	like(
		error_of(sink_to($_)),
		qr/cannot be written exactly once.*at_least_once/s,
		"$_, by default") for qw(far split seen_again);
	like(error_of(sink_to('far', $at_least_once, "mode => '$_'")),
		qr/mode '$_' cannot write foreign table public.far/, $_)
	  for qw(upsert delete);
	like(
		error_of(sink_to('near', "processing_mode => 'twice'")),
		qr/processing_mode cannot be 'twice'/,
		'another mode');
	sql("ALTER FOREIGN TABLE far OPTIONS (updatable 'false')");
	like(error_of(sink_to('far', $at_least_once)), qr/takes no inserts/, 'a read-only table');
};

scenario 'a partition that is added later' => sub {
	define_tables();
	sql(sink_to('split') . "SELECT flow.start_pipeline('p')");
	like(error_of($_), qr/would break pipeline "p".*exactly once/s, 'is refused')
	  for $add_far_partition, 'ALTER TABLE split ATTACH PARTITION far DEFAULT';
	sql(sink_to('split', $at_least_once) . $add_far_partition);
	add_events(1, 500);
	sql("CALL flow.wait('p')");
	same_rows('TABLE split', 'TABLE events', 'unless rows may repeat');
	is(remotely('SELECT count(*) FROM far'), 401, 'the other server has its share');
};

scenario 'only bad rows are set aside' => sub {
	start_sink("on_error => 'dead_letter'");
	add_events(1, 200);
	sql("CALL flow.wait('p')");
	same_rows('TABLE far', 'SELECT * FROM events WHERE id <> 13', 'the rest arrive once');
	is(sql('SELECT message FROM flow.dead_letters'), '{"id": 13}', 'the bad row is a dead letter');
	like(
		error_of('ALTER FOREIGN TABLE far DROP id'),
		qr/would break pipeline/,
		'its table is watched');
	remotely('ALTER TABLE far DROP CONSTRAINT far_id_check');
	sql("SELECT flow.redrive('p')");
	has_recovered('it can be redriven');

	remotely('ALTER TABLE far RENAME TO away');
	add_events(201, 300);
	like(
		error_of("CALL flow.wait('p')"),
		qr/"public.far" does not exist/,
		'a missing table is retried');
	remotely('ALTER TABLE away RENAME TO far');
	has_recovered('until it is back');

	$remote->stop('immediate');
	add_events(301, 400);
	eventually('SELECT sqlstate FROM flow.errors', '08001', 'so is a server that is down');
	$remote->start;
	has_recovered('until it is back');
};

for my $hang ([ 1, 'an insert' ], [ 2, 'a commit' ])
{
	my ($lock, $what) = @$hang;

	scenario "$what that is never answered" => sub {
		start_sink("on_error => 'dead_letter'");
		sql(q{SELECT flow.configure('p', '{"handler_timeout": "300 ms"}')});
		define_counts();
		sql(q{SELECT flow.configure('counts', '{"workers": 1}'), flow.start_pipeline('counts')});

		my $holder = $remote->background_psql('postgres');

		$holder->query_safe("SELECT pg_advisory_lock($lock)");
		add_events(1, 1);
		await('SELECT attempts > 1 FROM flow.errors');
		add_clicks(100);
		counts_are_right("the worker's other pipeline");
		$holder->quit;
		has_recovered('the row arrives in the end');
	};
}

scenario 'a crash between the two commits' => sub {
	start_sink();

	my $holder = $remote->background_psql('postgres');

	$holder->query_safe('SELECT pg_advisory_lock(2)');
	add_events(1, 10);
	$remote->poll_query_until('postgres', 'SELECT count(*) > 0 FROM pg_locks WHERE NOT granted')
	  or die 'no commit waits';
	$local->stop('immediate');
	$holder->quit;
	$local->start;
	sql("CALL flow.wait('p')");
	await('SELECT count(*) > 10 FROM far');
	same_rows('TABLE far', 'TABLE events UNION ALL TABLE events', 'repeats the epoch');
};

done_testing();
