# flow.schedule() with the real pg_cron, in the pipeline's database and in another.
#
# pg_cron's shortest period is a minute, so all pipelines wait for the same tick.
use strict;
use warnings;

use FlowTest;
use Test::More;

plan skip_all => 'this server has no pg_cron' if !has_cron();

my $node = start_node('cron', <<~'CONF');
	shared_preload_libraries = 'flow, pg_cron'
	cron.use_background_workers = on
	max_worker_processes = 24
	CONF
my $schedule = "SELECT flow.schedule('counts', '* * * * *')";

sub as_owner
{
	my ($database, $body) = @_;

	local @ENV{qw(PGDATABASE PGUSER)} = ($database, 'alice');
	return $body->();
}

sub jobs
{
	local @ENV{qw(PGDATABASE PGUSER)} = ('postgres', getpwuid($>) . '');
	return sql(
		"SELECT string_agg(concat_ws(' ', database, username, schedule), ', ' ORDER BY database) FROM cron.job"
	);
}

sql('CREATE ROLE alice LOGIN; CREATE ROLE bob LOGIN; CREATE DATABASE other; CREATE DATABASE paused'
);
foreach my $database (qw(postgres other paused))
{
	local $ENV{PGDATABASE} = $database;
	sql('CREATE EXTENSION flow; GRANT USAGE ON SCHEMA flow TO alice, bob; GRANT CREATE ON SCHEMA public TO alice'
	);
	as_owner($database, sub { define_counts(); add_clicks(100) });
}

as_owner(
	$_,
	sub {
		like(
			error_of($schedule),
			qr/not installed in database "postgres"/,
			"$_: it needs the extension");
	}) for qw(postgres other);
sql('CREATE EXTENSION pg_cron');
as_owner(
	$_,
	sub {
		like(
			error_of($schedule),
			qr/may not use pg_cron.*HINT: .*grant alice USAGE/s,
			"$_: and rights");
	}) for qw(postgres other);
sql('GRANT USAGE ON SCHEMA cron TO alice, bob; GRANT EXECUTE ON FUNCTION cron.schedule_in_database TO alice, bob'
);

foreach my $database (qw(postgres other))
{
	as_owner(
		$database,
		sub {
			like(
				error_of("SELECT flow.schedule('counts', 'often')"),
				qr/refuses the schedule.*often/,
				"$database: and a schedule");
			sql("BEGIN; $schedule; ROLLBACK");
		});
}
is(jobs(), '', 'none of that, nor a rollback, leaves a job');

as_owner(
	'paused',
	sub {
		sql("SELECT flow.start_pipeline('counts'), flow.pause_pipeline('counts'); CALL flow.wait('counts', 'paused')"
		);
	});
as_owner($_, sub { sql("SELECT flow.schedule('counts', '0 0 1 1 *'); $schedule") })
  for qw(paused postgres other);
is( jobs(),
	'other alice * * * * *, paused alice * * * * *, postgres alice * * * * *',
	'a second call replaces the job');

foreach my $database (qw(postgres other))
{
	as_owner(
		$database,
		sub {
			eventually(
				'SELECT state, schedule, (SELECT count(*) FROM copies) FROM flow.pipelines',
				'stopped|* * * * *|100',
				"$database: the job runs the pipeline until it is idle");
			like(
				sql("SELECT flow.explain('counts')"),
				qr/Waits for its schedule/,
				'and explain says so');
		});
}
await(
	"SELECT count(*) > 0 FROM cron.job_run_details WHERE database = 'paused' AND status = 'succeeded'"
);
as_owner(
	'paused',
	sub { is(sql('SELECT state FROM flow.pipelines'), 'paused', 'a paused pipeline is left alone') }
);

as_owner('postgres', sub { sql("SELECT flow.unschedule('counts'), flow.unschedule('counts')") });
as_owner('paused', sub { sql("SELECT flow.drop_pipeline('counts')") });
{
	local $ENV{PGDATABASE} = 'other';
	sql('CREATE ROLE carol LOGIN; GRANT USAGE ON SCHEMA flow TO carol');
	like(
		error_of('REASSIGN OWNED BY alice TO carol'),
		qr/may not use pg_cron/,
		'an heir needs the rights');
	is(jobs(), 'other alice * * * * *', 'and the job stays without them');
	sql('REASSIGN OWNED BY alice TO bob');
	is( jobs(),
		'other bob * * * * *',
		'a job goes with its schedule or pipeline, and follows the owner');
	sql("SELECT flow.unschedule('counts')");
	is(jobs(), '', 'and can be removed from another database');
}

done_testing();
