# A pipeline that has caught up cleans up after itself, and then costs nothing.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

start_node('idle', 'autovacuum = off');

scenario 'logs are trimmed' => sub {
	define_counts();
	add_clicks(30_000);
	sql("SELECT flow.start_pipeline('counts')");
	add_clicks(30_000);
	sql("CALL flow.wait('counts')");
	add_clicks(1);
	my $log = sql('SELECT flow.log_name(id) FROM flow.source');
	eventually(qq{SELECT sum("#rows") FROM $log}, 1, 'down to the last chunk');
	counts_are_right('trimmed');
};

scenario 'table statistics are reported' => sub {
	define_counts();
	sql("SELECT flow.start_pipeline('counts')");
	for (1 .. 3)
	{
		add_clicks(100);
		sql("CALL flow.wait('counts')");
	}
	eventually("SELECT n_tup_ins FROM pg_stat_user_tables WHERE relname = 'copies'",
		300, 'also those of the last epoch');
};

scenario 'an idle pipeline takes no xid and does not poll' => sub {
	define_counts();
	define_sessions(source => ", idle_timeout => '100 ms'");
	sql(<<~'SQL');
		SELECT flow.start_pipeline('counts'), flow.start_pipeline('sessions');
		INSERT INTO clicks (user_id, at) VALUES (1, now() - interval '1 day');
		CALL flow.wait('counts');
		SQL
	my $rested_for = <<~'SQL';
		SELECT now() - max(state_change) FROM pg_stat_activity
		WHERE backend_type = 'flow worker' HAVING bool_and(state = 'idle')
		SQL
	my $next_xid = 'SELECT pg_snapshot_xmax(pg_current_snapshot())';

	await("SELECT ($rested_for) > '1.5 s'");
	my $before = sql($next_xid);
	eventually("SELECT ($rested_for) > '4 s'", 't', 'no epoch runs for seconds');
	is(sql($next_xid), $before, 'no xid is taken');
	is( sql("SELECT count(*) FROM pg_stat_activity WHERE backend_type ~ '^flow' AND backend_xmin IS NOT NULL"
		),
		0,
		'no snapshot is held');
};

done_testing();
