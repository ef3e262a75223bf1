-- Editing a pipeline's spec.

-- A handler's name as the caller's search path resolves it now.
CREATE FUNCTION flow.qualify_handler(name text, part jsonb) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    words text[] := parse_ident(name, false);
    qualified text;
BEGIN
    SELECT candidate INTO qualified
    FROM unnest(CASE cardinality(words) WHEN 1 THEN flow.texts(part -> 'search_path') ELSE words[1:1] END)
             WITH ORDINALITY s (schema, place),
         format('%I.%I', s.schema, words[cardinality(words)]) candidate
    WHERE s.schema !~ '^pg_temp' AND EXISTS (SELECT FROM flow.overloads(candidate))
    ORDER BY s.place LIMIT 1;
    RETURN coalesce(qualified, format('%I.%I', coalesce(words[cardinality(words) - 1],
                                                        part -> 'search_path' ->> 0, 'public'),
                                      words[cardinality(words)]));
END $$;

-- A call's arguments as a part of a spec: no NULLs, and qualified names in place of OIDs.
CREATE FUNCTION flow.spec_part(args jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    args := jsonb_set(args, '{search_path}',
                      jsonb_path_query_array(args, '$.search_path[*] ? (!(@ starts with "pg_temp"))'));
    RETURN (SELECT jsonb_object_agg(key, CASE
                WHEN key IN ('from_table', 'to_table', 'state') THEN to_jsonb((value #>> '{}')::oid::regclass)
                WHEN key = 'row_type' THEN to_jsonb((value #>> '{}')::oid::regtype)
                WHEN key IN ('on_message', 'on_timer') THEN to_jsonb(flow.qualify_handler(value #>> '{}', args))
                ELSE value END)
            FROM jsonb_each(args) WHERE value <> 'null');
END $$;

-- Stores a spec.  If the pipeline is running or paused, flow.apply_spec() installs it at commit.
CREATE FUNCTION flow.store_spec(p flow.pipeline_status) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.lock_pipeline(p.id);
    UPDATE flow.pipeline SET spec = p.spec, state = CASE state WHEN 'completed' THEN 'stopped' ELSE state END
    WHERE id = p.id;
END $$;

-- Deferred, so that a migration can pass through graphs that are not whole.
CREATE FUNCTION flow.apply_spec() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    p flow.pipeline_status;
BEGIN
    SELECT * INTO p FROM flow.pipeline_status WHERE id = NEW.id AND installed = NEW.installed;
    IF p.state IN ('working', 'draining', 'pausing', 'paused') THEN
        PERFORM flow.install(p);
        PERFORM flow.enter_state(p.id, p.state, p.until_idle);
    END IF;
    RETURN NULL;
END $$;

CREATE CONSTRAINT TRIGGER apply_spec AFTER UPDATE OF spec ON flow.pipeline
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW
    WHEN (NEW.state IN ('working', 'draining', 'pausing', 'paused'))
    EXECUTE FUNCTION flow.apply_spec();
ALTER TABLE flow.pipeline ENABLE ALWAYS TRIGGER apply_spec;

CREATE FUNCTION flow.define_pipeline(caller regrole, pipeline_name text, args jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    settings jsonb := jsonb_build_object('workers', args -> 'workers',
                                         'parameters', coalesce(nullif(args -> 'parameters', 'null'), '{}'));
    p flow.pipeline_status;
BEGIN
    PERFORM flow.check_name('pipeline', pipeline_name);
    PERFORM flow.check_parameters(settings);
    IF coalesce((args ->> 'workers')::int, 0) NOT BETWEEN 1 AND 32 THEN
        PERFORM flow.fail(format('pipeline "%s" cannot have %s workers', pipeline_name, args -> 'workers'),
                          'Give a number from 1 to 32.');
    END IF;

    INSERT INTO flow.pipeline (name, owner, spec)
    SELECT pipeline_name, caller,
           settings || '{"streams": {}, "sources": {}, "computations": {}, "inputs": {}, "sinks": {}}'
    WHERE NOT EXISTS (SELECT FROM flow.pipeline WHERE name = pipeline_name)
    ON CONFLICT DO NOTHING;

    p := flow.claim_pipeline(caller, pipeline_name);
    IF p.spec <> p.spec || settings THEN
        p.spec := p.spec || settings;
        PERFORM flow.store_spec(p);
    END IF;
END $$;

-- Checks a part that has changed as far as the spec allows, so that mistakes show at once.
CREATE FUNCTION flow.check_part(p flow.pipeline_status, part_kind text, part_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    plan jsonb := flow.compile_part(p, part_kind, part_name, false);
    old flow.part;
BEGIN
    SELECT * INTO old FROM flow.part WHERE pipeline = p.id AND name = part_name AND kind = part_kind;

    -- A queue keeps its rows from now on.  A table that only has a log may have been replaced.
    IF part_kind = 'source' AND ((plan -> 'queue')::boolean OR (old.id IS NOT NULL AND plan ? 'table')) THEN
        PERFORM flow.unwatch_ddl(p.id);
        PERFORM flow.install_source(p, part_name, plan, (plan -> 'queue')::boolean);
        PERFORM flow.watch_ddl(p.id);
    ELSIF old.id IS NOT NULL AND plan IS NOT NULL THEN
        PERFORM flow.check_change(p, old, plan);
    END IF;
END $$;

-- "kind" is stream, source, computation, sink or input.  An input is named for its computation.
CREATE FUNCTION flow.define_part(p flow.pipeline_status, kind text, args jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    part jsonb := flow.spec_part(args) - 'name';
    name text := args ->> 'name';
    section text := kind || 's';
BEGIN
    IF kind = 'sink' THEN
        name := coalesce(name, format('%s_to_%s', args ->> 'stream',
                                      (SELECT relname FROM pg_class WHERE oid = (args ->> 'to_table')::oid)));
    END IF;
    PERFORM flow.check_name(CASE kind WHEN 'input' THEN 'computation' ELSE kind END, name);

    IF kind = 'input' THEN
        PERFORM flow.check_name('stream', args ->> 'stream');
        part := coalesce(p.spec -> section -> name, '{}')
                || jsonb_build_object(args ->> 'stream', part - '{stream, search_path}'::text[]);
    ELSIF kind = 'stream' THEN
        part := part - 'search_path';
    ELSE
        PERFORM flow.fail(format('pipeline "%s" already has a %s named "%s"', p.name, other, name),
                          format('Give the %s another name.', kind), 'duplicate_object')
        FROM unnest('{source, computation, sink}'::text[]) other
        WHERE other <> kind AND p.spec -> (other || 's') ? name;
    END IF;

    IF p.spec -> section -> name IS DISTINCT FROM part THEN
        p.spec := jsonb_set(p.spec, ARRAY[section, name], part);
        PERFORM flow.store_spec(p);
        PERFORM flow.check_part(p, CASE kind WHEN 'input' THEN 'computation' ELSE kind END, name)
        WHERE kind <> 'input' OR p.spec -> 'computations' ? name;
    ELSIF kind = 'source' AND p.state = 'unknown' THEN
        -- Its queue may have been dropped and made again.
        PERFORM flow.lock_pipeline(p.id);
        PERFORM flow.check_part(p, kind, name);
    END IF;
END $$;

CREATE FUNCTION flow.remove_part(p flow.pipeline_status, part_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    -- A stream may share its name with a part, and goes last.
    section text := (SELECT s FROM unnest('{sources, computations, sinks, inputs, streams}'::text[]) s
                     WHERE p.spec -> s ? part_name LIMIT 1);
    part flow.part;
BEGIN
    IF section IS NULL THEN
        PERFORM flow.fail(format('pipeline "%s" has no part named "%s"', p.name, part_name),
                          'See flow.get_spec() for its parts.', 'undefined_object');
    END IF;
    p.spec := p.spec #- ARRAY[section, part_name] #- ARRAY['inputs', part_name];
    PERFORM flow.store_spec(p);

    FOR part IN SELECT * FROM flow.part WHERE pipeline = p.id AND name = part_name LOOP
        PERFORM flow.check_change(p, part, NULL);
        PERFORM flow.unwatch_ddl(p.id);
        PERFORM flow.drop_part(part);
        PERFORM flow.watch_ddl(p.id);
    END LOOP;
END $$;

CREATE FUNCTION flow.destroy_pipeline(p flow.pipeline_status) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.lock_pipeline(p.id);
    PERFORM flow.unwatch_ddl(p.id);
    PERFORM flow.drop_part(t) FROM flow.part t WHERE pipeline = p.id;
    PERFORM flow.drop_query_types(p.id);
    DELETE FROM flow.pipeline WHERE id = p.id;
    PERFORM flow.announce(p.id, false);
END $$;

-- A queue is the caller's own view, whose triggers take the rows.
CREATE FUNCTION flow.define_queue(caller regrole, name text, args jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    part jsonb := flow.spec_part(args);
    row_type regtype := flow.find_row_type(caller, part ->> 'row_type');
    words text[] := parse_ident(name);
    view text := format('%I.%I', coalesce(words[cardinality(words) - 1], part -> 'search_path' ->> 0, 'public'),
                        words[cardinality(words)]);
    rows regclass := flow.relation_of(row_type);
    is_new boolean := to_regclass(view) IS NULL;
    had text[] := flow.column_names(to_regclass(view));
BEGIN
    IF NOT is_new AND flow.queue_type(view) IS DISTINCT FROM row_type THEN
        PERFORM flow.fail(format('%s exists, and is not a queue of %s', view, row_type),
                          'Give the queue another name.', 'duplicate_table');
    END IF;

    -- Called again, it adds the columns that the row type has gained.
    IF had <> flow.column_names(rows) THEN
        PERFORM flow.execute_as(caller, 'pg_temp', format(
            'CREATE OR REPLACE VIEW %s AS SELECT * FROM unnest(NULL::%s[])', view, row_type));
    END IF;
    PERFORM flow.execute_as(caller, 'pg_temp', format(
        'ALTER VIEW %s ALTER %I SET DEFAULT %s', view, c.name, c.default_sql))
    FROM flow.columns(rows) c WHERE NOT c.generated AND c.default_sql IS NOT NULL AND c.name <> ALL (had);
    IF is_new THEN
        PERFORM flow.execute_as(caller, 'pg_temp', format(
            'CREATE TRIGGER flow_queue INSTEAD OF INSERT ON %s FOR EACH ROW '
            'EXECUTE FUNCTION flow.require_reader()', view));
    END IF;
END $$;
