# With at_least_once an epoch does not wait for its commit to be durable, and is still atomic.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

start_node('processing_mode');

sub define
{
	my ($mode) = @_;

	define_counts();
	return sql(<<~"SQL");
		CREATE TABLE relayed (LIKE copy);
		SELECT flow.add_computation('counts', 'count', '{clicks}', '{user_id}', '{copies}', state => 'counts',
				on_message => 'count_click', processing_mode => '$mode'),
			flow.add_computation('counts', 'relay', '{copies}', '{id}', '{relayed}'),
			flow.add_sink('counts', 'relayed', to_table => 'relayed');
		SQL
}

scenario 'only that computation commits without waiting' => sub {
	define('at_least_once');
	sql(<<~'SQL');
		CREATE TABLE commits (sink text, setting text);
		CREATE FUNCTION note_commit() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN
			INSERT INTO commits VALUES (TG_TABLE_NAME, current_setting('synchronous_commit'));
			RETURN NULL;
		END $$;
		CREATE CONSTRAINT TRIGGER note AFTER INSERT ON copies INITIALLY DEFERRED
			FOR EACH ROW EXECUTE FUNCTION note_commit();
		CREATE CONSTRAINT TRIGGER note AFTER INSERT ON relayed INITIALLY DEFERRED
			FOR EACH ROW EXECUTE FUNCTION note_commit();
		SELECT flow.configure('counts', '{"workers": 1, "max_rows_per_epoch": 10}');
		SQL
	add_clicks(10);
	is(sql("BEGIN; SELECT flow.run_pipeline('counts'); SHOW synchronous_commit; ROLLBACK"),
		'on', "flow.run_pipeline() leaves the caller's commit alone");

	sql("SELECT flow.start_pipeline('counts')");
	add_clicks(100);
	counts_are_right('done');
	is(sql('SELECT DISTINCT * FROM commits ORDER BY 1'),
		"copies|off\nrelayed|on", 'on a worker that runs both');
};

scenario 'after crashes, tables still have each row once' => sub {
	define('at_least_once');
	sql("SELECT flow.start_pipeline('counts')");
	for (1 .. 2)
	{
		start_writers();
		await_writes(random_between(50, 200));
		crash();
		stop_writers();
	}
	counts_are_right('recovered');
	same_rows('TABLE relayed', 'TABLE copies', 'so has the next stage');
};

done_testing();
