-- Computations with several inputs, and sources with several readers.
\ir setup.psql

CREATE TABLE orders (id int, customer int, at timestamptz);
CREATE TABLE payments (at timestamptz, order_id bigint, amount int);
CREATE TABLE open_orders (id bigint PRIMARY KEY, customer int, paid int DEFAULT 0);

CREATE FUNCTION take(m orders, INOUT s open_orders) LANGUAGE plpgsql AS $$
BEGIN
    s.customer := m.customer;
    PERFORM note(flow.stream_id(), secs(m.at)::text);
END $$;
CREATE FUNCTION take(m payments, INOUT s open_orders) LANGUAGE plpgsql AS $$
BEGIN
    s.paid := s.paid + m.amount;
    PERFORM note(flow.stream_id(), secs(m.at)::text);
END $$;
CREATE FUNCTION just_note(m payments) RETURNS void RETURN note('noted', m.amount::text, flow.key()::text);

SELECT flow.add_source('p', name, from_table => name::regclass, event_time => 'at', out_of_orderness => '0')
FROM unnest('{orders, payments}'::text[]) name;
SELECT flow.add_computation('p', 'c', inputs => '{orders}', group_by => '{id}', state => 'open_orders',
                            on_message => 'take', partitions => 3);
SAVEPOINT fixture;

SELECT flow.add_input('p', 'c', 'payments', group_by => '{order_id}');
INSERT INTO orders VALUES (1, 7, t(4)), (1, 7, t(2));
INSERT INTO payments VALUES (t(3), 1, 10), (t(1), 1, 10), (t(5), 1, 10);
SELECT is(run(), 'payments 1, orders 2, payments 3, orders 4, payments 5',
          'backfills merge by event time, and each row type finds its overload');

INSERT INTO orders SELECT i, i % 7, t(10) FROM generate_series(2, 100) i;
INSERT INTO payments SELECT t(10), i % 100 + 1, i FROM generate_series(1, 300) i;
SELECT flow.run_pipeline('p');
SELECT bag_eq('TABLE open_orders',
              'SELECT id, customer, sum(amount) FROM (SELECT DISTINCT id, customer FROM orders) o
               JOIN payments ON order_id = id GROUP BY 1, 2',
              'equal keys of different types meet in one partition');

ROLLBACK TO fixture;
SELECT flow.add_input('p', 'c', 'payments', group_by => '{order_id}', on_message => 'just_note');
INSERT INTO payments VALUES (t(1), 1, 10);
SELECT is(run(), 'noted 10 {"id": 1}', 'an input can have its own handler, which need not take the state');

ROLLBACK TO fixture;
SELECT flow.remove('p', 'payments');
INSERT INTO orders VALUES (1, 7, t(10));
SELECT run();
INSERT INTO payments VALUES (t(1), 1, 10);
INSERT INTO orders VALUES (1, 8, t(11));
SELECT flow.add_source('p', 'payments', from_table => 'payments', event_time => 'at', out_of_orderness => '0');
SELECT flow.add_input('p', 'c', 'payments', group_by => '{order_id}');
SELECT is(run(), 'payments 1, orders 11', 'an input that is added later is backfilled, and the others go on');

SELECT flow.add_computation('p', 'second', inputs => '{payments}', on_message => 'just_note');
INSERT INTO payments VALUES (t(20), 1, 5);
SELECT is(run(), 'payments 20, noted 5 {}', 'a reader that is added later gets the rows from then on');

SELECT * FROM finish();
ROLLBACK;
