-- Last, once for each shard, on any server that is to read the totals as one table.
--   psql -v shards=3 -v shard=0 -v host=... -v port=5432 -v dbname=... -f reader.sql

CREATE EXTENSION IF NOT EXISTS postgres_fdw;
CREATE TABLE IF NOT EXISTS all_totals (customer int, orders int, amount numeric)
    PARTITION BY LIST (abs(customer % :shards));

-- async_capable lets a query read all shards at once.
\set name shard_ :shard
CREATE SERVER :name FOREIGN DATA WRAPPER postgres_fdw
    OPTIONS (host :'host', port :'port', dbname :'dbname', connect_timeout '5', async_capable 'true',
             fetch_size '10000', updatable 'false');

-- Add OPTIONS (user '...', password '...') as the shard requires.
CREATE USER MAPPING FOR CURRENT_USER SERVER :name;
CREATE FOREIGN TABLE :name PARTITION OF all_totals FOR VALUES IN (:shard)
    SERVER :name OPTIONS (table_name 'totals');
