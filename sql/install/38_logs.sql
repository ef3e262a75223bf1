-- The table of a source's or a stream's log, which follows the columns of its row type.

CREATE FUNCTION flow.log_name(source int) RETURNS text IMMUTABLE RETURN 'flow.log_' || source::text;
CREATE FUNCTION flow.rest_name(source int) RETURNS text IMMUTABLE RETURN flow.log_name(source) || '_rest';

-- The leading columns: those of a FlowChunk, in the order that chunk.c expects.
CREATE FUNCTION flow.log_header() RETURNS TABLE (name text, definition text) IMMUTABLE
BEGIN ATOMIC
    VALUES ('#position', 'bigint PRIMARY KEY'),
           ('#rows', 'int NOT NULL'),
           ('#spilled', 'bigint[]'),
           ('#arrival', 'timestamptz NOT NULL'),
           ('#arrivals', 'timestamptz[]'),
           ('#time_column', 'text'),
           ('#event_times', 'timestamptz[]'),
           ('#greatest', 'timestamptz NOT NULL'),
           ('#lag', 'bigint NOT NULL'),
           ('#watermark', 'timestamptz NOT NULL'),
           ('#watermarks', 'timestamptz[]'),
           ('#unread_from', 'timestamptz'),
           ('#flags', 'smallint[]'),
           ('#origins', 'bigint[]'),
           ('#paths', 'text[]'),
           ('#continues', 'boolean NOT NULL'),
           ('#idle', 'boolean NOT NULL'),
           ('#ended', 'boolean NOT NULL'),
           ('#slices', 'bigint[]'),
           ('#slicing', 'int'),
           ('#offsets', 'smallint[]');
END;

-- Arrays come compressed.
CREATE FUNCTION flow.create_log(source int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE (SELECT format('CREATE TABLE %1$s (%2$s); ALTER TABLE %1$s %3$s', flow.log_name(source),
                           string_agg(format('%I %s', name, definition), ', '),
                           string_agg(format('ALTER %I SET STORAGE EXTERNAL', name), ', ')
                               FILTER (WHERE definition LIKE '%[]'))
             FROM flow.log_header());
    PERFORM flow.restrict_table(flow.log_name(source));
END $$;

-- The stream columns of a log, with the types of their values.  Those "in_rest" are fields of "#rest".
CREATE FUNCTION flow.log_columns(source int)
RETURNS TABLE (name text, type regtype, element regtype, in_rest boolean) STABLE
BEGIN ATOMIC
    SELECT c.name, flow.base_type(nullif(t.typelem, 0)), t.typelem, r.in_rest
    FROM (VALUES (flow.log_name(source), false), (flow.rest_name(source), true)) r (relation, in_rest),
         flow.columns(to_regclass(r.relation)) c JOIN pg_type t ON t.oid = c.type
    WHERE r.in_rest OR c.name NOT IN (SELECT name FROM flow.log_header() UNION ALL SELECT '#rest');
END;

-- Arrays hold base types, as those of a domain would block its changes.  Arrays do not nest, so an
-- array type gets a domain of flow's own.
CREATE FUNCTION flow.new_element_type(source int, type regtype) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    element text := format_type(type, -1);
BEGIN
    IF (SELECT typarray = 0 FROM pg_type WHERE oid = type) THEN
        element := format('%s_%s', flow.log_name(source), nextval('flow.object_id'));
        EXECUTE format('CREATE DOMAIN %s AS %s', element, format_type(type, -1));
    END IF;
    RETURN element;
END $$;

-- A row with 300 toasted arrays still fits a page; the rest go in one composite value.  Chunks come
-- compressed.
CREATE FUNCTION flow.add_log_columns(source int, rows regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    room int := (SELECT count(*) FROM flow.log_header()) + 300
                - (SELECT relnatts FROM pg_class WHERE oid = flow.log_name(source)::regclass);
    additions text[];
    attributes text;
BEGIN
    SELECT array_agg(format('ADD %I %s[], ALTER %1$I SET STORAGE EXTERNAL', name, element) ORDER BY place)
               FILTER (WHERE place <= room),
           string_agg(format('ADD ATTRIBUTE %I %s[]', name, element), ', ' ORDER BY place)
               FILTER (WHERE place > room)
    INTO additions, attributes
    FROM (SELECT name, flow.new_element_type(source, flow.base_type(type)), row_number() OVER (ORDER BY num)
          FROM flow.columns(rows)
          WHERE name NOT IN (SELECT name FROM flow.log_columns(source))) c (name, element, place);

    IF attributes IS NOT NULL AND to_regtype(flow.rest_name(source)) IS NULL THEN
        EXECUTE format('CREATE TYPE %s AS ()', flow.rest_name(source));
        additions := additions || format('ADD "#rest" %s, ALTER "#rest" SET STORAGE EXTERNAL',
                                         flow.rest_name(source));
    END IF;
    IF attributes IS NOT NULL THEN
        EXECUTE format('ALTER TYPE %s %s', flow.rest_name(source), attributes);
    END IF;
    IF additions IS NOT NULL THEN
        EXECUTE format('ALTER TABLE %s %s', flow.log_name(source), array_to_string(additions, ', '));
    END IF;
END $$;

-- The command that drops or renames a column of a log, up to the end of its name.
CREATE FUNCTION flow.alter_log_column(source int, action text, name text, in_rest boolean) RETURNS text
    RETURN CASE WHEN in_rest THEN format('ALTER TYPE %s %s ATTRIBUTE %I', flow.rest_name(source), action, name)
                ELSE format('ALTER TABLE %s %s %I', flow.log_name(source), action, name) END;

-- Chunks whose event times are in the column get a copy of them.
CREATE FUNCTION flow.drop_log_column(source int, name text) RETURNS void
LANGUAGE plpgsql SET timezone = 'UTC' AS $$
DECLARE
    c record;
BEGIN
    SELECT * INTO c FROM flow.log_columns(source) l WHERE l.name = drop_log_column.name;
    IF c.type IN ('timestamptz'::regtype, 'timestamp'::regtype) THEN
        EXECUTE format('UPDATE %s SET "#event_times" = %s%I, "#time_column" = NULL WHERE "#time_column" = $1',
                       flow.log_name(source), CASE WHEN c.in_rest THEN '("#rest").' END, name) USING name;
    END IF;
    DELETE FROM flow.slicing WHERE log = source AND drop_log_column.name = ANY (columns);
    EXECUTE flow.alter_log_column(source, 'DROP', name, c.in_rest);
    IF c.element <> c.type THEN
        EXECUTE format('DROP DOMAIN %s', c.element);
    END IF;
END $$;

CREATE FUNCTION flow.rename_log_column(source int, old_name text, new_name text, in_rest boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE flow.alter_log_column(source, 'RENAME', old_name, in_rest) || format(' TO %I', new_name);
    EXECUTE format('UPDATE %s SET "#time_column" = $2 WHERE "#time_column" = $1', flow.log_name(source))
        USING old_name, new_name;
    UPDATE flow.slicing SET columns = array_replace(columns, old_name, new_name) WHERE log = source;
END $$;

-- Does the source have rows that a reader has yet to get?
CREATE FUNCTION flow.has_unread_rows(source int) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.close_inbox(source);
    RETURN (SELECT s.has_held
                   OR (flow.backlog(s.id, s.unread_from)).messages > 0
            FROM flow.log_status s WHERE s.id = source);
END $$;

-- Gives a log the columns that its row type has now.
CREATE FUNCTION flow.update_log(source int, row_type regtype, after_rename boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    rows regclass := flow.relation_of(row_type);
    c record;
BEGIN
    FOR c IN SELECT l.name, l.in_rest, r.name IS NULL AS is_gone
             FROM flow.log_columns(source) l LEFT JOIN flow.columns(rows) r USING (name)
             WHERE l.type IS DISTINCT FROM flow.base_type(r.type)
    LOOP
        IF c.is_gone AND after_rename THEN
            PERFORM flow.rename_log_column(source, c.name, name, c.in_rest)
            FROM (SELECT name FROM flow.columns(rows) EXCEPT SELECT name FROM flow.log_columns(source)) new;
        ELSIF NOT c.is_gone AND flow.has_unread_rows(source) THEN
            PERFORM flow.fail(format('unread rows have the old type of column "%s"', c.name),
                              'Let the pipeline catch up first.', 'object_in_use');
        ELSE
            PERFORM flow.drop_log_column(source, c.name);
        END IF;
    END LOOP;

    PERFORM flow.check_storable(row_type);
    PERFORM flow.add_log_columns(source, rows);
    PERFORM flow.adopt_log(source);
END $$;

CREATE FUNCTION flow.adopt_log(source int) RETURNS void
BEGIN ATOMIC
    SELECT flow.adopt('pg_class', to_regclass(flow.log_name(source))),
           flow.adopt('pg_type', to_regtype(flow.rest_name(source)));
    SELECT flow.adopt('pg_type', element) FROM flow.log_columns(source) WHERE element <> type;
END;

CREATE FUNCTION flow.drop_log(source int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    types text := concat_ws(', ', to_regtype(flow.rest_name(source)),
                            (SELECT string_agg(element::text, ', ') FROM flow.log_columns(source)
                             WHERE element <> type));
BEGIN
    EXECUTE format('DROP TABLE %s', flow.log_name(source));
    IF types <> '' THEN
        EXECUTE format('DROP TYPE %s', types);
    END IF;
END $$;
