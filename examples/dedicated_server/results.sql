-- Last, on the primary, if it wants the results.  The flow server then needs wal_level = logical too.
--   psql -v flow_server='host=... dbname=...' -f results.sql

CREATE SUBSCRIPTION visits CONNECTION :'flow_server' PUBLICATION visits;
