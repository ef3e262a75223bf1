# flow.skip_message() sets aside the message or timer that blocks a computation, and no other.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

start_node('skip');

scenario 'messages that fail' => sub {
	my $skip = "SELECT flow.skip_message('counts', 'count')";

	define_counts(partitions => 1);
	sql("ALTER TABLE copies ADD CHECK (id NOT IN (30, 31)); SELECT flow.start_pipeline('counts')");
	like(error_of($skip), qr/no message blocks/, 'there must be one');
	add_clicks(50);
	sql('INSERT INTO clicks (user_id) VALUES (NULL)');
	add_clicks(50);

	for my $id (30, 31, 51)
	{
		eventually("SELECT message -> 'id' FROM flow.errors", $id, "click $id blocks");
		sql($skip);
	}
	sql("CALL flow.wait('counts')");
	is( sql(
			<<~'SQL'), "30|check constraint\n31|check constraint\n51|is NULL", 'each is a dead letter');
		SELECT message -> 'id', substring(error FROM 'check constraint|is NULL') FROM flow.dead_letters ORDER BY id
		SQL
	sql('DELETE FROM clicks WHERE id IN (30, 31, 51)');
	counts_are_right('with none of their effects');
};

scenario 'a timer that fails, and a message with no time' => sub {
	define_sessions(partitions => 1);
	sql(<<~'SQL');
		ALTER TABLE sessions ADD CHECK (user_id <> 2);
		SELECT flow.start_pipeline('sessions');
		INSERT INTO clicks (user_id, at) SELECT i, '2020-01-01' FROM generate_series(1, 3) i;
		INSERT INTO clicks (user_id, at) VALUES (4, NULL);
		SELECT flow.advance_watermark('sessions', 'clicks', '2021-01-01');
		SQL
	for my $error ('event time .* is NULL', 'check constraint')
	{
		like(error_of("CALL flow.wait('sessions')"), qr/$error/, "blocked by: $error");
		sql("SELECT flow.skip_message('sessions', 'sessionize')");
	}
	sql("CALL flow.wait('sessions')");
	is(sql("SELECT key -> 'user_id' FROM flow.dead_letters ORDER BY id"),
		"4\n2", 'both are dead letters');
	same_rows(
		'TABLE sessions',
		'SELECT * FROM expected_sessions WHERE user_id IN (1, 3)',
		'the rest is done');
};

scenario 'a message whose key cannot be computed' => sub {
	define_counts(partitions => 1);
	sql(<<~'SQL');
		SELECT flow.add_computation('counts', 'count', inputs => '{clicks}', group_by => '{1 / user_id}',
			state => 'counts', on_message => 'count_click', outputs => '{copies}', partitions => 1);
		SELECT flow.start_pipeline('counts');
		INSERT INTO clicks (user_id) VALUES (1), (0), (1);
		SQL
	like(error_of("CALL flow.wait('counts')"), qr/division by zero/, 'blocks');
	is(sql('SELECT id FROM copies'), 1, 'but not the one before it');
	sql("SELECT flow.skip_message('counts', 'count'); CALL flow.wait('counts')");
	is(sql('SELECT id FROM copies ORDER BY id'), "1\n3", 'and can be skipped');
};

scenario 'a message whose event time cannot be computed' => sub {
	define_counts(source => ", event_time => 'to_timestamp(1 / user_id)', out_of_orderness => '0'");
	sql(<<~'SQL');
		SELECT flow.start_pipeline('counts');
		INSERT INTO clicks (user_id) VALUES (1), (0), (1);
		SQL
	like(error_of("CALL flow.wait('counts')"), qr/division by zero/, 'blocks');
	sql("SELECT flow.skip_message('counts', computation) FROM flow.errors; CALL flow.wait('counts')"
	);
	is(sql('SELECT id FROM copies ORDER BY id'), "1\n3", 'and can be skipped');
};

done_testing();
