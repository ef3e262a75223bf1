-- What a handler can ask about its message or timer.
\ir setup.psql
\ir events.psql

CREATE FUNCTION describe() RETURNS void
    RETURN note(flow.stream_id(), flow.key()::text, 'event', secs(flow.event_time())::text,
                'system', secs(flow.system_time())::text, 'watermark', secs(flow.watermark())::text,
                'late', flow.is_late()::text, 'backfill', flow.is_backfill()::text);
SAVEPOINT fixture;

INSERT INTO events VALUES ('a', t(50), 'describe(), flow.add_timer(t(70))');
SELECT add_events(lag => '10 s'), add_handler(on_timer => 'describe');
SELECT is(run(1000), 'a50, events {"k": "a"} event 50 system 1000 watermark 40 late false backfill true',
          'a backfilled message');
INSERT INTO events VALUES ('b', t(30), 'describe()');
SELECT is(run(2000), 'b30 late, events {"k": "b"} event 30 system 2000 watermark 40 late true backfill false',
          'a late message');
SELECT flow.advance_watermark('p', 'events', t(75));
SELECT is(run(3000), 'timers {"k": "a"} event 70 system 3000 watermark 75 late false backfill false', 'a timer');

ROLLBACK TO fixture;
SELECT add_events(), add_events('others'), add_handler('{events, others}'), run();
INSERT INTO others VALUES ('b', t(5));
SELECT run();
INSERT INTO events VALUES ('a', t(20), $$ note(secs(flow.watermark('events'))::text,
    secs(flow.watermark('others'))::text, secs(flow.watermark())::text) $$);
SELECT is(run(), 'a20, 20 5 5', 'watermark() is that of an input, or the least');

CREATE FUNCTION try(action text) RETURNS text LANGUAGE sql
    AS $$ INSERT INTO events VALUES ('a', t(50), action); SELECT run() $$;
SELECT throws_like($$ SELECT try('flow.watermark(''nope'')') $$, '%"nope" is not an input%', 'only of an input');
SELECT throws_like($$ SELECT try('flow.trigger_time()') $$, '%has no trigger time', 'a message has no trigger time');
SELECT throws_like($$ SELECT try('flow.run_pipeline(''p'')') $$, '%inside another', 'a handler cannot run a pipeline');
SELECT is(try($$ note(flow.parameters()::text) $$), 'a50, {}', 'parameters are empty by default');

SELECT flow.create_pipeline('p', parameters => '{"a": 1, "b": 1}');
SELECT flow.add_computation('p', 'c', inputs => '{events, others}', group_by => '{k}', partitions => 1,
                            on_message => 'on_event', parameters => '{"b": 2, "c": null}');
SELECT is(try($$ note(flow.parameters()::text) $$), 'a50, {"a": 1, "b": 2, "c": null}',
          'a computation''s parameters lie over the pipeline''s');

SET LOCAL TimeZone = 'Asia/Tokyo';
CREATE SCHEMA elsewhere;
SET LOCAL search_path = elsewhere, public;
SELECT is(try($$ note(current_setting('TimeZone'), current_schema), set_config('work_mem', '77MB', false) $$),
          'a50, UTC public', 'handlers run in UTC, with the search path of their definition');
SELECT is(current_setting('TimeZone') || ' ' || current_schema, 'Asia/Tokyo elsewhere', 'the caller keeps its own');
SELECT isnt(current_setting('work_mem'), '77MB', 'and does not get the handler''s');

-- Message ids, under a number of partitions and an epoch size.
ROLLBACK TO fixture;
CREATE FUNCTION note_id() RETURNS void RETURN note(flow.message_id());
CREATE FUNCTION ids(partitions int, epoch int) RETURNS SETOF text LANGUAGE sql AS $$
    SELECT flow.drop_pipeline('p'), flow.create_pipeline('p'), set_config('flow.max_rows_per_epoch', epoch::text, true);
    DELETE FROM events;
    DELETE FROM others;
    INSERT INTO events SELECT i % 5, t(i), 'note_id(), flow.add_timer(t(50))' FROM generate_series(1, 10) i;
    SELECT add_events(), add_events('others');
    SELECT flow.add_computation('p', 'c', inputs => '{events, others}', group_by => '{k}', partitions => partitions,
                                on_message => 'on_event', on_timer => 'note_id');
    SELECT run();
    INSERT INTO others SELECT k, at + '1 min', 'note_id()' FROM events;
    SELECT flow.advance_watermark('p', 'events', t(99)), flow.run_pipeline('p');
    SELECT note FROM notes WHERE note LIKE '%:%';
$$;
CREATE TABLE first_ids AS SELECT ids(1, 1000) AS id;
SELECT is((SELECT count(DISTINCT id) FROM first_ids), 25::bigint, 'every message and timer has its own id');
SELECT bag_eq('SELECT ids(3, 1)', 'TABLE first_ids', 'ids do not depend on partitions or epochs');

SELECT throws_like('SELECT flow.' || call, '%can only be called in a handler', call || ' needs a handler')
FROM unnest('{event_time(), system_time(), trigger_time(), watermark(), message_id(), stream_id(), key(),
              parameters(), is_late(), is_backfill(), state_exists(), emit(ROW(1)), add_timer(now()),
              set_timer(now()), cancel_timers()}'::text[]) call;

SELECT * FROM finish();
ROLLBACK;
