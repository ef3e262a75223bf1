# An error that only a write shows fails its own message, as if each were a transaction.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

start_node('refused_rows');

# Each event has up to three rows, which depend on those of its key's events that succeeded.
my $fixture = <<~'SQL';
	CREATE TABLE events (id int PRIMARY KEY, k int, v int, copies int, at timestamptz);
	CREATE TABLE states (k int PRIMARY KEY, n int DEFAULT 0, last int);
	CREATE TYPE result AS (id int, copy int, k int, n int, last int, v int);
	CREATE TABLE results (LIKE result);
	CREATE TABLE allowed (v int PRIMARY KEY);
	INSERT INTO allowed SELECT generate_series(1, 100000);

	CREATE FUNCTION rows_for(e events, s states) RETURNS SETOF result LANGUAGE sql AS $$
		SELECT e.id, i, e.k, s.n, s.last, CASE WHEN i = e.copies THEN e.v ELSE 1 END
		FROM generate_series(1, e.copies) i $$;
	CREATE FUNCTION state_after(e events, s states) RETURNS states RETURN (s.k, s.n + 1, e.id)::states;

	CREATE FUNCTION each_message(e events, INOUT s states) LANGUAGE plpgsql AS $$
	BEGIN
		PERFORM flow.emit(r) FROM rows_for(e, s) r;
		s := state_after(e, s);
	END $$;
	CREATE FUNCTION each_key(es events[], INOUT s states) LANGUAGE plpgsql AS $$
	DECLARE
		e events;
	BEGIN
		FOREACH e IN ARRAY es LOOP
			s := each_message(e, s);
		END LOOP;
	END $$;
	CREATE FUNCTION each_batch(es events[]) RETURNS void LANGUAGE plpgsql AS $$
	BEGIN
		FOR i IN 1 .. cardinality(es) LOOP
			PERFORM flow.set_state(each_message(es[i], flow.get_state(NULL::states, i)));
		END LOOP;
	END $$;
	CREATE FUNCTION remind(e events) RETURNS void LANGUAGE sql AS 'SELECT flow.add_timer(e.at)';
	CREATE FUNCTION each_timer(INOUT s states) LANGUAGE sql
		AS 'SELECT each_message(e, s) FROM events e WHERE id = extract(epoch FROM flow.trigger_time())::int';
	CREATE FUNCTION pass_one(r result) RETURNS result LANGUAGE sql AS 'SELECT r';
	CREATE FUNCTION pass_all(rs result[]) RETURNS SETOF result LANGUAGE sql AS 'SELECT * FROM unnest(rs)';

	CREATE SEQUENCE starts;
	CREATE FUNCTION count_start() RETURNS void LANGUAGE sql AS $$ SELECT nextval('starts') $$;

	SELECT flow.create_pipeline('p'), flow.configure('p', '{"max_epoch_duration": 600000}'),
		flow.add_source('p', 'events', 'events', finite => true, event_time => 'at', out_of_orderness => '0'),
		flow.add_stream('p', 'out', 'result');
	SQL

my $sink = "SELECT flow.add_sink('p', 'out', 'results');";
my $foreign_key = 'ALTER TABLE results ADD FOREIGN KEY (v) REFERENCES allowed';

sub computation
{
	my ($options) = @_;

	return <<~"SQL";
		SELECT flow.add_computation('p', 'c', '{events}', '{k}', '{out}', state => 'states', partitions => 1,
			on_init => 'count_start', on_error => 'dead_letter', $options);
		SQL
}

sub fused
{
	my ($handler, $table, $mode) = @_;

	$mode //= 'append';
	return <<~"SQL";
		SELECT flow.add_stream('p', 'passed', 'result'),
			flow.add_sink('p', 'passed', '$table', mode => '$mode'),
			flow.add_computation('p', 'fused', '{out}', outputs => '{passed}', mode => 'swift',
				on_message => '$handler', on_error => 'dead_letter');
		SQL
}

sub trigger
{
	my ($when, $condition) = @_;

	return <<~"SQL";
		CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS \$\$
		BEGIN
			IF $condition THEN
				RAISE 'refused';
			END IF;
			RETURN NEW;
		END \$\$;
		CREATE TRIGGER refuse $when INSERT ON results FOR EACH ROW EXECUTE FUNCTION refuse();
		SQL
}

sub add_events
{
	my ($count) = @_;
	my $seed = random_between(0, 1000) / 1000;

	return sql(<<~"SQL");
		SELECT setseed($seed);
		INSERT INTO events
		SELECT i, random() * 9, CASE WHEN random() < 0.06 OR i = 9 THEN 0 ELSE 1 + random() * 9999 END,
			CASE WHEN i = 9 THEN 1 ELSE random() * 3 END, to_timestamp(i)
		FROM generate_series(1, $count) i;
		SQL
}

# Plain SQL goes first, with the same sink.
sub expect_of_sql
{
	return sql(<<~'SQL');
		CREATE TABLE expected_states (LIKE states INCLUDING ALL);
		CREATE TABLE failed (at timestamptz);
		DO $$
		DECLARE
			e events;
			s states;
		BEGIN
			SET CONSTRAINTS ALL IMMEDIATE;
			FOR e IN SELECT * FROM events ORDER BY id LOOP
				BEGIN
					INSERT INTO expected_states VALUES (e.k) ON CONFLICT DO NOTHING;
					SELECT * INTO s FROM expected_states WHERE k = e.k;
					INSERT INTO results SELECT * FROM rows_for(e, s);
					s := state_after(e, s);
					UPDATE expected_states SET (n, last) = (s.n, s.last) WHERE k = e.k;
				EXCEPTION WHEN integrity_constraint_violation OR raise_exception THEN
					INSERT INTO failed VALUES (e.at);
				END;
			END LOOP;
		END $$;
		CREATE TABLE expected AS TABLE results;
		TRUNCATE results;
		SQL
}

sub run_and_compare
{
	my ($run) = @_;

	sql($run // "SELECT flow.start_pipeline('p'); CALL flow.wait('p', 'completed')");
	same_rows('TABLE results', 'TABLE expected', 'the sink');
	same_rows('TABLE states', 'TABLE expected_states', 'the states');
	same_rows('SELECT event_time FROM flow.dead_letters', 'TABLE failed', 'the dead letters');
	is( sql('SELECT DISTINCT messages_out FROM flow.computations'),
		sql('SELECT count(*) FROM expected'),
		'each stage counts each row once');
	return;
}

sub is_not_narrowed_down
{
	return is(sql('SELECT last_value < (SELECT count(*) / 2 FROM failed) FROM starts'),
		't', 'most errors cost no epoch');
}

my $each_message = computation("on_message => 'each_message'");
my %pipelines = (
	'per message' => $each_message . $sink,
	'per key' => computation("on_message => 'each_key'") . $sink,
	'per batch' => computation("on_message => 'each_batch'") . $sink,
	'timers' => computation("on_message => 'remind', on_timer => 'each_timer'") . $sink,
	'fused' => $each_message . fused('pass_one', 'results'),
	'fused batches' => $each_message . fused('pass_all', 'results'));
my %refusals = (
	'a foreign key' => $foreign_key,
	'a deferred one' => "$foreign_key INITIALLY DEFERRED",
	'a trigger that reads earlier rows' => 'CREATE INDEX ON results (k, v);'
	  . trigger(
		'BEFORE', 'NEW.v <> 1 AND EXISTS (SELECT FROM results WHERE (k, v) = (NEW.k, NEW.v))'));

my @refusals = sort keys %refusals;

for my $pipeline (sort keys %pipelines)
{
	push @refusals, shift @refusals;
	for my $refusal (is_thorough() ? @refusals : $refusals[0])
	{
		scenario "$pipeline: $refusal" => sub {
			sql("$fixture $refusals{$refusal}; $pipelines{$pipeline}");
			add_events(1500);
			expect_of_sql();
			run_and_compare();

			# A rehearsal leaves out all the rows of a batch that fails, and so misleads the trigger.
			is_not_narrowed_down() unless $refusal =~ /trigger/ && $pipeline =~ /per (key|batch)/;
		};
	}
}

scenario 'in a session, and redriven' => sub {
	sql("$fixture $foreign_key; $each_message $sink");
	add_events(1500);
	expect_of_sql();
	run_and_compare("SELECT flow.run_pipeline('p')");
	is_not_narrowed_down();
	run_and_compare("SELECT flow.redrive('p'); SELECT flow.run_pipeline('p')");
};

scenario "a log gets no row of a trial, and a sink's own on_error holds" => sub {
	sql(<<~"SQL");
		$fixture $foreign_key; $each_message $sink
		CREATE TABLE copies (LIKE result);
		CREATE TABLE logged (LIKE result);
		SELECT flow.add_sink('p', 'out', 'copies', on_error => 'dead_letter'),
			flow.add_stream('p', 'passed', 'result'), flow.add_sink('p', 'passed', 'logged'),
			flow.add_computation('p', 'next', '{out}', outputs => '{passed}', on_message => 'pass_one');
		SQL
	add_events(1500);
	expect_of_sql();
	run_and_compare();
	same_rows("TABLE $_", 'TABLE expected', $_) for 'copies', 'logged';
};

# A rehearsal's states have the effects of the messages that fail.
my %misleading = (
	'blames the innocent' => <<~"SQL",
		$foreign_key;
		@{[ trigger('AFTER', 'EXISTS (SELECT FROM events WHERE id = NEW.last AND v = 0 AND copies > 0)') ]}
		SQL
	'misses the guilty' => "$foreign_key;" . trigger('AFTER', '(NEW.n + NEW.id) % 40 = 0'));

for my $how (sort keys %misleading)
{
	scenario "a rehearsal that $how" => sub {
		sql("$fixture $misleading{$how} $each_message $sink");
		add_events(500);
		expect_of_sql();
		run_and_compare();
	};
}

# Each of these is met by the end of the message's own epoch, and not before.
my $parents = <<~'SQL';
	CREATE TABLE parents (LIKE result, PRIMARY KEY (id));
	ALTER TABLE results ADD FOREIGN KEY (id) REFERENCES parents INITIALLY DEFERRED;
	SQL
my %late_writes = (
	'its own state' =>
	  trigger('AFTER', 'NOT EXISTS (SELECT FROM states WHERE k = NEW.k AND last >= NEW.id)'),
	"a row from its state's trigger" => $parents . <<~'SQL',
		CREATE FUNCTION add_parent() RETURNS trigger LANGUAGE plpgsql
			AS 'BEGIN INSERT INTO parents VALUES (NEW.last); RETURN NULL; END';
		CREATE TRIGGER add_parent AFTER INSERT OR UPDATE ON states FOR EACH ROW EXECUTE FUNCTION add_parent();
		SQL
	'a row from on_sync' => $parents
	  . <<~'SQL' . computation("on_message => 'each_message', on_sync => 'sync'"),
		CREATE FUNCTION sync() RETURNS void LANGUAGE sql
			AS 'INSERT INTO parents SELECT id FROM events ON CONFLICT DO NOTHING';
		SQL
	'a row from a fused stage' => $parents . fused('pass_all', 'parents', 'upsert'));

for my $what (sort keys %late_writes)
{
	scenario "a row may depend on $what" => sub {
		sql("$fixture $foreign_key; $each_message $sink");
		add_events(150);
		expect_of_sql();
		sql($late_writes{$what});
		run_and_compare();
	};
}

scenario "a window's rows" => sub {
	sql(<<~"SQL");
		$fixture
		CREATE TABLE least_values (k int, window_start timestamptz, window_end timestamptz,
			v int REFERENCES allowed);
		SELECT flow.remove('p', 'out'),
			flow.add_window('p', 'w', input => 'events', group_by => '{k}', aggregates => 'min(v) AS v',
				size => '10 s'),
			flow.add_sink('p', 'w', 'least_values'),
			flow.configure('p', '{"on_error": "dead_letter"}', 'w');
		SQL
	add_events(1500);
	sql("SELECT flow.start_pipeline('p'); CALL flow.wait('p', 'completed')");
	same_rows(
		'SELECT k, v FROM least_values UNION ALL SELECT (key ->> \'k\')::int, 0 FROM flow.dead_letters',
		'SELECT k, min(v) FROM events GROUP BY k, id / 10',
		'each is written or set aside');
};

scenario 'a sink that retries blames no message' => sub {
	sql(<<~"SQL");
		$fixture $foreign_key; $each_message $sink
		CREATE TABLE copies (LIKE result, CONSTRAINT early CHECK (id < 100));
		SELECT flow.add_sink('p', 'out', 'copies', on_error => 'retry');
		SQL
	add_events(300);
	expect_of_sql();
	like(error_of("SELECT flow.start_pipeline('p'); CALL flow.wait('p')"), qr/"early"/, 'it fails');
	sql('ALTER TABLE copies DROP CONSTRAINT early');
	run_and_compare();
};

done_testing();
