-- flow.streams shows how far each stream has come, whether or not it has a log.
\ir setup.psql

CREATE TABLE events (k int, at timestamptz);
CREATE TABLE results (LIKE events);
SELECT flow.add_source('p', 'events', from_table => 'events', event_time => 'at', out_of_orderness => '5 s'),
       flow.add_stream('p', 'logged', 'events'), flow.add_stream('p', 'fused', 'events'),
       flow.add_computation('p', 'first', '{events}', '{k}', '{logged}', skip_if => 'k = 0'),
       flow.add_computation('p', 'second', '{logged}', '{k}', '{fused}'),
       flow.add_computation('p', 'third', '{fused}', outputs => '{results}', mode => 'swift'),
       flow.add_sink('p', 'results', to_table => 'results');
CREATE VIEW streams AS
SELECT stream, secs(event_watermark) AS event, secs(system_watermark) AS system, messages, bytes, backlog
FROM flow.streams;

SELECT run(100);
INSERT INTO events SELECT i, t(20 + i) FROM generate_series(0, 10) i;
SELECT run(200);
SELECT is(rows_of('TABLE streams'),
          '(events,25,200,11,132,0) (fused,25,200,10,120,0) (logged,25,200,10,120,0) (results,25,200,10,120,0)',
          'both watermarks pass through all stages');

INSERT INTO events VALUES (1, t(50)), (2, t(60));
SELECT flow.close_inbox(id) FROM flow.log;
SELECT is(rows_of('SELECT stream, backlog FROM streams WHERE backlog > 0'), '(events,2)',
          'captured rows are the backlog of their source');
SELECT run(300);
SELECT is(rows_of('SELECT DISTINCT event, system, backlog FROM streams'), '(55,300,0)', 'until they are read');

SELECT * FROM finish();
ROLLBACK;
