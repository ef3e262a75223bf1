-- Second, on the flow server: groups the primary's clicks into visits.
--   psql -v primary='host=... dbname=...' -f flow_server.sql

CREATE EXTENSION IF NOT EXISTS flow;
\ir tables.sql

-- With no idle_timeout, a replication that lags or is down makes no row late.
SELECT flow.create_pipeline('visits');
SELECT flow.add_source('visits', 'clicks', from_table => 'clicks', event_time => 'at',
    out_of_orderness => '1 min');
SELECT flow.add_window('visits', 'visits', input => 'clicks', group_by => '{user_id}',
    aggregates => 'count(*) AS clicks', gap => '30 min');
SELECT flow.add_sink('visits', 'visits', to_table => 'visits');

CREATE PUBLICATION visits FOR TABLE visits;
CREATE SUBSCRIPTION clicks CONNECTION :'primary' PUBLICATION clicks;
\ir await_copy.sql
SELECT flow.start_pipeline('visits');
