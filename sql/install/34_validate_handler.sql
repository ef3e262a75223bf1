-- The validator: handlers.  src/ops/handler.c reads their signatures by the same rules.

CREATE FUNCTION flow.array_of(type regtype) RETURNS oid LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT typarray FROM pg_type WHERE oid = type);
END $$;

CREATE FUNCTION flow.describe_overloads(name text) RETURNS text STABLE
    RETURN (SELECT string_agg(format('(%s) %s', pg_get_function_identity_arguments(o),
                                     coalesce('RETURNS ' || pg_get_function_result(o),
                                              'is a procedure')), ', ')
            FROM flow.overloads(name) o);

-- The overload that takes an item, a key's items or a batch, in that order of preference.
-- "item" is the type of a message, and "batch" of what a batch is an array of.
CREATE FUNCTION flow.find_overload(name text, item regtype, batch regtype, state_type regtype,
                                   may_return boolean)
RETURNS pg_proc STABLE
BEGIN ATOMIC
    SELECT f
    FROM flow.overloads(name) o
    JOIN pg_proc f ON f.oid = o
    JOIN pg_language l ON l.oid = f.prolang
    JOIN (VALUES (1, array_remove(ARRAY[item::oid], NULL) || state_type::oid, true),
                 (2, array_remove(ARRAY[item::oid], NULL), false),
                 (3, ARRAY[flow.array_of(item), state_type], true),
                 (4, ARRAY[flow.array_of(batch)], false),
                 (5, ARRAY['internal'::regtype::oid], false)) form (place, types, takes_state)
        ON form.types = ARRAY(SELECT unnest(f.proargtypes))
    WHERE f.prokind = 'f' AND CASE
        WHEN form.takes_state THEN f.prorettype = state_type AND NOT f.proretset
        WHEN f.prorettype = 'void'::regtype THEN NOT f.proretset AND (form.place < 5 OR l.lanname = 'c')
        ELSE may_return AND form.place < 5
             AND (flow.relation_of(f.prorettype) IS NOT NULL OR f.proallargtypes IS NOT NULL) END
    ORDER BY form.place
    LIMIT 1;
END;

-- "usage" is how it should be declared.  Returns its signature.
CREATE FUNCTION flow.check_handler(p flow.pipeline_status, f pg_proc, name text, what text, usage text)
RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM flow.overloads(name)) THEN
        PERFORM flow.fail(format('function %s does not exist', name), format('Declare it as %s.', usage),
                          'undefined_function');
    ELSIF f.oid IS NULL THEN
        PERFORM flow.fail(format('handler %s has the wrong signature for %s: %s', name,
                                 what, flow.describe_overloads(name)),
                          format('Declare it, or an overload of it, as %s.', usage),
                          'invalid_function_definition');
    ELSIF NOT has_function_privilege(p.owner, f.oid, 'EXECUTE') THEN
        PERFORM flow.fail(format('permission denied for function %s', name),
                          format('Grant EXECUTE on it to %s.', p.owner), 'insufficient_privilege');
    END IF;
    RETURN f.oid::regprocedure;
END $$;

-- What a handler returns goes to the only output.
CREATE FUNCTION flow.check_returned_rows(p flow.pipeline_status, computation jsonb, f pg_proc) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    outputs text[] := flow.texts(computation -> 'outputs');
    target regclass := flow.relation_of(flow.stream_type(p, outputs[1]));
BEGIN
    IF cardinality(outputs) <> 1 THEN
        PERFORM flow.fail(format('handler %s returns rows, but there are %s outputs',
                                 f.oid::regproc, cardinality(outputs)),
                          'Give one output, or return void and call flow.emit(). A state is taken as INOUT.',
                          'invalid_function_definition');
    END IF;
    PERFORM flow.check_assignable(c.name, c.type, target, target IS NOT NULL)
    FROM (SELECT name, type FROM flow.columns(flow.relation_of(f.prorettype))
          UNION ALL
          SELECT name, type FROM unnest(f.proargnames, f.proallargtypes, f.proargmodes) a (name, type, mode)
          WHERE flow.relation_of(f.prorettype) IS NULL AND mode <> 'i') c;
END $$;

-- The signature of the handler for an input or, with no message_type, for timers or visits.
CREATE FUNCTION flow.choose_handler(p flow.pipeline_status, computation jsonb, name text, what text,
                                    message_type regtype, state regclass)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    state_type regtype := flow.row_type_of(state);
    f pg_proc;
    signature text;
BEGIN
    IF name IS NULL OR name = 'companion' THEN
        RETURN NULL;
    ELSIF computation -> 'companion' = 'true' THEN
        PERFORM flow.fail(format('it has a companion, and handler %s too', name),
                          'Leave out on_message, on_timer and on_visit, or "companion".');
    END IF;

    f := flow.find_overload(name, message_type, coalesce(message_type, state_type), state_type, true);
    signature := flow.check_handler(p, f, name, what, CASE
        WHEN state IS NULL
        THEN format('%s(%s) RETURNS void. To take a state as well, the computation needs a "state" table',
                    name, 'm ' || message_type)
        ELSE format('%s(%s)', name, concat_ws(', ', 'm ' || message_type, 'INOUT s ' || state_type)) END);

    IF f.prorettype <> 'void'::regtype AND (f.proretset OR f.prorettype IS DISTINCT FROM state_type
                                            OR f.pronargs <> (message_type IS NOT NULL)::int + 1
                                            OR f.proargtypes[f.pronargs - 1] <> state_type) THEN
        PERFORM flow.check_returned_rows(p, computation, f);
    END IF;
    RETURN signature;
END $$;

-- The signature of on_init or on_sync, or NULL.
CREATE FUNCTION flow.choose_hook(p flow.pipeline_status, computation jsonb, hook text) RETURNS text
    RETURN CASE WHEN computation ? hook THEN flow.check_handler(
        p, flow.find_overload(computation ->> hook, NULL, NULL, NULL, false), computation ->> hook, hook,
        format('%s() RETURNS void', computation ->> hook)) END;
