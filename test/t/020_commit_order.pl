# Rows arrive when their transactions commit, and in that order.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

start_node('order');

my $delivered = "SELECT string_agg(id::text, ' ' ORDER BY place) FROM copies";

sub insert
{
	my ($first, $last) = @_;

	$last //= $first;
	return "INSERT INTO clicks SELECT i, 1 FROM generate_series($first, $last) i;";
}

# The commits that follow are all found at once, so only their order tells them apart.
sub start_paused
{
	return sql(<<~'SQL');
		SELECT flow.start_pipeline('counts'), flow.pause_pipeline('counts');
		CALL flow.wait('counts', 'paused');
		SQL
}

sub resume
{
	return sql("SELECT flow.start_pipeline('counts'); CALL flow.wait('counts')");
}

scenario 'an open transaction delays only its own rows' => sub {
	define_counts();
	sql("SELECT flow.start_pipeline('counts')");
	my $slow = open_session('BEGIN;' . insert(1));

	sql(insert($_) . "CALL flow.wait('counts')") for 2 .. 4;
	is(sql($delivered), '2 3 4', 'later transactions pass it');
	$slow->query_safe('COMMIT');
	eventually($delivered, '2 3 4 1', 'its commit is noticed');
};

scenario 'a late commit of spilled rows is not skipped' => sub {
	define_counts();
	sql("SELECT flow.start_pipeline('counts')");
	my $slow = open_session('BEGIN;' . insert(100, 20_000));
	my $doomed = open_session('BEGIN;' . insert(30_000, 50_000));

	sql(insert($_) . "CALL flow.wait('counts')") for 1 .. 3;
	is(sql($delivered), '1 2 3', 'spilled rows wait for their commit');
	$doomed->query_safe('ROLLBACK');
	$slow->query_safe('COMMIT');
	counts_are_right('after one commit and one rollback');
};

scenario 'order is that of commits, not of inserts' => sub {
	define_counts();
	start_paused();
	my @writers = map { open_session('BEGIN;' . insert($_)) } 1 .. 4;

	$writers[ $_ - 1 ]->query_safe('COMMIT') for 3, 1, 4, 2;
	resume();
	is(sql($delivered), '3 1 4 2', 'the rows follow their commits');
};

scenario 'a transaction that spilled first and committed last comes last' => sub {
	define_counts();
	start_paused();
	my $large = open_session('BEGIN;' . insert(2, 20_000));

	sql(insert(1));
	$large->query_safe('COMMIT');
	sql(insert(20_001));
	resume();
	same_rows(
		'SELECT id, place FROM copies',
		'SELECT i, i FROM generate_series(1, 20001) i',
		'whole, and in the order of its inserts');
};

scenario 'order holds across two tables' => sub {
	define_counts();
	sql(<<~'SQL');
		CREATE TABLE taps (LIKE clicks);
		CREATE FUNCTION count_tap(t taps, INOUT s counts) LANGUAGE plpgsql
			AS $$ BEGIN s := count_click(ROW(t.*)::clicks, s); END $$;
		SELECT flow.add_source('counts', 'taps', from_table => 'taps');
		SELECT flow.add_input('counts', 'count', 'taps', on_message => 'count_tap');
		SQL
	my $alternate = <<~"SQL";
		SELECT setseed(@{[ seed() / 1e9 ]});
		SELECT format('INSERT INTO %I VALUES (%s, 1)', CASE WHEN random() < 0.5 THEN 'taps' ELSE 'clicks' END, i)
		FROM generate_series(:first, :first + 299) i \\gexec
		SQL

	start_paused();
	my $large = open_session('BEGIN;' . insert(301, 20_000));
	sql("\\set first 1\n$alternate");
	$large->query_safe('COMMIT');
	sql("SELECT flow.start_pipeline('counts');\n\\set first 20001\n$alternate");
	resume();
	same_rows(
		'SELECT id, place FROM copies',
		'SELECT i, i FROM generate_series(1, 20300) i',
		'in a backlog and live');
};

done_testing();
