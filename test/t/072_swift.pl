# A fused Swift stage runs in its producer's epochs, with no commit or log of its own.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

start_node('swift', "autovacuum = off\nfull_page_writes = off");

# With a mode, a stage in that mode comes between "count" and the sink.
sub define_stage
{
	my ($mode) = @_;

	define_counts(partitions => 1);
	sql(<<~'SQL');
		CREATE TABLE bad_ids (id bigint);
		CREATE FUNCTION inspect(m copy) RETURNS copy LANGUAGE plpgsql AS $$
		BEGIN
			ASSERT m.id NOT IN (TABLE bad_ids), 'bad id';
			RETURN m;
		END $$;
		SQL
	sql(<<~"SQL") if $mode;
		SELECT flow.remove('counts', 'copies_to_copies'), flow.add_stream('counts', 'inspected', 'copy'),
			flow.add_computation('counts', 'inspect', '{copies}', outputs => '{inspected}',
				on_message => 'inspect', mode => '$mode'),
			flow.add_sink('counts', 'inspected', to_table => 'copies');
		SQL
	return;
}

my (%xids, %bytes, %logs);

for my $mode ('', 'swift', 'transform')
{
	scenario 'a backlog of 50 epochs, with ' . ($mode ? "a $mode stage" : 'no stage') => sub {
		my $used =
		  "SELECT pg_snapshot_xmax(pg_current_snapshot()), pg_current_wal_insert_lsn() - '0/0'";

		define_stage($mode);
		sql(<<~'SQL');
			SELECT flow.configure('counts', '{"workers": 1, "max_rows_per_epoch": 400, "max_epoch_duration": "1 min"}');
			SELECT flow.run_pipeline('counts');
			SQL
		add_clicks(20_000);
		my @before = split /\|/, sql($used);
		sql(<<~'SQL');
			SELECT flow.start_pipeline('counts', until_idle => true);
			CALL flow.wait('counts', 'stopped');
			SQL
		my @after = split /\|/, sql($used);

		($xids{$mode}, $bytes{$mode}) = map { $after[$_] - $before[$_] } 0, 1;
		$logs{$mode} = sql("SELECT count(*) FROM pg_tables WHERE tablename ~ '^log_[0-9]+\$'");
		note "$xids{$mode} transactions, $bytes{$mode} bytes of WAL";
		counts_are_right('done');
	};
}

# Logs are trimmed by the clock, so the counts vary a little.
is_deeply(\%logs, { '' => 1, swift => 1, transform => 2 }, 'only the transform has a log');
cmp_ok($xids{swift} - $xids{''}, '<=', 5, 'Swift adds no commits');
cmp_ok($xids{transform} - $xids{''}, '>=', 45, 'the transform adds one for each epoch');
cmp_ok($bytes{swift} / $bytes{''}, '<', 1.05, 'Swift adds no WAL but that of its counters');
cmp_ok($bytes{transform} / $bytes{''}, '>', 1.25, 'the transform adds that of its log');

scenario 'an error in a fused stage' => sub {
	define_stage('swift');
	sql("INSERT INTO bad_ids VALUES (30), (60); SELECT flow.start_pipeline('counts')");
	add_clicks(100);
	like(
		error_of("CALL flow.wait('counts')"),
		qr/bad id.*computation "inspect"/s,
		'names that stage');

	eventually("SELECT message -> 'id' FROM flow.errors", 30, 'and the message');
	is(sql('SELECT sum(clicks), (SELECT count(*) FROM copies) FROM counts'),
		'29|29', 'the producer stops before it too');

	sql("SELECT flow.skip_message('counts', computation) FROM flow.errors");
	eventually("SELECT message -> 'id' FROM flow.errors",
		60, 'it can be skipped under the name shown');
	sql("SELECT flow.skip_message('counts', 'inspect'); CALL flow.wait('counts')");
	is(sql("SELECT message -> 'id' FROM flow.dead_letters ORDER BY id"),
		"30\n60", 'or that of the stage');

	sql('DELETE FROM clicks WHERE id IN (TABLE bad_ids)');
	counts_are_right('with none of their effects');
};

scenario 'a stage is fused and unfused between runs' => sub {
	my $stop = "SELECT flow.stop_pipeline('counts'); CALL flow.wait('counts', 'stopped');";
	my $start_as = sub { <<~"SQL" };
		SELECT flow.add_computation('counts', 'inspect', '{copies}', outputs => '{inspected}',
			on_message => 'inspect', mode => '$_[0]'), flow.start_pipeline('counts');
		SQL

	define_stage('swift');
	for my $mode (qw(swift transform swift))
	{
		sql($start_as->($mode));
		add_clicks(1000);
		sql($stop);
	}
	sql($start_as->('swift'));
	like(error_of($start_as->('transform')), qr/stop_pipeline/, 'but not while it works');
	counts_are_right('done');
};

done_testing();
