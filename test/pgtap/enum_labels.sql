-- An enum is hashed by its label, which cannot be renamed while anything is stored by that hash.
\ir setup.psql

CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE TYPE unused AS ENUM ('a');
CREATE TABLE events (k mood, at timestamptz);
CREATE FUNCTION on_event(m events) RETURNS void RETURN flow.set_timer(m.at + interval '10 s');
CREATE FUNCTION on_timer() RETURNS void RETURN note(flow.key() ->> 'k');
SELECT flow.add_source('p', 'events', from_table => 'events', event_time => 'at', out_of_orderness => '0'),
       flow.add_computation('p', 'c', '{events}', '{k}', on_message => 'on_event', on_timer => 'on_timer');

INSERT INTO events VALUES ('sad', t(1));
SELECT run();
SELECT throws_like($$ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'$$, 'pipeline "p" has keys of type%',
                   'not with a pending timer');
SELECT lives_ok($$ALTER TYPE unused RENAME VALUE 'a' TO 'b'$$, 'other enums are free');

SELECT flow.advance_watermark('p', 'events', t(20)), run();
ALTER TYPE mood RENAME VALUE 'sad' TO 'blue';
INSERT INTO events VALUES ('blue', t(30));
SELECT flow.advance_watermark('p', 'events', t(50));
SELECT is(run(), 'blue', 'once it has fired, the key goes on under its new label');

SELECT flow.start_pipeline('p');
SELECT throws_like($$ALTER TYPE mood RENAME VALUE 'blue' TO 'sad'$$, 'pipeline "p" has keys of type%',
                   'not while the pipeline works');

SELECT * FROM finish();
ROLLBACK;
