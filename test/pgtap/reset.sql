-- Starting over.
\ir setup.psql

CREATE TABLE items (k text, at timestamptz);
CREATE TABLE counts (k text PRIMARY KEY, n int DEFAULT 0);
CREATE FUNCTION count_item(m items, INOUT s counts) LANGUAGE plpgsql AS $$
BEGIN
    s.n := s.n + 1;
    PERFORM note(m.k || secs(m.at)), flow.add_timer(m.at + '100 s');
END $$;
CREATE FUNCTION note_timer() RETURNS void RETURN note('timer', secs(flow.trigger_time())::text);
CREATE PROCEDURE define(source regclass, in_order boolean DEFAULT false, finite boolean DEFAULT false) LANGUAGE sql AS $$
    SELECT flow.add_source('p', 'items', from_table => source, event_time => 'at', out_of_orderness => '0', finite => finite);
    SELECT flow.add_computation('p', 'c', inputs => '{items}', group_by => '{k}', state => 'counts', partitions => 1,
                                on_message => 'count_item', on_timer => 'note_timer', in_order => in_order);
$$;
SELECT flow.create_queue('queue', 'items');
INSERT INTO items VALUES ('a', t(1)), ('a', t(2));
SAVEPOINT fixture;

CALL define('items');
SELECT run();
INSERT INTO items VALUES ('b', t(0));
SAVEPOINT ran;

SELECT flow.reset_pipeline('p', true);
SELECT is(flow.pipeline_state('p'), 'unknown', 'a reset pipeline is as if never started');
SELECT is_empty('TABLE counts', 'clear_state empties the state');
SELECT is_empty('TABLE flow.timers', 'timers are gone');
SELECT is(rows_of('SELECT messages_in, watermark FROM flow.computations'), '(0,-infinity)', 'so are counts and the watermark');
SELECT is(run(), 'b0, a1, a2', 'the next run backfills, with the unread row once');
INSERT INTO items VALUES ('a', t(3));
SELECT is(run(), 'a3', 'and capture goes on');

ROLLBACK TO ran;
SELECT flow.reset_pipeline('p', false), run();
SELECT is(rows_of('TABLE counts'), '(a,4) (b,1)', 'without clear_state the state is kept');

ROLLBACK TO fixture;
CALL define('items', finite => true);
SELECT run(), flow.reset_pipeline('p', true);
SELECT is(run(), 'a1, a2, timer 101, timer 102', 'a completed pipeline runs again');

ROLLBACK TO fixture;
CALL define('queue');
INSERT INTO queue VALUES ('a', t(500));
SELECT run();
INSERT INTO queue VALUES ('a', t(1));
SELECT flow.reset_pipeline('p', true);
INSERT INTO queue VALUES ('a', t(2));
SELECT is(run(), 'a1, a2', 'a queue keeps its unread rows, and only those');
SELECT is((SELECT late_messages FROM flow.computations), 0::bigint, 'which the old watermark does not make late');

ROLLBACK TO fixture;
CALL define('queue', in_order => true);
INSERT INTO queue VALUES ('a', t(1)), ('a', t(2));
SELECT is(run(), 'a1', 'a queue''s row is held for its turn');
SELECT flow.reset_pipeline('p', true);
INSERT INTO queue VALUES ('a', t(3));
SELECT is(run(), 'a2', 'and is kept too');

SELECT * FROM finish();
ROLLBACK;
