-- What companions call: docs/companion-protocol.md describes these.

CREATE FUNCTION flow.attach(p text, computation text, timers boolean DEFAULT true) RETURNS jsonb
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_attach';
CREATE PROCEDURE flow.await_work(timeout interval DEFAULT NULL)
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_await_work';

CREATE FUNCTION flow.fetch() RETURNS TABLE (streams int[], keys int[], states boolean[], layout jsonb)
    ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME', 'flow_fetch';
CREATE FUNCTION flow.fetch_messages(stream text, name text, type anynonarray, old boolean DEFAULT false)
    RETURNS anyarray LANGUAGE c AS 'MODULE_PATHNAME', 'flow_fetch_messages';
CREATE FUNCTION flow.fetch_keys(place int, type anynonarray)
    RETURNS anyarray LANGUAGE c AS 'MODULE_PATHNAME', 'flow_fetch_keys';
CREATE FUNCTION flow.fetch_states(name text, type anynonarray, defaults boolean DEFAULT false)
    RETURNS anyarray LANGUAGE c AS 'MODULE_PATHNAME', 'flow_fetch_states';
CREATE FUNCTION flow.fetch_items(fact text, type anynonarray, stream text DEFAULT NULL)
    RETURNS anyarray LANGUAGE c AS 'MODULE_PATHNAME', 'flow_fetch_items';

CREATE FUNCTION flow.apply_state(name text, "values" anyarray) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_apply_column';
CREATE FUNCTION flow.apply_output(stream text, name text, "values" anyarray) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'flow_apply_column';

-- The arguments are in the order of FlowAnswerPart.
CREATE FUNCTION flow.apply(
    cleared int[] DEFAULT NULL, changed int[] DEFAULT NULL,
    outputs int[] DEFAULT NULL, parents int[] DEFAULT NULL, parent_counts int[] DEFAULT NULL,
    event_times timestamptz[] DEFAULT NULL, distribute boolean[] DEFAULT NULL, id_suffixes text[] DEFAULT NULL,
    timer_items int[] DEFAULT NULL, timer_actions text[] DEFAULT NULL, timer_times timestamptz[] DEFAULT NULL,
    timer_streams text[] DEFAULT NULL, timer_event_times timestamptz[] DEFAULT NULL,
    deferred int[] DEFAULT NULL,
    failed int[] DEFAULT NULL, errors text[] DEFAULT NULL, sqlstates text[] DEFAULT NULL,
    set_aside boolean[] DEFAULT NULL)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'flow_apply';
