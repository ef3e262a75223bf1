-- The tables that hold a window's panes and kept rows, and the row type of its stream.

CREATE FUNCTION flow.panes_name(part int) RETURNS text IMMUTABLE RETURN 'flow.panes_' || part::text;
CREATE FUNCTION flow.kept_name(part int) RETURNS text IMMUTABLE RETURN 'flow.kept_' || part::text;

-- In the layout that src/window/pane_rows.c expects.  "timers" is the window's first timer stream.
CREATE FUNCTION flow.create_panes(timers flow.part) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('
        CREATE TABLE %2$s (hash int NOT NULL, starts timestamptz NOT NULL, ends timestamptz NOT NULL%4$s%5$s)
            WITH (fillfactor = 50);
        CREATE INDEX panes_%1$s_hash ON %2$s (hash);
        CREATE TYPE %3$s_row AS (%6$s);
        CREATE TABLE %3$s (hash int NOT NULL, at timestamptz NOT NULL, rows %3$s_row[] NOT NULL%4$s);
        CREATE INDEX kept_%1$s_hash ON %3$s (hash, at);
        ALTER TABLE %2$s REPLICA IDENTITY FULL;
        ALTER TABLE %3$s REPLICA IDENTITY FULL, ALTER rows SET STORAGE EXTERNAL',
        timers.id, flow.panes_name(timers.id), flow.kept_name(timers.id),
        flow.key_columns(timers.plan -> 'key'),
        flow.numbered_columns('partial', flow.texts(timers.plan -> 'partials')),
        ltrim(flow.numbered_columns('value', flow.texts(timers.plan -> 'kept')), ', '));
    PERFORM flow.restrict_table(flow.panes_name(timers.id)), flow.restrict_table(flow.kept_name(timers.id));
END $$;

-- Those of a timer stream, all of which have a key and its hash.
CREATE FUNCTION flow.keyed_tables(part int) RETURNS SETOF regclass STABLE
BEGIN ATOMIC
    SELECT to_regclass(name)
    FROM unnest(ARRAY[flow.timers_name(part), flow.panes_name(part), flow.kept_name(part)]) name
    WHERE to_regclass(name) IS NOT NULL;
END;

CREATE FUNCTION flow.adopt_timers(part int) RETURNS void
BEGIN ATOMIC
    SELECT flow.adopt('pg_class', t) FROM flow.keyed_tables(part) t;
    SELECT flow.adopt('pg_type', to_regtype(flow.kept_name(part) || '_row'));
END;

CREATE FUNCTION flow.drop_timers(timers flow.part) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE (SELECT 'DROP TABLE ' || string_agg(t::text, ', ') FROM flow.keyed_tables(timers.id) t);
    IF timers.plan ? 'layout' THEN
        EXECUTE format('DROP TYPE %s_row', flow.kept_name(timers.id));
    END IF;
END $$;

CREATE FUNCTION flow.types_of(relation text, prefix text) RETURNS regtype[] STABLE
    RETURN ARRAY(SELECT type FROM flow.columns(to_regclass(relation)) WHERE name ^@ prefix);

-- Could a timer stream keep its tables, with a new plan?
CREATE FUNCTION flow.has_same_tables(old flow.part, new jsonb) RETURNS boolean STABLE
    RETURN flow.pick(old.plan, 'key', 'layout') = flow.pick(new, 'key', 'layout')
       AND flow.types_of(flow.panes_name(old.id), 'partial') = flow.texts(new -> 'partials')::regtype[]
       AND flow.types_of(flow.kept_name(old.id) || '_row', 'value') = flow.texts(new -> 'kept')::regtype[];

-- Would a window read its panes as it wrote them?  Its aggregates' text outlasts a restore, and
-- the hash of their trees a rename.
CREATE FUNCTION flow.has_same_panes(old flow.part, new jsonb) RETURNS boolean STABLE
    RETURN flow.has_same_tables(old, new)
       AND (old.plan -> 'aggregates' = new -> 'aggregates'
            OR flow.pick(old.plan, 'stores') = flow.pick(new, 'stores'));

-- A type that flow has made is its owner's, and in its schema.  Its comment tells it from others.
CREATE FUNCTION flow.window_type_comment(pipeline text) RETURNS text IMMUTABLE
    RETURN 'The rows of a window of the flow pipeline ' || pipeline;

CREATE FUNCTION flow.is_window_type(p flow.pipeline_status, type regtype) RETURNS boolean STABLE
    RETURN obj_description(type, 'pg_type') IS NOT DISTINCT FROM flow.window_type_comment(p.name);

-- Makes the row type of a window that has none, or brings one that it has made up to date.
CREATE FUNCTION flow.update_window_type(p flow.pipeline_status, window_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    definition jsonb := p.spec -> 'windows' -> window_name;
    row_type regtype := flow.stream_type(p, window_name);
    changes text;
BEGIN
    IF flow.stream_type(p, definition ->> 'input') IS NULL
       OR (row_type IS NOT NULL AND NOT flow.is_window_type(p, row_type)) THEN
        RETURN;
    END IF;
    PERFORM flow.compile_part(p, 'computation', window_name, false);

    SELECT string_agg(CASE WHEN new.name IS NULL THEN format('DROP ATTRIBUTE %I', name)
                           WHEN old.name IS NOT NULL THEN format('ALTER ATTRIBUTE %I TYPE %s', name, declared)
                           WHEN row_type IS NOT NULL THEN format('ADD ATTRIBUTE %I %s', name, declared)
                           ELSE format('%I %s', name, declared) END, ', ' ORDER BY place)
    INTO changes
    FROM (SELECT *, flow.declaration(type, typmod, collation_id) AS declared
          FROM flow.columns_of_window(p, definition) WHERE role = 'output') new
    FULL JOIN flow.columns(flow.relation_of(row_type)) old USING (name)
    WHERE declared IS DISTINCT FROM flow.declaration(old.type, old.typmod, old.collation_id);

    BEGIN
        IF row_type IS NULL AND window_name::name::text <> window_name THEN
            RAISE name_too_long USING MESSAGE = 'the name is too long';
        END IF;
        PERFORM flow.execute_as(p.owner, flow.search_path(definition), CASE
            WHEN row_type IS NOT NULL THEN format('ALTER TYPE %s %s', row_type, changes)
            ELSE format('CREATE TYPE %1$I.%2$I AS (%3$s); COMMENT ON TYPE %1$I.%2$I IS %4$L',
                        coalesce(definition -> 'search_path' ->> 0, 'public'), window_name, changes,
                        flow.window_type_comment(p.name)) END)
        WHERE changes IS NOT NULL;
    EXCEPTION WHEN OTHERS THEN
        PERFORM flow.fail_in(p, 'window', window_name, format('could not make its row type: %s', SQLERRM),
                             'Make a type or table yourself, and name it in flow.add_stream().', SQLSTATE);
    END;
END $$;

-- Each after that of the window which it reads.
CREATE FUNCTION flow.update_window_types(p flow.pipeline_status) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    graph jsonb := CASE WHEN p.spec -> 'windows' <> '{}' THEN flow.trace_graph(p) END;
    window_name text;
BEGIN
    FOR window_name IN SELECT w FROM jsonb_object_keys(p.spec -> 'windows') w ORDER BY graph -> w -> 'depth'
    LOOP
        PERFORM flow.update_window_type(p, window_name);
    END LOOP;
END $$;

-- Those of windows that the spec no longer has, unless something else uses them.
CREATE FUNCTION flow.drop_window_types(p flow.pipeline_status) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    type regtype;
BEGIN
    FOR type IN SELECT t.oid FROM pg_description d JOIN pg_type t ON t.oid = d.objoid
                WHERE d.classoid = 'pg_type'::regclass AND d.description = flow.window_type_comment(p.name)
                  AND d.objoid >= 16384 AND t.typowner = p.owner AND NOT p.spec -> 'windows' ? t.typname::text
                  AND t.typrelid NOT IN (SELECT relation FROM flow.uses)
    LOOP
        BEGIN
            EXECUTE format('DROP TYPE %s', type);
        EXCEPTION WHEN dependent_objects_still_exist THEN
            CONTINUE;
        END;
    END LOOP;
END $$;
