-- Second, on each flow server: the pipeline of one server, unchanged, on a share of the orders.
--   psql -v shard=0 -v primary='host=... dbname=...' -f shard.sql

\ir ../customer_totals/pipeline.sql

\set name shard_ :shard
CREATE SUBSCRIPTION :name CONNECTION :'primary' PUBLICATION :name;
\ir ../dedicated_server/await_copy.sql
SELECT flow.start_pipeline('customer_totals');
