-- What emit() takes, and what a caught exception takes back.
\ir setup.psql
\ir events.psql

CREATE TABLE results (gone int, id bigint, label varchar(5), score numeric(4, 1));
ALTER TABLE results DROP gone;
CREATE TABLE extras (label text);
CREATE TYPE swapped AS (score float8, id int);

CREATE FUNCTION emits(action text) RETURNS text LANGUAGE sql AS $$
    DELETE FROM results;
    INSERT INTO events VALUES ('a', t(1), action);
    SELECT run();
    SELECT rows_of('TABLE results');
$$;
SELECT add_events(), flow.add_sink('p', 'results', to_table => 'results');
SELECT flow.add_computation('p', 'c', inputs => '{events}', group_by => '{k}', outputs => '{results}',
                            on_message => 'on_event', on_timer => 'on_timer');

SELECT is(emits($$ flow.emit((1, 'a', 2)::results) $$), '(1,a,2.0)', 'a row of the stream''s type is sent as it is');
SELECT is(emits($$ flow.emit((2.26, 1)::swapped) $$), '(1,,2.3)', 'another type is converted by name, with casts');
SELECT is(emits($$ flow.emit(r) FROM (SELECT 'x' AS label, 1 AS id) r $$), '(1,x,)', 'so is a query''s row');
SELECT is(emits($$ flow.emit(ROW(1, 'a', 2.26)) $$), '(1,a,2.3)', 'a bare ROW goes by position');
SELECT is(emits($$ flow.emit(ROW('1', NULL, '2')) $$), '(1,,2.0)', 'with literals and NULLs');
SELECT is(emits($$ flow.emit(ROW(NULL, NULL, NULL)) $$), '(,,)', 'even all of them');
SELECT is(emits($$ flow.emit(a), flow.emit(b) FROM (SELECT 1 AS id) a, (SELECT 2 AS score) b $$), '(1,,) (,,2.0)',
          'one handler can emit rows of several shapes');
SELECT emits($$ flow.emit(ROW(i, 'a', 0)) FROM generate_series(1, 20000) i $$) AS many \gset
SELECT bag_eq('SELECT id FROM results', 'SELECT generate_series(1, 20000)', 'and any number of them');

SELECT throws_like(format('SELECT emits(%L)', action), error, description)
FROM (VALUES ($$ flow.emit(r) FROM (SELECT 1 AS nope) r $$, '%no column "nope"', 'a column needs a target'),
             ($$ flow.emit(ROW(1, 'a')) $$, '%2 values, but % 3 columns', 'a bare ROW needs every column'),
             ($$ flow.emit(ROW(now(), 'a', 1)) $$, '%"id"%bigint%', 'a value needs an assignment cast'),
             ($$ flow.emit(ROW(1, 'too long', 1)) $$, 'value too long%', 'and must fit'),
             ($$ flow.emit(NULL::results) $$, 'cannot emit NULL', 'NULL is not a row'),
             ($$ flow.emit(ROW(1), 'nope') $$, '%"nope" is not an output%', 'the stream must be an output'))
     v (action, error, description);

CREATE FUNCTION attempt(id int, fails boolean, inside text DEFAULT 'SELECT') RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.emit(ROW(id, NULL, NULL)), flow.add_timer(t(100 + id));
    EXECUTE inside;
    ASSERT NOT fails;
EXCEPTION WHEN assert_failure THEN
    NULL;
END $$;
SAVEPOINT fixture;

SELECT is(emits($$ attempt(1, false), attempt(2, true), attempt(3, false) $$), '(1,,) (3,,)',
          'a caught exception takes back its emits');
SELECT is(rows_of('TABLE timers'), '(a,101) (a,103)', 'and its timers');
SELECT emits($$ attempt(4, true, 'SELECT flow.cancel_timers()'), attempt(5, true, 'SELECT flow.set_timer(t(50))') $$);
SELECT is(rows_of('TABLE timers'), '(a,101) (a,103)', 'and its cancellations');

ROLLBACK TO fixture;
SELECT is(emits($$ attempt(1, true, 'SELECT attempt(2, false)'), attempt(3, false, 'SELECT attempt(4, true)') $$),
          '(3,,)', 'blocks nest');
SELECT is(emits($$ attempt(1, false), attempt(2, true, 'SELECT flow.emit(ROW(0, 0, 0)) FROM generate_series(1, 20000)') $$),
          '(1,,)', 'more rows than a batch holds are taken back too');

SELECT flow.add_computation('p', 'c', inputs => '{events}', group_by => '{k}', outputs => '{results, extras}',
                            on_message => 'on_event', on_timer => 'on_timer');
SELECT flow.add_sink('p', 'extras', to_table => 'extras');
SELECT is(emits($$ flow.emit(ROW('x'), 'extras'), flow.emit(ROW(1, 'y', 0), stream => 'results') $$)
          || rows_of('TABLE extras'), '(1,y,0.0)(x)', 'each row goes to the stream it names');
SELECT throws_like($$ SELECT emits('flow.emit(ROW(1))') $$, '%has 2 outputs', 'which is needed where there are several');

CREATE TYPE passed AS (action text, k varchar, at timestamp, extra int);
CREATE TABLE passed_on OF passed;
SELECT flow.add_computation('p', 'pass', inputs => '{events}', outputs => '{passed}');
SELECT flow.add_sink('p', 'passed', to_table => 'passed_on'), emits('1');
SELECT results_eq('TABLE passed_on', $$ VALUES ('1', 'a'::varchar, timestamp '2020-01-01 00:00:01', NULL::int) $$,
                  'with no handler, messages pass through, converted by name');

SELECT * FROM finish();
ROLLBACK;
