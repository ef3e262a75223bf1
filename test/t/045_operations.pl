# A full disk, a recovery to a point in time and a lack of slots lose nothing, and a backlog is warned of.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_node('operations', <<~'CONF');
	wal_level = replica
	max_wal_senders = 2
	max_worker_processes = 5
	flow.backlog_warning = 1s
	CONF

my $start = "SELECT flow.start_pipeline('counts'), flow.start_pipeline('sessions')";

scenario 'a full disk is waited out' => sub {
	plan skip_all => 'there is no /dev/full' if !-c '/dev/full';
	define_counts();
	my $file = $node->data_dir . '/' . sql("SELECT pg_relation_filepath('copies')");

	unlink $file and symlink '/dev/full', $file or die "$file: $!";
	sql(<<~'SQL');
		SELECT flow.configure('counts', '{"on_error": "dead_letter"}', 'count'), flow.start_pipeline('counts')
		SQL
	add_clicks(1000);
	eventually('SELECT DISTINCT sqlstate, attempts > 3 FROM flow.errors',
		'53100|t', 'it is retried');

	unlink $file or die "$file: $!";
	append_to_file($file, '');
	$node->restart;
	counts_are_right('with room again');
};

scenario "one owner's workers do not keep another from running" => sub {
	define_counts();
	sql(<<~'SQL');
		SELECT flow.create_pipeline('counts', workers => 9), flow.start_pipeline('counts');
		CREATE ROLE carol LOGIN SUPERUSER;
		SQL
	await("SELECT count(*) = 3 FROM pg_stat_activity WHERE backend_type = 'flow worker'");

	local $ENV{PGUSER} = 'carol';
	define_sessions();
	sql("SELECT flow.start_pipeline('sessions')");
	sql("INSERT INTO clicks (user_id, at) VALUES (1, '2020-01-01')");
	sessions_are_right('in a slot that the first gave up');
	counts_are_right('in the workers that are left');
};

scenario 'the backlog of a paused or stuck pipeline is warned of' => sub {
	my $warning = "SELECT backlog, warning ~ 'growing since' FROM flow.pipelines";
	my $log_start = -s $node->logfile;

	define_counts();
	sql("ALTER TABLE copies ADD CHECK (id < 0); SELECT flow.run_pipeline('counts')");
	add_clicks(10);
	eventually($warning, '10|t', 'in the view');
	is(error_of('INSERT INTO clicks (user_id) VALUES (1)'), '', 'not to producers');
	like(slurp_file($node->logfile, $log_start), qr/"counts" has a backlog from/, 'but in the log');

	sql("SELECT flow.start_pipeline('counts')");
	error_of("CALL flow.wait('counts')") for 1 .. 9;
	like(
		slurp_file($node->logfile, $log_start),
		qr/"counts" is stuck: its backlog/,
		'also when stuck');
	sql('ALTER TABLE copies DROP CONSTRAINT copies_id_check');
	counts_are_right('mended');
	is(sql($warning), '0|', 'the warning is gone');
};

subtest 'a recovery to a point in time goes on from there' => sub {
	$node->enable_archiving;
	$node->restart;
	sql('CREATE EXTENSION flow');
	define_counts();
	define_sessions();
	sql($start);
	$node->backup('base');

	start_writers();
	await('SELECT count(*) > 0 FROM sessions');
	sql("SELECT flow.pause_pipeline('counts')");
	await_writes(random_between(20, 200));
	sql("SELECT pg_create_restore_point('before')");
	await_writes(50);
	stop_writers();
	my $last = sql('SELECT count(*) FROM clicks');
	my $segment = sql('SELECT pg_walfile_name(pg_switch_wal())');
	await("SELECT last_archived_wal >= '$segment' FROM pg_stat_archiver");
	$node->stop;

	my $copy = PostgreSQL::Test::Cluster->new('recovered');
	$copy->init_from_backup($node, 'base', has_restoring => 1, standby => 0);
	$copy->append_conf('postgresql.conf',
		"recovery_target_name = before\nrecovery_target_action = promote\narchive_mode = off");
	$copy->start;
	use_node($copy);
	await('SELECT NOT pg_is_in_recovery()');
	is(sql(<<~"SQL"), 't|t|t', 'with fewer rows, a backlog and timers');
		SELECT (SELECT count(*) < $last FROM clicks), backlog > 0, EXISTS (TABLE flow.timers)
		FROM flow.pipelines WHERE pipeline = 'counts'
		SQL

	sql($start);
	start_writers();
	is(stop_writers(), '', 'no writer fails');
	counts_are_right('recovered');
	sessions_are_right('recovered');
};

done_testing();
