# examples/dedicated_server: a primary without flow gets exact results, although both servers crash.

use strict;
use warnings FATAL => 'all';

use FlowServers;
use FlowTest;
use Test::More;

my $primary = start_replicating_node('primary', "shared_preload_libraries = ''");
my $flow = start_replicating_node('flow');

# The old rows are stored in no order.  New ones are out of order by less than a minute.
run_example($primary, 'dedicated_server/primary.sql');
sql(<<~'SQL');
	INSERT INTO clicks
	SELECT i % 50, '/', timestamptz '2020-01-01' - i * 7919 % 5000 * interval '97 s'
	FROM generate_series(1, 5000) i;
	CREATE TABLE clock AS SELECT timestamptz '2020-01-01' AS at;
	SQL
my $script = <<~'SQL';
	\set user random(0, 49)
	\set disorder random(0, 59)
	WITH tick AS (UPDATE clock SET at = at + '1 min' RETURNING at)
	INSERT INTO clicks SELECT :user + i, '/', at + :disorder * interval '1 s' FROM tick, generate_series(0, 1) i;
	SQL

sub await_clicks
{
	my $goal = sql_on($primary, 'SELECT count(*) + 200 FROM clicks');

	return await("SELECT count(*) >= $goal FROM clicks");
}

my $load = start_load($primary, $script);

run_example($flow, 'dedicated_server/flow_server.sql', primary => $primary->connstr('postgres'));
run_example($primary, 'dedicated_server/results.sql', flow_server => $flow->connstr('postgres'));
await_clicks();

$flow->stop('immediate');
await_clicks();
$flow->start;
await_clicks();

$primary->stop('immediate');
$primary->start;
stop_load($load);
$load = start_load($primary, $script);
await_clicks();

is( sql_on($flow, 'WITH gone AS (DELETE FROM clicks RETURNING 1) SELECT count(*) > 5000 FROM gone'),
	't',
	'the flow server need not keep its copy');
await_clicks();
stop_load($load);

# It closes all visits but its own.
sql("INSERT INTO clicks SELECT -1, '/', at + '1 day' FROM clock");
$primary->wait_for_catchup('clicks');
is(sql_on($flow, "CALL flow.wait('visits'); SELECT count(*) FROM flow.dead_letters"),
	0, 'no row is late');

my $visits = sql('SELECT count(*) FROM visits');

use_node($primary);
await("SELECT count(*) >= $visits FROM visits");
same_rows('TABLE visits', <<~'SQL', "the primary has the visits that SQL finds");
	SELECT user_id, min(at), max(at) + '30 min', count(*)
	FROM (SELECT *, count(*) FILTER (WHERE gap >= '30 min') OVER (PARTITION BY user_id ORDER BY at) AS visit
		  FROM (SELECT *, at - lag(at) OVER (PARTITION BY user_id ORDER BY at) AS gap FROM clicks) gaps) v
	WHERE user_id >= 0 GROUP BY user_id, visit
	SQL

done_testing();
