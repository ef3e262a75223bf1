-- First, on the application's server: splits the orders by customer.
--   psql -v shards=3 -f primary.sql

-- No shard would get a row whose key is NULL.
CREATE TABLE IF NOT EXISTS orders (
    order_id int PRIMARY KEY, customer int NOT NULL, amount numeric NOT NULL, status text DEFAULT 'open');

-- A filter needs the old row's customer, and a row that moves needs all its values.
ALTER TABLE orders REPLICA IDENTITY FULL;

SELECT format('CREATE PUBLICATION shard_%s FOR TABLE orders WHERE (abs(customer %% %s) = %1$s)', n, :shards)
FROM generate_series(0, :shards - 1) n \gexec
