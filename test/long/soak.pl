# Under a steady load, with default autovacuum, memory, disk and throughput stay flat.

use strict;
use warnings FATAL => 'all';

use FlowSoak;
use FlowTest;
use Test::More;

my $minutes = $ENV{FLOW_MINUTES} // 30;

start_node('soak', 'shared_buffers = 128MB');
start_load();

# A third pipeline has an epoch for each row.
sql(<<~'SQL');
	CREATE TABLE drips (n int);
	SELECT flow.create_pipeline('drips'), flow.add_source('drips', 'drips', from_table => 'drips'),
		flow.add_computation('drips', 'pass', '{drips}', outputs => '{passed}'),
		flow.add_stream('drips', 'passed', 'drips'), flow.configure('drips', '{"max_rows_per_epoch": 1}'),
		flow.start_pipeline('drips');
	SQL

my @samples;
for my $minute (1 .. $minutes)
{
	sql('TRUNCATE drips; INSERT INTO drips SELECT FROM generate_series(1, 30000)');
	push @samples, run_minute($minute);
}

# The first third is for caches and tables to fill.
my @middle = @samples[ $minutes / 3 .. $minutes * 2 / 3 - 1 ];
my @last = @samples[ $minutes * 2 / 3 .. $#samples ];

cmp_ok($samples[-1]{epochs} / $minutes * 30, '>', 1e6, 'a million epochs in half an hour');
cmp_ok($samples[-1]{errors} / $minutes * 30, '>', 1e4, 'and ten thousand errors');
cmp_ok(median('memory', @last) / median('memory', @middle), '<', 1.1, 'memory');
cmp_ok(median('disk', @last) / median('disk', @middle), '<', 1.25, 'disk');
cmp_ok(median('rate', @last) / median('rate', @middle), '>', 0.8, 'throughput');

done_testing();
