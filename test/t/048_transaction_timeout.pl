# transaction_timeout is for sessions.  It would end a worker at the same long call, time after time.
use strict;
use warnings FATAL => 'all';

use FlowTest;
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_node('timeout');

plan skip_all => 'this server is older than 17' if $node->pg_version < 17;

scenario 'an epoch may outlast it' => sub {
	define_counts(partitions => 1);
	end_handler_with('PERFORM pg_sleep(1)');
	add_clicks(1);
	local $ENV{PGOPTIONS} = '-c transaction_timeout=0';
	sql("ALTER DATABASE $ENV{PGDATABASE} SET transaction_timeout = '500 ms'");
	sql("SELECT flow.start_pipeline('counts')");

	is(error_of("CALL flow.wait('counts', timeout => '20 s')"), '', 'the pipeline catches up');
	unlike(slurp_file($node->logfile), qr/due to transaction timeout/, 'no worker is ended');
};

done_testing();
