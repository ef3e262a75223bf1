-- State, timers and outputs in C handlers, and the errors for their misuse.
\ir setup.psql

CREATE EXTENSION flow_test_handlers;
CREATE TABLE orders (k text, at timestamptz, actions text);
CREATE TABLE counts (k text PRIMARY KEY, n int DEFAULT 10);
CREATE TABLE results (n int, k varchar(3), actions text, at timestamptz);
CREATE VIEW timers AS SELECT secs(trigger_time) FROM flow.timers;
CREATE FUNCTION on_timer() RETURNS void RETURN note('timer');

CREATE PROCEDURE define(state regclass DEFAULT 'counts', on_message text DEFAULT 'c_perform',
                        on_timer text DEFAULT 'on_timer') LANGUAGE sql AS $$
    SELECT flow.add_computation('p', 'c', inputs => '{orders}', group_by => '{k}', state => state,
                                on_message => on_message, on_timer => on_timer, outputs => '{results}')
$$;
CREATE FUNCTION perform(actions text, seconds numeric DEFAULT 100) RETURNS text LANGUAGE sql AS $$
    DELETE FROM results;
    INSERT INTO orders VALUES ('a', t(seconds), actions);
    SELECT run(0);
    SELECT rows_of('SELECT n, k, actions FROM results');
$$;
SELECT flow.add_source('p', 'orders', from_table => 'orders'), flow.add_sink('p', 'results', to_table => 'results');
CALL define();
SAVEPOINT fixture;

SELECT is(perform('emit_state emit_exists'), '(0,,) (10,a,)', 'a new key has its defaults, and no state yet');
SELECT is_empty('TABLE counts', 'reading does not create one');
SELECT is(perform('emit_state increment emit_state'), '(10,a,) (11,a,)', 'an emit copies the row as it is then');
SELECT is(perform('emit_exists'), '(1,,)', 'writing creates the state');
SELECT is(perform('emit_message'), '(,a,emit_message)', 'a message is emitted by column name');
SELECT is(perform('emit_by_spi'), '(42,,)', 'a handler can use SPI, and the SQL functions through it');
SELECT perform('set_null');
SELECT is(rows_of('TABLE counts'), '(a,)', 'a column can be set to NULL');
SELECT perform('clear_state increment');
SELECT is(rows_of('TABLE counts'), '(a,11)', 'a cleared state starts again from the defaults');
SELECT perform('increment clear_state');
SELECT is_empty('TABLE counts', 'or else is deleted');

SELECT perform('add_timer', 10), perform('add_timer add_timer', 20), perform('add_timer', 30);
SELECT is(rows_of('TABLE timers'), '(10) (20) (30)', 'flow_add_timer adds');
SELECT perform('cancel_timer', 20);
SELECT is(rows_of('TABLE timers'), '(10) (30)', 'flow_cancel_timer cancels one');
SELECT perform('set_timer', 40);
SELECT is(rows_of('TABLE timers'), '(40)', 'flow_set_timer replaces all');
SELECT perform('add_timer cancel_timers', 50);
SELECT is_empty('TABLE timers', 'flow_cancel_timers cancels all');

SELECT throws_like(format('SELECT perform(%L)', actions), error, actions || ' is an error')
FROM (VALUES ('missing_column', '%"nope"%'),
             ('get_wrong_type', 'column "k" of "orders" is of type text, but the handler uses it as bigint'),
             ('set_wrong_type', 'column "n" of "counts" is of type integer, but the handler uses it as bigint'),
             ('set_null increment', 'column "n" of "counts" is NULL'),
             ('write_message', 'a message is read-only'),
             ('change_key', 'handler changed key column "k"%'),
             ('too_long', 'value too long%'),
             ('missing_output', '%"nope" is not an output%'),
             ('missing_input', '%"nope" is not an input%'),
             ('trigger_time', 'a message has no trigger time'),
             ('infinite_timer', '%must be finite')) v (actions, error);

SELECT throws_like($$ CALL define(state => NULL); SELECT perform('increment') $$, '%has no state', 'state needs a table');
SELECT throws_like($$ CALL define(on_timer => NULL); SELECT perform('add_timer') $$, '%has no timers', 'timers need a handler');
SELECT throws_like($$ CALL define(on_timer => 'c_perform'); SELECT perform('add_timer', 0) $$,
                   'a timer has no message', 'a timer''s handler cannot read a message');
SELECT throws_like($$ CALL define(on_message => 'c_not_a_handler'); SELECT perform('') $$,
                   '%is not a C handler%', 'a function without FLOW_HANDLER is refused');
SELECT throws_like($$ CALL define(on_message => 'c_other_version'); SELECT perform('') $$,
                   '%is not a C handler for this version%', 'so is one built for another version');

SELECT * FROM finish();
ROLLBACK;
