-- Bills each customer's usage by calendar month, although clients send some events twice.

CREATE EXTENSION IF NOT EXISTS flow;

CREATE TABLE usage (event_id uuid, customer int, units numeric, at timestamptz);
CREATE TABLE monthly_usage (
    customer int, window_start timestamptz, window_end timestamptz, events bigint, units numeric,
    PRIMARY KEY (customer, window_start));

SELECT flow.create_pipeline('usage_metering');
SELECT flow.add_source('usage_metering', 'usage', from_table => 'usage',
    event_time => 'at', out_of_orderness => '1 min', dedup_by => '{event_id}', dedup_window => '7 days');

-- The table has the month's total so far.  That is final three days after the month's end.
SELECT flow.add_window('usage_metering', 'monthly_usage', input => 'usage', group_by => '{customer}',
    aggregates => 'count(*) AS events, sum(units) AS units',
    size => '1 month', time_zone => 'America/New_York', allowed_lateness => '3 days', early => true);
SELECT flow.add_sink('usage_metering', 'monthly_usage', to_table => 'monthly_usage', mode => 'upsert');
