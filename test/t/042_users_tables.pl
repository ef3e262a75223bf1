# Users may write, rewrite and extend a pipeline's tables while it works.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

start_node('tables');

sub start_under_load
{
	define_counts();
	define_sessions();
	sql("SELECT flow.start_pipeline('counts'), flow.start_pipeline('sessions')");
	start_writers();
	await('SELECT count(*) > 0 FROM counts');
	return;
}

sub all_is_right
{
	is(stop_writers(), '', 'no writer fails');
	counts_are_right('at the end');
	sessions_are_right('at the end');
	return;
}

for my $first ('', 'SELECT FROM counts WHERE user_id < 500 FOR UPDATE;')
{
	scenario 'updates of state' . ($first ? ' that lock their rows first' : '') => sub {
		start_under_load();
		sql('CREATE TABLE bonuses (user_id bigint)');
		sql(<<~"SQL" x 20);
			BEGIN;
			$first
			WITH raised AS (UPDATE counts SET clicks = clicks + 1000 WHERE user_id < 500 RETURNING user_id)
			INSERT INTO bonuses TABLE raised;
			COMMIT;
			BEGIN; DELETE FROM counts; ROLLBACK;
			CALL flow.wait('counts');
			SQL
		is(stop_writers(), '', 'no writer fails');
		sql("CALL flow.wait('counts')");
		same_rows('SELECT user_id, clicks FROM counts', <<~'SQL', 'neither side loses a write');
			SELECT user_id, sum(n)
			FROM (SELECT user_id, 1 AS n FROM clicks UNION ALL SELECT user_id, 1000 FROM bonuses) t GROUP BY 1
			SQL
	};
}

scenario 'state that is deleted, truncated or inserted' => sub {
	my $click =
	  "INSERT INTO clicks (user_id) VALUES (1); CALL flow.wait('counts'); SELECT clicks FROM counts";

	define_counts();
	sql("SELECT flow.start_pipeline('counts'); $click; $click");
	is(sql("DELETE FROM counts; $click"), 1, 'after DELETE the key starts anew');
	is(sql("TRUNCATE counts; $click"), 1, 'and after TRUNCATE');
	is(sql("TRUNCATE counts; COPY counts FROM STDIN;\n1\t41\t0\n\\.\n$click"), 42, 'COPY seeds it');
};

for my $hold ('LOCK copies', 'UPDATE counts SET clicks = clicks', 'SELECT FROM counts FOR UPDATE')
{
	scenario "$hold, left open" => sub {
		start_under_load();
		my $holder = open_session("BEGIN; $hold");

		await_writes(100);
		is(stop_writers(), '', 'no writer fails');
		sessions_are_right('in another pipeline of the same workers');
		$holder->query_safe('COMMIT');
		counts_are_right('after the commit');
	};
}

scenario 'rewrites' => sub {
	start_under_load();
	for my $command (
		'VACUUM FULL counts, open_sessions',
		'CLUSTER counts USING counts_pkey',
		'REINDEX TABLE CONCURRENTLY counts',
		'VACUUM FULL',
		'VACUUM',
		'CREATE INDEX ON counts (clicks)')
	{
		is(error_of($command), '', $command);
		await_writes(50);
	}
	all_is_right();
};

scenario "a state's indexes stay right under an old snapshot" => sub {
	define_counts();
	sql("CREATE INDEX ON counts (clicks) WHERE user_id = 1; SELECT flow.start_pipeline('counts')");
	open_session('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
	sql("INSERT INTO clicks (user_id) SELECT generate_series(1, 500); CALL flow.wait('counts');" x
		  20);
	counts_are_right('after twenty versions of each');
	is(sql(<<~'SQL'), '500|10000', 'the primary key finds each once');
		SET enable_seqscan = off;
		SELECT count(*), sum(clicks) FROM generate_series(1, 500) user_id JOIN counts USING (user_id)
		SQL
	like(error_of('INSERT INTO counts VALUES (7)'), qr/duplicate key/, 'and is still unique');
};

scenario 'new columns' => sub {
	start_under_load();
	for my $table (qw(clicks counts copies))
	{
		is(error_of("ALTER TABLE $table ADD note text DEFAULT 'none'"), '', "in $table");
		await_writes(50);
	}
	all_is_right();
	is(sql('SELECT DISTINCT note FROM counts'), 'none', 'every state has the default');
};

scenario 'rows in the backlog read the default of a new column' => sub {
	sql(<<~'SQL');
		CREATE TABLE clicks (id bigserial, user_id bigint);
		CREATE TABLE mirror (LIKE clicks);
		SELECT flow.create_pipeline('p');
		SELECT flow.add_source('p', 'clicks', from_table => 'clicks');
		SELECT flow.add_sink('p', 'clicks', to_table => 'mirror');
		SELECT flow.start_pipeline('p'), flow.pause_pipeline('p');
		INSERT INTO clicks (user_id) VALUES (1);
		ALTER TABLE mirror ADD note text;
		ALTER TABLE clicks ADD note text DEFAULT 'old';
		INSERT INTO clicks (user_id, note) VALUES (2, 'new'), (3, NULL);
		SELECT flow.start_pipeline('p');
		CALL flow.wait('p');
		SQL
	same_rows('TABLE mirror', 'TABLE clicks', 'the sink equals the source');
};

done_testing();
