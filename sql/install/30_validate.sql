-- The validator: from a pipeline's spec to the plans of its parts.
--
-- Each flow.compile_*() takes "whole".  If that is false the spec may still be
-- growing: what is not yet defined is passed over, and leaves the plan incomplete.
-- Their errors do not name the part; flow.compile_part() adds that.

CREATE FUNCTION flow.check_name(kind text, name text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF coalesce(length(name), 0) NOT BETWEEN 1 AND 255 THEN
        PERFORM flow.fail(format('a %s needs a name', kind), 'Give one of 1 to 255 characters.');
    END IF;
END $$;

CREATE FUNCTION flow.check_choice(argument text, value text, choices text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF value IS NULL OR value <> ALL (choices) THEN
        PERFORM flow.fail(format('%s cannot be %s', argument, quote_nullable(value)),
                          format('Use one of: %s.', flow.list(choices)));
    END IF;
END $$;

CREATE FUNCTION flow.check_parameters(part jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF jsonb_typeof(part -> 'parameters') <> 'object' THEN
        PERFORM flow.fail('parameters must be a JSON object', 'Write them as {"name": value}.');
    END IF;
END $$;

-- An interval argument in microseconds, or NULL.
CREATE FUNCTION flow.span(part jsonb, argument text, at_least interval) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    span interval := part ->> argument;
BEGIN
    IF span NOT BETWEEN at_least AND '1000 years' THEN
        PERFORM flow.fail(format('%s cannot be %s', argument, span),
                          format('Give an interval from %s to 1000 years.', at_least));
    END IF;
    RETURN extract(epoch FROM span) * 1e6;
END $$;

-- A relation that a spec names, if workers can use it.
CREATE FUNCTION flow.find_relation(owner regrole, name text) RETURNS pg_class LANGUAGE plpgsql AS $$
DECLARE
    relation pg_class;
BEGIN
    SELECT * INTO relation FROM pg_class WHERE oid = to_regclass(name);
    IF NOT FOUND THEN
        PERFORM flow.fail(format('relation %s does not exist', name),
                          'Create it, or define the part again with its new name.', 'undefined_table');
    ELSIF relation.relpersistence = 't' THEN
        PERFORM flow.fail(format('%I is temporary', relation.relname),
                          'Workers cannot see it. Use an ordinary table.');
    ELSIF NOT has_schema_privilege(owner, relation.relnamespace, 'USAGE') THEN
        PERFORM flow.fail(format('permission denied for schema %s', relation.relnamespace::regnamespace),
                          format('Grant USAGE on it to %s.', owner), 'insufficient_privilege');
    END IF;
    RETURN relation;
END $$;

CREATE FUNCTION flow.find_row_type(owner regrole, name text) RETURNS regtype LANGUAGE plpgsql AS $$
BEGIN
    IF flow.relation_of(to_regtype(name)) IS NULL THEN
        PERFORM flow.fail(format('%s is not a row type', name),
                          'Name a table, or a type made with CREATE TYPE ... AS (...).',
                          'wrong_object_type');
    END IF;
    PERFORM flow.find_relation(owner, flow.relation_of(to_regtype(name))::text);
    RETURN to_regtype(name);
END $$;

-- The row type of that name on a part's search path, or NULL.
CREATE FUNCTION flow.same_named_type(part jsonb, name text) RETURNS regtype STABLE
    RETURN (SELECT t.oid
            FROM jsonb_array_elements_text(part -> 'search_path') WITH ORDINALITY s (schema, place)
            JOIN pg_namespace n ON n.nspname = s.schema
            JOIN pg_type t ON t.typnamespace = n.oid AND t.typname = name AND t.typtype = 'c'
            ORDER BY s.place LIMIT 1);

-- The overloads of a handler, whose name is qualified.
CREATE FUNCTION flow.overloads(name text) RETURNS SETOF oid STABLE
BEGIN ATOMIC
    SELECT f.oid FROM pg_proc f JOIN pg_namespace n ON n.oid = f.pronamespace
    WHERE n.nspname = (parse_ident(name))[1]::name AND f.proname = (parse_ident(name))[2]::name;
END;

-- A computation's inputs: those it lists, then those from flow.add_input().
CREATE FUNCTION flow.inputs_of(spec jsonb, computation text)
RETURNS TABLE (stream text, group_by text[], on_message text) IMMUTABLE
BEGIN ATOMIC
    SELECT stream, flow.texts(coalesce(added.value -> 'group_by', c -> 'group_by')),
           coalesce(added.value ->> 'on_message', c ->> 'on_message')
    FROM (SELECT spec -> 'computations' -> computation) s (c),
         jsonb_array_elements_text(spec -> 'computations' -> computation -> 'inputs')
             WITH ORDINALITY listed (stream, place)
         FULL JOIN jsonb_each(spec -> 'inputs' -> computation) added (stream, value) USING (stream)
    ORDER BY listed.place, stream;
END;

-- The computations that list a stream among their outputs.
CREATE FUNCTION flow.writers_of(spec jsonb, stream text) RETURNS text[] IMMUTABLE
    RETURN ARRAY(SELECT key FROM jsonb_each(spec -> 'computations') WHERE value -> 'outputs' ? stream);

-- The row type of a query that was given none: that of its name, else its handlers' or its own.
CREATE FUNCTION flow.query_type(p flow.pipeline_status, stream text) RETURNS regtype STABLE
    RETURN coalesce(
        flow.same_named_type(p.spec -> 'sources' -> stream, stream),
        (SELECT min(f.proargtypes[0])
         FROM jsonb_object_keys(p.spec -> 'computations') c, flow.inputs_of(p.spec, c) i,
              flow.overloads(i.on_message) o JOIN pg_proc f ON f.oid = o
         WHERE i.stream = query_type.stream AND flow.relation_of(f.proargtypes[0]) IS NOT NULL
         HAVING count(DISTINCT f.proargtypes[0]) = 1),
        to_regtype(format('flow.row_%s_%s', p.id, left(md5(stream), 16))));

-- The row type of a stream, or NULL if nothing says it yet.
CREATE FUNCTION flow.stream_type(p flow.pipeline_status, stream text) RETURNS regtype
LANGUAGE plpgsql AS $$
DECLARE
    source jsonb := p.spec -> 'sources' -> stream;
    declared text := coalesce(source ->> 'row_type', p.spec -> 'streams' -> stream ->> 'row_type');
    relation pg_class;
BEGIN
    IF source ? 'from_table' THEN
        relation := flow.find_relation(p.owner, source ->> 'from_table');
        RETURN coalesce(flow.queue_type(relation.oid), relation.reltype);
    ELSIF declared IS NOT NULL THEN
        RETURN flow.find_row_type(p.owner, declared);
    ELSIF source IS NOT NULL THEN
        RETURN flow.query_type(p, stream);
    END IF;
    RETURN flow.same_named_type(p.spec -> 'computations' -> (flow.writers_of(p.spec, stream))[1], stream);
END $$;

CREATE FUNCTION flow.check_written(spec jsonb, stream text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT spec -> 'sources' ? stream AND flow.writers_of(spec, stream) = '{}' THEN
        PERFORM flow.fail(
            format('nothing writes stream "%s"', stream),
            format('Add a source of that name, or list it in a computation''s outputs. '
                   'The streams are: %s.',
                   flow.list(ARRAY(SELECT jsonb_object_keys(spec -> 'sources')
                                   UNION ALL
                                   SELECT jsonb_array_elements_text(value -> 'outputs')
                                   FROM jsonb_each(spec -> 'computations')))),
            'undefined_object');
    END IF;
END $$;

-- Can a column's values be assigned to the column of the same name in "target"?
CREATE FUNCTION flow.check_assignable(name text, type regtype, target regclass, required boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    target_type regtype := (SELECT c.type FROM flow.columns(target) c WHERE c.name = check_assignable.name);
BEGIN
    IF target_type IS NULL AND required THEN
        PERFORM flow.fail(format('%s has no column "%s"', target, name),
                          format('Columns match by name. Add or rename one; it has: %s.',
                                 flow.list(flow.column_names(target))), 'undefined_column');
    ELSIF NOT flow.can_assign(type, target_type) THEN
        PERFORM flow.fail(format('column "%s" of %s is of type %s, but its values are of type %s',
                                 name, target, target_type, type),
                          'Change one of the two types.', 'datatype_mismatch');
    END IF;
END $$;

-- "kind" is source, computation, sink or stream.  NULL if the part needs no row in flow.part.
CREATE FUNCTION flow.compile_part(p flow.pipeline_status, kind text, name text, whole boolean)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    detail text;
    hint text;
BEGIN
    CASE kind
    WHEN 'source' THEN RETURN flow.compile_source(p, name, whole);
    WHEN 'computation' THEN RETURN flow.compile_computation(p, name, whole);
    WHEN 'sink' THEN RETURN flow.compile_sink(p, name, whole);
    WHEN 'stream' THEN
        PERFORM flow.find_row_type(p.owner, p.spec -> 'streams' -> name ->> 'row_type');
        RETURN NULL;
    END CASE;
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
    PERFORM flow.fail(format('%s "%s" of pipeline "%s": %s', kind, name, p.name, SQLERRM),
                      coalesce(nullif(concat_ws(' ', nullif(detail, ''), nullif(hint, '')), ''),
                               format('Correct it, and call flow.add_%s() again.', kind)),
                      SQLSTATE);
END $$;

-- Checks the whole graph.  Sources come first, as the others refer to them.
CREATE FUNCTION flow.compile(p flow.pipeline_status) RETURNS TABLE (kind text, name text, plan jsonb)
LANGUAGE plpgsql AS $$
BEGIN
    IF p.spec -> 'sources' = '{}' THEN
        PERFORM flow.fail(format('pipeline "%s" has no source', p.name),
                          'Add one with flow.add_source().', 'object_not_in_prerequisite_state');
    END IF;
    PERFORM flow.fail(format('pipeline "%s" has an input for computation "%s", which does not exist',
                             p.name, computation),
                      'Add the computation, or take the name out with flow.remove().', 'undefined_object')
    FROM jsonb_object_keys(p.spec -> 'inputs') computation
    WHERE NOT p.spec -> 'computations' ? computation;

    FOREACH kind IN ARRAY '{source, stream, computation, sink}'::text[] LOOP
        FOR name IN SELECT jsonb_object_keys(p.spec -> (kind || 's')) LOOP
            plan := flow.compile_part(p, kind, name, true);
            IF plan IS NOT NULL THEN
                RETURN NEXT;
            END IF;
        END LOOP;
    END LOOP;
END $$;
