# The HTTP sink sends each committed row at least once, in order for each key.

use strict;
use warnings FATAL => 'all';

use FlowReceiver;
use FlowTest;
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_node('http');
my $wait = "CALL flow.wait('counts')";
my $accepted =
  "SELECT * FROM requests, jsonb_populate_record(NULL::copy, body) c WHERE status = 200";

sub define
{
	my ($receiver, $options, $more) = @_;

	define_counts();
	return sql(<<~"SQL");
		CREATE EXTENSION flow_http;
		SELECT flow.add_sink('counts', 'copies', connector => 'http', name => 'hook' @{[ $more // '' ]},
							 options => '{"url": "@{[ $receiver->url ]}"}'::jsonb || '{$options}');
		SELECT flow.start_pipeline('counts');
		SQL
}

# The first time that a row is accepted comes after that of the one before it.
sub is_in_order
{
	my ($name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return same_rows(<<~'SQL', 'TABLE copies', $name);
		SELECT id, user_id, row_number() OVER (PARTITION BY user_id ORDER BY min(ARRAY[r.place, e.place]))::int
		FROM requests r, jsonb_array_elements('[]' || body) WITH ORDINALITY e (value, place),
			 jsonb_populate_record(NULL::copy, value) c
		WHERE status = 200 GROUP BY id, user_id
		SQL
}

scenario 'each row is a request' => sub {
	my $receiver = FlowReceiver->new;

	define($receiver, '"key": "user_id", "concurrency": 3, "headers": "X-Team: a b"');
	sql('BEGIN; INSERT INTO clicks (user_id) VALUES (1); ROLLBACK');
	add_clicks(500);
	sql($wait);
	is_in_order('and flow.wait() waits for them');
	is(sql(<<~'SQL'), '500|500|t|application/json a b', 'once, with a key of its own');
		SELECT count(*), count(DISTINCT key), max(running) <= 3,
			   string_agg(DISTINCT concat_ws(' ', headers ->> 'Content-Type', headers ->> 'X-Team'), '')
		FROM requests
		SQL
	is(sql('SELECT sink, sent, backlog FROM flow.outboxes'), 'hook|500|0', 'and is counted');
};

scenario 'a sink of a source, with no key, and an end' => sub {
	my $receiver = FlowReceiver->new;

	sql(<<~"SQL");
		CREATE EXTENSION flow_http;
		CREATE TABLE notes (id int PRIMARY KEY, "a ""note""" text, tags text[], extra jsonb, at timestamptz);
		INSERT INTO notes SELECT i, E'\\u00e9\\r\\nX: ' || i, '{a,NULL}', '{"b": [1]}', '2020-01-01'
		FROM generate_series(1, 50) i;
		SELECT flow.create_pipeline('p'), flow.add_source('p', 'notes', from_table => 'notes', finite => true),
			   flow.add_sink('p', 'notes', connector => 'http', options => '{"url": "@{[ $receiver->url ]}"}');
		SELECT flow.run_pipeline('p');
		SQL
	is(sql('SELECT sink, backlog FROM flow.outboxes'),
		'notes_to_http|50', 'run_pipeline() leaves the rows in the outbox');
	sql("SELECT flow.start_pipeline('p'); CALL flow.wait('p', 'completed')");
	same_rows(
		'SELECT place, body FROM requests',
		'SELECT id, to_jsonb(notes) FROM notes',
		'workers send them, all in order');
};

scenario 'batches' => sub {
	my $receiver = FlowReceiver->new;

	$receiver->answer(match => '"id":77,', status => 422);
	define($receiver, '"key": "user_id", "batch": 20', ", on_error => 'dead_letter'");
	add_clicks(1000);
	sql($wait);
	is(sql('SELECT max(jsonb_array_length(body)) FROM requests'), 20, 'are arrays');
	is( sql("SELECT computation, key, message ->> 'id', error FROM flow.dead_letters"),
		'hook|7|77|the endpoint answered with status 422: answer to /hook',
		'of which only the refused row is set aside');
	is(sql('SELECT sum(jsonb_array_length(body)) FROM requests WHERE status = 200'),
		999, 'and the others go once');

	$receiver->answer;
	sql("SELECT flow.redrive('counts'); $wait");
	is(sql(<<~'SQL'), '{422,200}|1|0', 'a redrive sends it again, under the same key');
		SELECT array_agg(status ORDER BY place), count(DISTINCT key), (SELECT count(*) FROM flow.dead_letters)
		FROM requests WHERE body @> '[{"id": 77}]' AND jsonb_array_length(body) = 1
		SQL
};

scenario 'a refusal blocks its key until it is mended or skipped' => sub {
	my $receiver = FlowReceiver->new;

	$receiver->answer(match => '"id":[12],', status => 302, headers => { Location => '/other' });
	define($receiver, '');
	add_clicks(1);
	like(error_of($wait), qr/answered with status 302/, 'flow.wait() raises it');
	is(sql("SELECT computation, message ->> 'id' FROM flow.errors"), 'hook|1', 'with the row');
	like(sql("SELECT flow.explain('counts')"), qr/status 302.*skip_message/s, 'as explain says');

	sql("SELECT flow.skip_message('counts', 'hook'); $wait");
	is(sql("SELECT message ->> 'id' FROM flow.dead_letters"), 1, 'it can be skipped');

	add_clicks(1);
	like(error_of($wait), qr/status 302/, 'the next blocks too');
	$receiver->answer;
	sql($wait);
	is(sql("SELECT id, (SELECT count(*) FROM flow.errors) FROM ($accepted) a (n)"),
		'2|0', 'until it is taken');
	is(sql("SELECT DISTINCT path FROM requests"), '/hook', 'no redirect is followed');
};

scenario 'passing failures are retried' => sub {
	my $receiver = FlowReceiver->new;

	$receiver->answer(status => 429, headers => { 'Retry-After' => 1 });
	define($receiver, '"timeout": "300 ms"', ", on_error => 'dead_letter'");
	add_clicks(1);
	await('SELECT count(*) >= 2 FROM requests');
	is(sql('SELECT max(at) - min(at) >= 1 FROM requests'), 't', 'after Retry-After');
	$receiver->answer(hang => 1);
	eventually("SELECT error ~ 'timed out' FROM flow.errors", 't', 'and after a timeout');
	$receiver->answer;
	sql($wait);
	is(sql('SELECT count(DISTINCT key), (SELECT count(*) FROM flow.dead_letters) FROM requests'),
		'1|0', 'with the same key, and never set aside');

	$receiver->answer(headers => { 'Transfer-Encoding' => 'chunked' });
	add_clicks(1);
	is(sql("$wait; SELECT sent FROM flow.outboxes"), 2, 'but not a 200 whose body is broken');
};

scenario 'an endpoint that hangs holds nothing else up' => sub {
	my $receiver = FlowReceiver->new;

	$receiver->answer(hang => 1);
	define($receiver, '"key": "user_id", "timeout": "10 min"');
	define_sessions();
	sql("SELECT flow.start_pipeline('sessions')");
	sql("INSERT INTO clicks (user_id, at) SELECT i % 10, '2020-01-01' FROM generate_series(1, 99) i"
	);
	await('SELECT count(*) > 0 FROM requests');
	sessions_are_right('another pipeline of the same workers');
	eventually(<<~'SQL', 0, 'no transaction is open');
		SELECT count(xact_start) FROM pg_stat_activity WHERE backend_type = 'flow worker'
		SQL
	eventually("SELECT backlog FROM flow.pipelines WHERE pipeline = 'counts'",
		99, 'the backlog shows');
	sql("SELECT flow.pause_pipeline('counts'); CALL flow.wait('counts', 'paused')");
	like(
		error_of("SELECT flow.add_sink('counts', 'copies', 'copies', name => 'hook')"),
		qr/has unsent messages/,
		'it pauses, and keeps them');

	my $dump = PostgreSQL::Test::Utils::tempdir . '/dump';
	system_or_bail('pg_dump', '--file', $dump, $node->connstr($ENV{PGDATABASE}));
	sql('CREATE DATABASE restored');
	local $ENV{PGDATABASE} = 'restored';
	sql("\\i $dump");
	$receiver->answer;
	sql("SELECT flow.start_pipeline('counts'), flow.stop_pipeline('counts')");
	sql("CALL flow.wait('counts', 'stopped')");
	is_in_order('a restored copy drains its outbox');
	is(sql('SELECT count(DISTINCT key) FROM requests'), 99, 'under the same keys');
};

scenario 'a full outbox stops its writer' => sub {
	my $receiver = FlowReceiver->new;

	sql("ALTER DATABASE $ENV{PGDATABASE} SET flow.$_")
	  for 'max_backlog = 100', 'max_rows_per_epoch = 50';
	$receiver->kill9;
	define($receiver, '"batch": 100');
	add_clicks(5000);
	await("SELECT count(*) = 1 FROM flow.errors WHERE error ~ 'could not send'");
	await('SELECT backlog > 100 FROM flow.outboxes');
	is(sql('SELECT backlog < 500 FROM flow.outboxes'), 't', 'while the endpoint is dead');
	$receiver->start;
	sql($wait);
	is_in_order('and no longer');
};

scenario 'only a role that was granted a server may use it' => sub {
	my $receiver = FlowReceiver->new(tls => 1);
	my $log_start = -s $node->logfile;

	$receiver->answer(status => 403);
	sql(<<~"SQL");
		CREATE EXTENSION flow_http;
		CREATE ROLE alice LOGIN;
		CREATE SCHEMA AUTHORIZATION alice;
		CREATE SERVER hook FOREIGN DATA WRAPPER flow_http OPTIONS (url '@{[ $receiver->url ]}');
		CREATE USER MAPPING FOR alice SERVER hook
			OPTIONS (secret_headers 'Authorization: Bearer s3cret', secret_path '/s3cret');
		GRANT USAGE ON SCHEMA flow TO alice;
		GRANT USAGE ON FOREIGN SERVER hook TO alice;
		SQL
	{
		local $ENV{PGUSER} = 'alice';
		define_counts();
		sql(<<~'SQL');
			SELECT flow.add_sink('counts', 'copies', connector => 'http', options => '{"server": "hook"}');
			SELECT flow.start_pipeline('counts');
			SQL
		add_clicks(1);
	}
	like(error_of($wait), qr/could not send: .*certificate/, 'TLS is verified');
	sql("ALTER SERVER hook OPTIONS (ADD ca_file '@{[ $receiver->certificate ]}')");
	await("SELECT count(*) > 0 FROM requests");
	is( sql("SELECT DISTINCT path, headers ->> 'Authorization' FROM requests"),
		'/hook/s3cret|Bearer s3cret',
		'a change to the server takes effect, and the secrets are sent');
	await("SELECT error ~ 'status 403' FROM flow.errors");
	unlike(
		sql("SELECT flow.get_spec('counts'), flow.explain('counts'); TABLE flow.errors; TABLE flow.part"
		  )
		  . slurp_file($node->logfile, $log_start),
		qr/s3cret/,
		'but shown nowhere');

	sql('REVOKE USAGE ON FOREIGN SERVER hook FROM alice');
	eventually(
		"SELECT count(*) FROM flow.errors WHERE error ~ 'permission denied for foreign server'",
		1, 'a revoke stops the sink');
	$receiver->answer;
	sql('GRANT USAGE ON FOREIGN SERVER hook TO alice');
	eventually('SELECT backlog FROM flow.outboxes', 0, 'and a grant lets it go on');
};

scenario 'the receiver and the server are killed under load' => sub {
	my $receiver = FlowReceiver->new;

	define($receiver, '"key": "user_id", "batch": 200');
	for my $fault (1 .. 4)
	{
		start_writers();
		$receiver->kill9;
		await_writes(random_between(5, 50));
		$receiver->start;
		await_writes(random_between(20, 100));
		crash();
		stop_writers();
	}
	counts_are_right('after four of each');
	is_in_order('each row has come, in order');
	is(sql(<<~'SQL'), 0, 'a row that came twice came with the same key');
		SELECT count(*) FROM (SELECT FROM requests, jsonb_array_elements(body) e
							  GROUP BY e -> 'id' HAVING count(DISTINCT key) > 1) r
		SQL
};

done_testing();
