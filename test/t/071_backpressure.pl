# A reader that is behind stalls the job before it, but never a producer, nor a cycle.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

start_node('backpressure', <<~'CONF');
	flow.max_backlog = 100
	flow.max_rows_per_epoch = 50
	CONF

# Two stages after "count", of which the second has the sink.
sub define_chain
{
	define_counts();
	return sql(<<~'SQL');
		CREATE TABLE results (LIKE copy);
		SELECT flow.add_stream('counts', 'relayed', 'copy'),
			flow.add_computation('counts', 'relay', '{copies}', '{id}', '{relayed}'),
			flow.add_computation('counts', 'last', '{relayed}', '{user_id}', '{results}'),
			flow.add_sink('counts', 'results', to_table => 'results');
		SQL
}

scenario 'a stuck reader' => sub {
	my $stored = <<~'SQL';
		SELECT format('SELECT sum("#rows") FROM %s', flow.log_name(id)) FROM flow.part WHERE kind = 'stream' \gexec
		SQL

	define_chain();
	sql(<<~'SQL');
		ALTER TABLE results ADD CONSTRAINT shut CHECK (false);
		SELECT flow.start_pipeline('counts');
		SQL
	add_clicks(5000);
	eventually(
		'SELECT waiting_for FROM flow.computations ORDER BY computation',
		qq{the readers of "copies"\na retry: see flow.errors\nthe readers of "relayed"},
		'stalls both stages before it');
	add_clicks(5000);
	await('SELECT max(attempts) >= 4 FROM flow.errors');

	# Each partition may finish the epoch in which the limit is passed.
	cmp_ok($_, '<=', 300, 'a log is bounded') for split /\n/, sql($stored);
	cmp_ok(sql('SELECT backlog FROM flow.sources'), '>', 9000, 'the rest waits in the source');
	like(error_of("CALL flow.wait('counts')"), qr/check constraint/, 'flow.wait() gives the cause');

	sql('ALTER TABLE results DROP CONSTRAINT shut');
	await('SELECT count(*) = 0 FROM flow.errors');
	counts_are_right('mended');
	same_rows('TABLE results', 'TABLE copies', 'the last stage has each row once');
};

scenario 'a stuck reader is taken out' => sub {
	define_chain();
	sql("ALTER TABLE results ADD CHECK (false); SELECT flow.start_pipeline('counts')");
	add_clicks(2000);
	await('SELECT count(*) > 0 FROM flow.errors');
	sql(<<~'SQL');
		SELECT flow.pause_pipeline('counts');
		CALL flow.wait('counts', 'paused');
		SELECT flow.remove('counts', 'last'), flow.remove('counts', 'results_to_results');
		SELECT flow.start_pipeline('counts');
		SQL
	counts_are_right('the stages before it go on');
};

scenario 'a slow reader, on one worker' => sub {
	define_chain();
	sql(<<~'SQL');
		CREATE TABLE leads (lead bigint);
		CREATE FUNCTION note_lead() RETURNS void LANGUAGE sql AS
			'INSERT INTO leads SELECT (SELECT count(*) FROM copies) - (SELECT count(*) FROM results)';
		SELECT flow.add_throttler('counts', 'slow', rate => 2000, burst => 20),
			flow.add_computation('counts', 'last', '{relayed}', '{user_id}', '{results}', throttler => 'slow',
				on_sync => 'note_lead'),
			flow.configure('counts', '{"workers": 1}'), flow.start_pipeline('counts');
		SQL
	add_clicks(3000);
	counts_are_right('caught up');
	same_rows('TABLE results', 'TABLE copies', 'the last stage has each row once');
	is(sql('SELECT max(lead) BETWEEN 100 AND 600 FROM leads'), 't', 'the first is never far ahead');
};

scenario 'two branches, one of them slow, meet in a stage that is in_order' => sub {
	define_sessions();
	sql(<<~'SQL');
		SELECT flow.add_stream('sessions', name, 'clicks') FROM unnest('{odd, even}'::text[]) name;
		SELECT flow.add_throttler('sessions', 'slow', rate => 5000, burst => 20),
			flow.add_computation('sessions', 'odds', '{clicks}', '{id}', '{odd}', skip_if => 'id % 2 = 0'),
			flow.add_computation('sessions', 'evens', '{clicks}', '{id}', '{even}', skip_if => 'id % 2 = 1',
				throttler => 'slow'),
			flow.add_computation('sessions', 'sessionize', '{odd, even}', '{user_id}', '{sessions}', in_order => true,
				state => 'open_sessions', on_message => 'on_click', on_timer => 'on_silence'),
			flow.start_pipeline('sessions');
		INSERT INTO clicks (user_id, at)
		SELECT abs(hashint4(i)) % 300, timestamptz '2020-01-01' + i * interval '10 s' FROM generate_series(1, 4000) i;
		SQL
	sessions_are_right('with no deadlock');
};

# Each ball that is sent there comes back as several, so both streams fill up.
for my $workers (1, 3)
{
	scenario "a cycle that multiplies its messages, on $workers worker(s)" => sub {
		my $serve = 'INSERT INTO serves (pieces) SELECT i % 9 + 1 FROM generate_series(1, 400) i;';
		my @landings =
		  ('SELECT id, count(*) FROM landed GROUP BY id', 'SELECT id, pieces FROM serves');

		sql(<<~"SQL");
			CREATE TABLE serves (id serial, pieces int);
			CREATE TABLE landed (LIKE serves);
			CREATE FUNCTION hit(m serves) RETURNS void
				RETURN flow.emit(m, CASE flow.stream_id() WHEN 'back' THEN 'landed' ELSE 'there' END);
			CREATE FUNCTION split(m serves) RETURNS SETOF serves LANGUAGE sql
				AS 'SELECT m.id, 1 FROM generate_series(1, m.pieces)';

			SELECT flow.create_pipeline('p', workers => $workers),
				flow.add_source('p', 'serves', from_table => 'serves'),
				flow.add_stream('p', 'there', 'serves', depends_on => '{serves}'),
				flow.add_stream('p', 'back', 'serves'),
				flow.add_computation('p', 'hit', '{serves, back}', '{id}', '{there, landed}', on_message => 'hit'),
				flow.add_computation('p', 'split', '{there}', '{id + pieces}', '{back}', on_message => 'split'),
				flow.add_sink('p', 'landed', to_table => 'landed'), flow.start_pipeline('p');
			$serve $serve
			CALL flow.wait('p');
			SQL
		same_rows(@landings, 'flow.wait() returns when all have landed');

		sql($serve);
		await('SELECT messages = 1200 FROM flow.sources');
		sql("SELECT flow.stop_pipeline('p'); CALL flow.wait('p', 'stopped')");
		same_rows(@landings, 'and a stop drains the cycle');

		sql(<<~'SQL');
			SELECT flow.reset_pipeline('p', true);
			TRUNCATE landed;
			SELECT flow.add_source('p', 'serves', from_table => 'serves', finite => true), flow.start_pipeline('p');
			CALL flow.wait('p', 'completed');
			SQL
		same_rows(@landings, 'as does the end of finite input');
	};
}

done_testing();
