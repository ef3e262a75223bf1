# Changes and dedup_by with real workers and concurrent writers, and a backfill that comes later.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

my $node = start_node('changes');

sub define_mirror
{
	my ($options) = @_;

	return sql(<<~"SQL");
		CREATE TABLE IF NOT EXISTS items (id int PRIMARY KEY, v int, body text);
		CREATE TABLE mirror (LIKE items INCLUDING ALL);
		SELECT flow.create_pipeline('p'), flow.add_source('p', 'items', from_table => 'items', $options),
			flow.add_sink('p', 'items', 'mirror', 'upsert');
		SQL
}

sub start_paused
{
	return sql(
		"SELECT flow.start_pipeline('p'), flow.pause_pipeline('p'); CALL flow.wait('p', 'paused')");
}

sub catch_up
{
	return sql("SELECT flow.start_pipeline('p'); CALL flow.wait('p')");
}

scenario 'a toasted value that an update leaves alone outlives its row' => sub {
	define_mirror('changes => true');
	sql(<<~'SQL');
		CREATE TABLE bodies AS SELECT string_agg(md5(i::text), '') AS body FROM generate_series(1, 9000) i;
		INSERT INTO items SELECT 1, 1, body FROM bodies;
		CREATE TABLE seen (operation text, body text, old_body text);
		CREATE FUNCTION look(m items) RETURNS void LANGUAGE sql
			AS 'INSERT INTO seen SELECT flow.operation(), m.body, (flow.old_row(m)).body';
		SELECT flow.add_computation('p', 'look', '{items}', on_message => 'look');
		SQL
	start_paused();
	sql('UPDATE items SET v = 2; DELETE FROM items; VACUUM FULL items');
	catch_up();
	is( sql('SELECT operation, s.body = b.body, old_body = b.body FROM seen s, bodies b ORDER BY 1'
		),
		"delete|t|\ninsert|t|\nupdate|t|t",
		'each message has it whole');
};

scenario 'concurrent changes, duplicates and crashes' => sub {
	define_mirror('changes => true');
	define_counts(source => q(, dedup_by => '{user_id}'));
	sql(<<~'SQL');
		CREATE FUNCTION churn() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN
			PERFORM pg_advisory_xact_lock(1);
			INSERT INTO items SELECT DISTINCT user_id % 99, 0 FROM new_clicks ON CONFLICT (id) DO UPDATE SET v = items.v + 1;
			DELETE FROM items WHERE v > 3;
			RETURN NULL;
		END $$;
		CREATE TRIGGER churn AFTER INSERT ON clicks REFERENCING NEW TABLE AS new_clicks EXECUTE FUNCTION churn();
		SELECT flow.start_pipeline('p'), flow.start_pipeline('counts');
		SQL
	for (1 .. 3)
	{
		start_writers();
		await_writes(random_between(50, 200));
		crash();
		stop_writers();
	}
	sql("CALL flow.wait('p'); CALL flow.wait('counts')");
	same_rows('TABLE mirror', 'TABLE items', 'the mirror equals its table');
	same_rows(
		'SELECT user_id, clicks FROM counts',
		'SELECT DISTINCT user_id, 1 FROM clicks',
		'each key has come once');
	same_rows(
		"SELECT duplicates FROM flow.sources WHERE source = 'clicks'",
		'SELECT count(*) - count(DISTINCT user_id) FROM clicks',
		'and the rest are counted');
};

# A table of over 8 MB is read only when a worker gets to it.
for my $changes (qw(false true))
{
	scenario "backfill_where loses no row that comes before the backfill; changes: $changes" =>
	  sub {
		sql(<<~'SQL');
			CREATE TABLE items (id int PRIMARY KEY, v int, body text);
			INSERT INTO items SELECT i, i % 1000, repeat('x', 900) FROM generate_series(1, 12000) i;
			CREATE TABLE seen (id int, v int, sign int);
			CREATE FUNCTION look(m items) RETURNS void LANGUAGE sql AS $$
				INSERT INTO seen SELECT m.id, m.v, CASE flow.operation() WHEN 'delete' THEN -1 ELSE 1 END
				UNION ALL SELECT id, v, -1 FROM flow.old_row(m) WHERE id IS NOT NULL $$;
			SQL
		define_mirror("changes => $changes, backfill_where => 'v = 0'");
		sql("SELECT flow.add_computation('p', 'look', '{items}', on_message => 'look')");
		start_paused();
		sql('INSERT INTO items VALUES (-1, 0), (-2, 5)');
		sql('UPDATE items SET v = 5 - v WHERE id < 0 OR id = 5') if $changes eq 'true';
		catch_up();
		same_rows(
			'SELECT id, v, sum(sign) FROM seen GROUP BY 1, 2 HAVING sum(sign) <> 0',
			'SELECT id, v, 1 FROM items WHERE v = 0 OR id < 0',
			'each is there once');
		same_rows('TABLE mirror', 'SELECT * FROM items WHERE v = 0 OR id < 0', 'and in the mirror');
	  };
}

done_testing();
