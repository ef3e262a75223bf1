-- Reminds the customer of an order that is unpaid after a day, and cancels it after three.

CREATE EXTENSION IF NOT EXISTS flow;

CREATE TABLE orders (order_id bigint PRIMARY KEY, customer text, at timestamptz);
CREATE TABLE payments (order_id bigint, at timestamptz);
CREATE TABLE unpaid (order_id bigint PRIMARY KEY, customer text);
CREATE TABLE reminders (order_id bigint, customer text, at timestamptz);
CREATE TABLE cancellations (order_id bigint, at timestamptz);

CREATE FUNCTION track(o orders, INOUT s unpaid) LANGUAGE plpgsql AS $$
BEGIN
    s.customer := o.customer;
    PERFORM flow.add_timer(o.at + (flow.parameters() ->> 'remind_after')::interval, stream => 'remind');
    PERFORM flow.add_timer(o.at + (flow.parameters() ->> 'cancel_after')::interval, stream => 'cancel');
END $$;

CREATE FUNCTION track(p payments, INOUT s unpaid) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.cancel_timers();
    s := NULL;
END $$;

CREATE FUNCTION remind(INOUT s unpaid) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.emit(ROW(s.order_id, s.customer, flow.trigger_time()), stream => 'reminders');
END $$;

CREATE FUNCTION cancel(INOUT s unpaid) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.emit(ROW(s.order_id, flow.trigger_time()), stream => 'cancellations');
    s := NULL;
END $$;

SELECT flow.create_pipeline('unpaid_orders',
    parameters => '{"remind_after": "1 day", "cancel_after": "3 days"}');
SELECT flow.add_source('unpaid_orders', 'orders', from_table => 'orders',
    event_time => 'at', out_of_orderness => '1 min', idle_timeout => '5 min');
SELECT flow.add_source('unpaid_orders', 'payments', from_table => 'payments',
    event_time => 'at', out_of_orderness => '1 min', idle_timeout => '5 min');

-- With in_order, a payment comes after its order, and before a later deadline, however they arrive.
SELECT flow.add_computation('unpaid_orders', 'watch', inputs => '{orders, payments}',
    group_by => '{order_id}', in_order => true, state => 'unpaid', on_message => 'track',
    outputs => '{reminders, cancellations}');
SELECT flow.add_timer_stream('unpaid_orders', 'watch', 'remind', on_timer => 'remind');
SELECT flow.add_timer_stream('unpaid_orders', 'watch', 'cancel', on_timer => 'cancel');

SELECT flow.add_sink('unpaid_orders', 'reminders', to_table => 'reminders');
SELECT flow.add_sink('unpaid_orders', 'cancellations', to_table => 'cancellations');
