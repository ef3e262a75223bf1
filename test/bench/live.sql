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

-- Handles each row as a per-message handler would, a thousand to a transaction, until so many are done.
-- Going by key keeps two consumers from deadlocking.
CREATE PROCEDURE drain(total bigint) LANGUAGE plpgsql AS $$
DECLARE
    taken record;
BEGIN
    LOOP
        FOR taken IN
            WITH batch AS (
                DELETE FROM live.queue
                WHERE id = ANY (ARRAY(SELECT id FROM live.queue ORDER BY id LIMIT 1000 FOR UPDATE SKIP LOCKED))
                RETURNING key)
            SELECT key FROM batch ORDER BY key
        LOOP
            INSERT INTO live.drained AS d VALUES (taken.key, 1) ON CONFLICT (key) DO UPDATE SET n = d.n + 1;
        END LOOP;
        IF NOT FOUND THEN
            EXIT WHEN (SELECT sum(n) FROM live.drained) >= total;
            PERFORM pg_sleep(0.01);
        END IF;
        COMMIT;
    END LOOP;
END $$;
