# Seeded random faults, among concurrent writers, lose and repeat nothing.
#
# FLOW_FAULTS says how many.  Each round of them has a new server, and ends in a comparison with SQL.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use List::Util qw(min shuffle);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

my ($node, $nodes, $columns);

# clicks -> sessionize (in order, with timers) -> total (by another key) -> a fused copy -> a sink.
# Beside those, "audit" runs SQL of its own, and fails for one click in 97; and a window finds the
# sessions again, from a partial and from kept rows.
sub define
{
	$node = start_node('chaos_' . ++$nodes, "wal_level = replica\nmax_wal_senders = 2");
	sql('CREATE EXTENSION flow');
	define_sessions(partitions => 3);
	return sql(<<~'SQL');
		CREATE TABLE totals (bucket bigint PRIMARY KEY, sessions int DEFAULT 0, clicks bigint DEFAULT 0);
		CREATE TYPE step AS (bucket bigint, place int);
		CREATE TABLE steps (LIKE step);
		CREATE TABLE audited (id bigint);
		CREATE TABLE windowed (user_id bigint, window_start timestamptz, window_end timestamptz, n bigint, ids bigint);

		CREATE FUNCTION total(m sessions, INOUT s totals) LANGUAGE plpgsql AS $$
		BEGIN
			s.sessions := s.sessions + 1;
			s.clicks := s.clicks + m.clicks;
			PERFORM flow.emit(ROW(s.bucket, s.sessions));
		END $$;
		CREATE FUNCTION audit(c clicks) RETURNS void LANGUAGE plpgsql AS $$
		BEGIN
			INSERT INTO audited VALUES (c.id);
			PERFORM 1 / (c.id % 97);
		END $$;

		SELECT flow.add_stream('sessions', 'counted', 'step'), flow.add_stream('sessions', 'copied', 'step'),
			flow.add_computation('sessions', 'total', '{sessions}', ARRAY['user_id % 50'], '{counted}',
				state => 'totals', on_message => 'total'),
			flow.add_computation('sessions', 'copy', '{counted}', outputs => '{copied}', mode => 'swift'),
			flow.add_sink('sessions', 'copied', 'steps'),
			flow.add_computation('sessions', 'audit', '{clicks}', '{user_id}', on_message => 'audit',
				skip_if => 'user_id > 99', on_error => 'dead_letter'),
			flow.add_window('sessions', 'windowed', 'clicks', '{user_id}', 'count(*) AS n, count(DISTINCT id) AS ids',
				gap => '30 min'),
			flow.add_sink('sessions', 'windowed', 'windowed');
		SELECT flow.start_pipeline('sessions');
		SQL
}

# The tables that differ from what SQL says.  No click may follow.
sub wrong_tables
{
	return sql(<<~'SQL');
		SELECT flow.start_pipeline('sessions'), flow.advance_watermark('sessions', 'clicks', max(at) + '30 min')
		FROM clicks \g /dev/null
		CALL flow.wait('sessions', timeout => '10 min');

		CREATE TEMP TABLE expected AS TABLE expected_sessions;
		CREATE TEMP VIEW expected_totals AS
		SELECT user_id % 50 AS bucket, count(*)::int AS sessions, sum(clicks) FROM expected GROUP BY 1;
		SELECT string_agg(DISTINCT name, ' ') FROM (
			SELECT name FROM (
				SELECT 'sessions', (user_id, started, ended, clicks)::text, 1 FROM sessions
				UNION ALL SELECT 'sessions', e::text, -1 FROM expected e
				UNION ALL SELECT 'windowed', (user_id, window_start, window_end - '30 min'::interval, n, ids)::text, 1 FROM windowed
				UNION ALL SELECT 'windowed', (user_id, started, ended, clicks, clicks)::text, -1 FROM expected
				UNION ALL SELECT 'totals', (bucket, sessions, clicks)::text, 1 FROM totals
				UNION ALL SELECT 'totals', e::text, -1 FROM expected_totals e
				UNION ALL SELECT 'steps', (bucket, place)::text, 1 FROM steps
				UNION ALL SELECT 'steps', (bucket, i)::text, -1 FROM expected_totals, generate_series(1, sessions) i
				UNION ALL SELECT 'audited', id::text, 1 FROM audited
				UNION ALL SELECT 'audited', id::text, -1 FROM clicks WHERE user_id <= 99 AND id % 97 <> 0
				UNION ALL SELECT 'dead_letters', message ->> 'id', 1 FROM flow.dead_letters
				UNION ALL SELECT 'dead_letters', id::text, -1 FROM clicks WHERE user_id <= 99 AND id % 97 = 0
				UNION ALL SELECT 'open_sessions', '', 1 FROM open_sessions
				UNION ALL SELECT 'timers', '', 1 FROM flow.timers
				UNION ALL SELECT 'nothing to compare', '', 1 WHERE NOT EXISTS (TABLE expected)) r (name, row, sign)
			GROUP BY name, row HAVING sum(sign) <> 0) differences
		SQL
}

sub any_of
{
	my @choices = @_;

	return $choices[ random_between(0, $#choices) ];
}

sub signal_one
{
	my ($function, $which) = @_;

	return sql(<<~"SQL");
		SELECT $function(pid) FROM pg_stat_activity WHERE $which ORDER BY pid * @{[ random_between(1, 99) ]} % 7 LIMIT 1
		SQL
}

sub restart_writers
{
	stop_writers();
	return start_writers();
}

# The standby may lack the last commits, of writers and workers alike.
sub fail_over
{
	my $standby = PostgreSQL::Test::Cluster->new('chaos_' . ++$nodes);

	$node->backup('base');
	$standby->init_from_backup($node, 'base', has_streaming => 1);
	$standby->start;
	await_writes(random_between(10, 100));
	$node->stop('immediate');
	$node->clean_node;
	$standby->promote;
	use_node($node = $standby);
	return restart_writers();
}

sub configure
{
	my ($setting, $value, $part) = @_;

	return sql("SELECT flow.configure('sessions', '{\"$setting\": $value}', $part)");
}

sub rest
{
	my ($call, $state) = @_;

	sql("SELECT flow.$call('sessions')");
	if (random_between(0, 1) && error_of("CALL flow.wait('sessions', '$state')"))
	{
		die sql('TABLE flow.computations; TABLE flow.errors; TABLE flow.attempt; TABLE flow.job');
	}
	await_writes(random_between(1, 50));
	return sql("SELECT flow.start_pipeline('sessions')");
}

my $worker = "backend_type = 'flow worker'";
my %faults = (
	crash => sub { crash(); restart_writers() },
	failover => \&fail_over,
	'terminated worker' => sub { signal_one('pg_terminate_backend', $worker) },
	'cancelled worker' => sub { signal_one('pg_cancel_backend', $worker) },
	'terminated launcher' =>
	  sub { signal_one('pg_terminate_backend', "backend_type = 'flow launcher'") },
	'killed producer' =>
	  sub { signal_one('pg_terminate_backend', "application_name = 'writer'"); restart_writers() },
	partitions => sub {
		configure(
			'partitions',
			random_between(1, 7),
			any_of(qw('sessionize' 'total' 'audit' 'windowed')));
	},
	workers => sub { configure('workers', random_between(1, 4), 'NULL') },
	'cache size' => sub { configure('cache_size', any_of(1024, 100_000), 'NULL') },
	pause => sub { rest('pause_pipeline', 'paused') },
	stop => sub { rest('stop_pipeline', 'stopped') },
	redrive => sub { sql("SELECT flow.redrive('sessions')") },
	'new column' => sub {
		sql(    'ALTER TABLE '
			  . any_of(qw(clicks totals steps))
			  . ' ADD extra_'
			  . ++$columns
			  . ' int DEFAULT 1');
	},
	'replaced handler' => sub {
		sql("SELECT pg_get_functiondef('" . any_of(qw(on_click total)) . "'::regproc) \\gexec");
	},
	rewrite => sub {
		sql("SELECT 'VACUUM FULL ' || oid::regclass FROM pg_class WHERE relkind = 'r' AND relname ~ '"
			  . any_of(qw(^open_sessions ^totals ^log_ ^timers_ ^panes_ ^kept_ ^cursor))
			  . "' \\gexec");
	});

seed();
for (my $left = $ENV{FLOW_FAULTS} // keys %faults; $left > 0; $left -= 50)
{
	my @names = sort keys %faults;
	my @round =
	  $ENV{FLOW_FAULTS} ? map { any_of(@names, 'crash') } 1 .. min($left, 50) : shuffle @names;

	define();
	start_writers();
	for my $name (@round)
	{
		await_writes(random_between(5, 100));
		note "fault: $name";
		$faults{$name}->();
	}
	stop_writers();
	is(wrong_tables(), '', @round . ' faults lose and repeat nothing');
	unlike(
		slurp_file($node->logfile),
		qr/by signal (?!9:)|TRAP:|PANIC:/,
		'the server logs no fault');
	$node->stop;
	$node->clean_node;
}

# As if positions were committed apart from the effects, and a crash came between the two.
define();
sql(<<~'SQL');
	INSERT INTO clicks (user_id, at) SELECT i, '2020-01-01' FROM generate_series(1, 50) i;
	CALL flow.wait('sessions');
	SELECT flow.pause_pipeline('sessions');
	CALL flow.wait('sessions', 'paused');
	UPDATE flow.cursor SET position = replay_from WHERE part = (SELECT id FROM flow.part WHERE name = 'audit');
	SQL
is(wrong_tables(), 'audited', 'the comparison finds a position that was lost on purpose');

done_testing();
