-- On each server: sends its own clicks to a topic, and counts those of its share of the pages.
--   psql -v brokers=host:9092 -v topic=clicks -v partitions='[0, 2]' -f server.sql

CREATE EXTENSION IF NOT EXISTS flow_kafka CASCADE;
CREATE SERVER shuffle FOREIGN DATA WRAPPER flow_kafka OPTIONS (brokers :'brokers', topic :'topic');

CREATE TABLE clicks (user_id bigint, page text NOT NULL);
CREATE TABLE page_counts (page text PRIMARY KEY, clicks bigint DEFAULT 0);

CREATE FUNCTION count_click(c clicks, INOUT s page_counts) LANGUAGE sql
    RETURN ROW(s.page, s.clicks + 1)::page_counts;

SELECT flow.create_pipeline('kafka_shuffle');

-- The record's key picks the partition, so all clicks of a page meet on one server.
SELECT flow.add_source('kafka_shuffle', 'own_clicks', from_table => 'clicks');
SELECT flow.add_sink('kafka_shuffle', 'own_clicks', connector => 'kafka',
    options => '{"server": "shuffle", "key": "page"}');

SELECT flow.add_source('kafka_shuffle', 'shuffled', connector => 'kafka', row_type => 'clicks',
    options => jsonb_build_object('server', 'shuffle', 'partitions', :'partitions'::jsonb));
SELECT flow.add_computation('kafka_shuffle', 'count', inputs => '{shuffled}', group_by => '{page}',
    state => 'page_counts', on_message => 'count_click');

SELECT flow.start_pipeline('kafka_shuffle');
