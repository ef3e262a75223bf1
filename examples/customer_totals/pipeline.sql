-- Keeps each customer's total of orders, which are updated, moved to other customers and deleted.

CREATE EXTENSION IF NOT EXISTS flow;

CREATE TABLE orders (order_id int PRIMARY KEY, customer int, amount numeric NOT NULL, status text DEFAULT 'open');
CREATE TABLE totals (customer int PRIMARY KEY, orders int DEFAULT 0, amount numeric DEFAULT 0);

-- An order that gets another customer comes as a delete for the one, and an insert for the other.
CREATE FUNCTION follow_order(o orders, INOUT s totals) LANGUAGE plpgsql AS $$
BEGIN
    CASE flow.operation()
    WHEN 'insert' THEN s := (s.customer, s.orders + 1, s.amount + o.amount);
    WHEN 'delete' THEN s := (s.customer, s.orders - 1, s.amount - o.amount);
    ELSE s.amount := s.amount + o.amount - (flow.old_row(NULL::orders)).amount;
    END CASE;
    IF s.orders = 0 THEN
        s := NULL;
    END IF;
END $$;

SELECT flow.create_pipeline('customer_totals');

-- An order that is cancelled comes as a delete too.
SELECT flow.add_source('customer_totals', 'orders', from_table => 'orders', changes => true,
    skip_if => $$status = 'cancelled'$$);
SELECT flow.add_computation('customer_totals', 'total', inputs => '{orders}', group_by => '{customer}',
    state => 'totals', on_message => 'follow_order');
