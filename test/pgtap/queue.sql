-- Queues: views whose rows are kept only for the sources that read them.
\ir setup.psql

CREATE TABLE job (id int, label text DEFAULT 'plain');
CREATE TABLE done (LIKE job);
SELECT flow.create_queue('jobs', 'job');
SELECT throws_ok('INSERT INTO jobs VALUES (1)', '55000', NULL, 'a queue that no source reads takes no rows');

SELECT flow.add_source('p', 'jobs', from_table => 'jobs');
SAVEPOINT fixture;
INSERT INTO jobs VALUES (1, 'insert');
COPY jobs FROM stdin;
2	copy
\.
INSERT INTO jobs (id) VALUES (3);
SELECT results_eq('INSERT INTO jobs VALUES (4, NULL) RETURNING id', 'VALUES (4)', 'an insert returns its rows');
SELECT is_empty('TABLE jobs UNION ALL TABLE job', 'the rows are in no table');

SELECT flow.add_sink('p', 'jobs', to_table => 'done'), run(), run();
SELECT is(rows_of('TABLE done'), '(1,insert) (2,copy) (3,plain) (4,)',
          'every row from add_source on arrives once, with its defaults');

ROLLBACK TO fixture;
CREATE FUNCTION see(m job) RETURNS void RETURN note(flow.stream_id(), m.id::text, flow.is_backfill()::text);
INSERT INTO jobs VALUES (1);
SELECT flow.add_source('p', 'again', from_table => 'jobs');
INSERT INTO jobs VALUES (2);
SELECT flow.add_computation('p', 'c', inputs => '{jobs, again}', on_message => 'see'), run();
SELECT is(rows_of('SELECT note FROM notes'), '("again 2 false") ("jobs 1 false") ("jobs 2 false")',
          'each source has its own rows, as the queue''s row type');

ROLLBACK TO fixture;
SELECT flow.add_sink('p', 'jobs', to_table => 'done');
INSERT INTO jobs SELECT generate_series(1, 9000);
SAVEPOINT s;
INSERT INTO jobs SELECT generate_series(9001, 19000);
ROLLBACK TO s;
SELECT run();
SELECT bag_eq('SELECT id FROM done', 'SELECT generate_series(1, 9000)', 'rows roll back with their savepoint');

ROLLBACK TO fixture;
SELECT flow.add_sink('p', 'jobs', to_table => 'done'), run();
INSERT INTO jobs VALUES (1);
ALTER TABLE job ADD size int DEFAULT 7;
ALTER TABLE done ADD size int;
SELECT flow.create_queue('jobs', 'job');
INSERT INTO jobs VALUES (2, 'big', 9);
SELECT run();
SELECT is(rows_of('TABLE done'), '(1,plain,7) (2,big,9)', 'create_queue follows a row type that has gained a column');

SELECT flow.drop_pipeline('p');
SELECT throws_ok('INSERT INTO jobs VALUES (1)', '55000', NULL, 'with its last source gone it takes no rows again');

SELECT * FROM finish();
ROLLBACK;
