# Workers stand in the way of no command on a database, and end with their extension.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

start_node('drops');

my $workers = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'flow worker'";

sub start_busy
{
	define_counts();
	add_clicks(50_000);
	sql("SELECT flow.start_pipeline('counts')");
	await("SELECT ($workers) = 2");
	return;
}

sub error_from_outside
{
	my ($command) = @_;

	local $ENV{PGDATABASE} = 'postgres';
	return error_of($command);
}

scenario 'DROP DATABASE' => sub {
	start_busy();
	is(error_from_outside("DROP DATABASE $ENV{PGDATABASE}"), '', 'works under load');
	local $ENV{PGDATABASE} = 'postgres';
	eventually($workers, 0, 'and leaves no worker');
};

scenario 'a DROP DATABASE that fails' => sub {
	start_busy();
	like(error_of("DROP DATABASE $ENV{PGDATABASE}"), qr/currently open/, 'fails');
	counts_are_right('the pipeline resumes');
};

scenario 'renaming and copying a database' => sub {
	start_busy();
	is(error_from_outside("ALTER DATABASE $ENV{PGDATABASE} RENAME TO renamed"), '', 'a rename');
	local $ENV{PGDATABASE} = 'renamed';
	await("SELECT ($workers) = 2");
	is(error_from_outside('CREATE DATABASE copied TEMPLATE renamed'), '', 'a copy');
	counts_are_right('in the original');

	local $ENV{PGDATABASE} = 'copied';
	is(sql("SELECT flow.pipeline_state('counts')"), 'paused', 'the copy is paused');
	sql("SELECT flow.start_pipeline('counts')");
	counts_are_right('in the copy');
	is(error_from_outside('DROP DATABASE renamed; DROP DATABASE copied'), '', 'both are dropped');
};

for my $drop ("SELECT flow.drop_pipeline('counts')", 'DROP EXTENSION flow CASCADE')
{
	scenario $drop => sub {
		define_counts();
		sql("SELECT flow.start_pipeline('counts')");
		start_writers();
		is(error_of("BEGIN; $drop; ROLLBACK"), '', 'can be rolled back');
		await_writes(50);
		is(stop_writers(), '', 'no writer fails');
		counts_are_right('after the rollback');

		start_writers();
		is(error_of($drop), '', 'works under load');
		await_writes(50);
		is(stop_writers(), '', 'no writer fails');
		eventually($workers, 0, 'no worker is left');
		is(sql("SELECT count(*) FROM pg_trigger WHERE tgname ~ '^!flow'"), 0, 'and no trigger');
		is(sql("SELECT count(*) FROM pg_class WHERE relname ~ '^log_[0-9]'"), 0, 'and no log');

		sql('CREATE EXTENSION IF NOT EXISTS flow; DROP TABLE counts, copies CASCADE; DROP TYPE copy'
		);
		define_counts();
		sql("SELECT flow.start_pipeline('counts')");
		counts_are_right('made again');
	};
}

done_testing();
