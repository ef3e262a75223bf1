-- flow.configure() lays settings over the definition.
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS flow;
CREATE SCHEMA app;
SET search_path = app;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only

CREATE TABLE numbers (n int);
CREATE TABLE results (n int, parameters jsonb);
CREATE FUNCTION label(m numbers) RETURNS results LANGUAGE plpgsql AS $$
BEGIN
    RETURN ROW(m.n, flow.parameters());
END $$;
CREATE PROCEDURE define(partitions int DEFAULT 2) LANGUAGE sql AS $$
    SELECT flow.create_pipeline('p', parameters => '{"a": 1, "b": 1}'),
           flow.add_throttler('p', 'gentle', rate => 1000),
           flow.add_source('p', 'numbers', from_table => 'numbers'),
           flow.add_computation('p', 'label', '{numbers}', '{n}', '{results}', on_message => 'label',
                                partitions => partitions, parameters => '{"c": 1, "d": 1}'),
           flow.add_sink('p', 'results', to_table => 'results')
$$;
CREATE FUNCTION send(VARIADIC ns int[]) RETURNS SETOF results LANGUAGE sql AS $$
    DELETE FROM results;
    INSERT INTO numbers SELECT unnest(ns);
    SELECT flow.run_pipeline('p');
    SELECT * FROM results ORDER BY n;
$$;
CREATE VIEW settings AS SELECT s -> 'settings' AS pipeline, s -> 'part_settings' AS parts FROM flow.get_spec('p') s;
CREATE VIEW sizes AS SELECT workers, partitions FROM flow.pipelines JOIN flow.computations USING (pipeline);
CALL define();

-- Parameters are laid over those of the definition, and a computation's over the pipeline's.
SELECT flow.configure('p', '{"parameters": {"b": 2, "c": 2}}'), flow.configure('p', '{"parameters": {"d": 3}}', 'label');
SELECT * FROM send(1);

-- A null takes a setting away.
SELECT flow.configure('p', '{"parameters": null}'), flow.configure('p', '{"parameters": null}', 'label');
SELECT * FROM send(1);
TABLE settings;

-- Conditions
SELECT flow.configure('p', '{"skip_if": "n = 1"}', 'numbers'), flow.configure('p', '{"skip_if": "n = 2"}', 'label');
SELECT n FROM send(1, 2, 3);
SELECT flow.configure('p', '{"skip_if": null}', name) FROM unnest('{numbers, label}'::text[]) name;
SELECT n FROM send(1, 2, 3);

-- Sizes are stored in kB, and durations in ms.
SELECT flow.configure('p', '{"workers": 3, "cache_size": "1MB", "max_epoch_duration": "2 s"}'),
       flow.configure('p', '{"partitions": 5, "max_rows_per_epoch": 10}', 'label'),
       flow.configure('p', '{"rate": 0.5, "burst": 2}', 'gentle');
TABLE settings;
SELECT n FROM send(1);
TABLE sizes;

-- Settings outlast the same definition and a round trip, but not a change to their own field.
SELECT flow.get_spec('p') AS spec \gset
CALL define();
SELECT flow.set_spec('p', flow.get_spec('p'));
SELECT flow.get_spec('p') = :'spec';
CALL define(partitions => 4);
SELECT n FROM send(1);
TABLE sizes;
SELECT parts -> 'label' FROM settings;

-- Mistakes
SELECT flow.get_spec('p') AS spec \gset
SELECT flow.configure('p', NULL);
SELECT flow.configure('p', '{"partitions": 2}');
SELECT flow.configure('p', '{"workers": 33}');
SELECT flow.configure('p', '{"parameters": [1]}');
SELECT flow.configure('p', '{"cache_size": "big"}');
SELECT flow.configure('p', '{"cache_size": -1}');
SELECT flow.configure('p', '{"max_epoch_duration": "soon"}');
SELECT flow.configure('p', '{"max_rows_per_epoch": 1.5}');
SELECT flow.configure('p', '{"partitions": 2}', 'nobody');
SELECT flow.configure('p', '{"partitions": 2}', 'numbers');
SELECT flow.configure('p', '{"partitions": 257}', 'label');
SELECT flow.configure('p', '{"skip_if": true}', 'label');
SELECT flow.configure('p', '{"skip_if": "m > 1"}', 'label');
SELECT flow.configure('p', '{"skip_if": "n"}', 'numbers');
SELECT flow.configure('p', '{"rate": 0}', 'gentle');
SELECT flow.configure('p', '{"burst": 0.5}', 'gentle');
SELECT flow.get_spec('p') = :'spec';

SELECT flow.drop_pipeline('p');

DROP SCHEMA app CASCADE;
