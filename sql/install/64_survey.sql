-- A pipeline's graph with its figures, which flow.explain() prints and flow.graph() draws.

-- "writer" and "reader" are places in the array of nodes.  The first node is the pipeline itself.
CREATE TYPE flow.node AS (kind text, name text, title text, figures text, holds flow.hold[]);
CREATE TYPE flow.edge AS (stream text, writer int, reader int, figures text);
CREATE TYPE flow.survey AS (nodes flow.node[], edges flow.edge[]);

CREATE FUNCTION flow.pipeline_node(p flow.pipeline_status, is_managed boolean) RETURNS flow.node
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT ('pipeline', p.name, format('pipeline "%s"', p.name),
                    concat_ws(', ', p.state, flow.show_count(p.workers, 'worker'),
                              flow.show_backlog(v.backlog, v.lag),
                              pg_size_pretty(v.disk_bytes) || ' on disk'),
                    ARRAY(SELECT h FROM flow.pipeline_holds(p, is_managed) h))::flow.node
            FROM flow.pipelines v WHERE v.pipeline = p.name);
END $$;

-- Here and below the spec is expanded.  Parts that have not run yet are only there.
CREATE FUNCTION flow.source_nodes(p flow.pipeline_status, is_managed boolean) RETURNS SETOF flow.node
LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
    SELECT 'source', s.key, format('source "%s"', s.key),
           concat_ws(', ', 'from ' || coalesce(s.value ->> 'from_table', s.value ->> 'connector', 'a query'),
                     flow.show_count(coalesce(l.messages, 0), 'row'),
                     flow.show_count(nullif(l.duplicates, 0), 'duplicate'),
                     CASE WHEN l.ended THEN 'ended'
                          WHEN l.plan ? 'event_time' THEN flow.show_watermark(l.watermark) END),
           ARRAY(SELECT h FROM flow.source_holds(p, t) h
                 UNION ALL SELECT h FROM flow.connector_holds(p, is_managed, t) h)
    FROM jsonb_each(p.spec -> 'sources') s CROSS JOIN flow.find_part(p.id, 'source', s.key) t
    LEFT JOIN flow.log_status l ON (l.pipeline, l.kind, l.name) = (p.id, 'source', s.key)
    ORDER BY s.key;
END $$;

CREATE FUNCTION flow.reader_nodes(p flow.pipeline_status, is_managed boolean) RETURNS SETOF flow.node
LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
    SELECT n.*, ARRAY(SELECT h FROM flow.reader_holds(p, is_managed, t) h
                      UNION ALL SELECT h FROM flow.connector_holds(p, is_managed, t) h
                      UNION ALL SELECT h FROM flow.reader_remarks(p, is_managed, t) h)
    FROM (SELECT 'computation', c.computation,
                 format('%s "%s"', CASE c.mode WHEN 'window' THEN c.mode ELSE 'computation' END,
                        c.computation),
                 concat_ws(', ', c.messages_in || ' in', c.messages_out || ' out',
                           nullif(c.skipped, 0) || ' skipped',
                           flow.show_count(nullif(c.timers_fired, 0), 'timer') || ' fired',
                           CASE WHEN c.partitions = 0 THEN 'fused'
                                ELSE flow.show_count(c.partitions, 'partition') END)
          FROM flow.computations c WHERE c.pipeline = p.name
          UNION ALL
          SELECT 'sink', key, format('sink "%s"', key),
                 CASE WHEN value ? 'connector' THEN format('%s, %s sent', value ->> 'connector', coalesce(o.sent, 0))
                      ELSE format('%s, table %s', value ->> 'mode', value ->> 'to_table') END
          FROM jsonb_each(p.spec -> 'sinks')
          LEFT JOIN flow.outboxes o ON (o.pipeline, o.sink) = (p.name, key)) n (kind, name, title, figures),
         flow.find_part(p.id, n.kind, n.name) t
    ORDER BY n.kind, n.name;
END $$;

-- A reader with no log between it and the writer has no backlog, and the writer's rate.
CREATE FUNCTION flow.edge_figures(p flow.pipeline_status, stream text, writer flow.part, reader flow.part)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    c record;
BEGIN
    SELECT log, min(position) AS read_to INTO c FROM flow.cursor JOIN flow.part l ON l.id = log
    WHERE part = reader.id AND l.name = stream GROUP BY log;
    IF NOT FOUND THEN
        RETURN flow.show_rate((SELECT sum(flow.rate(rate, rate_at)) FROM flow.tally
                               WHERE part = writer.id AND output = stream));
    END IF;
    RETURN (SELECT concat_ws(', ', flow.show_rate((SELECT sum(flow.rate(rate, rate_at)) FROM flow.tally
                                                   WHERE part = reader.id AND input = stream
                                                     AND output = '')),
                             flow.show_backlog(b.messages, flow.age(b.oldest)))
            FROM flow.quick_backlog(c.log, c.read_to) b);
END $$;

CREATE FUNCTION flow.edges_of(p flow.pipeline_status, nodes flow.node[]) RETURNS SETOF flow.edge
LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
    WITH node AS (SELECT kind, name, ordinality::int AS place FROM unnest(nodes) WITH ORDINALITY)
    SELECT e.stream, w.place, r.place,
           flow.edge_figures(p, e.stream, flow.find_part(p.id, w.kind, w.name),
                             flow.find_part(p.id, r.kind, r.name))
    FROM (SELECT key, 'computation', jsonb_array_elements_text(value) FROM jsonb_each(p.spec -> 'readers')
          UNION ALL
          SELECT value ->> 'stream', 'sink', key FROM jsonb_each(p.spec -> 'sinks')) e (stream, kind, name)
    JOIN node r USING (kind, name)
    JOIN node w ON w.kind = CASE WHEN p.spec -> 'sources' ? e.stream THEN 'source' ELSE 'computation' END
               AND w.name = CASE WHEN p.spec -> 'sources' ? e.stream THEN e.stream
                                 ELSE flow.writer_of(p.spec, e.stream) END
    ORDER BY 2, 3, 1;
END $$;

CREATE FUNCTION flow.survey(caller regrole, pipeline_name text) RETURNS flow.survey LANGUAGE plpgsql AS $$
DECLARE
    p flow.pipeline_status := (SELECT s FROM flow.pipeline_status s
                               WHERE name = pipeline_name AND flow.may_see(caller, owner));
    is_managed boolean := pg_has_role(caller, p.owner, 'USAGE');
    nodes flow.node[];
BEGIN
    PERFORM flow.find_pipeline(caller, pipeline_name) WHERE p.id IS NULL;  -- raises the reason
    PERFORM pg_stat_clear_snapshot();
    p.spec := flow.expand(p.spec);
    nodes := flow.pipeline_node(p, is_managed) || ARRAY(SELECT n FROM flow.source_nodes(p, is_managed) n)
             || ARRAY(SELECT n FROM flow.reader_nodes(p, is_managed) n);
    RETURN (nodes, ARRAY(SELECT e FROM flow.edges_of(p, nodes) e))::flow.survey;
END $$;

-- For flow.peek().  No row if the stream has no log yet.
CREATE FUNCTION flow.find_log(caller regrole, pipeline_name text, stream text, messages int)
RETURNS TABLE (id int, owner regrole, plan jsonb) LANGUAGE plpgsql AS $$
DECLARE
    p flow.pipeline_status := flow.find_pipeline(caller, pipeline_name);
    spec jsonb := flow.expand(p.spec);
    streams text[] := flow.keys(spec -> 'sources') || flow.keys(spec -> 'writers');
BEGIN
    IF (messages BETWEEN 1 AND 10000) IS NOT true THEN
        PERFORM flow.fail(format('messages cannot be %s', coalesce(messages::text, 'NULL')),
                          'Give a number from 1 to 10000.');
    ELSIF (stream = ANY (streams)) IS NOT true THEN
        PERFORM flow.fail(format('pipeline "%s" has no stream "%s"', p.name, stream),
                          format('Its streams are: %s.', flow.list(streams)), 'undefined_object');
    ELSIF NOT spec -> 'sources' ? stream AND NOT flow.is_logged(spec, stream) THEN
        PERFORM flow.fail(format('stream "%s" is not stored', stream),
                          'Its messages go straight to sinks and fused stages. Read a sink''s table.',
                          'object_not_in_prerequisite_state');
    END IF;
    RETURN QUERY SELECT s.id, p.owner, s.plan FROM flow.log_status s WHERE pipeline = p.id AND name = stream;
END $$;
