# examples/shards: three shards, one of which is killed under load, give what one server gives.

use strict;
use warnings FATAL => 'all';

use FlowServers;
use FlowTest;
use Test::More;

# Totals would not show changes that are out of order.
my $histories = <<~'SQL';
	CREATE TABLE histories (customer int PRIMARY KEY, digest text DEFAULT '');
	CREATE FUNCTION note(o orders, INOUT s histories) LANGUAGE sql
		RETURN ROW(s.customer, md5(s.digest || flow.operation() || o::text))::histories;
	SELECT flow.create_pipeline('histories');
	SELECT flow.add_source('histories', 'orders', from_table => 'orders', changes => true);
	SELECT flow.add_computation('histories', 'note', inputs => '{orders}', group_by => '{customer}',
		state => 'histories', on_message => 'note');
	SELECT flow.start_pipeline('histories');
	CALL flow.wait('histories');
	SQL
my $wait = "CALL flow.wait('customer_totals'); CALL flow.wait('histories');";

# The primary is the one server too.
my $primary = start_replicating_node('primary');

run_example($primary, 'customer_totals/pipeline.sql');
run_example($primary, 'shards/primary.sql', shards => 3);
sql(<<~"SQL");
	INSERT INTO orders SELECT i, i % 101 - 50, i FROM generate_series(1, 1000) i;
	CREATE SEQUENCE writes;
	SELECT flow.start_pipeline('customer_totals');
	$histories
	SQL

my @shards = map { start_replicating_node("shard_$_") } 0 .. 2;

for my $n (keys @shards)
{
	my %address = (host => $shards[$n]->host, port => $shards[$n]->port, dbname => 'postgres');

	run_example(
		$shards[$n], 'shards/shard.sql',
		shard => $n,
		primary => $primary->connstr('postgres'));
	sql($histories);
	run_example($primary, 'shards/reader.sql', shards => 3, shard => $n, %address);
}

sub await_load
{
	my $goal = sql_on($primary, 'SELECT last_value + 150 FROM writes');

	return await("SELECT last_value >= $goal FROM writes");
}

# The lock gives concurrent commits one order, in the WAL and in the primary's own pipeline.
my $load = start_load($primary, <<~'SQL');
	\set id random(1, 1500)
	\set customer random(-50, 50)
	BEGIN;
	SELECT pg_advisory_xact_lock(1), nextval('writes');
	INSERT INTO orders VALUES (:id, :customer, 1) ON CONFLICT (order_id) DO UPDATE SET amount = orders.amount + 1;
	UPDATE orders SET customer = :customer WHERE order_id = :id + 1;
	UPDATE orders SET status = 'cancelled' WHERE order_id = :id + 2 AND order_id % 5 = 0;
	DELETE FROM orders WHERE order_id = :id + 3 AND order_id % 2 = 0;
	COMMIT;
	SQL

await_load();
$shards[1]->stop('immediate');
await_load();
like(
	error_of('TABLE all_totals'),
	qr/could not connect to server "shard_1"/,
	'with a shard down, a query of all fails');
is(sql('SELECT count(*) > 0 FROM all_totals WHERE abs(customer % 3) = 2'),
	't', 'and one of another shard works');
$shards[1]->start;
await_load();
use_node($shards[1]);
crash();
await_load();
stop_load($load);

$primary->wait_for_catchup("shard_$_") for keys @shards;
sql_on($_, $wait) for @shards, $primary;
same_rows('TABLE all_totals', 'TABLE totals', "the shards' totals are those of one server");
same_rows(
	'TABLE all_totals',
	"SELECT customer, count(*), sum(amount) FROM orders WHERE status <> 'cancelled' GROUP BY 1",
	'and those of plain SQL');
is_deeply(
	[ sort map { split /\n/, sql_on($_, 'TABLE histories') } @shards ],
	[ sort split /\n/, sql_on($primary, 'TABLE histories') ],
	'each customer had the same changes in the same order');

done_testing();
