-- When windows close, what they emit, and what becomes of late and failing rows.
\ir setup.psql

CREATE TABLE e (k text, v int, at timestamptz);
SELECT flow.add_source('p', 'e', from_table => 'e', event_time => 'at', out_of_orderness => '0');

-- Each row is a transaction, with a run of its own.
CREATE FUNCTION put(seconds numeric, v int = 1, k text = 'a') RETURNS void LANGUAGE sql AS $$
    INSERT INTO e VALUES (k, v, t(seconds));
    SELECT run();
$$;
CREATE FUNCTION advance(seconds numeric) RETURNS void LANGUAGE sql AS $$
    SELECT flow.advance_watermark('p', 'e', t(seconds)), run();
$$;
CREATE TABLE results (k text, window_start timestamptz, window_end timestamptz, n numeric);
CREATE FUNCTION results() RETURNS text
    RETURN rows_of('SELECT secs(window_start), secs(window_end), k, n FROM results');
CREATE FUNCTION letters() RETURNS text RETURN rows_of('SELECT error, is_final FROM flow.dead_letters');
CREATE FUNCTION use(aggregates text = 'sum(v) AS n', size interval = NULL, slide interval = NULL, gap interval = NULL,
                    lateness interval = '0', early boolean = false, on_error text = 'retry') RETURNS void
LANGUAGE sql AS $$
    SELECT flow.add_window('p', 'w', 'e', '{k}', aggregates, size, slide, gap, lateness, early => early,
                           on_error => on_error),
           flow.add_sink('p', 'w', 'results');
$$;
SAVEPOINT fixture;

SELECT use(size => '10 s'), put(0), put(9.999999, 2);
SELECT is(results(), '', 'a window waits for the watermark');
SELECT is(rows_of('SELECT computation, key, secs(trigger_time) FROM flow.timers'), '(w,"{""k"": ""a""}",10)',
          'and shows among the timers');
SELECT put(10, 4);
SELECT is(results(), '(0,10,a,3)', 'its end belongs to the next');
SELECT put(3);
SELECT is(results() || letters(), '(0,10,a,3)("the row is late: its window has closed",t)', 'a late row is set aside');
SELECT is(flow.redrive('p'), 0::bigint, 'and cannot be redriven');
SELECT is(rows_of('SELECT mode, messages_in, messages_out, late_messages, dead_letters FROM flow.computations'),
          '(window,4,1,1,1)', 'it is counted as a computation');

ROLLBACK TO fixture;
SELECT flow.add_window('p', 'w', 'e', '{k}', 'sum(v) AS n', '10 s', skip_if => 'v < 0'),
       flow.add_sink('p', 'w', 'results'), put(0, 3), put(1, -1), put(10, -1);
SELECT is(results(), '(0,10,a,3)', 'a row that skip_if drops is in no window, but moves the watermark');

ROLLBACK TO fixture;
SELECT use(size => '10 s', lateness => '5 s'), put(1), put(14.9), put(2, 2), put(3, 7, 'new');
SELECT is(results() || letters(), '', 'allowed_lateness keeps it open');
SELECT advance(15);
SELECT is(results(), '(0,10,a,3) (0,10,new,7)', 'for just that long');

ROLLBACK TO fixture;
SELECT use(size => '10 s', slide => '5 s'), put(12), put(7, 2), advance(99);
SELECT is(results() || letters(), '(5,15,a,3) (10,20,a,1)', 'a late row counts in those of its windows that are open');

-- Sessions
ROLLBACK TO fixture;
SELECT use(gap => '10 s', lateness => '1 min'), put(0), put(10, 2), put(30, 4), put(45, 8), put(37, 16), advance(999);
SELECT is(results(), '(0,10,a,1) (10,20,a,2) (30,55,a,28)', 'a row at the end starts a session, and one between two joins them');

ROLLBACK TO fixture;
SELECT use(gap => '10 s'), put(0), advance(12), put(5, 2), put(5, 4, 'new'), put(11, 8), advance(99);
SELECT is(results() || letters(), '(0,10,a,1) (5,15,new,4) (11,21,a,8)("the row is late: its window has closed",t)',
          'a late row may open a session, but not one that overlaps a closed one');

-- Early values
ROLLBACK TO fixture;
ALTER TABLE results ADD PRIMARY KEY (k, window_start);
SELECT use('sum(v) / sum(v - 1) AS n', '10 s', early => true), flow.add_sink('p', 'w', 'results', 'upsert'), put(1);
SELECT is(results(), '', 'a running value that fails is left out');
SELECT put(2, 2);
SELECT is(results(), '(0,10,a,3)', 'the next is there at once');
SELECT put(3, 3), advance(10);
SELECT is(results(), '(0,10,a,2)', 'and the last stays');

-- What later stages get
ROLLBACK TO fixture;
SELECT flow.add_window('p', 'w', 'e', '{k}', 'sum(v) AS n', '10 s', allowed_lateness => '20 s');
CREATE FUNCTION look(m w) RETURNS void LANGUAGE sql
    AS $$ SELECT note(m.n::text, secs(flow.event_time())::text, flow.is_late()::text) $$;
SELECT flow.add_computation('p', 'look', '{w}', on_message => 'look'), put(25), put(5, 2);
SELECT flow.advance_watermark('p', 'e', t(30));
SELECT is(run(), '2 9.999999 false', 'a row has the last moment of its window, and is on time');

SELECT flow.add_window('p', 'longer', 'w', '{k}', 'sum(n) AS n', '1 min'), flow.add_sink('p', 'longer', 'results');
SELECT put(59, 4), put(60, 8), put(79, 16), put(50, 32);
SELECT is(results(), '', 'a window of windows waits for them');
SELECT advance(80);
SELECT is(results() || letters(), '(0,60,a,37)', 'and no longer');

ROLLBACK TO fixture;
SELECT flow.add_source('p', 'e', from_table => 'e'),
       flow.add_window('p', 'w', 'e', '{k}', 'sum(v) AS n', '10 s', allowed_lateness => '20 s'),
       flow.add_window('p', 'longer', 'w', '{k}', 'sum(n) AS n', '1 min'), flow.add_sink('p', 'longer', 'results'), run(0);
INSERT INTO e VALUES ('a', 1);
SELECT run(1), run(65), run(79);
SELECT is(results(), '', 'by arrival time, it waits too');
SELECT run(80);
SELECT is(results(), '(0,60,a,1)', 'and the clock closes it');

-- Errors
ROLLBACK TO fixture;
SELECT use('count(*) + sum(10 / v) + count(DISTINCT 10 / (v - 1)) AS n', gap => '10 s', lateness => '1 min',
           on_error => 'dead_letter'), run();
INSERT INTO e VALUES ('a', 2, t(0)), ('a', 0, t(1)), ('a', 1, t(2)), ('a', 5, t(15)), ('a', 0, t(8)), ('b', 0, t(3));
SELECT advance(999);
SELECT is(results(), '(0,10,a,7) (15,25,a,4)', 'a row that fails leaves no trace in any aggregate or session');
SELECT is(flow.redrive('p'), 4::bigint, 'it can be redriven');

ROLLBACK TO fixture;
SELECT use('10 / sum(v) + count(DISTINCT v) AS n', '10 s', on_error => 'dead_letter'), put(1, 0), put(2, 5, 'b'), put(11, 2),
       advance(99);
SELECT is(results() || letters(), '(0,10,b,3) (10,20,a,6)("division by zero",t)', 'a window that fails is set aside alone');

ROLLBACK TO fixture;
SELECT use('10 / sum(v) AS n', '10 s'), put(1, 0);
SELECT throws_ok('SELECT advance(10)', 'division by zero', 'by default it holds the pipeline');
SELECT use('10 / nullif(sum(v), 0) AS n', '10 s'), advance(10);
SELECT is(results(), '(0,10,a,)', 'until what is made of its aggregates is mended');
SELECT throws_like($$ INSERT INTO e VALUES ('a', 1, '294276-01-01'); SELECT run() $$, '%out of range for a window',
                   'the end of time is refused');

-- Keys and columns
ROLLBACK TO fixture;
SELECT flow.add_window('p', 'w', 'e', ARRAY['upper(k)', 'v % 2 AS "Is odd"'],
                       $$upper(k) || '!' AS loud, count(*) / extract(epoch FROM window_end - window_start) AS rate$$, '10 s');
CREATE TABLE named OF w;
SELECT flow.add_sink('p', 'w', 'named'), put(1), put(2, 3, 'A'), put(3, NULL, NULL), advance(10);
SELECT is(rows_of('SELECT upper, "Is odd", loud, trim_scale(rate) FROM named'), '(A,1,A!,0.2) (,,,0.1)',
          'keys may be expressions or NULL, and are there beside the aggregates');
SELECT flow.drop_pipeline('p');
SELECT has_type('w', 'a row type that is in use outlasts its pipeline');

ROLLBACK TO fixture;
SELECT use(size => '10 s'), use('sum(v::numeric) AS n, max(v)', '10 s');
SELECT is(rows_of($$ SELECT name, type FROM flow.columns('w') WHERE num > 3 $$), '(max,integer) (n,numeric)',
          'the row type follows the definition');
SELECT flow.drop_pipeline('p');
SELECT hasnt_type('w', 'and goes with the pipeline');

ROLLBACK TO fixture;
SELECT flow.add_window('p', 'results', 'e', '{k}', 'count(*) AS n', '10 s'), flow.add_sink('p', 'results', 'results');
SELECT put(1), flow.set_spec('p', flow.get_spec('p')), flow.reset_pipeline('p', true), put(2), advance(10);
SELECT is(results(), '(0,10,a,2)', 'a table of its name is its row type, and a reset forgets its open windows');

ROLLBACK TO fixture;
SELECT flow.add_source('p', 'e', from_query => $$SELECT 'a' AS k, 1 AS v, t(i) AS at FROM generate_series(0, 14) i$$,
                       event_time => 'at', out_of_orderness => '0'), use(size => '10 s'), run();
SELECT is(results() || flow.pipeline_state('p'), '(0,10,a,10) (10,20,a,5)completed', 'the end of input closes all');

ROLLBACK TO fixture;
CREATE TYPE mood AS ENUM ('a');
SELECT use('length(max(k::mood)::text) * sum(v) AS n', '10 s'), put(1);
ALTER TYPE mood RENAME TO temper;
ALTER TABLE e RENAME v TO value;
SELECT throws_like($$ SELECT use('length(max(k::temper)::text) * sum(value) AS n', '10 s'), run(), flow.rewind('p', 'e', now()) $$,
                   '%would count the rows of its open windows twice', 'open windows cannot be read again');
SELECT use('length(max(k::temper)::text) * sum(value) AS n', '10 s'), advance(10);
SELECT is(results(), '(0,10,a,1)', 'they outlast renames');
SELECT throws_like($$ SELECT flow.create_pipeline('q'), flow.add_source('q', 'e', from_table => 'e'),
                             flow.add_window('q', 'w', 'e', '{k}', 'avg(value) AS n', '1 s') $$,
                   '%type public.w is that of another pipeline''s window', 'no two pipelines share a type by chance');

-- Odd days
ROLLBACK TO fixture;
CREATE FUNCTION days(zone text, since timestamptz) RETURNS text LANGUAGE sql AS $$
    INSERT INTO e SELECT 'a', 1, since + i * interval '1 hour' FROM generate_series(0, 71) i;
    SELECT flow.add_window('p', 'w', 'e', '{k}', 'count(*) AS n', '1 day', time_zone => zone),
           flow.add_sink('p', 'w', 'results'), advance(1e9);
    SELECT string_agg(concat(n, '/', extract(hour FROM window_end - window_start) + 24 * extract(day FROM window_end - window_start)),
                      ' ' ORDER BY window_start) FROM results;
$$;
SAVEPOINT with_days;
SELECT is(days('America/Sao_Paulo', '2017-10-14 America/Sao_Paulo'), '24/24 23/23 24/24 1/24', 'a day with no midnight');
ROLLBACK TO with_days;
SELECT is(days('America/Havana', '2019-11-02 America/Havana'), '24/24 25/25 23/24', 'one with two');
ROLLBACK TO with_days;
SELECT is(days('Pacific/Apia', '2011-12-29 Pacific/Apia'), '24/24 24/24 24/24', 'and one that never was');

SELECT * FROM finish();
ROLLBACK;
