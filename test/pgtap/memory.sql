-- Keys that outgrow the cache are still handled many to an epoch.
\ir setup.psql

CREATE TABLE items (k int, at timestamptz);
CREATE TABLE states (k int PRIMARY KEY, padding text);
CREATE TABLE results (k int);
CREATE FUNCTION remember(m items, INOUT s states) LANGUAGE plpgsql AS $$
BEGIN
    s.padding := repeat('x', 500);
    PERFORM flow.emit(ROW(s.k)), flow.set_timer(t(s.k));
END $$;
CREATE FUNCTION forget(INOUT s states) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.emit(ROW(s.k));
    s := NULL;
END $$;

-- An epoch writes its few rows with one statement.
CREATE FUNCTION note_write() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM note('write');
    RETURN NULL;
END $$;
CREATE TRIGGER note_write AFTER INSERT ON results EXECUTE FUNCTION note_write();
CREATE FUNCTION epochs_of_run() RETURNS int LANGUAGE sql AS $$ SELECT run(); SELECT count(*) FROM notes $$;

SELECT flow.add_source('p', 'items', from_table => 'items', event_time => 'at', out_of_orderness => '0');
SELECT flow.add_computation('p', 'c', inputs => '{items}', group_by => '{k}', state => 'states', partitions => 1,
                            on_message => 'remember', on_timer => 'forget', outputs => '{results}');
SELECT flow.add_sink('p', 'results', to_table => 'results');
SET LOCAL flow.cache_size = '1MB';

INSERT INTO items SELECT generate_series(1, 2000), t(0);
SELECT cmp_ok(epochs_of_run(), '<', 100, 'messages take few epochs');
SELECT flow.advance_watermark('p', 'items', t(2000));
SELECT cmp_ok(epochs_of_run(), '<', 100, 'and so do their timers');
SELECT bag_eq('TABLE results', 'SELECT k FROM items UNION ALL SELECT k FROM items', 'each is handled once');

CREATE OR REPLACE FUNCTION remember(m items, INOUT s states) LANGUAGE plpgsql AS $$
BEGIN
    s.padding := repeat('x', 500);
    PERFORM flow.set_timer(m.at + interval '1 day' + s.k * interval '1 s');
END $$;
TRUNCATE results;
INSERT INTO items SELECT generate_series(1, 2000), t(3000);
SELECT run();
INSERT INTO items SELECT generate_series(1, 2000), t(6000);
SELECT run(), flow.advance_watermark('p', 'items', t(100000));
SELECT cmp_ok(epochs_of_run(), '<', 100, 'also timers that were postponed after they were stored');
SELECT bag_eq('TABLE results', 'SELECT generate_series(1, 2000)', 'each fires once, so evicted keys were found again');

SELECT * FROM finish();
ROLLBACK;
