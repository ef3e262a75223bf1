-- Sources that are read once: tables, views and queries.
\ir setup.psql

CREATE TABLE numbers AS SELECT i AS n, 'row ' || i AS label FROM generate_series(1, 100) i;
CREATE TABLE copied (LIKE numbers);
CREATE VIEW even AS SELECT * FROM numbers WHERE n % 2 = 0;
CREATE MATERIALIZED VIEW odd AS SELECT * FROM numbers WHERE n % 2 = 1;
SELECT flow.add_sink('p', 's', to_table => 'copied');
SAVEPOINT fixture;

SELECT flow.add_source('p', 's', from_table => 'numbers', finite => true), run();
INSERT INTO numbers VALUES (101);
SELECT run();
SELECT bag_eq('TABLE copied', 'SELECT * FROM numbers WHERE n <= 100', 'a finite table ends after its backfill');
SELECT is(flow.pipeline_state('p'), 'completed', 'which completes the pipeline');
SELECT triggers_are('numbers', '{}'::name[], 'it gets no trigger');

ROLLBACK TO fixture;
SELECT flow.add_source('p', 's', from_table => 'even', finite => true), run();
SELECT bag_eq('TABLE copied', 'TABLE even', 'a view can be a finite source');

ROLLBACK TO fixture;
SELECT flow.add_source('p', 's', from_table => 'odd', finite => true), run();
SELECT bag_eq('TABLE copied', 'TABLE odd', 'so can a materialized view');

ROLLBACK TO fixture;
CREATE TABLE more_numbers (extra int) INHERITS (numbers);
INSERT INTO more_numbers VALUES (200, 'child', 1);
SELECT flow.add_source('p', 's', from_table => 'numbers', finite => true), run();
SELECT bag_eq('TABLE copied', 'TABLE numbers', 'and a table with the rows of its children');

ROLLBACK TO fixture;
SELECT flow.add_source('p', 's', from_query => 'SELECT max(label) AS label, n % 3 AS n FROM numbers GROUP BY 2;'), run();
SELECT bag_eq('TABLE copied', 'SELECT n % 3, max(label) FROM numbers GROUP BY 1', 'a query needs no row type');
SELECT is(flow.pipeline_state('p'), 'completed', 'and is finite');

ROLLBACK TO fixture;
SELECT flow.add_source('p', 's', from_query => 'SELECT 1.6 AS n', row_type => 'numbers'), run();
SELECT is(rows_of('TABLE copied'), '(2,)', 'given one, its rows are converted by name');

ROLLBACK TO fixture;
CREATE FUNCTION see(m numbers) RETURNS void RETURN note(m.n::text);
SELECT flow.add_computation('p', 'c', inputs => '{s}', on_message => 'see');
SAVEPOINT handled;
SELECT flow.add_source('p', 's', from_query => 'SELECT n FROM numbers ORDER BY n DESC LIMIT 3');
SELECT is(run(), '100, 99, 98', 'it takes its handler''s row type, and keeps its order');

ROLLBACK TO handled;
SELECT flow.add_source('p', 's', from_query => 'SELECT n FROM numbers WHERE n < 4 ORDER BY n DESC',
                       event_time => 't(n)', out_of_orderness => '0');
SELECT is(run(), '1, 2, 3', 'unless it has an event time');

ROLLBACK TO fixture;
SELECT flow.add_source('p', 's', from_query => 'SELECT 1 AS n');
SELECT flow.add_source('p', 's', from_query => 'SELECT ''x'' AS label'), run();
SELECT is(rows_of('TABLE copied'), '(,x)', 'a query that has not been read can be replaced');

SELECT * FROM finish();
ROLLBACK;
