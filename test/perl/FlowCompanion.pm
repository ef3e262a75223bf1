# The scenarios that every SDK must pass.
#
# Each takes the command line of a companion, which finds the server by libpq's variables, runs all of
# its pipeline's companion computations in one process, and exits with 0 on SIGTERM.

package FlowCompanion;

use strict;
use warnings FATAL => 'all';

use Carp qw(croak);
use Exporter 'import';
use FlowTest;
use IPC::Open2;
use POSIX qw(WNOHANG _exit);
use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(usleep);

our @EXPORT = qw(
  start_companion_node companion_scenario start_companion await_attached end_companion await_pipeline
  check_word_count check_wait_click_join check_url_downloader check_batch_compaction
  check_sessions check_script
);

my ($node, %running);
my $companions = 0;
my $timeout = $PostgreSQL::Test::Utils::timeout_default;

sub start_companion_node
{
	my ($name) = @_;

	return $node = start_node($name);
}

sub _kill_all
{
	local $? = $?;
	end_companion($_, 'KILL') for values %running;
	return;
}

END { _kill_all() }

# A scenario that leaves no companion running.
sub companion_scenario
{
	my ($name, $body) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	scenario $name => sub {
		my $ok = eval { $body->(); 1 };
		my $error = $@;

		_kill_all();
		croak $error if !$ok;
	};
	return;
}

# What it prints goes to the test's log.
sub start_companion
{
	my @command = @_;
	my $name = 'companion_' . ++$companions;
	my $pid = fork // croak "fork: $!";

	if (!$pid)
	{
		local @ENV{qw(PGHOST PGPORT PGAPPNAME)} = ($node->host, $node->port, $name);
		local $ENV{no_proxy} = '127.0.0.1';
		exec { $command[0] } @command or _exit(127);
	}
	return $running{$pid} = { pid => $pid, name => $name };
}

sub await_attached
{
	my ($companion) = @_;

	return await(<<~"SQL");
		SELECT count(*) > 0 FROM pg_stat_activity
		WHERE application_name = '$companion->{name}' AND query ~ 'await_work|fetch|apply'
		SQL
}

# Sends the signal, if any, and returns the wait status.
sub end_companion
{
	my ($companion, $signal) = @_;
	my $deadline = time + $timeout;

	kill $signal, $companion->{pid} if $signal;
	until (waitpid $companion->{pid}, WNOHANG)
	{
		kill 'KILL', $companion->{pid} if time > $deadline;
		usleep(5_000);
	}
	delete $running{ $companion->{pid} };
	return $?;
}

sub await_pipeline
{
	my ($pipeline) = @_;

	# flow.wait raises the error of an epoch that a fault has cut short, until that is retried.
	return await("CALL flow.wait('$pipeline', timeout => '$timeout s'); SELECT true");
}

# Runs the pipeline through one fault after another.  $feed returns the SQL that inserts that one of
# five parts of the rows, from 0.  $table is one that the companion's epochs write.
sub _run_with_faults
{
	my ($pipeline, $table, $feed, @command) = @_;
	my $configure = sub { "SELECT flow.configure('$pipeline', '{$_[0]}');" };

	# Feeds a part, and returns once the companion is inside an epoch, which goes on after the callback.
	my $mid_epoch = sub {
		my ($part, $callback) = @_;
		my $gate = open_session('SELECT pg_advisory_lock(1)');

		sql($feed->($part));
		await(
			"SELECT count(*) > 0 FROM pg_locks WHERE locktype = 'advisory' AND objid = 1 AND NOT granted"
		);
		$callback->();
		$gate->quit;
	};

	my $first = start_companion(@command);
	sql($configure->('"max_rows_per_epoch": 97') . <<~"SQL");
		CREATE FUNCTION pass_gate() RETURNS trigger LANGUAGE plpgsql AS
			'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END';
		CREATE TRIGGER gate AFTER INSERT OR UPDATE ON $table FOR EACH ROW EXECUTE FUNCTION pass_gate();
		SELECT flow.start_pipeline('$pipeline');
		SQL
	$mid_epoch->(0, sub { end_companion($first, 'KILL') });

	my $stalled = start_companion(@command);
	await_pipeline($pipeline);
	sql($configure->('"handler_timeout": "1 s"'));
	$mid_epoch->(1, sub { kill 'STOP', $stalled->{pid} });
	my $leaving = start_companion(@command);
	await_pipeline($pipeline);
	pass('another companion takes over from a killed one, and from a stalled one');

	# First, as those of its connections that got no work still have their leases.
	kill 'CONT', $stalled->{pid};
	sql($configure->('"handler_timeout": "10 min"'));
	await_attached($leaving);
	$mid_epoch->(2, sub { kill 'TERM', $leaving->{pid} });
	is(end_companion($leaving), 0, 'SIGTERM ends one cleanly');

	sql($feed->(3));
	$node->stop('immediate');
	$node->start;
	sql($feed->(4));
	await_pipeline($pipeline);
	pass('the one that stalled carries on, also after a crash of the server');
	return;
}

# Defines the example, and its PL/pgSQL twin in schema and pipeline "twin".
sub _define_with_twin
{
	my ($example) = @_;
	my $twin = slurp_file("examples/$example/pipeline.sql") =~ s/'$example'/'twin'/gr;

	return sql(<<~"SQL");
		\\i examples/companions/$example.sql
		CREATE SCHEMA twin;
		SET search_path = twin;
		$twin
		SQL
}

# Gives the twin the same rows, and runs it.
sub _run_twin
{
	my @tables = @_;

	return sql(
		join '',
		(map { "INSERT INTO twin.$_ TABLE public.$_;" } @tables),
		"SELECT flow.run_pipeline('twin')");
}

sub check_word_count
{
	my @command = @_;

	return companion_scenario 'word count' => sub {
		my $feed = sub {
			return <<~'SQL';
				INSERT INTO lines
				SELECT format(E' hello\tworld  w%s\r\n%s éé é', i % 150, i) FROM generate_series(900, 1199) i;
				INSERT INTO lines VALUES (''), (NULL);
				SQL
		};

		_define_with_twin('word_count');
		_run_with_faults('word_count', 'word_counts', $feed, @command);
		_run_twin('lines');
		same_rows('TABLE word_counts', 'TABLE twin.word_counts', "the counts are the twin's");
	};
}

sub check_batch_compaction
{
	my @command = @_;

	return companion_scenario 'batch compaction' => sub {
		my $feed =
		  sub { "INSERT INTO events SELECT 'w' || i % 7, i FROM generate_series(1, 300) i" };

		_define_with_twin('batch_compaction');
		_run_with_faults('batch_compaction', 'totals', $feed, @command);
		_run_twin('events');
		same_rows('TABLE totals', 'TABLE twin.totals', "the totals are the twin's");
		is(sql(<<~'SQL'), 't', 'messages were merged');
			SELECT messages_in < 1500 FROM flow.computations
			WHERE pipeline = 'batch_compaction' AND computation = 'counter'
			SQL
	};
}

sub check_wait_click_join
{
	my @command = @_;

	return companion_scenario 'wait-click join' => sub {

		# A part is 100 s of hits.  Some are not shown, and some clicks come after the wait.
		my $feed = sub {
			my ($part) = @_;
			my $end = $part < 4 ? '' : <<~'SQL';
				SELECT flow.advance_watermark('wait_click_join', source, to_timestamp(1000))
				FROM unnest('{hits, actions}'::text[]) source;
				SQL

			return <<~"SQL";
				CREATE TEMP TABLE part AS
				SELECT i, to_timestamp(i / 2) AS at FROM generate_series($part * 200, $part * 200 + 189) i;
				BEGIN;
				INSERT INTO hits SELECT i, at, 'payload ' || i FROM part WHERE i % 11 > 0 ORDER BY i;
				INSERT INTO actions
				SELECT i, at, false, at FROM part WHERE i % 5 > 0
				UNION ALL SELECT i, at, true, at + i % 13 * interval '1 s' FROM part WHERE i % 3 = 0
				ORDER BY 4;
				COMMIT;
				$end
				SQL
		};

		_define_with_twin('wait_click_join');
		_run_with_faults('wait_click_join', 'open_hits', $feed, @command);
		_run_twin('hits', 'actions');
		sql(<<~'SQL');
			SELECT flow.advance_watermark('twin', source, to_timestamp(1000))
			FROM unnest('{hits, actions}'::text[]) source;
			SELECT flow.run_pipeline('twin');
			SQL
		same_rows('TABLE joined_actions', 'TABLE twin.joined_actions', "the joins are the twin's");
		is(sql('SELECT count(*) FROM open_hits'), 0, 'no state is left');
	};
}

sub check_url_downloader
{
	my @command = @_;

	return companion_scenario 'URL downloader' => sub {
		my $site = open2(my $output, my $input, 'python3', 'test/sdk/web_site.py');
		my $port = 0 + readline $output;
		my $feed = sub {
			my ($part) = @_;

			return <<~"SQL";
				INSERT INTO urls
				SELECT 'host ' || i % 4,
					format('http://127.0.0.1:$port/%s/%s', (ARRAY[200, 200, 404])[i % 3 + 1], i * 100 + $part)
				FROM generate_series(0, 11) i;
				INSERT INTO urls VALUES ('host 0', 'no URL');
				SQL
		};

		sql(<<~'SQL');
			\i examples/companions/url_downloader.sql
			SELECT flow.configure('url_downloader',
				'{"parameters": {"pause_seconds": 0.001, "timeout_seconds": 600}}');
			SQL
		_run_with_faults('url_downloader', 'hosts', $feed, @command);
		await('SELECT count(*) = 0 FROM hosts');
		await_pipeline('url_downloader');
		same_rows('TABLE processed_urls',
			<<~'SQL', 'each URL is there once, with its status and size');
			SELECT host, url, nullif(split_part(url, '/', 4), '')::int, nullif(split_part(url, '/', 5), '')::int
			FROM urls
			SQL
		close $input;
		waitpid $site, 0;
	};
}

# For the companion of test/sdk/sessions.sql.
sub check_sessions
{
	my @command = @_;

	return companion_scenario 'sessions in order' => sub {
		define_sessions();
		sql(<<~'SQL');
			\i test/sdk/sessions.sql
			SELECT flow.start_pipeline('sessions');
			SELECT setseed(0.5);
			INSERT INTO clicks (user_id, at)
			SELECT random() * 40, to_timestamp(i * 20 + random() * 59) FROM generate_series(1, 3000) i;
			SQL
		start_companion(@command);
		sessions_are_right('with timers that fall due inside batches');
	};
}

# For the companion of test/sdk/script.sql.
sub check_script
{
	my @command = @_;

	return companion_scenario 'state, timers, errors and SQL' => sub {
		my $letters = "SELECT (message ->> 'id')::int FROM flow.dead_letters WHERE pipeline =";

		# All steps are there before the start, so that a batch has many for each key.
		sql(<<~'SQL');
			\i test/sdk/script.sql
			SELECT setseed(0.5);
			INSERT INTO steps
			SELECT i, random() * 5,
				CASE WHEN i % 50 = 0 THEN ('{raise, fail, bad_sql}'::text[])[i / 50 % 3 + 1]
					ELSE ('{count, note, add_timer, set_timer, cancel_timers, clear}'::text[])[1 + random() * 5]
				END,
				to_timestamp(i), to_timestamp(i + 0.5 + floor(random() * 30))
			FROM generate_series(1, 600) i;
			SELECT flow.run_pipeline('twin'), flow.advance_watermark('twin', 'steps', to_timestamp(1000));
			SELECT flow.run_pipeline('twin'), flow.start_pipeline('script');
			SELECT flow.advance_watermark('script', 'steps', to_timestamp(1000));
			SQL
		start_companion(@command);
		await_pipeline('script');
		same_rows('TABLE seen', 'TABLE twin_seen',
			"each item sees what the key's earlier ones did");
		same_rows('TABLE tallies', 'TABLE twin_tallies', 'the states are the same');
		same_rows(
			'TABLE notes',
			'TABLE twin_notes',
			"the handler's SQL counts once, unless it fails");
		same_rows("$letters 'script'", "$letters 'twin'", 'the same steps are dead letters');
		same_rows(
			"$letters 'script' AND error ~ ('step ' || (message ->> 'id') || ' (raised|failed)|not-null')",
			"$letters 'twin'",
			'and say why');

		sql(<<~'SQL');
			SELECT flow.configure('script', '{"on_error": "retry"}', 'interpret');
			INSERT INTO steps VALUES (2000, 1, 'raise', to_timestamp(2000), to_timestamp(2001)),
				(2001, 1, 'note', to_timestamp(2002), NULL);
			SELECT flow.advance_watermark('script', 'steps', to_timestamp(3000));
			SQL
		eventually(<<~'SQL', '2000', 'without dead letters, an error holds its message');
			SELECT DISTINCT message ->> 'id' FROM flow.errors WHERE error ~ 'step 2000 raised' AND attempts > 1
			SQL
		sql("SELECT flow.skip_message('script', 'interpret')");
		await_pipeline('script');
		is(sql('SELECT id FROM notes WHERE id >= 2000'), '2001', 'its attempts leave nothing');
	};
}

1;
