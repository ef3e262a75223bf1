# pg_upgrade carries working and paused pipelines, with their backlogs, timers and dead letters.
#
# FLOW_OLD_POSTGRES and FLOW_NEW_POSTGRES are the prefixes of two installations that have flow in them.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

local $ENV{PATH} = "$ENV{FLOW_OLD_POSTGRES}/bin:$ENV{PATH}";
my $old = start_node('old');

sql('CREATE EXTENSION flow');
define_counts(partitions => 3);
define_sessions(partitions => 3);
sql(<<~'SQL');
	ALTER TABLE clicks ADD gone int, ADD tags text[] DEFAULT '{a}';
	ALTER TABLE copies ADD CONSTRAINT picky CHECK (id % 100 <> 0);
	SELECT flow.configure('counts', '{"on_error": "dead_letter"}', 'count');
	SELECT flow.start_pipeline('counts'), flow.start_pipeline('sessions');
	ALTER TABLE clicks DROP gone;
	SQL
start_writers();
await('SELECT EXISTS (TABLE sessions) AND EXISTS (TABLE flow.dead_letters)');
sql("SELECT flow.pause_pipeline('counts')");
await_writes(200);
stop_writers();
my $version = sql('SHOW server_version_num');
$old->stop;

my $new = PostgreSQL::Test::Cluster->new('new', install_path => $ENV{FLOW_NEW_POSTGRES});
$new->init(extra => ['--no-data-checksums']);
$new->append_conf('postgresql.conf', "shared_preload_libraries = flow\ntimezone = UTC");

chdir PostgreSQL::Test::Utils::tempdir;
command_ok(
	[
		"$ENV{FLOW_NEW_POSTGRES}/bin/pg_upgrade",
		'--no-sync',
		'--old-bindir=' . $old->config_data('--bindir'),
		'--old-datadir=' . $old->data_dir,
		'--new-datadir=' . $new->data_dir,
		'--socketdir=' . $new->host
	],
	'pg_upgrade');
chdir '/';
$new->start;
use_node($new);

cmp_ok(sql('SHOW server_version_num'), '>', $version + 10_000, 'the server is a later one');
is(sql('SELECT state FROM flow.pipelines ORDER BY pipeline'),
	"paused\nworking", 'both keep their states');
is( sql("SELECT backlog > 0, EXISTS (TABLE flow.timers) FROM flow.pipelines WHERE state = 'paused'"
	),
	't|t',
	'with a backlog and timers');

sql(<<~'SQL');
	ALTER TABLE copies DROP CONSTRAINT picky;
	SELECT flow.redrive('counts'), flow.start_pipeline('counts');
	SQL
start_writers();
await_writes(200);
is(stop_writers(), '', 'no writer fails');
counts_are_right('upgraded');
sessions_are_right('upgraded');
is(error_of('DROP EXTENSION flow CASCADE; DROP SCHEMA flow'),
	'', 'the extension takes all its tables along');

done_testing();
