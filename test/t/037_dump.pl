# pg_dump carries a pipeline with its backlog, held messages and timers.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_node('dump');

my $dump = PostgreSQL::Test::Utils::tempdir . '/dump';
my $start = "SELECT flow.start_pipeline('counts'), flow.start_pipeline('sessions')";

# The dump is taken among writers, with one pipeline working and the other behind.
sub dump_under_load
{
	my ($format) = @_;

	define_counts();
	define_sessions();
	sql($start);
	start_writers();
	await('SELECT count(*) > 0 FROM sessions');
	sql("SELECT flow.pause_pipeline('counts')");
	await_writes(random_between(20, 200));
	command_ok([ 'pg_dump', "--format=$format", "--file=$dump", $node->connstr($ENV{PGDATABASE}) ],
		'pg_dump');
	is(stop_writers(), '', 'no writer fails');
	sql('DROP DATABASE IF EXISTS restored WITH (FORCE); CREATE DATABASE restored');
	return;
}

sub restore_and_resume
{
	my ($program, @arguments) = @_;

	ok(run_log([ $program, '--dbname=' . $node->connstr('restored'), @arguments ]), $program)
	  or return;

	local $ENV{PGDATABASE} = 'restored';
	$node->restart;
	is(sql('SELECT DISTINCT state, backlog > 0 FROM flow.pipelines'),
		'paused|t', 'both are paused, with a backlog');
	cmp_ok(sql('SELECT count(*) FROM flow.timers'), '>', 0, 'timers are pending');

	start_writers();
	is(sql(<<~'SQL'), 0, 'no worker runs');
		SELECT count(*) FROM pg_stat_activity
		WHERE backend_type = 'flow worker' AND datname = 'restored'
		SQL
	sql($start);
	await_writes(200);
	is(stop_writers(), '', 'no writer fails');
	counts_are_right('restored');
	sessions_are_right('restored');

	sql("SELECT flow.drop_pipeline('counts'), flow.drop_pipeline('sessions')");
	is(error_of('DROP EXTENSION flow'), '', 'nothing is left that depends on flow');
	return;
}

scenario 'as a script' => sub {
	dump_under_load('plain');
	restore_and_resume(qw(psql --no-psqlrc --set=ON_ERROR_STOP=1), "--file=$dump");
};

scenario 'as an archive, restored in parallel' => sub {
	dump_under_load('custom');
	restore_and_resume(qw(pg_restore --exit-on-error --jobs=3), $dump);
};

# A parallel restore may load tables in any order, but is often lucky.
scenario 'as an archive, with its tables loaded in reverse' => sub {
	dump_under_load('custom');
	my @steps = split /\n/, (run_command([ 'pg_restore', '--list', $dump ]))[0];
	my @loads = grep { $steps[$_] =~ /TABLE DATA/ } keys @steps;

	@steps[@loads] = @steps[ reverse @loads ];
	append_to_file("$dump.list", join "\n", @steps);
	restore_and_resume(qw(pg_restore --exit-on-error), "--use-list=$dump.list", $dump);
};

sub await_trim
{
	my $log = sql("SELECT 'flow.log_' || id FROM flow.log");

	add_clicks(10);
	sql("CALL flow.wait('counts')");
	return eventually(qq{SELECT count(*) FROM $log WHERE "#position" < 2 ^ 61}, 1,
		'the log is trimmed');
}

sub restore
{
	my @options = @_;

	return command_ok(
		[
			qw(pg_restore --exit-on-error), '--dbname=' . $node->connstr('restored'),
			@options, $dump
		],
		"pg_restore @options");
}

sub dump_with_backlog
{
	my @options = @_;

	sql('DROP DATABASE IF EXISTS restored WITH (FORCE); CREATE DATABASE restored');
	return command_ok(
		[ qw(pg_dump --format=custom), @options, "--file=$dump", $node->connstr($ENV{PGDATABASE}) ],
		'pg_dump');
}

scenario 'a log that is trimmed between the snapshot and the locks is dumped whole' => sub {
	define_counts();
	sql("SELECT flow.run_pipeline('counts')");
	add_clicks(1000);
	my $snapshot =
	  open_session('BEGIN ISOLATION LEVEL REPEATABLE READ')
	  ->query_safe('SELECT pg_export_snapshot()');

	sql("SELECT flow.start_pipeline('counts')");
	await_trim();
	dump_with_backlog("--snapshot=$snapshot");
	restore();

	local $ENV{PGDATABASE} = 'restored';
	sql("SELECT flow.start_pipeline('counts')");
	counts_are_right('restored');
};

scenario "a dump's locks hold up neither trimming nor producers" => sub {
	define_counts();
	sql("SELECT flow.start_pipeline('counts')");
	open_session(sql(<<~'SQL'));
		SELECT 'BEGIN; LOCK clicks, counts, ' || string_agg(oid::regclass::text, ', ') || ' IN ACCESS SHARE MODE'
		FROM pg_class WHERE relnamespace = 'flow'::regnamespace AND relkind = 'r'
		SQL
	await_trim();
	counts_are_right('under the locks');
};

scenario 'a trigger that a restore of data has turned down is reported' => sub {
	define_counts();
	sql("SELECT flow.run_pipeline('counts')");
	add_clicks(1000);
	dump_with_backlog();
	restore('--schema-only');
	restore(qw(--data-only --disable-triggers));

	local $ENV{PGDATABASE} = 'restored';
	for my $table (qw(clicks counts))
	{
		my ($cure) = error_of("SELECT flow.start_pipeline('counts')") =~
		  /with (ALTER TABLE public.$table .*)\./;
		ok($cure, "the hint mends $table") and sql($cure);
	}
	sql("SELECT flow.start_pipeline('counts')");
	counts_are_right('restored');
};

done_testing();
