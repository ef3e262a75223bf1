# Sessions over a web log equal those of a window-function query, however they are computed.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

start_node('sessions');

my $weblog = ($ENV{FLOW_DATA} // '') . '/weblog.csv.gz';
my $has_weblog = $ENV{FLOW_DATA} && -f $weblog;

# Without the real log, clicks of its shape: one shuffled minute in each hour.
sub load_weblog
{
	my $rows =
	  $has_weblog
	  ? "COPY weblog (ts_ms, client, page, status, bytes)"
	  . " FROM PROGRAM \$\$gzip -dc '$weblog'\$\$ (FORMAT csv, HEADER)"
	  : <<~"SQL";
		SELECT setseed(@{[ seed() / 1e9 ]});
		INSERT INTO weblog (ts_ms, client)
		SELECT 1431857100000 + i / 120 * 3600000 + floor(random() * 60) * 1000, random() ^ 4 * 1752
		FROM generate_series(0, 9999) i
		SQL

	return sql(<<~"SQL");
		CREATE TABLE weblog (
			line serial PRIMARY KEY, ts_ms bigint, client int, page int, status int, bytes int,
			at timestamptz GENERATED ALWAYS AS (to_timestamp(ts_ms / 1000)) STORED);
		$rows;
		SQL
}

sub backfill
{
	my ($start) = @_;

	return sql(<<~"SQL");
		INSERT INTO clicks SELECT line, client, at FROM weblog ORDER BY line;
		SELECT flow.$start('sessions');
		SQL
}

sub live
{
	my ($start) = @_;

	return sql(<<~"SQL");
		SELECT flow.$start('sessions');
		DO \$\$
		BEGIN
			FOR n IN 1..10000 BY 7 LOOP
				INSERT INTO clicks
				SELECT line, client, at FROM weblog WHERE line BETWEEN n AND n + 6 ORDER BY line;
				COMMIT;
				IF '$start' = 'run_pipeline' AND n % 100 = 0 THEN
					PERFORM flow.run_pipeline('sessions');
				END IF;
			END LOOP;
		END \$\$;
		SELECT flow.$start('sessions');
		SQL
}

sub check_sessions
{
	my ($language, $partitions, $feed, $start) = @_;

	sql('CREATE EXTENSION flow_sessions') if $language eq 'C';
	define_sessions(partitions => $partitions, prefix => $language eq 'C' ? 'sessions_' : '');
	load_weblog();
	$feed eq 'live' ? live($start) : backfill($start);

	sql("CALL flow.wait('sessions')");
	same_rows('TABLE sessions', <<~'SQL', 'the watermark closes all sessions that it has passed');
		SELECT * FROM expected_sessions
		WHERE ended + '30 min' <= (SELECT max(at) - interval '59 s' FROM clicks)
		SQL

	sessions_are_right('at the end');
  SKIP:
	{
		skip 'FLOW_DATA has no weblog.csv.gz', 1 unless $has_weblog;
		is(sql('SELECT count(*) FROM sessions'), 3052, 'the web log has 3,052 sessions');
	}
	return;
}

for my $language ('PL/pgSQL', 'C')
{
	for my $partitions (1, 4)
	{
		for my $feed ('backfill', 'live')
		{
			for my $start ('start_pipeline', 'run_pipeline')
			{
				scenario "$language, partitions => $partitions, $feed, $start" =>
				  sub { check_sessions($language, $partitions, $feed, $start) };
			}
		}
	}
}

done_testing();
