# An error stops one partition at one message, shows itself, and loses nothing.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

start_node('errors');

# The handler runs the statement for click 500, of user 0.
sub handle_with
{
	my ($statement) = @_;

	return end_handler_with("IF c.id = 500 THEN $statement; END IF");
}

sub start_and_fail
{
	sql("SELECT flow.start_pipeline('counts')");
	add_clicks(1000);
	await('SELECT count(*) > 0 FROM flow.errors');
	return;
}

my $raise = "RAISE 'bad click %', c.id USING ERRCODE = '22012', HINT = 'Mend it.'";
my $wait = "CALL flow.wait('counts')";

scenario "a handler's error" => sub {
	define_counts(partitions => 4);
	handle_with($raise);
	start_and_fail();

	is( sql("SELECT pipeline, computation, sqlstate, error, message -> 'id' FROM flow.errors"),
		'counts|count|22012|bad click 500|500',
		'flow.errors shows it, with the message');
	is( sql('SELECT state, last_error FROM flow.pipelines'),
		'working|bad click 500',
		'so does flow.pipelines');
	like(
		error_of($wait),
		qr/22012: bad click 500.*Mend it.*count_click.*computation "count"/s,
		'flow.wait raises it, with its hint and context');

	is(sql('SELECT max(id) FROM copies WHERE user_id = 0'), 490, 'its key waits');
	eventually('SELECT count(*) FROM copies WHERE id < 500', 499, 'all before it is committed');
	eventually('SELECT count(*) FROM flow.partitions WHERE position > 1000',
		3, 'other partitions go on');

	crash();
	like(error_of($wait), qr/bad click 500/, 'it is still there after a crash');
	handle_with('NULL');
	counts_are_right('after CREATE OR REPLACE');
	is(sql('SELECT count(*) FROM flow.errors'), 0, 'the error is gone');
};

scenario 'retries' => sub {
	define_counts();
	sql('CREATE TABLE broken AS SELECT');
	handle_with("IF EXISTS (TABLE broken) THEN $raise; END IF");
	my $began = sql('SELECT now()');
	start_and_fail();

	await('SELECT attempts >= 6 FROM flow.errors');
	is(sql("SELECT at > timestamptz '$began' + '1 s' FROM flow.errors"), 't', 'back off');
	sql('DELETE FROM broken');
	eventually('SELECT count(*) FROM copies', 1000, 'and succeed when the cause is gone');
	counts_are_right('after the retries');
};

for (
	[ 'in a sink', 'copies', 'CHECK (id <> 500)' ],
	[ 'at write-back', 'counts', 'CHECK (user_id <> 0 OR clicks < 50)' ],
	[ 'at commit', 'copies', 'FOREIGN KEY (id) REFERENCES allowed DEFERRABLE INITIALLY DEFERRED' ])
{
	my ($where, $table, $constraint) = @$_;

	scenario "an error that shows only $where" => sub {
		define_counts(partitions => 1);
		sql(<<~"SQL");
			CREATE TABLE allowed (id bigint PRIMARY KEY);
			INSERT INTO allowed SELECT i FROM generate_series(1, 1000) i WHERE i <> 500;
			ALTER TABLE $table ADD CONSTRAINT picky $constraint;
			SQL
		start_and_fail();

		is(sql("SELECT message -> 'id' FROM flow.errors"), 500, 'is traced to its message');
		like(error_of($wait), qr/violates .* "picky"/, 'flow.wait raises it');
		is(sql('SELECT count(*), (SELECT sum(clicks) FROM counts) FROM copies'),
			'499|499', 'all before it is committed');
		sql("ALTER TABLE $table DROP CONSTRAINT picky");
		counts_are_right('without the constraint');
	};
}

for (
	[ 'COMMIT', qr/invalid transaction termination/ ],
	[ 'PERFORM FROM counts', qr/own state table/ ],
	[ 's.user_id := -1', qr/key/ ],
	[ $wait, qr/cannot wait/ ],
	[ "PERFORM flow.run_pipeline('counts')", qr/inside another/ ],
	[ 'PERFORM count_click(c, s)', qr/stack depth/ ])
{
	my ($statement, $error) = @$_;

	scenario "$statement in a handler" => sub {
		define_counts();
		handle_with($statement);
		start_and_fail();
		like(error_of($wait), $error, 'is a clean error');
		handle_with('NULL');
		counts_are_right('mended');
	};
}

scenario 'a pipeline that is stuck can be paused and dropped' => sub {
	define_counts();
	handle_with($raise);
	start_and_fail();
	like(error_of("SELECT flow.stop_pipeline('counts'); CALL flow.wait('counts', 'stopped')"),
		qr/bad click/, 'it cannot drain');
	is(error_of("SELECT flow.pause_pipeline('counts'); CALL flow.wait('counts', 'paused')"),
		'', 'it pauses');
	is(sql("SELECT flow.drop_pipeline('counts'); SELECT count(*) FROM flow.errors"),
		0, 'it is dropped');
};

scenario 'a handler that is replaced under load' => sub {
	define_counts();
	sql("SELECT flow.start_pipeline('counts')");
	start_writers();
	handle_with("PERFORM $_") for 1 .. 20;
	stop_writers();
	counts_are_right('after twenty versions');
};

done_testing();
