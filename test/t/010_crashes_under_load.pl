# Crashes at random moments, among concurrent writers, lose and repeat nothing.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

my $node = start_node('crashes');

sub crash_among_writers
{
	my ($times) = @_;

	for (1 .. $times)
	{
		start_writers();
		await_writes(random_between(50, 600));
		crash();
		stop_writers();
	}
	return;
}

sub crash_under_load
{
	define_counts(partitions => 3);
	define_sessions(partitions => 3);
	sql("SELECT flow.start_pipeline('counts'), flow.start_pipeline('sessions')");
	crash_among_writers(5);

	counts_are_right('after the crashes');
	same_rows(
		'SELECT user_id, place FROM copies',
		'SELECT user_id, generate_series(1, clicks) FROM counts',
		'each message saw the state that the one before it left');
	cmp_ok(sql('SELECT count(*) FROM sessions'), '>', 0, 'timers fired among the crashes');
	sessions_are_right('after the crashes');
	return;
}

scenario 'with the default settings' => \&crash_under_load;

scenario "a queue, and a handler's own SQL" => sub {
	sql(<<~'SQL');
		CREATE TABLE clicks (id bigserial, user_id bigint, at timestamptz);
		CREATE TABLE handled (id bigint);
		SELECT flow.create_queue('queue', 'clicks');

		CREATE FUNCTION enqueue() RETURNS trigger LANGUAGE plpgsql
			AS $$ BEGIN INSERT INTO queue SELECT NEW.*; RETURN NULL; END $$;
		CREATE TRIGGER enqueue AFTER INSERT ON clicks FOR EACH ROW EXECUTE FUNCTION enqueue();
		CREATE FUNCTION handle(c clicks) RETURNS void LANGUAGE plpgsql
			AS $$ BEGIN INSERT INTO handled VALUES (c.id); END $$;

		SELECT flow.create_pipeline('p');
		SELECT flow.add_source('p', 'queue', from_table => 'queue');
		SELECT flow.add_computation('p', 'handle', inputs => '{queue}', on_message => 'handle');
		SELECT flow.start_pipeline('p');
		SQL
	crash_among_writers(3);
	sql("CALL flow.wait('p')");
	same_rows('TABLE handled', 'SELECT id FROM clicks', 'each row is handled once');
};

$node->append_conf('postgresql.conf', "flow.max_rows_per_epoch = 97\nflow.cache_size = 64kB");
$node->restart;
scenario 'with small epochs and a small cache' => \&crash_under_load;

done_testing();
