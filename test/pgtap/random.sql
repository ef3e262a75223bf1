-- Random rows give what plain SQL gives, whatever the partitions, epochs and memory.
\ir setup.psql
--
-- Rows come in rounds.  Round 0 is the backfill.  Each later one is a transaction on one
-- source, which may end with a declared watermark, and is followed by a run.

CREATE TABLE a (id int, k text, at timestamptz);
CREATE TABLE b (LIKE a);
CREATE TABLE script (LIKE a, source text, round int);
CREATE TABLE rounds (round int, source text, declared timestamptz);

-- Each key's messages as they came, and the open windows' counts.
CREATE TABLE trails (k text PRIMARY KEY, ids int[] DEFAULT '{}', late int[] DEFAULT '{}', open jsonb DEFAULT '{}');
CREATE TABLE windows (k text, ends timestamptz, n bigint, round int);
CREATE TABLE open_sessions (k text PRIMARY KEY, started timestamptz, n bigint DEFAULT 0);
CREATE TABLE sessions (LIKE open_sessions);

CREATE FUNCTION window_end(at timestamptz) RETURNS timestamptz RETURN date_bin('50 s', at, t(0)) + '50 s';

CREATE FUNCTION track(m a, INOUT s trails) LANGUAGE plpgsql AS $$
DECLARE
    ends timestamptz := window_end(m.at);
BEGIN
    s.ids := s.ids || m.id;
    IF flow.is_late() THEN
        s.late := s.late || m.id;
    ELSE
        s.open[ends::text] := coalesce(s.open[ends::text]::int, 0) + 1;
        PERFORM flow.add_timer(ends);
    END IF;
END $$;
CREATE FUNCTION track(m b, INOUT s trails) LANGUAGE plpgsql AS $$ BEGIN s := track(ROW(m.*)::a, s); END $$;
CREATE FUNCTION close_window(INOUT s trails) LANGUAGE plpgsql AS $$
DECLARE
    ends timestamptz := flow.trigger_time();
BEGIN
    PERFORM flow.emit(ROW(s.k, ends, s.open[ends::text]::int, current_setting('test.round')::int));
    s.open := s.open - ends::text;
END $$;

CREATE FUNCTION extend(m a, INOUT s open_sessions) LANGUAGE plpgsql AS $$
BEGIN
    s := ROW(s.k, coalesce(s.started, m.at), s.n + 1);
    PERFORM flow.set_timer(m.at + '40 s');
END $$;
CREATE FUNCTION extend(m b, INOUT s open_sessions) LANGUAGE plpgsql AS $$ BEGIN s := extend(ROW(m.*)::a, s); END $$;
CREATE FUNCTION close_session(INOUT s open_sessions) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.emit(s);
    s := NULL;
END $$;

-- The model.  A source's watermark after each round, and the rows that come before it.
CREATE VIEW watermarks AS
SELECT r.round, s.source,
       greatest('-infinity', (SELECT max(at) - interval '20 s' FROM script WHERE source = s.source AND round <= r.round),
                (SELECT max(declared) FROM rounds WHERE source = s.source AND round <= r.round)) AS watermark
FROM (SELECT DISTINCT round FROM rounds) r, (SELECT DISTINCT source FROM rounds) s;

CREATE MATERIALIZED VIEW messages AS
SELECT s.*, coalesce(s.at < w.watermark, false) AS late
FROM script s LEFT JOIN (SELECT * FROM watermarks OFFSET 0) w ON w.source = s.source AND w.round = s.round - 1;

CREATE VIEW wanted_windows AS
WITH least_watermarks AS MATERIALIZED (SELECT round, min(watermark) AS watermark FROM watermarks GROUP BY round)
SELECT *, (SELECT min(round) FROM least_watermarks WHERE watermark >= ends)
FROM (SELECT k, window_end(at) AS ends, count(*) FROM messages WHERE NOT late GROUP BY 1, 2) w;

CREATE VIEW wanted_sessions AS
SELECT k, min(at), count(*)
FROM (SELECT *, count(*) FILTER (WHERE gap >= '40 s') OVER (PARTITION BY k ORDER BY at) AS session
      FROM (SELECT k, at, at - lag(at) OVER (PARTITION BY k ORDER BY at) AS gap FROM messages WHERE NOT late) g) s
GROUP BY k, session;

CREATE VIEW wanted_in_time_order AS
SELECT k, array_agg(id ORDER BY at, source, id), '{}'::int[] FROM messages WHERE NOT late GROUP BY k;

CREATE VIEW wanted_in_arrival_order AS
SELECT k, array_agg(id ORDER BY round, CASE round WHEN 0 THEN at END, source, id),
       coalesce(array_agg(id ORDER BY id) FILTER (WHERE late), '{}')
FROM messages GROUP BY k;

-- Times are whole seconds, so there are many ties.  Some rows are far behind.
CREATE PROCEDURE write_script(sources text[], size int) LANGUAGE sql AS $$
    INSERT INTO rounds SELECT 0, unnest(sources);
    INSERT INTO rounds
    SELECT r, sources[1 + floor(random() * cardinality(sources))],
           CASE WHEN random() < 0.3 THEN t(r * 60 + 20 + floor(random() * 50)::int) END
    FROM generate_series(1, 8) r;
    INSERT INTO script
    SELECT row_number() OVER (), repeat('key', 20) || floor(random() ^ 2 * size / 3),
           t((round * 60 + floor(random() * 60 - random() ^ 6 * 200))::int), source, round
    FROM rounds, generate_series(1, size * (1 + round % 3) / 18) i;
    INSERT INTO rounds SELECT 8 + place, source, 'infinity' FROM unnest(sources) WITH ORDINALITY s (source, place);
$$;

CREATE FUNCTION trial(seed float8, sources text[], partitions int, in_order boolean, cache text, epoch int, size int)
RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    name text := format(' (seed %s, inputs %s, %s partitions, in_order %s, cache %s, epochs of %s)',
                        seed, sources, partitions, in_order, cache, epoch);
    step record;
BEGIN
    PERFORM flow.drop_pipeline('p'), flow.create_pipeline('p'), setseed(seed);
    TRUNCATE a, b, script, rounds, trails, windows, open_sessions, sessions;
    CALL write_script(sources, size);
    REFRESH MATERIALIZED VIEW messages;

    PERFORM set_config('flow.cache_size', cache, true), set_config('flow.max_rows_per_epoch', epoch::text, true);
    PERFORM flow.add_source('p', s, from_table => s::regclass, event_time => 'at', out_of_orderness => '20 s')
    FROM unnest(sources) s;
    PERFORM flow.add_computation('p', 'track', inputs => sources, group_by => '{k}', state => 'trails',
                                 on_message => 'track', on_timer => 'close_window', outputs => '{windows}',
                                 partitions => partitions, in_order => in_order);
    PERFORM flow.add_computation('p', 'sessionize', inputs => sources, group_by => '{k}', state => 'open_sessions',
                                 on_message => 'extend', on_timer => 'close_session', outputs => '{sessions}',
                                 partitions => partitions, in_order => true);
    PERFORM flow.add_sink('p', 'windows', to_table => 'windows'), flow.add_sink('p', 'sessions', to_table => 'sessions');

    FOR step IN SELECT DISTINCT ON (round) * FROM rounds ORDER BY round LOOP
        INSERT INTO a SELECT id, k, at FROM script WHERE round = step.round AND source = 'a' ORDER BY id;
        INSERT INTO b SELECT id, k, at FROM script WHERE round = step.round AND source = 'b' ORDER BY id;
        PERFORM flow.advance_watermark('p', step.source, step.declared) WHERE step.declared IS NOT NULL;
        PERFORM set_config('test.round', step.round::text, true), flow.run_pipeline('p');
    END LOOP;

    ASSERT (SELECT bool_or(late) AND NOT bool_and(late) FROM messages), 'the script should have some late rows';
    RETURN NEXT bag_eq('SELECT k, ids, late FROM trails',
                       CASE WHEN in_order THEN 'TABLE wanted_in_time_order' ELSE 'TABLE wanted_in_arrival_order' END,
                       'each key sees its messages in order' || name);
    RETURN NEXT bag_eq('TABLE windows', 'TABLE wanted_windows', 'windows close in the right run' || name);
    RETURN NEXT bag_eq('TABLE sessions', 'TABLE wanted_sessions', 'sessions are right' || name);
    RETURN NEXT bag_eq('SELECT (message -> ''id'')::int FROM flow.dead_letters WHERE computation = ''sessionize''',
                       'SELECT id FROM messages WHERE late', 'the dead letters are the late rows' || name);
END $$;

SET LOCAL jit = off;
SELECT trial(seed, sources::text[], partitions, in_order, cache, epoch, size)
FROM (VALUES (0.01, '{a}', 1, false, '64MB', 1000000, 600),
             (0.02, '{a, b}', 3, true, '64MB', 1000000, 600),
             (0.03, '{a}', 3, true, '64kB', 1000000, 1500),
             (0.04, '{a, b}', 1, false, '64kB', 1000000, 1500),
             (0.05, '{a}', 3, false, '64kB', 7, 400),
             (0.06, '{a, b}', 1, true, '64kB', 7, 400),
             (0.07, '{a}', 1, true, '64MB', 1, 150),
             (0.08, '{a, b}', 3, false, '64kB', 1, 150)) v (seed, sources, partitions, in_order, cache, epoch, size);

SELECT * FROM finish();
ROLLBACK;
