-- "filter" passes on the even numbers, and "describe" reports what it is told about each item.

CREATE TABLE numbers (n int PRIMARY KEY, at timestamptz);
CREATE TABLE accounts (n int PRIMARY KEY, name text);
CREATE TABLE known (n int PRIMARY KEY);
CREATE TABLE reports (stream text, n int, id text, detail text);

INSERT INTO numbers SELECT n, to_timestamp(n) FROM unnest('{1, 2, 4, 13, 99}'::int[]) n;

SELECT flow.create_pipeline('features', parameters => '{"greeting": "hello"}');
SELECT flow.add_stream('features', 'even', row_type => 'numbers');
SELECT flow.add_source('features', 'filter', from_table => 'numbers', companion => true, outputs => '{even}',
    event_time => 'at', out_of_orderness => '0 s');
SELECT flow.add_source('features', 'accounts', from_table => 'accounts', changes => true);
SELECT flow.add_computation('features', 'describe', inputs => '{even, accounts}', group_by => '{n}',
    state => 'known', companion => true, outputs => '{reports}', visit_every => '100 ms');
SELECT flow.add_timer_stream('features', 'describe', 'soon', timers => 'real_time');
SELECT flow.add_sink('features', 'reports', to_table => 'reports');
SELECT flow.start_pipeline('features');
