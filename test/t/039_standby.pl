# A standby runs nothing, and takes its primary's pipelines over when it is promoted.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use PostgreSQL::Test::Cluster;
use Test::More;

my $primary = start_node('primary', "wal_level = replica\nmax_wal_senders = 4");

sql('CREATE EXTENSION flow');
define_counts();
define_sessions();
sql("SELECT flow.start_pipeline('counts'), flow.start_pipeline('sessions')");
$primary->backup('base');

my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($primary, 'base', has_streaming => 1);
$standby->start;

start_writers();
await('SELECT count(*) > 0 FROM sessions');
$primary->wait_for_catchup($standby, 'replay', $primary->lsn('flush'));
await_writes(random_between(20, 200));

is($standby->safe_psql('postgres', <<~'SQL'), 'working|0', 'the standby shows them, and runs none');
	SELECT DISTINCT state, (SELECT count(*) FROM pg_stat_activity WHERE backend_type ~ '^flow')
	FROM flow.pipelines
	SQL

$standby->promote;
stop_writers();
$primary->stop;

use_node($standby);
start_writers();
await_writes(200);
is(stop_writers(), '', 'no writer fails');
counts_are_right('after the promotion');
sessions_are_right('after the promotion');

done_testing();
