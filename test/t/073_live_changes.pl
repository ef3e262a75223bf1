# A graph changes while it works, and each row meets either the old definition or the new.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

start_node('live_changes');

sub begin_load
{
	define_counts();
	sql(<<~'SQL');
		CREATE TABLE labels (id bigint, user_id bigint, place int, label text);
		CREATE FUNCTION label(m copy) RETURNS labels
			RETURN ROW(m.id, m.user_id, m.place, flow.parameters() ->> 'label')::labels;
		CREATE FUNCTION shout(m copy) RETURNS labels
			RETURN ROW(m.id, m.user_id, m.place, upper(flow.parameters() ->> 'label'))::labels;
		SELECT flow.configure('counts', '{"parameters": {"label": "a"}}'), flow.start_pipeline('counts');
		SQL
	start_writers();
	await('SELECT count(*) > 0 FROM copies');
	return;
}

sub stage
{
	my ($handler, $mode) = @_;

	return "flow.add_computation('counts', 'label', '{copies}', outputs => '{labels}',"
	  . " on_message => '$handler', mode => '$mode')";
}

for my $mode (qw(transform swift))
{
	scenario "a $mode stage is added, and its parameters, handler and sink replaced" => sub {
		my $sink = "flow.add_sink('counts', 'labels', name => 'out', to_table =>";

		begin_load();
		sql(<<~"SQL");
			BEGIN;
			SELECT @{[ stage('label', $mode) ]}, $sink 'labels');
			CREATE TABLE earlier AS SELECT id FROM copies;
			CREATE TABLE more_labels () INHERITS (labels);
			COMMIT;
			SQL
		await("SELECT count(*) > 0 FROM labels WHERE label = 'a'");
		sql(q{SELECT flow.configure('counts', '{"parameters": {"label": "b"}}', 'label')});
		await("SELECT count(*) > 0 FROM labels WHERE label = 'b'");
		sql('SELECT ' . stage('shout', $mode));
		await("SELECT count(*) > 0 FROM labels WHERE label = 'B'");
		sql("SELECT $sink 'more_labels')");
		await('SELECT count(*) > 0 FROM more_labels');

		is(stop_writers(), '', 'no writer fails');
		counts_are_right('the first stage');
		same_rows(
			'SELECT id FROM labels',
			'SELECT id FROM clicks EXCEPT TABLE earlier',
			'the new stage has each later row once');
		is(sql(<<~'SQL'), 0, 'no key goes back to an older definition');
			SELECT count(*) FILTER (WHERE version < previous)
			FROM (SELECT version, lag(version) OVER (PARTITION BY user_id ORDER BY place) AS previous
				  FROM labels, array_position('{labels a, labels b, labels B, more_labels B}',
											  concat(labels.tableoid::regclass, ' ', label)) version) v
			SQL
	};
}

scenario 'a fused stage gets a reader with jobs, and is taken out with it' => sub {
	begin_load();
	sql(    'SELECT '
		  . stage('label', 'swift')
		  . ", flow.add_sink('counts', 'labels', to_table => 'labels')");
	await('SELECT count(*) > 0 FROM labels');
	sql(<<~'SQL');
		BEGIN;
		CREATE TABLE relayed (LIKE labels);
		SELECT flow.add_computation('counts', 'relay', '{labels}', '{id}', '{relayed}'),
			flow.add_sink('counts', 'relayed', to_table => 'relayed');
		CREATE TABLE earlier AS TABLE labels;
		COMMIT;
		SQL
	await('SELECT count(*) > 0 FROM relayed');
	sql(<<~'SQL');
		SELECT flow.stop_pipeline('counts');
		CALL flow.wait('counts', 'stopped');
		SELECT flow.remove('counts', name)
		FROM unnest('{relay, label, relayed_to_relayed, labels_to_labels}'::text[]) name;
		SELECT flow.start_pipeline('counts');
		SQL
	await_writes(50);
	is(stop_writers(), '', 'no writer fails');
	counts_are_right('the first stage');
	same_rows(
		'TABLE relayed',
		'TABLE labels EXCEPT ALL TABLE earlier',
		'the reader had each later row once');
};

scenario 'a new stage follows the watermark, though no further row comes' => sub {
	define_sessions();
	sql(<<~'SQL');
		CREATE TABLE alarms (user_id bigint);
		CREATE FUNCTION arm(m sessions) RETURNS void RETURN flow.set_timer(m.ended + '1 day');
		CREATE FUNCTION ring() RETURNS alarms RETURN ROW((flow.key() -> 'user_id')::bigint)::alarms;
		SELECT flow.start_pipeline('sessions');
		INSERT INTO clicks (user_id, at) VALUES (1, '2020-01-01 00:00'), (2, '2020-01-01 01:00');
		CALL flow.wait('sessions');
		SELECT flow.add_computation('sessions', 'alarm', '{sessions}', '{user_id}', '{alarms}',
				on_message => 'arm', on_timer => 'ring'),
			flow.add_sink('sessions', 'alarms', to_table => 'alarms');
		CALL flow.wait('sessions');
		SQL
	is( sql('SELECT DISTINCT watermark FROM flow.computations'),
		'2020-01-01 00:59:01+00',
		'from the start');
	sql(<<~'SQL');
		SELECT flow.advance_watermark('sessions', 'clicks', '2020-01-03');
		CALL flow.wait('sessions');
		SQL
	is(sql('TABLE alarms'), 2, 'its timer fires, for the session that closed after it came');
};

scenario 'a source is added to a later stage' => sub {
	begin_load();
	sql(<<~'SQL');
		CREATE TABLE imports AS
		SELECT -i::bigint AS id, 0::bigint AS user_id, i AS place FROM generate_series(1, 1000) i;
		CREATE TABLE merged (LIKE copy);
		SELECT flow.add_computation('counts', 'merge', '{copies}', '{id}', '{merged}'),
			flow.add_sink('counts', 'merged', to_table => 'merged');
		SQL
	await('SELECT count(*) > 0 FROM merged');
	sql(<<~'SQL');
		SELECT flow.add_source('counts', 'imports', from_table => 'imports'),
			flow.add_input('counts', 'merge', 'imports');
		INSERT INTO imports VALUES (0, 0, 0);
		SQL
	is(stop_writers(), '', 'no writer fails');
	counts_are_right('the first stage');
	same_rows(
		'SELECT * FROM merged WHERE id <= 0',
		'TABLE imports',
		'it is backfilled, and captured');
};

scenario 'a dead letter from before a reset does not stand for a new message with its id' => sub {
	my $start_with = sub { <<~"SQL" };
		SELECT flow.add_computation('p', 'c', '{numbers}', '{1 / (n - $_[0])}', '{results}');
		INSERT INTO numbers VALUES ($_[0]);
		SELECT flow.start_pipeline('p');
		CALL flow.wait('p');
		SQL

	sql(<<~'SQL');
		CREATE TABLE numbers (n int);
		CREATE TABLE results (n int);
		SELECT flow.create_pipeline('p'), flow.add_source('p', 'numbers', from_table => 'numbers'),
			flow.add_sink('p', 'results', to_table => 'results');
		SQL
	for my $n (0, 7)
	{
		like(error_of($start_with->($n)), qr/division by zero/, "$n has no key");
		sql(<<~'SQL');
			SELECT flow.skip_message('p', 'c'), flow.stop_pipeline('p');
			CALL flow.wait('p', 'stopped');
			SELECT flow.reset_pipeline('p', true);
			TRUNCATE numbers;
			SQL
	}
	is(sql("SELECT message -> 'n' FROM flow.dead_letters ORDER BY id"),
		"0\n7", 'both are dead letters');
};

done_testing();
