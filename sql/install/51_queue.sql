-- Queues.  A queue is its maker's own view, which has no rows, and triggers that take them.

-- Makes the view, or gives it the columns that its row type has gained.
CREATE FUNCTION flow.shape_queue(owner regrole, view text, row_type regtype) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    rows regclass := flow.relation_of(row_type);
    had text[] := flow.column_names(to_regclass(view));
BEGIN
    PERFORM flow.fail(format('queue %s has column "%s" of type %s', view, name, type),
                      'A queue''s row type can only gain columns. Drop the queue first.', 'object_in_use')
    FROM (SELECT name, type FROM flow.columns(to_regclass(view))
          EXCEPT SELECT name, type FROM flow.columns(rows)) lost;
    IF had = flow.column_names(rows) THEN
        RETURN;
    END IF;

    PERFORM flow.execute_as(owner, 'pg_temp', format(
        'CREATE OR REPLACE VIEW %s AS SELECT %s WHERE false', view,
        (SELECT string_agg(format('NULL::%s%s AS %I', format_type(type, typmod),
                                  ' COLLATE ' || collation_id, name), ', ' ORDER BY num)
         FROM flow.columns(rows))));
    PERFORM flow.execute_as(owner, 'pg_temp',
                            format('ALTER VIEW %s ALTER %I SET DEFAULT %s', view, name, default_sql))
    FROM flow.columns(rows) WHERE NOT generated AND default_sql IS NOT NULL AND name <> ALL (had);
END $$;

CREATE FUNCTION flow.update_queue(queue regclass) RETURNS void
    RETURN flow.shape_queue((SELECT relowner FROM pg_class WHERE oid = queue), queue::text,
                            flow.queue_type(queue));

CREATE FUNCTION flow.define_queue(caller regrole, name text, args jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    view text;
    row_type regtype;
    hint text;
BEGIN
    view := flow.qualify('a queue', 'name', name, args -> 'search_path');
    row_type := flow.find_row_type(caller, (args ->> 'row_type')::oid::regtype::text);
    IF to_regclass(view) IS NOT NULL AND flow.queue_type(view) IS DISTINCT FROM row_type THEN
        PERFORM flow.fail(format('%s exists, and is not a queue of %s', view, row_type),
                          'Give the queue another name.', 'duplicate_table');
    END IF;

    PERFORM flow.shape_queue(caller, view, row_type);
    IF flow.queue_type(view) IS NULL THEN
        PERFORM flow.execute_as(caller, 'pg_temp', format(
            'CREATE TRIGGER flow_queue INSTEAD OF INSERT ON %s '
            'FOR EACH ROW EXECUTE FUNCTION flow.require_reader()', view));
        DELETE FROM flow.queue WHERE flow.queue_type(relation) IS NULL OR relation = view::regclass;
        INSERT INTO flow.queue VALUES (view::regclass, row_type);
    END IF;
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
    PERFORM flow.fail(format('queue "%s": %s', name, SQLERRM),
                      coalesce(nullif(hint, ''), 'Correct it, and call flow.create_queue() again.'),
                      SQLSTATE);
END $$;
