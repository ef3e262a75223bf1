-- For live.sh: like tables, of which a pipeline counts one, and consumers another as a queue.

\o /dev/null
CREATE SCHEMA live;
SET search_path = live;
CREATE TABLE plain (key bigint, at timestamptz DEFAULT now(), value int);
CREATE TABLE captured (LIKE plain INCLUDING DEFAULTS);
CREATE TABLE counts (key bigint PRIMARY KEY, n bigint DEFAULT 0) WITH (fillfactor = 45);
CREATE VIEW expected AS SELECT key, count(*) FROM captured GROUP BY key;
CREATE FUNCTION count_on_event(internal) RETURNS void LANGUAGE c AS 'flow_bench';

SELECT flow.create_pipeline('p');
SELECT flow.add_source('p', 'captured', from_table => 'captured');
SELECT flow.add_computation('p', 'count', inputs => '{captured}', group_by => '{key}',
    state => 'counts', on_message => 'count_on_event');
SELECT flow.start_pipeline('p');
CALL flow.wait('p');

CREATE TABLE queue (LIKE plain, id bigserial PRIMARY KEY);
CREATE TABLE drained (key bigint PRIMARY KEY, n bigint) WITH (fillfactor = 45);

CREATE VIEW expected_drained AS SELECT key, count(*) FROM plain GROUP BY key;

-- Takes so many rows to a transaction, until the total is done.  It upserts each, as a per-message
-- handler would, or their counts.  Going by key keeps two consumers from deadlocking.
CREATE PROCEDURE drain(total bigint, batch int, by_row boolean) LANGUAGE plpgsql AS $$
DECLARE
    keys bigint[];
    taken bigint;
BEGIN
    LOOP
        WITH deleted AS (
            DELETE FROM live.queue
            WHERE id = ANY (ARRAY(SELECT id FROM live.queue ORDER BY id LIMIT batch FOR UPDATE SKIP LOCKED))
            RETURNING key)
        SELECT array_agg(key ORDER BY key) INTO keys FROM deleted;

        IF keys IS NULL THEN
            EXIT WHEN (SELECT sum(n) FROM live.drained) >= total;
            PERFORM pg_sleep(0.01);
        ELSIF by_row THEN
            FOREACH taken IN ARRAY keys LOOP
                INSERT INTO live.drained AS d VALUES (taken, 1) ON CONFLICT (key) DO UPDATE SET n = d.n + 1;
            END LOOP;
        ELSE
            INSERT INTO live.drained AS d SELECT k, count(*) FROM unnest(keys) k GROUP BY k ORDER BY k
            ON CONFLICT (key) DO UPDATE SET n = d.n + excluded.n;
        END IF;
        COMMIT;
    END LOOP;
END $$;
