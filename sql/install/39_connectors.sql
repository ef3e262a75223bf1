-- The tables of sources and sinks with a connector, for src/io/.
--
-- Their dead letters have bytes in place of a row: "fields" with a "#value".

CREATE FUNCTION flow.drop_endpoint(old flow.part) RETURNS void
BEGIN ATOMIC
    DELETE FROM flow.endpoint WHERE (pipeline, part) = (old.pipeline, old.id);
    DELETE FROM flow.feed_offset WHERE log = old.id;
    DELETE FROM flow.outbox WHERE part = old.id;
    DELETE FROM flow.failure WHERE (pipeline, part) = (old.pipeline, old.id) AND partition < 0;
END;

CREATE FUNCTION flow.install_endpoint(new flow.part) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF new.plan ? 'connector' THEN
        INSERT INTO flow.endpoint (pipeline, part) VALUES (new.pipeline, new.id) ON CONFLICT DO NOTHING;
    ELSIF new.kind = 'sink' THEN
        PERFORM flow.drop_endpoint(new);
    END IF;
END $$;

-- The ids of a pipeline's first and last unsent batches.  With none, "first" is the greater.
CREATE FUNCTION flow.outbox_range(pipeline_id int, OUT first bigint, OUT last bigint)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT coalesce(min(o.first), 1::bigint << 62), coalesce(max(o.last), 0) INTO first, last
    FROM flow.endpoint e,
         LATERAL (SELECT min(id), max(id) FROM flow.outbox WHERE part = e.part) o (first, last)
    WHERE e.pipeline = pipeline_id;
END $$;

-- The round that is under way, or else a new one of about 65,536 messages or 16 MB at most.
CREATE FUNCTION flow.take_round(pipeline_id int, sink int, after bigint, OUT round text, OUT batches bigint[],
                                OUT settled int[], OUT messages int)
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE flow.endpoint e SET round = gen_random_uuid(), batches = ARRAY(
        SELECT id FROM (SELECT id, sum(o.messages) OVER before AS messages, sum(bytes) OVER before AS bytes
                        FROM flow.outbox o WHERE part = sink AND id > after
                        WINDOW before AS (ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
                        ORDER BY id LIMIT 1000) b
        WHERE b.messages IS NULL OR (b.messages < 65536 AND bytes < 16 << 20))
    WHERE (pipeline, part) = (pipeline_id, sink) AND e.round IS NULL;

    SELECT e.round, e.batches, e.settled,
           (SELECT sum(o.messages) FROM flow.outbox o WHERE part = sink AND id = ANY (e.batches))
    INTO round, batches, settled, messages
    FROM flow.endpoint e WHERE (pipeline, part) = (pipeline_id, sink);
END $$;

-- "places" is NULL when all are settled.
CREATE FUNCTION flow.settle_round(pipeline_id int, sink int, newly_sent bigint, places int[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    over bigint[] := (SELECT batches FROM flow.endpoint
                      WHERE (pipeline, part) = (pipeline_id, sink) AND places IS NULL);
BEGIN
    DELETE FROM flow.outbox WHERE part = sink AND id = ANY (over);
    UPDATE flow.endpoint
    SET sent = sent + newly_sent, settled = coalesce(places, '{}'),
        round = CASE WHEN over IS NULL THEN round END, batches = CASE WHEN over IS NULL THEN batches END
    WHERE (pipeline, part) = (pipeline_id, sink);
END $$;

CREATE FUNCTION flow.add_letter_of_bytes(part_id int, id text, error text, at timestamptz, fields jsonb,
                                         key jsonb, message jsonb)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO flow.dead_letter
    SELECT nextval('flow.dead_letter_id'), t.pipeline, t.name, coalesce(t.plan ->> 'stream', t.name),
           nullif(key, 'null'), message, nullif(at, '-infinity'), error, clock_timestamp(),
           add_letter_of_bytes.id, fields, 0, clock_timestamp(), false, message IS NULL, false
    FROM flow.part t WHERE t.id = part_id;
END $$;

CREATE FUNCTION flow.set_parcel_aside(sink int, id text, key bytea, value bytea, key_json jsonb,
                                      value_json jsonb, error text)
RETURNS void
    RETURN flow.add_letter_of_bytes(sink, id, error, NULL, jsonb_build_object('#key', key, '#value', value),
                                    key_json, value_json);

-- With only an error, it stands for records that were lost.
CREATE FUNCTION flow.set_record_aside(
    source int, partition int, "position" bigint, error text, at timestamptz DEFAULT NULL,
    key bytea DEFAULT NULL, value bytea DEFAULT NULL, headers bytea DEFAULT NULL, key_json jsonb DEFAULT NULL,
    value_json jsonb DEFAULT NULL)
RETURNS void
    RETURN flow.add_letter_of_bytes(source, format('%s/%s', partition, "position"), error, at,
                                    jsonb_build_object('#key', key, '#value', value, '#headers', headers),
                                    key_json, value_json);

CREATE FUNCTION flow.record_to_redrive(source int, after bigint)
RETURNS TABLE (id bigint, partition int, "position" bigint, at timestamptz, key bytea, value bytea,
               headers bytea) LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT d.id, split_part(message_id, '/', 1)::int, split_part(message_id, '/', 2)::bigint,
           coalesce(event_time, '-infinity'), (fields ->> '#key')::bytea, (fields ->> '#value')::bytea,
           (fields ->> '#headers')::bytea
    FROM flow.part t JOIN flow.pipeline p ON p.id = t.pipeline AND p.redriving,
         LATERAL (SELECT * FROM flow.dead_letter l
                  WHERE l.id > after AND redriving AND fields ? '#value'
                    AND (l.pipeline, l.computation) = (t.pipeline, t.name) ORDER BY l.id LIMIT 1) d
    WHERE t.id = source;
END $$;

-- A sink's marked letters go straight back to its outbox.
CREATE FUNCTION flow.redrive_parcels(pipeline_id int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH letter AS (
        DELETE FROM flow.dead_letter d USING flow.part t
        WHERE d.pipeline = pipeline_id AND redriving AND fields ? '#value'
          AND (t.pipeline, t.kind, t.name) = (pipeline_id, 'sink', d.computation) AND t.plan ? 'connector'
        RETURNING t.id AS part, d.id, convert_to(message_id, 'UTF8') AS name,
                  (fields ->> '#key')::bytea AS key, (fields ->> '#value')::bytea AS body),
    placed AS (
        SELECT *, sum(coalesce(length(body), 0) + 256) OVER (PARTITION BY part ORDER BY id) >> 20 AS batch
        FROM letter)
    INSERT INTO flow.outbox (part, messages, ids, keys, bodies, bytes)
    SELECT part, count(*), array_agg(name ORDER BY id), array_agg(key ORDER BY id), array_agg(body ORDER BY id),
           coalesce(sum(length(body)), 0)
    FROM placed GROUP BY part, batch ORDER BY part, batch;
END $$;
