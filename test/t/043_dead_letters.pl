# Workers set bad rows aside exactly once, and never for a fault that passes.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

start_node('dead_letters');

my $start = <<~'SQL';
	SELECT flow.configure('counts', '{"on_error": "dead_letter"}', 'count'), flow.start_pipeline('counts')
	SQL

sub only_these_are_set_aside
{
	my ($bad) = @_;

	sql("CALL flow.wait('counts')");
	same_rows(
		"SELECT (message -> 'id')::bigint FROM flow.dead_letters",
		"SELECT id FROM clicks WHERE $bad",
		'each bad row is a dead letter, once');
	same_rows(
		'TABLE counts',
		"SELECT user_id, count(*), sum(id) FROM clicks WHERE NOT $bad GROUP BY 1",
		'and has left no effect');
	return;
}

scenario 'bad rows among crashes, and their redrive' => sub {
	define_counts(partitions => 3);
	end_handler_with('PERFORM 1 / (c.id % 50)');
	sql($start);
	for (1 .. 2)
	{
		start_writers();
		await_writes(random_between(50, 300));
		crash();
		stop_writers();
	}
	only_these_are_set_aside('id % 50 = 0');

	end_handler_with('NULL');
	sql("SELECT flow.redrive('counts')");
	crash();
	counts_are_right('after the redrive');
	is(sql('SELECT count(*) FROM flow.dead_letters'), 0, 'no dead letter is left');
};

scenario 'an error at commit' => sub {
	define_counts();
	sql(<<~"SQL");
		CREATE TABLE allowed (id bigint PRIMARY KEY);
		INSERT INTO allowed SELECT i FROM generate_series(1, 1000) i WHERE i % 300 <> 0;
		ALTER TABLE copies ADD FOREIGN KEY (id) REFERENCES allowed DEFERRABLE INITIALLY DEFERRED;
		$start
		SQL
	add_clicks(1000);
	only_these_are_set_aside('id % 300 = 0');

	sql("SELECT flow.redrive('counts')");
	only_these_are_set_aside('id % 300 = 0');
	sql("INSERT INTO allowed VALUES (300), (600), (900); SELECT flow.redrive('counts')");
	counts_are_right('after the redrive');
};

scenario "a careful epoch does not overflow its subtransactions' cache" => sub {
	define_counts(partitions => 1);
	sql('CREATE TABLE audit (top xid8)');
	end_handler_with('INSERT INTO audit SELECT pg_current_xact_id(); PERFORM 1 / (c.id % 50)');
	sql($start);
	add_clicks(1000);
	only_these_are_set_aside('id % 50 = 0');
	is(sql('SELECT max(count) <= 64 FROM (SELECT count(*) FROM audit GROUP BY top) t'),
		't', 'each has at most 64 that wrote');
};

scenario 'a wait for a lock is retried, and is no timeout of the handler' => sub {
	define_counts();
	sql('CREATE TABLE gate ()');
	sql("ALTER DATABASE $ENV{PGDATABASE} SET $_")
	  for 'lock_timeout = 700', 'flow.handler_timeout = 400';
	end_handler_with('PERFORM 1 / (c.id - 3); LOCK gate');
	sql($start);
	my $holder = open_session('BEGIN; LOCK gate');
	add_clicks(100);
	await("SELECT count(*) > 0 FROM flow.errors WHERE sqlstate = '55P03' AND attempts > 1");
	$holder->query_safe('COMMIT');
	only_these_are_set_aside('id = 3');
};

scenario 'an error at commit that is not of a message blames none' => sub {
	define_counts(partitions => 1);
	sql(<<~"SQL");
		CREATE TABLE parents (id int PRIMARY KEY);
		CREATE TABLE children (parent int REFERENCES parents DEFERRABLE INITIALLY DEFERRED);
		CREATE FUNCTION add_child() RETURNS void LANGUAGE sql AS 'INSERT INTO children VALUES (1)';
		SELECT flow.set_spec('counts', jsonb_set(flow.get_spec('counts'), '{computations, count, on_sync}', '"add_child"'));
		$start
		SQL
	add_clicks(10);
	like(error_of("CALL flow.wait('counts')"), qr/foreign key/, 'it fails');
	sql('INSERT INTO parents VALUES (1)');
	counts_are_right('mended');
};

scenario 'flow.wait covers the timers that a redrive makes due' => sub {
	define_sessions();
	sql(<<~'SQL');
		CREATE OR REPLACE FUNCTION on_silence(INOUT s open_sessions) LANGUAGE plpgsql AS $$
		BEGIN
			PERFORM pg_sleep(0.2), flow.emit(s);
			s := NULL;
		END $$;
		SELECT flow.start_pipeline('sessions'), flow.advance_watermark('sessions', 'clicks', '2021-01-01');
		INSERT INTO clicks (user_id, at) VALUES (1, '2020-01-01');
		CALL flow.wait('sessions');
		SQL
	is( sql("SELECT flow.redrive('sessions'); CALL flow.wait('sessions'); SELECT count(*) FROM sessions"
		),
		"1\n1",
		'a late click ends its session');
};

scenario 'a handler that is dropped blames no message' => sub {
	define_counts();
	sql($start);
	add_clicks(10);
	sql("CALL flow.wait('counts'); DROP FUNCTION count_click");
	add_clicks(10);
	like(error_of("CALL flow.wait('counts')"), qr/dropped|does not exist/, 'it fails');
	end_handler_with('NULL');
	counts_are_right('made again');
};

done_testing();
