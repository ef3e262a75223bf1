-- Editing a pipeline's spec.

-- A name as the caller's search path resolves it now.  What does not exist gets the first schema.
CREATE FUNCTION flow.qualify(what text, field text, name text, search_path jsonb) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    words text[];
BEGIN
    -- A handler may come with its arguments.
    words := parse_ident(name, field NOT LIKE 'on\_%' OR name !~ '\(.*\)$');
    RETURN (SELECT candidate
            FROM unnest(CASE cardinality(words) WHEN 1 THEN flow.texts(search_path) || '{public}'::text[]
                                                ELSE words[cardinality(words) - 1:cardinality(words) - 1] END)
                     WITH ORDINALITY s (schema, place),
                 format('%I.%I', s.schema, words[cardinality(words)]) candidate
            ORDER BY CASE WHEN cardinality(words) = 1 AND s.place > jsonb_array_length(search_path) THEN false
                          WHEN field = 'row_type' THEN to_regtype(candidate) IS NOT NULL
                          WHEN field LIKE 'on\_%' THEN EXISTS (SELECT FROM flow.overloads(candidate))
                          ELSE field <> 'name' AND to_regclass(candidate) IS NOT NULL END DESC, s.place
            LIMIT 1);
EXCEPTION WHEN invalid_parameter_value THEN
    PERFORM flow.fail(format('%s of %s cannot be %L', field, what, name),
                      'Give a name as SQL would have it, quoted if need be.');
END $$;

-- A part as a spec has it: with no NULLs, and qualified names.  Calls give tables and types by OID.
CREATE FUNCTION flow.spec_part(kind text, name text, args jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    path jsonb := jsonb_path_query_array(args, '$.search_path[*] ? (!(@ starts with "pg_temp"))');
BEGIN
    RETURN (SELECT coalesce(jsonb_object_agg(key, CASE
                WHEN key = 'search_path' THEN path
                WHEN key = 'row_type' AND text ~ '^\d+$' THEN to_jsonb(text::oid::regtype)
                WHEN key IN ('from_table', 'to_table', 'state') AND text ~ '^\d+$'
                    THEN to_jsonb(text::oid::regclass)
                WHEN key IN ('from_table', 'to_table', 'state', 'row_type')
                     OR (key LIKE 'on\_%' AND key NOT IN ('on_error', 'on_truncate'))
                    THEN to_jsonb(flow.qualify(format('%s "%s"', kind, name), key, text, path))
                ELSE value END), '{}')
            FROM jsonb_each(args), concat(value #>> '{}') text
            WHERE value <> 'null' AND key IN (SELECT field FROM flow.fields(kind)));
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
    hint text;
BEGIN
    SELECT * INTO p FROM flow.pipeline_status WHERE id = NEW.id AND installed = NEW.installed;
    IF p.state IN ('working', 'draining', 'pausing', 'paused') THEN
        PERFORM flow.install(p);
        PERFORM flow.enter_state(p.id, p.state, p.until_idle);
    END IF;
    RETURN NULL;
EXCEPTION WHEN OTHERS THEN
    -- An error with a hint is meant for the user, and flow's call stack would bury it.
    GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
    IF hint = '' THEN
        RAISE;
    END IF;
    RAISE USING MESSAGE = SQLERRM, HINT = hint, ERRCODE = SQLSTATE;
END $$;

CREATE CONSTRAINT TRIGGER apply_spec AFTER UPDATE OF spec ON flow.pipeline
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW
    WHEN (NEW.state IN ('working', 'draining', 'pausing', 'paused'))
    EXECUTE FUNCTION flow.apply_spec();
ALTER TABLE flow.pipeline ENABLE ALWAYS TRIGGER apply_spec;

CREATE FUNCTION flow.check_pipeline_options(name text, options jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF jsonb_typeof(options -> 'parameters') <> 'object' THEN
        PERFORM flow.fail(format('the parameters of pipeline "%s" must be a JSON object', name),
                          'Write them as {"name": value}.');
    ELSIF options ->> 'workers' IS NULL
          OR options ->> 'workers' NOT IN (SELECT generate_series(1, 32)::text) THEN
        PERFORM flow.fail(format('pipeline "%s" cannot have %s workers', name, options -> 'workers'),
                          'Give a number from 1 to 32.');
    END IF;
END $$;

-- Settings outlast a definition that is run again, but not a change to the same field.
CREATE FUNCTION flow.keep_settings(settings jsonb, old jsonb, new jsonb) RETURNS jsonb IMMUTABLE
    RETURN settings - ARRAY(SELECT key FROM jsonb_each(settings)
                            WHERE old -> key IS DISTINCT FROM new -> key);

CREATE FUNCTION flow.wide_publications() RETURNS SETOF name STABLE
BEGIN ATOMIC
    SELECT pubname FROM pg_publication p
    WHERE puballtables OR EXISTS (SELECT FROM pg_publication_namespace
                                  WHERE pnpubid = p.oid AND pnnspid = 'flow'::regnamespace);
END;

CREATE FUNCTION flow.warn_of_publications() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    publication name;
BEGIN
    FOR publication IN SELECT flow.wide_publications() LOOP
        RAISE WARNING 'publication "%" includes the tables of flow', publication
            USING DETAIL = 'A subscriber needs them too and, if it runs the pipeline, gets each row twice.',
                  HINT = 'Publish your own tables or schemas by name.';
    END LOOP;
END $$;

CREATE FUNCTION flow.define_pipeline(caller regrole, pipeline_name text, args jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    options jsonb := jsonb_build_object('workers', args -> 'workers',
                                        'parameters', coalesce(nullif(args -> 'parameters', 'null'), '{}'));
    p flow.pipeline_status;
BEGIN
    PERFORM flow.check_name('pipeline', pipeline_name);
    PERFORM flow.check_pipeline_options(pipeline_name, options);

    INSERT INTO flow.pipeline (name, owner, spec)
    SELECT pipeline_name, caller, flow.check_fields('pipeline', 'the spec', options)
    WHERE NOT EXISTS (SELECT FROM flow.pipeline WHERE name = pipeline_name)
    ON CONFLICT DO NOTHING
    RETURNING id INTO p.id;
    IF FOUND THEN
        PERFORM flow.check_may_own(caller), flow.warn_of_publications();
        EXECUTE format('CREATE TYPE %s AS ENUM ()', flow.marker_name(p.id));
        PERFORM flow.mark_owner(p.id, caller);
    END IF;

    p := flow.claim_pipeline(caller, pipeline_name);
    IF p.spec <> p.spec || options THEN
        p.spec := p.spec || options
                  || jsonb_build_object('settings',
                                        flow.keep_settings(p.spec -> 'settings', p.spec, p.spec || options));
        PERFORM flow.store_spec(p);
    END IF;
END $$;

-- Checks a part that has changed as far as the spec allows, so that mistakes show at once.
CREATE FUNCTION flow.check_part(p flow.pipeline_status, part_kind text, part_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    old flow.part;
    new jsonb;
BEGIN
    p.spec := flow.expand(p.spec);
    IF part_kind = 'window' THEN
        part_kind := 'computation';
        PERFORM flow.unwatch_ddl(p.id), flow.update_window_type(p, part_name), flow.watch_ddl(p.id);
    END IF;
    old := flow.find_part(p.id, part_kind, part_name);
    new := flow.compile_part(p, part_kind, part_name, false);

    -- Whether it is fused depends on the whole graph, as does an input that is still to come.
    IF old.id IS NOT NULL AND part_kind = 'stream' THEN
        PERFORM flow.check_change(p, old,
                                  jsonb_build_object('row_type', flow.stream_type(p, part_name)::text));
    ELSIF old.id IS NOT NULL
          AND (part_kind <> 'computation'
               OR jsonb_array_length(new -> 'inputs')
                  = (SELECT count(*) FROM flow.inputs_of(p.spec, part_name))) THEN
        PERFORM flow.check_change(p, t, (SELECT c.plan FROM flow.timer_parts(new) c WHERE c.name = t.name))
        FROM flow.part t
        WHERE part_kind = 'computation' AND t.pipeline = p.id AND t.kind = 'timers'
          AND t.plan ->> 'computation' = part_name;
        PERFORM flow.check_change(p, old, new || flow.pick(old.plan, 'host'));
    END IF;

    -- A queue keeps its rows from now on.  A table that only has a log may have been replaced.
    IF part_kind = 'source'
       AND ((new -> 'queue')::boolean
            OR (old.id IS NOT NULL AND flow.is_another_source(old, new) AND new ? 'table')) THEN
        PERFORM flow.unwatch_ddl(p.id);
        PERFORM flow.install_source(p, part_name, new, (new -> 'queue')::boolean);
        PERFORM flow.watch_ddl(p.id);
    END IF;
    IF part_kind = 'source' AND p.spec -> 'computations' ? part_name THEN
        PERFORM flow.compile_part(p, 'computation', part_name, false);
    END IF;
END $$;

CREATE FUNCTION flow.check_unique(p flow.pipeline_status, kind text, name text) RETURNS void
BEGIN ATOMIC
    SELECT flow.fail(format('pipeline "%s" already has a %s named "%s"', p.name, other, check_unique.name),
                     format('Give the %s another name.', kind), 'duplicate_object')
    FROM unnest('{source, computation, window, sink, throttler}'::text[]) other
    WHERE kind NOT IN (other, 'stream') AND p.spec -> (other || 's') ? check_unique.name;
END;

-- An input or a timer stream is kept under its computation, which may be defined later, or again.
CREATE FUNCTION flow.define_part(p flow.pipeline_status, kind text, args jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name text := args ->> 'name';
    part jsonb := flow.spec_part(kind, name, args);
    section text := kind || 's';
BEGIN
    IF kind = 'sink' THEN
        name := coalesce(name, format('%s_to_%s', args ->> 'stream', coalesce(
            (SELECT relname::text FROM pg_class WHERE oid = (args ->> 'to_table')::oid), args ->> 'connector')));
    ELSIF kind IN ('input', 'timer_stream') THEN
        PERFORM flow.check_name(CASE kind WHEN 'input' THEN 'stream' ELSE 'timer stream' END, name);
        PERFORM flow.fail(format('"%s" of pipeline "%s" is a %s', args ->> 'computation', p.name, other),
                          'Only a computation has inputs and timers.', 'wrong_object_type')
        FROM unnest('{source, window}'::text[]) other
        WHERE p.spec -> (other || 's') ? (args ->> 'computation');
        part := coalesce(p.spec -> section -> (args ->> 'computation'), '{}')
            || jsonb_build_object(name, part);
        name := args ->> 'computation';
        kind := 'computation';
    END IF;
    PERFORM flow.check_name(kind, name), flow.check_unique(p, kind, name);

    IF p.spec -> section -> name IS DISTINCT FROM part THEN
        IF p.spec -> 'part_settings' ? name AND section = kind || 's' AND kind <> 'stream' THEN
            p.spec := jsonb_set(p.spec, ARRAY['part_settings', name],
                                flow.keep_settings(p.spec -> 'part_settings' -> name,
                                                   p.spec -> section -> name, part));
        END IF;
        p.spec := jsonb_set(p.spec, ARRAY[section, name], part);
        PERFORM flow.store_spec(p);
        PERFORM flow.check_part(p, kind, name) WHERE p.spec -> (kind || 's') ? name;
    ELSIF kind = 'source' AND p.state = 'unknown' THEN
        -- Its queue may have been dropped and made again.
        PERFORM flow.lock_pipeline(p.id);
        PERFORM flow.check_part(p, kind, name);
    END IF;
END $$;

-- Drops an installed part at once, with its timers.  A paused pipeline may lose a reader, so
-- that one which always fails can be taken out.
CREATE FUNCTION flow.uninstall(p flow.pipeline_status, old flow.part) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.check_change(p, old, NULL)
    WHERE old.kind = 'source' OR (old.kind <> 'timers' AND p.state <> 'paused');
    PERFORM flow.unwatch_ddl(p.id);
    PERFORM flow.drop_part(t) FROM flow.part t
    WHERE t.id = old.id
       OR (t.pipeline = p.id AND t.kind = 'timers' AND t.plan ->> old.kind = old.name);

    -- A stream goes with the last of its writer and its readers.
    PERFORM flow.drop_part(t) FROM flow.part t
    WHERE t.pipeline = p.id AND t.kind = 'stream' AND NOT flow.expand(p.spec) -> 'writers' ? t.name
      AND NOT EXISTS (SELECT FROM flow.cursor c WHERE c.log = t.id);
    PERFORM flow.watch_ddl(p.id);
END $$;

-- An input or timer stream is named as "computation/stream".
CREATE FUNCTION flow.remove_part(p flow.pipeline_status, part_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    -- A stream may share its name with a part, and goes last.
    path text[] := coalesce(
        (SELECT ARRAY[s, part_name]
         FROM unnest('{sources, computations, windows, sinks, throttlers}'::text[]
                     || '{inputs, timer_streams, streams}') s
         WHERE p.spec -> s ? part_name LIMIT 1),
        (SELECT ARRAY[s, c.key, stream]
         FROM unnest('{inputs, timer_streams}'::text[]) s, jsonb_each(p.spec -> s) c,
              jsonb_object_keys(c.value) stream
         WHERE c.key || '/' || stream = part_name LIMIT 1));
BEGIN
    IF path IS NULL THEN
        PERFORM flow.fail(format('pipeline "%s" has no part named "%s"', p.name, part_name),
                          'See flow.get_spec() for its parts.', 'undefined_object');
    END IF;
    p.spec := p.spec #- path #- ARRAY['inputs', part_name] #- ARRAY['timer_streams', part_name]
                     #- ARRAY['part_settings', part_name];
    IF p.spec #> path[1:2] = '{}' THEN
        p.spec := p.spec #- path[1:2];
    END IF;
    PERFORM flow.store_spec(p);

    PERFORM flow.uninstall(p, t) FROM flow.part t
    WHERE t.pipeline = p.id AND CASE t.kind
        WHEN 'timers'
            THEN path[1] = 'timer_streams' AND path[2:3] = ARRAY[t.plan ->> 'computation', t.plan ->> 'name']
        ELSE t.name = part_name AND t.kind <> 'stream' AND path[1] <> 'streams' END;
END $$;

CREATE FUNCTION flow.destroy_pipeline(p flow.pipeline_status) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.lock_pipeline(p.id);
    PERFORM flow.unwatch_ddl(p.id), flow.set_schedule(p, NULL);
    PERFORM flow.drop_part(t) FROM flow.part t WHERE pipeline = p.id;
    p.spec := p.spec || '{"windows": {}}';
    PERFORM flow.drop_query_types(p.id), flow.drop_window_types(p);
    DELETE FROM flow.dead_letter WHERE pipeline = p.id;
    DELETE FROM flow.pipeline WHERE id = p.id;
    EXECUTE format('DROP TYPE %s', flow.marker_name(p.id));
    PERFORM flow.announce(p.id, false);
END $$;
