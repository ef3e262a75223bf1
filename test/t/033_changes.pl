# A pipeline can be changed while it works, and repartitioned while it is stopped.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

start_node('changes');

sub count_with
{
	my ($arguments) = @_;

	return <<~"SQL";
		SELECT flow.add_computation('counts', 'count', inputs => '{clicks}', group_by => '{user_id}',
			state => 'counts', $arguments);
		SQL
}

scenario 'a change applies at commit, all at once' => sub {
	define_counts();
	sql(<<~'SQL');
		CREATE TABLE ids (id bigint);
		CREATE FUNCTION count_quietly(c clicks, INOUT s counts) LANGUAGE plpgsql AS $$
		BEGIN
			s := (s.user_id, s.clicks + 1, s.id_sum + c.id);
			PERFORM flow.emit(ROW(c.id), 'ids');
		END $$;
		SELECT flow.start_pipeline('counts');
		SQL
	my $change =
	  "BEGIN; SELECT flow.add_sink('counts', 'ids', to_table => 'ids');"
	  . count_with("on_message => 'count_quietly', outputs => '{copies, ids}', partitions => 2");

	start_writers();
	sql("$change ROLLBACK");
	await_writes(50);
	is(sql("CALL flow.wait('counts'); SELECT count(*) FROM ids"), 0, 'a rollback changes nothing');
	sql("$change COMMIT");
	await_writes(50);
	is(stop_writers(), '', 'no writer fails');

	cmp_ok(sql("CALL flow.wait('counts'); SELECT count(*) FROM ids"), '>', 0, 'a commit does');
	same_rows(
		'SELECT id FROM copies UNION ALL SELECT id FROM ids',
		'SELECT id FROM clicks',
		'each row went through one of the two versions');
};

scenario 'a change that breaks the graph is refused' => sub {
	define_counts();
	sql("SELECT flow.start_pipeline('counts')");
	like(error_of("SELECT flow.add_sink('counts', 'nothing', to_table => 'copies')"),
		qr/"nothing"/, 'a stream that nobody writes');
	like(
		error_of(
			count_with("on_message => 'count_click', outputs => '{copies}', in_order => true")),
		qr/while the pipeline is working/,
		'a new order');
	add_clicks(100);
	counts_are_right('after the refusals');
};

scenario 'a part that is added under load starts from there' => sub {
	define_counts();
	sql("CREATE TABLE mirror (LIKE clicks); SELECT flow.start_pipeline('counts')");
	start_writers();
	sql("SELECT flow.add_sink('counts', 'clicks', to_table => 'mirror')");
	my $since = sql("SELECT nextval('clicks_id_seq')");
	await_writes(100);
	stop_writers();

	counts_are_right('the old part');
	same_rows(
		"SELECT * FROM mirror WHERE id > $since",
		"SELECT * FROM clicks WHERE id > $since",
		'the new part has every later row once');
};

scenario 'the number of workers follows the definition' => sub {
	define_counts(partitions => 4);
	sql("SELECT flow.start_pipeline('counts')");
	start_writers();
	for my $workers (4, 1, 3)
	{
		sql("SELECT flow.create_pipeline('counts', workers => $workers)");
		eventually('SELECT count(DISTINCT pid) FROM flow.partitions', $workers, "to $workers");
		await_writes(30);
	}
	stop_writers();
	counts_are_right('at the end');
};

scenario 'repartitioning keeps held messages and timers' => sub {
	define_sessions(partitions => 1);
	sql("SELECT flow.start_pipeline('sessions')");
	start_writers();

	for my $partitions (4, 3, 1, 2)
	{
		await('SELECT count(*) > 0 FROM flow.timers');
		await_writes(random_between(50, 200));
		sql(<<~"SQL");
			SELECT flow.stop_pipeline('sessions');
			CALL flow.wait('sessions', 'stopped');
			SQL
		is(sql('SELECT sum(held) > 0 FROM flow.job'), 't', 'messages are held');
		sql(<<~"SQL");
			SELECT flow.add_computation('sessions', 'sessionize', inputs => '{clicks}',
				group_by => '{user_id}', in_order => true, state => 'open_sessions', outputs => '{sessions}',
				on_message => 'on_click', on_timer => 'on_silence', partitions => $partitions);
			SELECT flow.start_pipeline('sessions');
			SQL
		is(sql('SELECT count(*) FROM flow.partitions'), $partitions, "partitions => $partitions");
	}
	stop_writers();
	sessions_are_right('at the end');
};

done_testing();
