# Large graphs, and many pipelines, run within the default max_worker_processes.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(time);

plan skip_all => 'it is for "make check-all"' if !is_thorough();

my $node = start_node('large_graphs');
my $timeout = "$PostgreSQL::Test::Utils::timeout_default s";

my $tables = <<~'SQL';
	CREATE TABLE events (id int, hops int DEFAULT 0);
	CREATE TABLE results (LIKE events);
	CREATE FUNCTION hop(e events) RETURNS events LANGUAGE sql RETURN ROW(e.id, e.hops + 1)::events;
	INSERT INTO events SELECT generate_series(1, 100);
	SQL

my $pipeline = <<~'SQL';
	SELECT flow.create_pipeline('p');
	SELECT flow.add_source('p', 's0', from_table => 'events');
	SELECT flow.add_stream('p', 's' || i, row_type => 'events') FROM generate_series(1, 200) i;
	SQL

sub timed
{
	my ($what, $query) = @_;
	my $began = time;

	sql($query);
	note sprintf '%s took %.1f s', $what, time - $began;
	return;
}

# Starts all pipelines, and gives them a backfill and live rows.
sub run_all
{
	my $wait = "SELECT format('CALL flow.wait(%L, timeout => %L)', pipeline, '$timeout')"
	  . ' FROM flow.pipelines \gexec';
	my $log_start = -s $node->logfile;

	timed('starting',
		"SELECT format('SELECT flow.start_pipeline(%L)', pipeline) FROM flow.pipelines \\gexec");
	timed('the backfill', $wait);
	timed('the live rows', "INSERT INTO events SELECT generate_series(101, 200); $wait");
	is(sql('SELECT count(*) FROM flow.errors'), 0, 'nothing has failed');
	unlike(slurp_file($node->logfile, $log_start), qr/max_worker_processes/,
		'no worker is lacking');
	return;
}

is(sql('SHOW max_worker_processes'), 8, 'max_worker_processes has its default');

scenario 'a chain of 200 computations, each with another key' => sub {
	timed('defining', $tables . $pipeline . <<~'SQL');
		SELECT flow.add_computation('p', 'c' || i, inputs => ARRAY['s' || i - 1], outputs => ARRAY['s' || i],
			group_by => ARRAY['id % ' || i + 1], on_message => 'hop')
		FROM generate_series(1, 200) i;
		SELECT flow.add_sink('p', 's200', to_table => 'results');
		SQL
	run_all();
	is(sql('SELECT count(*) FROM flow.partitions'), 400, 'each has two jobs');
	same_rows('TABLE results', 'SELECT id, 200 FROM events', 'each row passes all of them once');
};

scenario 'a chain of 200 Swift computations' => sub {
	timed('defining', $tables . $pipeline . <<~'SQL');
		SELECT flow.add_computation('p', 'c' || i, inputs => ARRAY['s' || i - 1], outputs => ARRAY['s' || i],
			mode => 'swift', on_message => 'hop')
		FROM generate_series(1, 200) i;
		SELECT flow.add_sink('p', 's200', to_table => 'results');
		SQL
	run_all();
	is(sql('SELECT count(*) FROM flow.partitions'), 1, 'they are one job');
	same_rows('TABLE results', 'SELECT id, 200 FROM events', 'each row passes all of them once');
};

scenario '199 computations side by side, and one that reads them all' => sub {
	timed('defining', $tables . $pipeline . <<~'SQL');
		SELECT flow.add_computation('p', 'c' || i, inputs => '{s0}', outputs => ARRAY['s' || i],
			group_by => '{id}', skip_if => 'id > ' || i, on_message => 'hop')
		FROM generate_series(1, 199) i;
		SELECT flow.add_computation('p', 'c200', inputs => array_agg('s' || i), outputs => '{s200}',
			group_by => '{id}', on_message => 'hop')
		FROM generate_series(1, 199) i;
		SELECT flow.add_sink('p', 's200', to_table => 'results');
		SQL
	run_all();
	same_rows(
		'TABLE results',
		'SELECT id, 2 FROM events, generate_series(id, 199)',
		'each row passes each that wants it once');
};

scenario '100 pipelines on one table' => sub {
	timed('defining', $tables . <<~'SQL');
		SELECT format($$
			CREATE TABLE counts_%1$s (remainder int PRIMARY KEY, n int DEFAULT 0);
			CREATE FUNCTION count_%1$s(e events, INOUT s counts_%1$s) LANGUAGE sql
				RETURN ROW(s.remainder, s.n + 1)::counts_%1$s;
			SELECT flow.create_pipeline('p%1$s');
			SELECT flow.add_source('p%1$s', 'events', from_table => 'events');
			SELECT flow.add_computation('p%1$s', 'count', inputs => '{events}', group_by => '{id %% %1$s}',
				state => 'counts_%1$s', on_message => 'count_%1$s')$$, i)
		FROM generate_series(1, 100) i \gexec
		SQL
	run_all();
	same_rows(
		join(' UNION ALL ', map { "SELECT $_, * FROM counts_$_" } 1 .. 100),
		'SELECT i, id % i, count(*) FROM events, generate_series(1, 100) i GROUP BY 1, 2',
		'each state equals GROUP BY');
};

done_testing;
