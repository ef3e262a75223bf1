-- The validator: from a pipeline's spec to the plans of its parts.
--
-- Each flow.compile_*() takes "whole".  If that is false the spec may still be
-- growing: what is not yet defined is passed over, and leaves the plan incomplete.
-- They read a spec that flow.expand() has prepared.  Their errors do not name the part;
-- flow.compile_part() adds that.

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

CREATE FUNCTION flow.check_on_error(part jsonb) RETURNS void
    RETURN flow.check_choice('on_error', coalesce(part ->> 'on_error', 'retry'), '{retry, dead_letter}');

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
    RETURN flow.microseconds(part, argument);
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
    IF name IS NULL THEN
        PERFORM flow.fail('it needs a row_type',
                          'Name a table, or a type made with CREATE TYPE ... AS (...).');
    ELSIF flow.relation_of(to_regtype(name)) IS NULL THEN
        PERFORM flow.fail(format('%s is not a row type', name),
                          'Name a table, or a type made with CREATE TYPE ... AS (...).',
                          'wrong_object_type');
    END IF;
    PERFORM flow.find_relation(owner, flow.relation_of(to_regtype(name))::text);
    RETURN to_regtype(name);
END $$;

-- The row type of that name on a part's search path, or NULL.
CREATE FUNCTION flow.same_named_type(part jsonb, name text) RETURNS regtype
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT t.oid
            FROM jsonb_array_elements_text(part -> 'search_path') WITH ORDINALITY s (schema, place)
            JOIN pg_namespace n ON n.nspname = s.schema
            JOIN pg_type t ON t.typnamespace = n.oid AND t.typname = name AND t.typtype = 'c'
            ORDER BY s.place LIMIT 1);
END $$;

-- The overloads of a handler, whose name is qualified.
CREATE FUNCTION flow.overloads(name text) RETURNS SETOF oid STABLE
BEGIN ATOMIC
    SELECT f.oid FROM pg_proc f JOIN pg_namespace n ON n.oid = f.pronamespace
    WHERE n.nspname = (parse_ident(name))[1]::name AND f.proname = (parse_ident(name))[2]::name;
END;

CREATE FUNCTION flow.own_query_type(pipeline int, stream text) RETURNS text IMMUTABLE
    RETURN format('flow.row_%s_%s', pipeline, left(md5(stream), 16));

-- The row type of a query that was given none: that of its name, else its handlers' or its own.
CREATE FUNCTION flow.query_type(p flow.pipeline_status, stream text) RETURNS regtype STABLE
    RETURN coalesce(
        flow.same_named_type(p.spec -> 'sources' -> stream, stream),
        (SELECT min(a.type)
         FROM jsonb_array_elements_text(p.spec -> 'readers' -> stream) c, flow.inputs_of(p.spec, c) i,
              flow.overloads(i.on_message) o JOIN pg_proc f ON f.oid = o
              JOIN pg_type t ON t.oid = f.proargtypes[0],
              coalesce(nullif(t.typelem, 0), t.oid) a (type)
         WHERE i.stream = query_type.stream AND flow.relation_of(a.type) IS NOT NULL
         HAVING count(DISTINCT a.type) = 1),
        to_regtype(flow.own_query_type(p.id, stream)));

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
    ELSIF source ? 'connector' THEN
        RETURN flow.same_named_type(source, stream);
    ELSIF source IS NOT NULL THEN
        RETURN flow.query_type(p, stream);
    END IF;
    RETURN flow.same_named_type(p.spec -> 'computations' -> flow.writer_of(p.spec, stream), stream);
END $$;

CREATE FUNCTION flow.check_written(spec jsonb, stream text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT spec -> 'sources' ? stream AND NOT spec -> 'writers' ? stream THEN
        PERFORM flow.fail(
            format('nothing writes stream "%s"', stream),
            format('Add a source of that name, or list it in a computation''s outputs. '
                   'The streams are: %s.',
                   flow.list(flow.keys(spec -> 'sources') || flow.keys(spec -> 'writers'))),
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

-- The type of one of a part's expressions.  "what" says which, in an error.
CREATE FUNCTION flow.type_of(p flow.pipeline_status, part jsonb, row_type regtype, expression text, what text,
                             OUT type regtype, OUT typmod int, OUT collation_id regcollation)
LANGUAGE plpgsql AS $$
DECLARE
    hint text;
BEGIN
    SELECT e.type, e.typmod, e.collation_id INTO type, typmod, collation_id
    FROM flow.expression_type(p.owner, flow.search_path(part), row_type, expression) e;
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
    PERFORM flow.fail(format('in %s, %s', what, SQLERRM), hint, SQLSTATE);
END $$;

CREATE FUNCTION flow.check_condition(p flow.pipeline_status, part jsonb, row_type regtype, argument text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.fail(format('%s is of type %s', argument, type), 'Give a condition.', 'datatype_mismatch')
    FROM flow.type_of(p, part, row_type, part ->> argument, argument)
    WHERE flow.base_type(type) <> 'boolean'::regtype;
END $$;

CREATE FUNCTION flow.check_throttler(spec jsonb, name text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT spec -> 'throttlers' ? name THEN
        PERFORM flow.fail(format('throttler "%s" does not exist', name), 'Add it with flow.add_throttler().',
                          'undefined_object');
    END IF;
END $$;

CREATE FUNCTION flow.compile_throttler(throttler jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    rate float8 := throttler ->> 'rate';
    burst float8 := coalesce((throttler ->> 'burst')::float8, greatest(rate / 10, 1));
BEGIN
    IF rate BETWEEN 1e-5 AND 1e9 IS NOT true THEN
        PERFORM flow.fail(format('rate cannot be %s', coalesce(rate::text, 'NULL')),
                          'Give a number per second, from 0.00001 to 1000000000.');
    ELSIF burst NOT BETWEEN 1 AND 1e12 THEN
        PERFORM flow.fail(format('burst cannot be %s', burst), 'Give a number from 1 to 1000000000000.');
    END IF;
    RETURN jsonb_build_object('rate', rate, 'burst', burst);
END $$;

-- Only a stream that another job reads has a log, and so a plan.
CREATE FUNCTION flow.compile_stream(p flow.pipeline_status, stream text, whole boolean) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    declared jsonb := p.spec -> 'streams' -> stream;
BEGIN
    IF declared ? 'row_type' OR NOT declared ? 'depends_on' THEN
        PERFORM flow.find_row_type(p.owner, declared ->> 'row_type');
    END IF;
    IF declared ? 'depends_on' AND p.spec -> 'sources' ? stream THEN
        PERFORM flow.fail('a source''s stream depends on no other', 'Leave depends_on out.');
    ELSIF declared ? 'depends_on' AND whole THEN
        PERFORM flow.check_written(p.spec, stream);
    END IF;

    IF NOT whole OR NOT flow.is_logged(p.spec, stream) OR flow.stream_type(p, stream) IS NULL THEN
        RETURN NULL;
    END IF;
    PERFORM flow.check_storable(flow.stream_type(p, stream));
    RETURN jsonb_build_object('row_type', flow.stream_type(p, stream)::text,
                              'host', flow.host_of(p.spec, flow.writer_of(p.spec, stream)))
           || coalesce(p.spec -> 'graph' -> stream, '{}');
END $$;

-- Raises the error being handled again, as one of a part.
CREATE FUNCTION flow.fail_in(p flow.pipeline_status, kind text, name text, message text, hint text, code text)
RETURNS void
    RETURN flow.fail(format('%s "%s" of pipeline "%s": %s', kind, name, p.name, message),
                     coalesce(nullif(hint, ''), format('Correct it, and call flow.add_%s() again.', kind)),
                     code);

-- NULL if the part needs no row in flow.part.
CREATE FUNCTION flow.compile_part(p flow.pipeline_status, kind text, name text, whole boolean)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    detail text;
    hint text;
BEGIN
    RETURN CASE kind
        WHEN 'source' THEN flow.compile_source(p, name, whole)
        WHEN 'stream' THEN flow.compile_stream(p, name, whole)
        WHEN 'throttler' THEN flow.compile_throttler(p.spec -> 'throttlers' -> name)
        WHEN 'computation' THEN CASE WHEN p.spec -> 'windows' ? name THEN flow.compile_window(p, name, whole)
                                     ELSE flow.compile_computation(p, name, whole) END
        WHEN 'sink' THEN flow.compile_sink(p, name, whole) END;
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
    IF kind = 'computation' AND p.spec -> 'sources' ? name THEN
        kind := 'source';
    ELSIF kind = 'computation' AND p.spec -> 'windows' ? name THEN
        kind := 'window';
    END IF;
    PERFORM flow.fail_in(p, kind, name, SQLERRM, concat_ws(' ', nullif(detail, ''), nullif(hint, '')), SQLSTATE);
END $$;

-- Checks the whole graph, and returns the parts with those first that others refer to.
CREATE FUNCTION flow.compile(p flow.pipeline_status) RETURNS TABLE (kind text, name text, plan jsonb)
LANGUAGE plpgsql AS $$
BEGIN
    IF p.spec -> 'sources' = '{}' AND NOT p.spec @? '$.computations.*.on_visit' THEN
        PERFORM flow.fail(format('pipeline "%s" has no source', p.name),
                          'Add one with flow.add_source().', 'object_not_in_prerequisite_state');
    END IF;
    PERFORM flow.fail(format('pipeline "%s" has %s for computation "%s", which does not exist',
                             p.name, what, computation),
                      'Add the computation, or take the name out with flow.remove().', 'undefined_object')
    FROM (VALUES ('inputs', 'an input'), ('timer_streams', 'a timer stream')) s (section, what),
         jsonb_object_keys(p.spec -> section) computation
    WHERE NOT p.spec -> 'computations' ? computation OR p.spec -> 'sources' ? computation
       OR p.spec -> 'windows' ? computation;
    p.spec := p.spec || jsonb_build_object('graph', flow.trace_graph(p));

    FOREACH kind IN ARRAY '{throttler, source, stream, computation, sink}'::text[] LOOP
        FOR name IN SELECT jsonb_object_keys(p.spec -> (kind || 's'))
                    UNION SELECT jsonb_object_keys(p.spec -> 'writers') WHERE kind = 'stream' ORDER BY 1
        LOOP
            plan := flow.compile_part(p, kind, name, true);
            RETURN QUERY SELECT * FROM flow.timer_parts(plan);
            IF plan IS NOT NULL THEN
                RETURN NEXT;
            END IF;
        END LOOP;
    END LOOP;
END $$;

-- A computation's timer streams, or a source's, as parts of their own.
CREATE FUNCTION flow.timer_parts(computation jsonb) RETURNS TABLE (kind text, name text, plan jsonb) IMMUTABLE
BEGIN ATOMIC
    SELECT 'timers', t ->> 'part', t || flow.pick(computation, 'key')
    FROM jsonb_array_elements(computation -> 'timers') t;
END;
