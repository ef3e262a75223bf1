-- What is refused in a source or sink with a connector, and who may use an endpoint.  Nothing connects.
\ir setup.psql
CREATE EXTENSION flow_kafka;
CREATE EXTENSION flow_http;

CREATE TABLE e (id int, body text);
CREATE SERVER broker FOREIGN DATA WRAPPER flow_kafka OPTIONS (brokers '127.0.0.1:1');
CREATE SERVER one_topic FOREIGN DATA WRAPPER flow_kafka OPTIONS (brokers '127.0.0.1:1', topic 't');
CREATE SERVER hook FOREIGN DATA WRAPPER flow_http OPTIONS (url 'http://127.0.0.1:1/hook');

CREATE FUNCTION source(options jsonb, more text = '') RETURNS text RETURN format(
    $$ SELECT flow.add_source('p', 'e', connector => 'kafka', options => %L %s) $$,
    '{"server": "broker", "topic": "t"}' || options, more);
CREATE FUNCTION sink(connector text, options jsonb, more text = '') RETURNS text RETURN format(
    $$ SELECT flow.add_source('p', 'e', from_table => 'e'), flow.add_sink('p', 'e', connector => %L, options => %L %s) $$,
    connector, options, more);
CREATE FUNCTION webhook(options jsonb, more text = '') RETURNS text
    RETURN sink('http', '{"server": "hook"}' || options, more);
SAVEPOINT fixture;

SELECT throws_matching(command, pattern, pattern) FROM (VALUES
    (source('{"topic": null}'), 'option "topic" is missing'),
    (source('{"topic": "^all.*"}'), 'option "topic" is missing or invalid'),
    (source('{"topics": "t"}'), 'no option "topics"'),
    (source('{"key": "id"}'), 'no option "key"'),
    (source('{"server": null}'), 'option "brokers" is missing'),
    (source('{"server": "hook"}'), 'not one of connector "kafka"'),
    (source('{"server": "none"}'), 'server "none" does not exist'),
    (source('{"server": "one_topic"}'), 'has fixed option "topic"'),
    (source('{"password": "x"}'), 'is a secret'),
    (source('{"security_protocol": "tls"}'), 'option "security_protocol"'),
    (source('{"format": "avro"}'), 'option "format"'),
    (source('{"format": "raw"}'), 'no column of its row type'),
    (source('{"start": "yesterday"}'), 'option "start"'),
    (source('{"partitions": [-1]}'), 'option "partitions"'),
    (source('{"partitions": []}'), 'option "partitions"'),
    (source('{"columns": {"id": "key"}}'), 'must map parts'),
    (source('{"columns": {"key": "di"}}'), 'no column of the stream'),
    (source('{"columns": {"key": "id", "offset": "id"}}'), 'twice'),
    (source('{}', ', backfill => false'), 'are for tables'),
    (source('{}', ', from_table => ''e'''), 'connector'),
    (source('{}', ', changes => true'), 'changes'),
    (sink('mqtt', '{}'), 'connector "mqtt" is not installed'),
    (sink('http', '[]'), 'must be a JSON object'),
    (sink('http', '{"url": "file:///etc/passwd"}'), 'option "url"'),
    (sink('http', '{"url": "http://me:secret@127.0.0.1:1/"}'), 'option "url"'),
    (sink('kafka', '{"server": "one_topic", "value": "none"}'), 'no column of the stream'),
    (webhook('{"headers": "X-A: b\nHost: c"}'), 'option "headers"'),
    (webhook('{"headers": "Authorization: x"}'), 'option "headers"'),
    (webhook('{"key": ["id", "none"]}'), 'no column of the stream'),
    (webhook('{"batch": 0}'), 'option "batch"'),
    (webhook('{"concurrency": 65}'), 'option "concurrency"'),
    (webhook('{"timeout": 5}'), 'option "timeout"'),
    (webhook('{}', ', mode => ''upsert'''), 'only appends'),
    (webhook('{}', ', to_table => ''e'''), 'to_table'),
    ($$ SELECT flow.add_source('p', 'e', connector => 'http', options => '{"server": "hook"}') $$, 'has no source'),
    ($$ ALTER SERVER broker OPTIONS (ADD password 'x') $$, 'is a secret'),
    ($$ CREATE USER MAPPING FOR PUBLIC SERVER hook OPTIONS (url 'http://127.0.0.1:2/') $$, 'no option "url"')
) cases (command, pattern);

CREATE USER MAPPING FOR PUBLIC SERVER hook OPTIONS (secret_path '/../admin');
SELECT throws_matching(webhook('{}'), 'option "secret_path"', 'a mapping cannot lead above the URL');

ROLLBACK TO fixture;
SELECT lives_ok(webhook('{}'));
INSERT INTO e VALUES (1), (2);
SELECT run();
SELECT is(rows_of('SELECT sink, sent, backlog FROM flow.outboxes'), '(e_to_http,0,2)', 'run_pipeline only fills the outbox');
SELECT flow.reset_pipeline('p', false);
SELECT is(rows_of('SELECT backlog FROM flow.outboxes WHERE backlog > 0'), '', 'which a reset drops');

ROLLBACK TO fixture;
CREATE ROLE regress_flow_sender LOGIN;
GRANT USAGE ON SCHEMA flow TO regress_flow_sender;
GRANT ALL ON e TO regress_flow_sender;
GRANT USAGE ON FOREIGN SERVER one_topic TO regress_flow_sender;
SELECT flow.drop_pipeline('p');
SET LOCAL ROLE regress_flow_sender;
SELECT flow.create_pipeline('p');
SELECT throws_ok(command, '42501', NULL, 'an ordinary role cannot ' || what) FROM (VALUES
    (webhook('{}'), 'use a server that it was not granted'),
    (sink('http', '{"url": "http://127.0.0.1:1/"}'), 'give a URL'),
    (sink('kafka', '{"brokers": "127.0.0.1:1", "topic": "t"}'), 'give brokers'),
    (sink('kafka', '{"server": "one_topic", "ca_file": "/etc/passwd"}'), 'name a file'),
    ($$ CREATE SERVER own FOREIGN DATA WRAPPER flow_http OPTIONS (url 'http://127.0.0.1:1/') $$, 'make a server')
) cases (command, what);
SELECT lives_ok(sink('kafka', '{"server": "one_topic"}'), 'but it can use one that it was');

SELECT * FROM finish();
ROLLBACK;
