# Without shared_preload_libraries there is an error that names the fix, and no row is missed.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

my $node = start_node('preload');

sub restart_with
{
	my ($libraries) = @_;

	$node->append_conf('postgresql.conf', "shared_preload_libraries = '$libraries'");
	$node->restart;
	return;
}

my $fix = qr/HINT:  Add flow to shared_preload_libraries/;

scenario 'a server that loses the setting' => sub {
	define_counts();
	sql("SELECT flow.start_pipeline('counts')");
	add_clicks(100);

	restart_with('');
	like(error_of("SELECT flow.stop_pipeline('counts')"), $fix, 'flow cannot be called');
	like(error_of('INSERT INTO clicks (user_id) VALUES (1)'), $fix, 'no row goes uncaptured');
	{
		local $ENV{PGDATABASE} = 'postgres';
		like(error_of('CREATE EXTENSION flow'), $fix, 'the extension cannot be created');
		like(
			error_of(
				"\\set ON_ERROR_STOP 0\nLOAD 'flow';\n\\set ON_ERROR_STOP 1\nCREATE EXTENSION flow"
			),
			qr/$fix.*$fix/s,
			'not at a second try either');
	}

	restart_with('flow');
	counts_are_right('with the setting back');
};

done_testing();
