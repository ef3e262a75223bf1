-- Companions, for src/run/protocol.c and attachment.c.

-- "part" is 0 unless the computation has work to do now.
CREATE FUNCTION flow.companion_status(caller regrole, pipeline_name text, computation text,
                                      OUT p flow.pipeline, OUT part int)
LANGUAGE plpgsql AS $$
DECLARE
    status flow.pipeline_status := flow.find_pipeline(caller, pipeline_name);
    computations jsonb := flow.expand(status.spec) -> 'computations';
    names text[] := ARRAY(SELECT key FROM jsonb_each(computations) WHERE value -> 'companion' = 'true');
BEGIN
    IF computation = ANY (names) IS NOT true THEN
        PERFORM flow.fail(
            CASE WHEN computations ? computation OR status.spec -> 'sources' ? computation
                 THEN format('"%s" of pipeline "%s" is not for a companion', computation, status.name)
                 ELSE format('pipeline "%s" has no computation "%s"', status.name, computation) END,
            format('Those with companion => true are: %s.', flow.list(names)),
            CASE WHEN computations ? computation OR status.spec -> 'sources' ? computation
                 THEN 'wrong_object_type' ELSE 'undefined_object' END);
    END IF;
    SELECT * INTO p FROM flow.pipeline WHERE id = status.id;
    part := coalesce((SELECT t.id FROM flow.part t
                      WHERE (t.pipeline, t.kind, t.name) = (p.id, 'computation', computation)
                        AND status.state IN ('working', 'draining')), 0);
END $$;

CREATE FUNCTION flow.describe_type(name text, type regtype) RETURNS jsonb STABLE
    RETURN jsonb_build_object('name', name, 'type', format_type(flow.base_type(type), -1),
                              'oid', flow.base_type(type)::oid::bigint);

CREATE FUNCTION flow.describe_columns(row_type text) RETURNS jsonb STABLE
    RETURN to_jsonb(ARRAY(SELECT flow.describe_type(name, type)
                          FROM flow.columns(flow.relation_of(to_regtype(row_type)))));

CREATE FUNCTION flow.describe_companion(name text, plan jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    state regclass := to_regclass(plan ->> 'state');
BEGIN
    RETURN jsonb_build_object(
        'is_source', plan -> 'inputs' @> jsonb_build_array(jsonb_build_object('stream', name, 'is_source', true)),
        'parameters', plan -> 'parameters',
        'streams', ARRAY(
            SELECT jsonb_build_object('name', i -> 'stream', 'kind', 'input', 'changes', i ? 'changes',
                                      'columns', flow.describe_columns(i ->> 'row_type'))
            FROM jsonb_array_elements(plan -> 'inputs') i
            UNION ALL
            SELECT jsonb_build_object('name', t -> 'name', 'kind', 'timers', 'is_default', t -> 'is_default')
            FROM jsonb_array_elements(plan -> 'timers') t WHERE t ->> 'name' <> 'state_ttl'
            UNION ALL
            SELECT '{"name": "visits", "kind": "visits"}' WHERE plan ? 'visit_every'),
        'key', ARRAY(SELECT flow.describe_type(k ->> 'name', (k ->> 'type')::regtype)
                     FROM jsonb_array_elements(plan -> 'key') k),
        'state', (SELECT jsonb_agg(flow.describe_type(c.name, type) || jsonb_build_object(
                             'is_key', c.name = ANY (flow.primary_key(state)), 'is_generated', generated) ORDER BY num)
                  FROM flow.columns(state) c),
        'outputs', ARRAY(SELECT jsonb_build_object('name', o -> 'stream',
                                                   'columns', flow.describe_columns(o ->> 'row_type'))
                         FROM jsonb_array_elements(plan -> 'outputs') o));
END $$;

-- From the spec, as the pipeline may not have run yet.
CREATE FUNCTION flow.companion_layout(caller regrole, pipeline_name text, computation text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    p flow.pipeline_status := flow.find_pipeline(caller, pipeline_name);
BEGIN
    PERFORM flow.companion_status(caller, pipeline_name, computation);
    p.spec := flow.expand(p.spec);
    RETURN flow.describe_companion(computation, flow.compile_part(p, 'computation', computation, false));
END $$;
