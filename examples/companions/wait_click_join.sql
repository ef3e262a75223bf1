-- Joins each hit with the show and the click that follow it within a time limit.  Companions run "join".

CREATE EXTENSION IF NOT EXISTS flow;

CREATE TABLE hits (hit_id text, hit_time timestamptz, hit_payload text);
CREATE TABLE actions (hit_id text, hit_time timestamptz, is_click boolean, action_time timestamptz);
CREATE TABLE open_hits (
    hit_id text, hit_time timestamptz, hit_payload text, show_time timestamptz, click_time timestamptz,
    PRIMARY KEY (hit_id, hit_time));
CREATE TABLE joined_actions (LIKE open_hits, is_click boolean);

SELECT flow.create_pipeline('wait_click_join', parameters => '{"wait_seconds": 10}');
SELECT flow.add_source('wait_click_join', 'hits', from_table => 'hits',
    event_time => 'hit_time', out_of_orderness => '10 s');
SELECT flow.add_source('wait_click_join', 'actions', from_table => 'actions',
    event_time => 'action_time', out_of_orderness => '10 s', max_drift => '1 hour');
SELECT flow.add_computation('wait_click_join', 'join', inputs => '{hits, actions}',
    group_by => '{hit_id, hit_time}', partitions => 5, state => 'open_hits', companion => true,
    outputs => '{joined_actions}');
SELECT flow.add_sink('wait_click_join', 'joined_actions', to_table => 'joined_actions');
