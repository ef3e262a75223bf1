# A prepared transaction's rows arrive when it commits, with nothing else to wake the pipeline.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

my $node = start_node('prepared', 'max_prepared_transactions = 4');

sub prepare
{
	my ($name, $rows) = @_;

	return sql(<<~"SQL");
		BEGIN;
		INSERT INTO clicks (user_id) SELECT i % 10 FROM generate_series(1, $rows) i;
		PREPARE TRANSACTION '$name';
		SQL
}

sub commit_after
{
	my ($interruption) = @_;

	define_counts();
	sql("SELECT flow.start_pipeline('counts')");
	prepare(@$_) for [ 'small', 5 ], [ 'large', 20_000 ], [ 'undone', 20_000 ];
	$interruption->();

	for (1 .. 3)
	{
		add_clicks(10);
		sql("CALL flow.wait('counts')");
	}
	is(sql('SELECT count(*) FROM copies'), 30, 'prepared rows wait, and others pass them');

	sql("ROLLBACK PREPARED 'undone'; COMMIT PREPARED 'large'");
	eventually('SELECT count(*) FROM copies', 20_030, 'a large one arrives');
	sql("COMMIT PREPARED 'small'");
	eventually('SELECT count(*) FROM copies', 20_035, 'and an older, small one');
	counts_are_right('at the end');
	return;
}

scenario 'with the server running' => sub {
	commit_after(sub { });
};

scenario 'across a restart' => sub {
	commit_after(sub { $node->restart });
};

scenario 'across a crash' => sub {
	commit_after(\&crash);
};

scenario 'one that is prepared before the first start' => sub {
	define_counts();
	prepare('early', 5);
	my $start = spawn("SELECT flow.start_pipeline('counts')");

	await(  "SELECT count(*) > 0 FROM pg_stat_activity WHERE query ~ '^SELECT flow.start'"
		  . " AND wait_event_type IN ('Lock', 'Timeout', 'Extension')");
	sql("COMMIT PREPARED 'early'");
	is(finish($start), '', 'the start waits for it');
	counts_are_right('after the start');
};

done_testing();
