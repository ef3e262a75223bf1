# The companion protocol, with clients in plain SQL.  The SDKs have their own tests in test/sdk.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

my $node = start_node('companions');
my $attach = "SELECT flow.attach('p', 'count') \\g /dev/null\n";
my $fetch = "CALL flow.await_work(); BEGIN; SELECT FROM flow.fetch();";

sub define
{
	my ($more) = @_;

	return sql(<<~"SQL");
		CREATE TABLE words (word text, tags text[] DEFAULT '{a}');
		CREATE TABLE counts (word text PRIMARY KEY, n bigint DEFAULT 0 CHECK (n < 100));
		CREATE TABLE seen (LIKE words);
		INSERT INTO words (word) VALUES ('to'), ('be'), ('to');
		SELECT flow.create_pipeline('p'), flow.add_source('p', 'words', from_table => 'words'),
			   flow.add_computation('p', 'count', '{words}', '{word}', '{seen}', state => 'counts',
									companion => true, partitions => 1 @{[ $more // '' ]}),
			   flow.add_sink('p', 'seen', 'seen'), flow.start_pipeline('p');
		SQL
}

# A client that counts words until the statement that it is given ends it.
sub count_words
{
	my ($each_batch) = @_;

	return <<~"SQL";
		DO \$\$
		DECLARE
			keys int[];
			words text[];
			failed int[];
		BEGIN
			PERFORM flow.attach('p', 'count');
			LOOP
				CALL flow.await_work();
				LOOP
					SELECT f.keys INTO keys FROM flow.fetch() f;
					EXIT WHEN NOT FOUND;
					words := flow.fetch_messages('words', 'word', NULL::text);
					failed := array_positions(words, 'bad');
					@{[ $each_batch // '' ]}
					PERFORM flow.apply_state('n', array_agg(n + cardinality(array_positions(keys, key::int))))
					FROM unnest(flow.fetch_states('n', NULL::bigint)) WITH ORDINALITY s (n, key);
					PERFORM flow.apply(changed => ARRAY(SELECT generate_series(1, max(k)) FROM unnest(keys) k),
									   failed => failed, errors => array_fill('a bad word'::text, ARRAY[cardinality(failed)]));
				END LOOP;
				COMMIT;
			END LOOP;
		END \$\$
		SQL
}

my $counts = "CALL flow.wait('p'); SELECT string_agg(word || n, ' ' ORDER BY word) FROM counts";

scenario 'an epoch is the transaction' => sub {
	define();
	like(sql("SELECT flow.explain('p')"), qr/Waits for a companion/, 'that explain says it lacks');
	is(sql(<<~"SQL"), <<~'ROWS' =~ s/\n$//r, 'its batch has items, keys and states');
		$attach CALL flow.await_work(); BEGIN;
		SELECT streams, keys, states, layout -> 'key' -> 0 ->> 'type' FROM flow.fetch();
		SELECT flow.fetch_messages('words', 'tags', NULL::text), flow.fetch_keys(1, NULL::text),
			   flow.fetch_states('n', NULL::numeric), flow.fetch_items('message_id', NULL::text),
			   flow.fetch_items('is_backfill', NULL::boolean), flow.fetch_items('trigger_time', NULL::text);
		ROLLBACK;
		SQL
		{1,1,1}|{1,2,1}|{f,f}|text
		{"{a}","{a}","{a}"}|{to,be}|{0,0}|{words:0,words:1,words:2}|{t,t,t}|{NULL,NULL,NULL}
		ROWS
	like(
		error_of("$attach $fetch COMMIT"),
		qr/fetched and not applied/,
		'it cannot commit half done');

	sql(<<~"SQL");
		DELETE FROM flow.attempt;
		$attach $fetch
		INSERT INTO seen VALUES ('own SQL');
		SELECT flow.apply_state('n', '{2,1}'::int[]), flow.apply_output('seen', 'tags', '{"{x,y}",NULL}'::text[]);
		SELECT flow.apply(changed => '{1,2}', outputs => '{1,1}', parents => '{3}', parent_counts => '{1,0}');
		COMMIT;
		SQL
	is(sql($counts), 'be1 to2', 'what is applied commits');
	is(sql('TABLE seen'), "own SQL|\n|{x,y}\n|", "with the rows and the client's SQL");
};

scenario 'what breaks the protocol is refused' => sub {
	my %errors = (
		"SELECT flow.attach('p', 'other')" => qr/42704: .* no computation "other".*are: count/s,
		"SELECT flow.attach('p', 'words')" => qr/42809: "words" .* is not for a companion/,
		"SET ROLE pg_monitor; $attach" => qr/must be owner/,
		'CALL flow.await_work()' => qr/not a companion's/,
		"$attach BEGIN; CALL flow.await_work()" => qr/cannot run inside a transaction/,
		"$attach SELECT flow.apply()" => qr/no batch has been fetched/,
		"$attach CALL flow.await_work(); BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT flow.fetch()"
		  => qr/READ COMMITTED/,
		"$attach $fetch SAVEPOINT s; SELECT flow.apply()" => qr/in a savepoint/,
		"$attach $fetch $attach" => qr/must end first/,
		"$attach $fetch SET ROLE pg_monitor; SELECT flow.fetch_keys(1, NULL::text)" =>
		  qr/must be owner/,
		"$attach $fetch TABLE counts" => qr/cannot use its own state table/,
		"$attach $fetch ALTER TABLE counts ADD more int" => qr/cannot alter or drop/,
		"$attach $fetch SELECT flow.fetch_keys(2, NULL::text)" => qr/no column 2/,
		"$attach $fetch SELECT flow.fetch_states('m', NULL::text)" => qr/"m"/,
		"$attach $fetch SELECT flow.fetch_items('size', NULL::text)" => qr/no fact "size"/,
		"$attach $fetch CREATE DOMAIN d AS text CHECK (VALUE IS NULL OR flow.apply()); SELECT flow.fetch_keys(1, NULL::d)"
		  => qr/no batch has been fetched/,
		"$attach $fetch SELECT flow.apply(deferred => '{3}'), flow.apply()" =>
		  qr/no batch has been fetched/,
		"$attach $fetch SELECT flow.apply(changed => '{3}')" => qr/not a number from 1 to 2/,
		"$attach $fetch SELECT flow.apply_state('n', '{1}'::int[]), flow.apply()" =>
		  qr/1 elements, not 0/,
		"$attach $fetch SELECT flow.apply(outputs => '{1}')" => qr/element 1 of "parents"/,
		"$attach $fetch SELECT flow.apply(deferred => '{1}')" => qr/and not its first/,
		"$attach $fetch SELECT flow.apply(deferred => '{3}', outputs => '{1}', parents => '{3}')"
		  => qr/is deferred or has failed/,
		"$attach $fetch SELECT flow.apply(timer_items => '{1}', timer_actions => '{add}')" =>
		  qr/with a time/,
		"SELECT flow.add_computation('p', 'c', '{words}', on_message => 'lower', companion => true)"
		  => qr/has a companion, and handler/,
		"BEGIN; SELECT flow.pause_pipeline('p'), flow.run_pipeline('p')" =>
		  qr/runs only in a companion/);

	define(", on_error => 'dead_letter'");
	for my $statement (sort keys %errors)
	{
		like(error_of($statement), $errors{$statement}, $statement =~ s/.*[;\n] *(?=.)//sr);

		# Or so many connections that end in an epoch would park it.
		sql("SELECT flow.start_pipeline('p'); DELETE FROM flow.attempt");
	}
	spawn(count_words());
	is(sql($counts), 'be1 to2', 'and loses nothing');
};

scenario 'an item that fails with its batch' => sub {
	define(", on_error => 'dead_letter'");
	sql(<<~"SQL");
		$attach $fetch
		SELECT flow.apply(deferred => '{3}');
		SELECT FROM flow.fetch();
		SELECT flow.apply(failed => '{1,0}');
		COMMIT;
		SQL
	is(sql('SELECT count(*) FROM flow.dead_letters'), 1, 'is one dead letter');
};

scenario 'a fetch that fails leaves the states as they were' => sub {
	define();
	is(sql(<<~"SQL"), '{50,0}', 'also where a default fails in a savepoint');
		INSERT INTO counts VALUES ('to', 50);
		ALTER TABLE counts ALTER n SET DEFAULT current_setting('test.n')::int;
		SET test.n = 0;
		$attach $fetch
		DO \$\$ BEGIN
			SET test.n = 'none';
			PERFORM flow.fetch_states('n', 0, defaults => true);
		EXCEPTION WHEN invalid_text_representation THEN
		END \$\$;
		SELECT flow.fetch_states('n', 0);
		SQL
};

# Runs the client again after each error, in one connection, until the condition holds.
sub count_until
{
	my ($condition) = @_;
	my $client = count_words() =~ s/PERFORM flow.attach.*?;//r =~
	  s/CALL flow.await_work\(\)/EXIT WHEN $condition; CALL flow.await_work('50 ms'); EXIT WHEN $condition/r;

	return error_of("$attach\\set ON_ERROR_STOP off\n" . "$client;\n" x 40);
}

scenario 'a failure is retried, and can be skipped' => sub {
	define();
	sql("INSERT INTO words VALUES ('or'), ('bad'), ('not')");
	count_until('EXISTS (SELECT FROM flow.errors WHERE attempts > 1)');
	is( sql("SELECT error, message ->> 'word' FROM flow.errors"),
		'a bad word|bad',
		'it is narrowed down');
	is(sql('SELECT sum(n) FROM counts'), 4, 'after all before it');
	sql("SELECT flow.skip_message('p', 'count')");
	spawn(count_words());
	is(sql($counts), 'be1 not1 or1 to2', 'and the rest follows');
};

scenario 'an error that only the server finds is set aside' => sub {
	define(", on_error => 'dead_letter'");
	sql("INSERT INTO words SELECT 'or' FROM generate_series(1, 100); INSERT INTO words VALUES ('not')"
	);
	count_until("EXISTS (SELECT FROM counts WHERE word = 'not')");
	is(sql("SELECT string_agg(word || n, ' ' ORDER BY word) FROM counts"),
		'be1 not1 or99 to2', 'alone');
	like(
		sql('SELECT error FROM flow.dead_letters'),
		qr/^new row .* check constraint/,
		'with its error');

	sql("ALTER TABLE counts DROP CONSTRAINT counts_n_check; SELECT flow.redrive('p')");
	spawn(count_words());
	is(sql($counts), 'be1 not1 or100 to2', 'and is redriven');
};

scenario 'a message that kills its companions parks the partition' => sub {
	define();
	sql("INSERT INTO words VALUES ('fatal'), ('or')");

	my $client =
	  count_words("PERFORM pg_terminate_backend(pg_backend_pid()) WHERE 'fatal' = ANY (words);");
	my $deaths = 0;

	$deaths++ while $deaths < 10 && finish(spawn($client)) =~ /terminating connection/;
	cmp_ok($deaths, '<', 10, 'after a few');
	count_until('EXISTS (SELECT FROM flow.errors)');
	like(sql("SELECT message ->> 'word', error FROM flow.errors"),
		qr/^fatal\|parked/, 'at that message');
};

scenario 'a statement that hangs after another has failed is ended' => sub {
	define();
	sql(qq{SELECT flow.configure('p', '{"handler_timeout": "1 s"}', 'count')});
	like(error_of(<<~"SQL"), qr/terminating connection/, 'with its connection');
		$attach $fetch SAVEPOINT s;
		\\set ON_ERROR_STOP off
		SELECT 1 / 0;
		SELECT 'refused';
		ROLLBACK TO s;
		SELECT pg_sleep(10);
		SQL
};

scenario 'partitions go to the connections that answer' => sub {
	my $pids = 'SELECT count(DISTINCT pid) FROM flow.partitions';

	define();
	sql(qq{SELECT flow.configure('p', '{"partitions": 4, "handler_timeout": "1 s"}', 'count')});
	spawn(count_words()) for 1 .. 2;
	eventually($pids, 2, 'evenly');

	for my $hang ('CALL flow.await_work()',
		"$fetch SELECT pg_sleep(1000) FROM generate_series(1, 1)", $fetch)
	{
		my $session = open_session("SELECT flow.attach('p', 'count')");
		my $pid = $session->query_safe('SELECT pg_backend_pid()');

		$session->query_until(qr/sent/, "\\echo sent\n$hang;\n");
		sql("INSERT INTO words SELECT 'w' || i FROM generate_series(1, 30) i");
		await("SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = $pid");
	}
	sql("CALL flow.wait('p')");
	same_rows(
		'TABLE counts',
		'SELECT word, count(*) FROM words GROUP BY 1',
		'those that hang are closed');
	eventually(<<~'SQL', '2|0', 'those that wait hold no snapshot');
		SELECT count(*), count(backend_xmin) FROM pg_stat_activity WHERE pid IN (SELECT pid FROM flow.partitions)
		SQL
};

# The same handlers in the server and in a client.  They note each call, and keep, move, cancel and
# add timers by the message's number.
scenario 'each key sees what a handler in the server would' => sub {
	seed();
	sql(<<~"SQL");
		SELECT setseed(@{[ random_between(0, 999) ]} / 1000.0);
		CREATE TABLE events (key int, n int, at timestamptz);
		CREATE TYPE calls AS (key int, place int, what text);
		CREATE FUNCTION action(n int) RETURNS text RETURN (ARRAY['set', 'add', 'cancel', NULL])[n % 4 + 1];
		CREATE FUNCTION delay(n int) RETURNS interval RETURN (n % 23 - 2) * interval '1 s';
		CREATE TABLE state (key int PRIMARY KEY, place int DEFAULT 0);
		CREATE FUNCTION on_event(e events, INOUT s state) LANGUAGE plpgsql AS \$\$
		BEGIN
			s.place := s.place + 1;
			PERFORM flow.emit(ROW(s.key, s.place, e.n::text));
			CASE action(e.n) WHEN 'set' THEN PERFORM flow.set_timer(e.at + delay(e.n));
							 WHEN 'add' THEN PERFORM flow.add_timer(e.at + delay(e.n));
							 WHEN 'cancel' THEN PERFORM flow.cancel_timers();
							 ELSE NULL; END CASE;
		END \$\$;
		CREATE FUNCTION on_timer(INOUT s state) LANGUAGE plpgsql AS \$\$
		BEGIN
			s.place := s.place + 1;
			PERFORM flow.emit(ROW(s.key, s.place, flow.trigger_time()::text));
		END \$\$;
		CREATE PROCEDURE serve(name text) LANGUAGE plpgsql AS \$\$
		DECLARE
			streams int[]; keys int[]; ns int[]; places int[]; key_values int[];
			times timestamptz[]; triggers timestamptz[]; horizons timestamptz[]; soonest timestamptz[];
			rows calls[]; parents int[]; deferred int[]; items int[]; actions text[]; ats timestamptz[];
			k int; m int;
		BEGIN
			PERFORM flow.attach('p', name || '_stage');
			LOOP
				CALL flow.await_work();
				LOOP
					SELECT f.streams, f.keys INTO streams, keys FROM flow.fetch() f;
					EXIT WHEN NOT FOUND;
					SELECT flow.fetch_messages('events', 'n', 0), flow.fetch_states('place', 0), flow.fetch_keys(1, 0),
						   flow.fetch_items('event_time', now()), flow.fetch_items('trigger_time', now()),
						   flow.fetch_items('horizon', now()), '{}', '{}', '{}', '{}', '{}', '{}', '{}', 0
					INTO ns, places, key_values, times, triggers, horizons,
						 soonest, rows, parents, deferred, items, actions, ats, m;
					FOR i IN 1 .. cardinality(keys) LOOP
						k := keys[i];
						m := m + (streams[i] = 1)::int;
						IF soonest[k] <= horizons[i] THEN
							deferred := deferred || i;
							CONTINUE;
						END IF;
						places[k] := places[k] + 1;
						rows := rows || (key_values[k], places[k], coalesce(triggers[i]::text, ns[m]::text))::calls;
						parents := parents || i;
						CONTINUE WHEN streams[i] = 2 OR action(ns[m]) IS NULL;
						items := items || i;
						actions := actions || action(ns[m]);
						ats := ats || CASE WHEN action(ns[m]) <> 'cancel' THEN times[i] + delay(ns[m]) END;
						soonest[k] := least(soonest[k], ats[cardinality(ats)]);
					END LOOP;
					PERFORM flow.apply_state('place', places), flow.apply_output(name, 'key', array_agg(key)),
							flow.apply_output(name, 'place', array_agg(place)),
							flow.apply_output(name, 'what', array_agg(what))
					FROM unnest(rows);
					PERFORM flow.apply(changed => ARRAY(SELECT generate_subscripts(places, 1)), parents => parents,
									   outputs => array_fill(1, ARRAY[cardinality(rows)]), deferred => deferred,
									   timer_items => items, timer_actions => actions, timer_times => ats);
				END LOOP;
				COMMIT;
			END LOOP;
		END \$\$;
		CREATE PROCEDURE add_events(first int, count int) BEGIN ATOMIC
			INSERT INTO events SELECT random() ^ 3 * 20, random() * 1e6, to_timestamp(i / 3 + floor(random() * 5))
			FROM generate_series(first, first + count - 1) i;
		END;
		CALL add_events(0, 600);
		SELECT flow.create_pipeline('p'),
			   flow.add_source('p', 'events', from_table => 'events', event_time => 'at', out_of_orderness => '3 s');
		SQL

	my %variants =
	  (plain => '', ordered => ', in_order => true', expiring => ", state_ttl => '9 s'");
	for my $name (sort keys %variants)
	{
		for my $side ([ $name, 'companion => true' ],
			[ "${name}_twin", "on_message => '${name}_twin', on_timer => '${name}_timer'" ])
		{
			my ($part, $handlers) = @$side;

			sql(<<~"SQL");
				CREATE TABLE $part (LIKE calls);
				CREATE TABLE ${part}_state (LIKE state INCLUDING ALL);
				SELECT replace(replace(pg_get_functiondef(f::regproc), ' state', ' ${part}_state'), f, copy)
				FROM (VALUES ('on_event', '${name}_twin'), ('on_timer', '${name}_timer')) c (f, copy) \\gexec
				SELECT flow.add_computation('p', '${part}_stage', '{events}', '{key}', '{$part}',
											state => '${part}_state', $handlers $variants{$name}),
					   flow.add_sink('p', '$part', '$part');
				SQL
		}
	}
	sql("SELECT flow.start_pipeline('p')");
	spawn("CALL serve('$_')") for keys %variants;
	sql(join '', map { "CALL add_events($_ * 200, 200);" } 3 .. 10);
	sql("SELECT flow.advance_watermark('p', 'events', to_timestamp(10000)); CALL flow.wait('p')");
	same_rows("TABLE $_", "TABLE ${_}_twin", $_) for sort keys %variants;
};

done_testing();
