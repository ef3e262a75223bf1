# Each example passes its own check, with one worker and with four.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

start_node('examples');

for my $example (map { m{examples/(\w+)/} } glob 'examples/*/check.sql')
{
	for my $workers (1, 4)
	{
		scenario "$example, workers: $workers" => sub {
			sql(<<~"SQL");
				\\i examples/$example/pipeline.sql
				SELECT flow.configure('$example', '{"workers": $workers}');
				\\i examples/$example/run.sql
				SQL
			like(sql("\\i examples/$example/check.sql"), qr/^ok: /, 'the check passes');
		};
	}
}

for my $test (glob 'examples/*/test.sql')
{
	scenario $test => sub {
		my $output = sql("\\i $test");

		like($output, qr/^ok 1 /m, 'it runs');
		unlike($output, qr/^(not ok|# Looks like)/m, 'and passes');
		is(sql('SELECT count(*) FROM flow.pipelines'), 0, 'leaving nothing behind');
	};
}

scenario 'a check can fail' => sub {
	sql('\i examples/testing.sql');
	like(
		error_of("SELECT same_rows('VALUES (1), (1)', 'VALUES (1)')"),
		qr/Extra: \{\(1\)\}/,
		'on a repeated row');
	like(
		error_of("SELECT same_rows('VALUES (1)', 'VALUES (1), (2)')"),
		qr/Missing: \{\(2\)\}/,
		'on a lost row');
	like(
		error_of("SELECT same_rows('SELECT 1 LIMIT 0', 'SELECT 1 LIMIT 0')"),
		qr/Expected 0 rows/,
		'with nothing to compare');
};

done_testing();
