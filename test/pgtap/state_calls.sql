-- get_state(), set_state() and clear_state().
\ir setup.psql
\ir sales.psql

-- The handlers run the statement in this table.
CREATE TABLE actions (action text);
CREATE FUNCTION act() RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'SELECT ' || (TABLE actions); END $$;
CREATE FUNCTION f(ms sales[]) RETURNS void RETURN act();
CREATE FUNCTION on_one(m sales) RETURNS void RETURN act();
CREATE FUNCTION with_state(m sales, INOUT s totals) LANGUAGE plpgsql AS $$ BEGIN PERFORM act(); END $$;

-- Runs it for a batch with the keys a, b and a.
CREATE SEQUENCE ids;
CREATE FUNCTION try(action text) RETURNS text LANGUAGE sql AS $$
    DELETE FROM actions;
    INSERT INTO actions VALUES (action);
    INSERT INTO sales SELECT nextval('ids'), k, 0, t(0) FROM unnest('{a, b, a}'::text[]) k;
    SELECT run();
$$;
CREATE FUNCTION show(index int) RETURNS void RETURN note(flow.get_state(NULL::totals, index)::text);
CREATE FUNCTION put(k text, n int) RETURNS void RETURN flow.set_state((k, n, 0)::totals);
CREATE FUNCTION attempt(action text, fails boolean DEFAULT true) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE 'SELECT ' || action;
    ASSERT NOT fails;
EXCEPTION WHEN assert_failure OR data_exception OR integrity_constraint_violation THEN
    NULL;
END $$;
SELECT use(state => 'totals');
SAVEPOINT fixture;

SELECT is(try('show(1), show(2)'), '(a,0,0), (b,0,0)', 'a new key has its defaults');
SELECT is_empty('TABLE totals', 'which reading does not store');
SELECT is(try($$ put('a', 1), show(3), show(2) $$), '(a,1,0), (b,0,0)', 'set_state goes by the key in the row');
SELECT is(rows_of('TABLE totals'), '(a,1,0)', 'and is stored');
SELECT is(try($$ note(flow.state_exists(1)::text, flow.state_exists(2)::text) $$), 'true false', 'state_exists takes an index');
SELECT try($$ put('b', 0) $$);
SELECT is(rows_of('TABLE totals'), '(a,1,0)', 'a state that is set unchanged is not written');
SELECT is(try('flow.clear_state(3), show(1)'), '(a,0,0)', 'clear_state leaves the defaults');
SELECT is(rows_of('TABLE totals'), '', 'and deletes the row');
SELECT try($$ flow.clear_state(2), put('b', 5), put('a', 6), flow.clear_state(1) $$);
SELECT is(rows_of('TABLE totals'), '(b,5,0)', 'the last call for a key wins');
SAVEPOINT stored;

SELECT is(try($$ attempt('put(''a'', 1), put(''b'', 2), put(''b'', 3)'), show(1), show(2) $$), '(a,0,0), (b,5,0)',
          'a caught exception takes back set_state');
SELECT is(try($$ attempt('flow.clear_state(2)'), show(2) $$), '(b,5,0)', 'and clear_state');
SELECT is(rows_of('TABLE totals'), '(b,5,0)', 'so that nothing is stored');
SELECT try($$ put('a', 1), attempt('put(''a'', 2), attempt(''put(''''b'''', 2)'', false)') $$);
SELECT is(rows_of('TABLE totals'), '(a,1,0) (b,5,0)', 'an outer block takes back an inner one, but not what came before');
SELECT try($$ attempt('put(''a'', 7), attempt(''flow.clear_state(1), put(''''b'''', 8)'')', false) $$);
SELECT is(rows_of('TABLE totals'), '(a,7,0) (b,5,0)', 'an inner block leaves the outer one');

ROLLBACK TO stored;
SELECT throws_like(format('SELECT try(%L)', action), error, action || ' is an error')
FROM (VALUES ('flow.get_state(NULL::totals)', 'a batch has no current message%'),
             ('flow.clear_state()', 'a batch has no current message%'),
             ('flow.clear_state(4)', '%outside the batch of 3'),
             ('flow.get_state(NULL::results, 1)', 'the state is of type totals, not results'),
             ('flow.get_state(1, 1)', 'the state is of type totals, not integer'),
             ('flow.set_state(ROW(''a'', 1, 1))', 'the state is of type totals, not record'),
             ('flow.set_state(NULL::totals)', 'a state of NULL has no key'),
             ('put(''c'', 1)', '%key is not one of the batch'),
             ('put(NULL, 1)', '%key is not one of the batch'),
             ('count(*) FROM totals', '%own state%')) v (action, error);
SELECT throws_like('SELECT flow.clear_state()', '%only be called in a handler', 'so is a call outside a handler');

ROLLBACK TO fixture;
SELECT use('on_one', 'totals'), try($$ put(s.k, s.n + 1) FROM flow.get_state(NULL::totals) s $$);
SELECT is(rows_of('TABLE totals'), '(a,2,0) (b,1,0)', 'a handler for one message needs no index');
SELECT throws_like($$ SELECT try('put(''c'', 1)') $$, 'handler changed key column "k"%', 'and cannot set another key');
SELECT try($$ attempt('put(''c'', 1)') WHERE false $$), try('flow.clear_state()');
SELECT is_empty('TABLE totals', 'it can clear its own');

ROLLBACK TO fixture;
SELECT throws_like($$ SELECT use('with_state', 'totals'), try('show(1)') $$, 'this handler has its state as an argument',
                   'the calls do not mix with an INOUT state');
SELECT throws_like($$ SELECT use(), try('show(1)') $$, 'the computation has no state', 'and need a state table');

SELECT * FROM finish();
ROLLBACK;
