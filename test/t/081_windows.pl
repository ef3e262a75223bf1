# Windows equal GROUP BY with real workers: through crashes, a dump and a rewrite, and over real data.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_node('windows');

# "plans" are calls of plan_windows(), in test/pgtap/windows.psql.
sub define
{
	my ($disorder, @plans) = @_;

	return sql(<<~"SQL");
		\\i test/pgtap/windows.psql
		SELECT flow.create_pipeline('p'),
			flow.add_source('p', 'events', from_table => 'events', event_time => 'at', out_of_orderness => '$disorder');
		@{[ map { "CALL plan_windows($_);" } @plans ]}
		CALL add_windows();
		SQL
}

sub windows_are_right
{
	my ($when) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	sql("SELECT flow.start_pipeline('p'), flow.advance_watermark('p', 'events', 'infinity'); CALL flow.wait('p')"
	);
	return is(sql('SELECT differences(); SELECT rows_stored()'),
		'0', "$when: they equal GROUP BY, and leave nothing");
}

my @all_kinds = (
	q('tumbling', '20 s', lateness => '15 s'),
	q('hopping', '50 s', '7 s'),
	q('sessions', gap => '3 s', lateness => '30 s'),
	q('early', '40 s', '20 s', early => true, group_by => '{}'));

# Some of its rows are late.
sub add_round
{
	my ($round) = @_;
	my $watermark = "timestamptz '2020-01-01Z' + $round * interval '1 min'";

	return sql(<<~"SQL");
		SELECT setseed(@{[ random_between(0, 999) / 1000 ]}), flow.advance_watermark('p', 'events', $watermark),
			flow.configure('p', '{"max_rows_per_epoch": @{[ random_between(3, 60) ]}}');
		CALL add_events(200, $watermark - interval '50 s', '1 s', 200, $watermark);
		SQL
}

scenario 'crashes' => sub {
	define('100 years', @all_kinds);
	sql("SELECT flow.start_pipeline('p')");
	for my $round (1 .. 5)
	{
		add_round($round);
		crash();
	}
	windows_are_right('after five');
};

scenario 'a rewrite, and a dump with open windows and a backlog' => sub {
	define('100 years', @all_kinds);
	sql("SELECT flow.start_pipeline('p')");
	add_round(1);
	sql(<<~'SQL');
		CALL flow.wait('p');
		SELECT 'VACUUM FULL ' || oid::regclass FROM pg_class WHERE relname ~ '^(panes|kept)_\d+$' \gexec
		SQL
	add_round(2);
	sql("CALL flow.wait('p'); SELECT flow.pause_pipeline('p'); CALL flow.wait('p', 'paused')");
	add_round(3);

	my $dump = PostgreSQL::Test::Utils::tempdir . '/dump';
	$node->run_log([ 'pg_dump', '--format=custom', "--file=$dump", $ENV{PGDATABASE} ]);
	windows_are_right('in the original');

	sql('CREATE DATABASE restored');
	local $ENV{PGDATABASE} = 'restored';
	$node->command_ok([ 'pg_restore', '--exit-on-error', '--dbname=restored', $dump ],
		'it is restored');
	windows_are_right('in the copy');
	sql('SET client_min_messages = warning; DROP EXTENSION flow CASCADE');
	is(sql("SELECT count(*) FROM pg_class WHERE relname ~ '^(panes|kept)_'"),
		0, 'its tables go with flow');
};

# Their columns; those of "events" as they come in the file; their greatest disorder; and windows.
my %files = (
	weblog => [
		'ms bigint, client int, page int, status int, bytes int',
		'client % 50, bytes % 100, bytes, status',
		'59 s', q('a', '10 s'),
		q('b', '3 hours', '1 hour'),
		q('c', gap => '30 min')
	],
	flights => [
		'ms bigint, departed bigint, carrier text, plane int, origin text, dest text, delay int, miles int',
		'carrier, delay, departed, miles',
		'19 hours',
		q('a', '1 day', zone => 'America/New_York'),
		q('b', '2 hours', '1 hour'),
		q('c', gap => '45 min')
	],
	quakes => [
		'ms bigint, updated bigint, net text, magnitude numeric',
		'net, magnitude * 10, updated, magnitude',
		'7 days',
		q('a', '1 hour'),
		q('b', '1 day', '1 hour'),
		q('c', gap => '20 min')
	]);

for my $name (sort keys %files)
{
	my ($columns, $values, $disorder, @plans) = @{ $files{$name} };
	my $file = ($ENV{FLOW_DATA} // '') . "/$name.csv.gz";

  SKIP:
	{
		skip "FLOW_DATA has no $name.csv.gz", 1 unless $ENV{FLOW_DATA} && -f $file;

		# The first thousand lines are the backfill.
		scenario $name => sub {
			define($disorder, @plans);
			sql(<<~"SQL");
				CREATE TABLE file ($columns);
				COPY file FROM PROGRAM \$\$gzip -dc '$file'\$\$ (FORMAT csv, HEADER);
				ALTER TABLE file ADD line serial;
				SELECT format(\$\$INSERT INTO events (k, v, big, exact, at)
						SELECT %s, timestamptz 'epoch' + ms * interval '1 ms' FROM file WHERE line / 1000 = %s ORDER BY line;
						SELECT flow.start_pipeline('p')\$\$, '$values', part)
				FROM generate_series(0, (SELECT max(line) / 1000 FROM file)) part \\gexec
				SQL
			windows_are_right($name);
		};
	}
}

done_testing();
