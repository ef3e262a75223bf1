-- Handlers in PL/Python.
\ir setup.psql
\ir sales.psql

CREATE EXTENSION plpython3u;
SELECT sell(1, 200);
SAVEPOINT fixture;

CREATE FUNCTION f(m sales, INOUT s totals) LANGUAGE plpython3u AS $$
    return {**s, "n": s["n"] + 1, "total": s["total"] + m["v"]}
$$;
SELECT use(state => 'totals'), run();
SELECT bag_eq('TABLE totals', 'TABLE expected_totals', 'for a message and its state');
CREATE OR REPLACE FUNCTION f(m sales, INOUT s totals) LANGUAGE plpython3u AS 'return None';
SELECT sell(201, 220), run();
SELECT is_empty('TABLE totals', 'None deletes the state');

ROLLBACK TO fixture;
CREATE FUNCTION f(m sales) RETURNS results LANGUAGE plpython3u AS $$
    return (m["id"], m["k"].upper(), m["v"]) if m["v"] > 3 else None
$$;
SELECT use(), run();
SELECT bag_eq('TABLE results', 'SELECT id, upper(k), v FROM sales WHERE v > 3', 'returning a row');

ROLLBACK TO fixture;
CREATE FUNCTION f(m sales) RETURNS SETOF results LANGUAGE plpython3u AS $$
    for i in range(m["v"]):
        yield (m["id"], m["k"], i)
$$;
SELECT use(), run();
SELECT bag_eq('TABLE results', 'SELECT id, k, generate_series(0, v - 1) FROM sales', 'yielding rows');

ROLLBACK TO fixture;
CREATE FUNCTION f(m sales) RETURNS TABLE (v int, id int) LANGUAGE plpython3u AS $$ return [(m["v"], m["id"])] * 2 $$;
SELECT use(), run();
SELECT bag_eq('SELECT id, v FROM results', 'SELECT id, v FROM sales, generate_series(1, 2)', 'returning a table');

ROLLBACK TO fixture;
CREATE FUNCTION f(ms sales[], INOUT s totals) LANGUAGE plpython3u AS $$
    return {**s, "n": s["n"] + len(ms), "total": s["total"] + sum(m["v"] for m in ms)}
$$;
SELECT use(state => 'totals'), run(), sell(201, 300), run();
SELECT bag_eq('TABLE totals', 'TABLE expected_totals', 'for a key');

ROLLBACK TO fixture;
CREATE FUNCTION f(ms sales[]) RETURNS SETOF results LANGUAGE plpython3u AS $$
    time = plpy.prepare("SELECT secs(flow.event_time($1))::int AS secs", ["int"])
    return [(m["id"], m["k"], time.execute([i])[0]["secs"]) for i, m in enumerate(ms, 1)]
$$;
SELECT use(), run();
SELECT bag_eq('TABLE results', 'SELECT id, k, id AS v FROM sales', 'for a batch, with an accessor');

ROLLBACK TO fixture;
CREATE FUNCTION f(m sales, INOUT s totals) LANGUAGE plpython3u AS $$
    plpy.execute("SELECT flow.set_timer(t(500))")
    return {**s, "n": s["n"] + 1}
$$;
CREATE FUNCTION on_timer(INOUT s totals) LANGUAGE plpython3u AS $$
    plpy.prepare("SELECT flow.emit(ROW(0, $1, $2))", ["text", "int"]).execute([s["k"], s["n"]])
$$;
CREATE FUNCTION on_timers(ss totals[]) RETURNS SETOF results LANGUAGE plpython3u AS $$
    return [(0, s["k"], s["n"]) for s in ss]
$$;
SELECT flow.advance_watermark('p', 'sales', t(500)) FROM use(state => 'totals', on_timer => 'on_timer'), run();
SAVEPOINT due;
SELECT run();
SELECT bag_eq('SELECT k, v FROM results', 'SELECT k, n FROM expected_totals', 'for a timer');
ROLLBACK TO due;
SELECT use(state => 'totals', on_timer => 'on_timers'), run();
SELECT bag_eq('SELECT k, v FROM results', 'SELECT k, n FROM expected_totals', 'for a batch of timers');

ROLLBACK TO fixture;
CREATE FUNCTION on_init() RETURNS void LANGUAGE plpython3u AS $$ GD["seen"] = 0 $$;
CREATE FUNCTION f(m sales) RETURNS void LANGUAGE plpython3u AS $$ GD["seen"] += 1 $$;
CREATE FUNCTION on_sync() RETURNS void LANGUAGE plpython3u AS $$ plpy.execute(f"SELECT note('{GD['seen']}')") $$;
SELECT flow.add_computation('p', 'c', inputs => '{sales}', outputs => '{results}', on_message => 'f',
                            on_init => 'on_init', on_sync => 'on_sync');
SELECT is(run(), '200', 'on_init and on_sync, around handlers that keep their own data');

ROLLBACK TO fixture;
CREATE FUNCTION f(m sales) RETURNS void LANGUAGE plpython3u AS $$
    try:
        with plpy.subtransaction():
            plpy.execute(f"SELECT flow.emit(ROW({m['id']}, 'a', 0))")
            plpy.execute(f"SELECT 1 / {m['v']}")
    except plpy.SPIError:
        pass
$$;
SELECT use(), run();
SELECT bag_eq('SELECT id FROM results', 'SELECT id FROM sales WHERE v <> 0', 'a failed subtransaction takes back its emits');

ROLLBACK TO fixture;
CREATE FUNCTION f(m sales) RETURNS SETOF results LANGUAGE plpython3u AS $$
    yield (m["id"], m["k"], 0)
    raise ValueError("no good")
$$;
SELECT throws_ok('SELECT use(), run()', '38000', NULL, 'an exception in the middle of a set reaches the caller');

SELECT * FROM finish();
ROLLBACK;
