# A snapshot that is held for ten minutes leaves at least half the throughput, and that recovers.

use strict;
use warnings FATAL => 'all';

use FlowSoak;
use FlowTest;
use Test::More;

start_node('held', 'shared_buffers = 128MB');
start_load();

my $before = median('rate', map { run_minute($_) } 1 .. 3);
my $holder = spawn('SELECT pg_sleep(3600)');
my @held = map { run_minute("$_, held") } 4 .. 13;

is(sql(<<~'SQL'), 't', 'the snapshot was held');
	SELECT pg_terminate_backend(pid) FROM pg_stat_activity
	WHERE wait_event = 'PgSleep' AND backend_xmin IS NOT NULL AND xact_start < now() - '9 min'::interval
	SQL
finish($holder);
my @after = map { run_minute($_) } 14 .. 18;

cmp_ok(median('rate', @held[ -3 .. -1 ]) / $before, '>', 0.5, 'throughput at its end');
cmp_ok(median('rate', @after[ -3 .. -1 ]) / $before, '>', 0.8, 'and afterwards');

done_testing();
