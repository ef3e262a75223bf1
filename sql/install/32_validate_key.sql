-- The validator: state tables and keys.

CREATE FUNCTION flow.check_state_table(p flow.pipeline_status, name text) RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE
    computation jsonb := p.spec -> 'computations' -> name;
    relation pg_class := flow.find_relation(p.owner, computation ->> 'state');
    state regclass := relation.oid;
BEGIN
    IF relation.relkind <> 'r' OR relation.relpersistence <> 'p'
       OR relation.relam <> (SELECT oid FROM pg_am WHERE amname = 'heap')
       OR EXISTS (SELECT FROM pg_inherits WHERE state IN (inhrelid, inhparent)) THEN
        PERFORM flow.fail(format('%s cannot hold state', state),
                          'Use an ordinary logged table, with no partitions or inheritance.',
                          'wrong_object_type');
    END IF;
    PERFORM flow.check_rights(p.owner, flow.search_path(computation), state, 'rawdt');
    PERFORM flow.check_no_virtual_column(state);

    PERFORM flow.fail(format('%s is the state of computation "%s" too', state, other),
                      'Give each computation a state table of its own.', 'object_in_use')
    FROM (SELECT key FROM jsonb_each(p.spec -> 'computations')
          WHERE key <> check_state_table.name AND value -> 'state' = computation -> 'state'
          UNION ALL
          SELECT t.name FROM flow.part t
          WHERE t.pipeline <> p.id AND t.kind = 'computation'
            AND t.plan -> 'state' = computation -> 'state') s (other);
    PERFORM flow.fail(format('%s is both its state and the table of sink "%s"', state, key),
                      'The state table always has the current states. Leave the sink out.')
    FROM jsonb_each(p.spec -> 'sinks')
    WHERE value -> 'to_table' = computation -> 'state' AND computation -> 'outputs' ? (value ->> 'stream');
    RETURN state;
END $$;

CREATE FUNCTION flow.key_column(name text, type regtype, typmod int, collation_id regcollation)
RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    IF NOT flow.can_be_key(type) THEN
        PERFORM flow.fail(format('key "%s" is of type %s, which cannot be a key', name, type),
                          'Cast it to text.', 'datatype_mismatch');
    END IF;
    RETURN jsonb_strip_nulls(jsonb_build_object('name', name, 'type', type::text, 'typmod', typmod,
                                                'collation', collation_id::text));
END $$;

-- The key is the state's primary key.  With no group_by, the table just has one row.
-- "argument" is what the user calls group_by.
CREATE FUNCTION flow.state_key(state regclass, group_by text[], argument text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    primary_key text[] := flow.primary_key(state);
BEGIN
    IF group_by = '{}' AND NOT EXISTS (SELECT FROM flow.columns(state)
                                       WHERE name = ANY (primary_key) AND default_sql IS NULL) THEN
        RETURN '[]';
    ELSIF cardinality(primary_key) <> cardinality(group_by) THEN
        PERFORM flow.fail(
            CASE WHEN primary_key = '{}' THEN format('state table %s has no primary key', state)
                 WHEN group_by = '{}'
                 THEN format('it has no %s, but the primary key of %s is (%s)', argument,
                             state, flow.list(primary_key))
                 ELSE format('%s (%s) does not match the primary key of %s (%s)',
                             argument, flow.list(group_by), state, flow.list(primary_key)) END,
            format('The state table needs a primary key, not deferrable, with one column for each '
                   'entry of %s, in that order.', argument), 'invalid_table_definition');
    END IF;

    -- Equal types would hide this mistake.
    IF group_by @> primary_key AND group_by <> primary_key THEN
        PERFORM flow.fail(
            format('%s (%s) is not in the order of the primary key of %s', argument,
                   flow.list(group_by), state),
            format('List them as: %s.', flow.list(primary_key)), 'invalid_table_definition');
    END IF;

    RETURN (SELECT jsonb_agg(flow.key_column(name, type, typmod, collation_id)
                             ORDER BY array_position(primary_key, name))
            FROM flow.columns(state) WHERE name = ANY (primary_key));
END $$;

-- Checks an input's group_by against the key.  With no key yet, it gives one.
CREATE FUNCTION flow.match_key(p flow.pipeline_status, computation jsonb, stream text, group_by text[],
                               key jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    own_key jsonb := '[]';
    e record;
BEGIN
    IF cardinality(group_by) <> jsonb_array_length(key) THEN
        PERFORM flow.fail(format('input "%s" has %s key columns, but the computation has %s',
                                 stream, cardinality(group_by), jsonb_array_length(key)),
                          'Give every input a group_by of the same length.');
    ELSIF cardinality(group_by) > 16 THEN
        PERFORM flow.fail('group_by has more than 16 entries', 'Use fewer.', 'too_many_columns');
    END IF;

    FOR e IN SELECT g.expression, key -> (g.place::int - 1) AS target, t.*
             FROM unnest(group_by) WITH ORDINALITY g (expression, place),
                  flow.type_of(p, computation, flow.stream_type(p, stream), g.expression,
                               format('the key of input "%s"', stream)) t
             ORDER BY g.place
    LOOP
        IF key IS NULL THEN
            own_key := own_key || flow.key_column(e.expression, e.type, e.typmod, e.collation_id);
        ELSIF NOT flow.can_assign(e.type, (e.target ->> 'type')::regtype) THEN
            PERFORM flow.fail(format('key "%s" of input "%s" is of type %s, but key column "%s" is '
                                     'of type %s', e.expression, stream, e.type,
                                     e.target ->> 'name', e.target ->> 'type'),
                              'Cast it in group_by, or change the column.', 'datatype_mismatch');
        END IF;
    END LOOP;
    RETURN coalesce(key, own_key);
END $$;

-- Each partition computes a message's key for itself.  If that could fail for one and not for another,
-- each might leave the message to the other.
CREATE FUNCTION flow.needs_one_partition(p flow.pipeline_status, computation jsonb, inputs jsonb)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN flow.sets_aside(computation) IS NOT NULL AND EXISTS (
        SELECT FROM jsonb_array_elements(inputs) i, jsonb_array_elements_text(i -> 'group_by') expression,
               flow.expression_type(p.owner, flow.search_path(computation), (i ->> 'row_type')::regtype,
                                    expression)
        WHERE may_vary);
END $$;
