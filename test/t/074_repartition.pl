# Partitions and workers change under load, with no row lost, repeated or reordered.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

start_node('repartition', 'flow.max_rows_per_epoch = 300');

# Some changes come so soon after the last that its jobs have not caught up with each other.
sub reshape
{
	my ($pipeline, @computations) = @_;

	for (1 .. 7)
	{
		my ($workers, $name) =
		  (random_between(1, 4), $computations[ random_between(0, $#computations) ]);
		my $partitions = random_between(1, 7);

		sql(qq{SELECT flow.configure('$pipeline', '{"partitions": $partitions}', '$name')});
		sql(qq{SELECT flow.configure('$pipeline', '{"workers": $workers}')})
		  if random_between(0, 1);
		await_writes(random_between(5, 30)) if random_between(0, 1);
	}
	return;
}

scenario 'two stages' => sub {
	define_counts();
	sql(<<~'SQL');
		CREATE TABLE arrivals (LIKE clicks, n serial);
		CREATE TABLE relayed (LIKE copy, n serial);
		SELECT flow.add_sink('counts', 'clicks', to_table => 'arrivals'),
			flow.add_stream('counts', 'relayed', 'copy'),
			flow.add_computation('counts', 'relay', '{copies}', '{user_id}', '{relayed}'),
			flow.add_sink('counts', 'relayed', to_table => 'relayed'), flow.start_pipeline('counts');
		SQL
	start_writers();
	reshape('counts', 'count', 'relay');
	sql(<<~'SQL');
		SELECT flow.configure('counts', '{"workers": 3}'), flow.configure('counts', '{"partitions": 5}', 'relay')
		SQL
	is(stop_writers(), '', 'no writer fails');
	counts_are_right('reshaped');

	my $places = 'SELECT id, user_id, row_number() OVER (PARTITION BY user_id ORDER BY n) FROM';
	same_rows('TABLE copies', "$places arrivals", "the first stage kept the source's order");
	same_rows("$places relayed", 'TABLE copies', 'and so did the second');
	eventually(
		"SELECT count(*), count(DISTINCT pid) FROM flow.partitions WHERE computation = 'relay'",
		'5|3', 'the last settings are in force');
	is(sql('SELECT DISTINCT messages_in = (SELECT count(*) FROM clicks) FROM flow.computations'),
		't', 'the counters lost nothing');
};

scenario 'in_order, with held messages and timers, after another stage' => sub {
	define_sessions();
	sql(<<~'SQL');
		SELECT flow.add_stream('sessions', 'shuffled', 'clicks'),
			flow.add_computation('sessions', 'shuffle', '{clicks}', '{id}', '{shuffled}'),
			flow.add_computation('sessions', 'sessionize', '{shuffled}', '{user_id}', '{sessions}', in_order => true,
				state => 'open_sessions', on_message => 'on_click', on_timer => 'on_silence'),
			flow.start_pipeline('sessions');
		SQL
	start_writers();
	reshape('sessions', 'shuffle', 'sessionize');
	is(stop_writers(), '', 'no writer fails');
	sessions_are_right('reshaped');
};

scenario 'in_order on a source, with a crash' => sub {
	define_sessions();
	sql("SELECT flow.start_pipeline('sessions')");
	start_writers();
	reshape('sessions', 'sessionize');
	crash();
	stop_writers();
	sessions_are_right('reshaped');
};

scenario 'one partition is stuck, and far behind the others' => sub {
	define_counts(partitions => 3);
	sql(<<~'SQL');
		ALTER TABLE copies ADD CONSTRAINT shut CHECK (id <> 50);
		SELECT flow.start_pipeline('counts');
		SQL
	for my $partitions (2, 5, 1, 4)
	{
		add_clicks(1000);
		await('SELECT count(*) > 0 FROM flow.errors');
		sql(qq{SELECT flow.configure('counts', '{"partitions": $partitions}', 'count')});
	}
	sql('ALTER TABLE copies DROP CONSTRAINT shut');
	await('SELECT count(*) = 0 FROM flow.errors');
	counts_are_right('mended');
	same_rows('TABLE copies',
		'SELECT id, user_id, row_number() OVER (PARTITION BY user_id ORDER BY id) FROM clicks',
		'in order');
};

scenario 'an in_order job is part of the way through the rows that it released' => sub {
	sql(<<~'SQL');
		CREATE TABLE events (id int, at timestamptz);
		CREATE TABLE copies (LIKE events);
		SELECT flow.create_pipeline('p'), flow.add_throttler('p', 't', rate => 0.001, burst => 10),
			flow.add_source('p', 'events', from_table => 'events', event_time => 'at', out_of_orderness => '0'),
			flow.add_computation('p', 'copy', '{events}', '{id}', '{copies}', in_order => true, throttler => 't',
				partitions => 1),
			flow.add_sink('p', 'copies', to_table => 'copies'), flow.start_pipeline('p');
		INSERT INTO events SELECT i, to_timestamp(i) FROM generate_series(100, 1, -1) i;
		SQL
	await('SELECT count(*) >= 10 FROM copies');
	sql(<<~'SQL');
		SELECT flow.configure('p', '{"partitions": 3}', 'copy'), flow.configure('p', '{"rate": 10000}', 't');
		SELECT flow.advance_watermark('p', 'events', to_timestamp(101));
		CALL flow.wait('p');
		SQL
	same_rows('TABLE copies', 'TABLE events', 'the rest follows, once');
};

done_testing();
