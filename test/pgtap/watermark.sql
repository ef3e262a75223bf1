-- How rows and declarations move a source's watermark.
\ir setup.psql
\ir events.psql

SELECT add_events(lag => '10 s'), add_handler();
SAVEPOINT not_started;

INSERT INTO events VALUES ('a', t(300), NULL), ('a', t(100), 'flow.add_timer(t(150))'), ('a', t(200), NULL);
SELECT is(run(1000), 'a100, timer a150, a200, a300', 'a backfill is never late, and its timers fire on the way');
SELECT is(watermark(), '290', 'a backfill leaves the watermark at its greatest time less out_of_orderness');

ROLLBACK TO not_started;
INSERT INTO events VALUES ('a', t(100)), ('a', t(1030)), ('a', t(5000));
SELECT is(run(1000), 'a100, a1030, a5000', 'a backfill delivers its rows from the future');
SELECT is(watermark(), '990', 'which move the watermark no further than live ones');
SELECT is((SELECT future_messages FROM flow.sources), 1::bigint, 'and are counted');

ROLLBACK TO not_started;
SELECT flow.advance_watermark('p', 'events', t(500));
INSERT INTO events VALUES ('a', t(100));
SELECT is(run(1000), 'a100', 'a declaration before the first start does not make the backfill late');
SELECT is(watermark(), '500', 'and takes effect after it');

ROLLBACK TO not_started;
INSERT INTO events VALUES ('a', t(1)), ('a', '-infinity');
SELECT throws_like('SELECT run()', 'event time % is NULL or infinite', 'an infinite event time in a backfill is an error');

ROLLBACK TO not_started;
SELECT run(1000);
SELECT is(watermark(), '-infinity', 'with no rows there is no watermark');
SAVEPOINT started;

INSERT INTO events VALUES ('a', t(100.000001));
SELECT is(run(1000), 'a100.000001', 'times are exact to the microsecond');
SELECT is(watermark(), '90.000001', 'the watermark is the greatest event time less out_of_orderness');
INSERT INTO events VALUES ('a', t(90.000001)), ('a', t(90));
SELECT is(run(1000), 'a90.000001, a90 late', 'a row is late only before the watermark, and is still delivered');
SELECT is((SELECT late_messages FROM flow.computations), 1::bigint, 'late rows are counted');
SELECT is(watermark(), '90.000001', 'the watermark never goes back');
SELECT run(99999);
SELECT is(watermark(), '90.000001', 'event time stands still while the source is silent');

ROLLBACK TO started;
INSERT INTO events VALUES ('a', t(10), 'flow.add_timer(t(20))'), ('b', t(29), NULL), ('b', t(30), NULL), ('b', t(31), NULL);
SELECT is(run(1000), 'a10, b29, timer a20, b30, b31', 'the watermark moves inside an epoch');

ROLLBACK TO started;
INSERT INTO events VALUES ('a', t(10), 'flow.add_timer(t(20))'), ('b', t(500), NULL), ('a', t(15), NULL), ('b', t(600), NULL);
SELECT is(run(1000), 'a10, b500, a15, timer a20, b600', 'the watermark waits for the rows of the same transaction');

ROLLBACK TO started;
CREATE OR REPLACE FUNCTION on_event(m events) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM handle(m.k, m.action) WHERE m.k = 'z';
END $$;
INSERT INTO events SELECT 'a', t(100 + i / 100) FROM generate_series(1, 9000) i;
INSERT INTO events VALUES ('z', t(1));
SELECT is(run(1000), 'z1', 'and for those in its later chunks');

ROLLBACK TO started;
INSERT INTO events VALUES ('a', t(1060));
SELECT run(1000);
SELECT is(watermark(), '990', 'a row moves the watermark no further than its arrival less out_of_orderness');
SELECT is((SELECT future_messages FROM flow.sources), 0::bigint, 'a minute ahead is not counted');

ROLLBACK TO started;
INSERT INTO events VALUES ('a', t(100)), ('a', t(1060.000001));
SELECT is(run(1000), 'a100, a1060.000001', 'a row more than a minute ahead is delivered');
SELECT is((SELECT future_messages FROM flow.sources), 1::bigint, 'and counted');
SELECT is(watermark(), '90', 'and does not move the watermark');

ROLLBACK TO started;
INSERT INTO events VALUES ('a', NULL);
SELECT throws_like('SELECT run()', 'event time % is NULL or infinite', 'a NULL event time is an error');
ROLLBACK TO started;
INSERT INTO events VALUES ('a', 'infinity');
SELECT throws_like('SELECT run()', 'event time % is NULL or infinite', 'an infinite event time is an error');

ROLLBACK TO started;
INSERT INTO events VALUES ('a', t(10), 'flow.add_timer(t(50))');
SELECT flow.advance_watermark('p', 'events', t(50));
INSERT INTO events VALUES ('a', t(55));
SELECT is(run(1000), 'a10, timer a50, a55', 'a declaration is ordered with the rows');
SELECT is(watermark(), '50', 'and is not reduced by out_of_orderness');
SELECT flow.advance_watermark('p', 'events', t(20));
INSERT INTO events VALUES ('a', t(49));
SELECT is(run(1000), 'a49 late', 'a lower declaration changes nothing');

ROLLBACK TO started;
SAVEPOINT declared;
SELECT flow.advance_watermark('p', 'events', t(50));
ROLLBACK TO declared;
INSERT INTO events VALUES ('a', t(20));
SELECT is(run(1000), 'a20', 'a declaration rolls back with its savepoint');

SELECT * FROM finish();
ROLLBACK;
