-- The tables and handlers that every generated pipeline is made of.
--
-- A stage's parameters say what it does.  Interpreter.pm does the same in Perl, in
-- functions of the same names.

CREATE TYPE message AS (label text, k int, v int, at timestamptz, pad text);
CREATE TYPE state AS (key int, calls int, total int, windows jsonb, pad text);

-- Every call of a handler.  "n" gives the order.
CREATE TABLE calls (n bigserial, stage text, line text);

CREATE FUNCTION t(seconds int) RETURNS timestamptz IMMUTABLE RETURN to_timestamp(1600000000 + seconds);
CREATE FUNCTION seconds(at timestamptz) RETURNS float8 STABLE RETURN date_part('epoch', at) - 1600000000;
CREATE FUNCTION key_of(key jsonb) RETURNS text IMMUTABLE
    RETURN coalesce(jsonb_path_query_first(key, '$.*')::text, '-');

CREATE FUNCTION send(p jsonb, m message, input text, i int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    output jsonb;
    child message := m;
BEGIN
    FOR place IN 0 .. jsonb_array_length(p -> 'outputs') - 1 LOOP
        output := p -> 'outputs' -> place;
        CONTINUE WHEN output ->> 'only_from' <> input;
        FOR copy IN 1 .. (output -> 'copies' -> (m.v % 4))::int LOOP
            child.label := format('%s/%s.%s', m.label, input, copy);
            child.k := m.k + (m.v + copy) % (output -> 'scatter')::int;
            child.v := (m.v * 7 + copy + place) % 997;
            child.at := m.at + (output -> 'shift')::int * (child.v % 2) * interval '1 s';
            PERFORM flow.emit(child, output ->> 'stream', distribute => child.v % 13 > 0,
                              event_time => CASE WHEN child.at <> m.at AND NOT p ? 'is_source' THEN child.at END,
                              id_suffix => CASE WHEN child.v % 5 = 0 THEN format('%s-%s', place, copy) END,
                              parents => CASE WHEN i % 2 = 0 THEN ARRAY[i] END,
                              index => CASE WHEN i % 2 = 1 THEN i END);
        END LOOP;
    END LOOP;
END $$;

CREATE FUNCTION change_timers(p jsonb, choice int, now int, i int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    stream text := CASE WHEN p ? 'delay' AND choice % 2 = 0 THEN 'delayed' ELSE 'timers' END;
    at timestamptz := t(now + 1 + choice % 23);
    event_time timestamptz := CASE WHEN p ? 'own_time' THEN t(now) END;
BEGIN
    IF choice % 5 < 2 THEN
        PERFORM flow.add_timer(at, stream, event_time, i);
    ELSIF choice % 5 < 4 THEN
        PERFORM flow.set_timer(at, stream, event_time, i);
    ELSE
        PERFORM flow.cancel_timers(stream, index => i);
    END IF;
END $$;

-- "i" is the index in a batch, or NULL.
CREATE FUNCTION on_message(m message, s state, i int) RETURNS state LANGUAGE plpgsql AS $$
DECLARE
    p jsonb := flow.parameters();
    logic text := p ->> 'logic';
    now int := seconds(m.at);
    window_end int := now - now % 10 + 10;
BEGIN
    INSERT INTO calls (stage, line)
    VALUES (p ->> 'name', concat_ws(' ', key_of(flow.key(i)), m.label, flow.message_id(i), m.k, m.v, length(m.pad),
                                    CASE WHEN p ? 'is_source' THEN now ELSE seconds(flow.event_time(i)) END,
                                    CASE WHEN flow.is_late(i) THEN 'late' END,
                                    CASE WHEN logic = 'trail' THEN 'total=' || s.total END,
                                    CASE WHEN p ? 'sees_watermark' THEN 'watermark=' || seconds(flow.watermark()) END));

    s.calls := s.calls + 1;
    s.pad := m.pad;
    IF logic = 'trail' THEN
        s.total := (s.total * 31 + m.v) % 10007;
        m.v := s.total;
    ELSE
        s.total := s.total + m.v;
    END IF;
    PERFORM send(p, m, flow.stream_id(i), i);

    IF p ? 'timers' AND logic = 'trail' AND (p ? 'overdue' OR NOT flow.is_late(i)) THEN
        PERFORM change_timers(p, s.total, now, i);
    ELSIF p ? 'timers' AND NOT flow.is_late(i) THEN
        s.windows[window_end::text] := coalesce(s.windows[window_end::text]::int, 0) + m.v;
        PERFORM flow.add_timer(t(window_end), event_time => CASE WHEN p ? 'own_time' THEN m.at END, index => i);
    END IF;
    RETURN CASE WHEN logic <> 'trail' OR s.total % 7 > 0 THEN s END;
END $$;

CREATE FUNCTION on_timer(s state, i int) RETURNS state LANGUAGE plpgsql AS $$
DECLARE
    p jsonb := flow.parameters();
    logic text := p ->> 'logic';
    now int := seconds(flow.trigger_time(i));
    m message := ROW(format('%s@%s@%s', p ->> 'name', key_of(flow.key(i)), now), s.key, 0, flow.event_time(i), '');
BEGIN
    s.calls := s.calls + 1;
    IF logic = 'trail' THEN
        s.total := (s.total * 31 + now) % 10007;
        m.v := s.total;
    ELSE
        m.v := s.windows[now::text];
        s.windows := s.windows - now::text;
    END IF;

    INSERT INTO calls (stage, line)
    VALUES (p ->> 'name', concat_ws(' ', key_of(flow.key(i)), m.label, flow.message_id(i), m.v, seconds(m.at),
                                    CASE WHEN flow.is_late(i) THEN 'late' END));
    PERFORM send(p, m, flow.stream_id(i), i);
    IF p ? 'chains' AND s.total % 3 = 0 THEN
        PERFORM change_timers(p, s.total, now, i);
    END IF;
    RETURN CASE WHEN logic <> 'trail' OR s.total % 7 > 0 THEN s END;
END $$;

-- The functions above, in each signature, for each type of input and each state table.
DO $do$
DECLARE
    input text;
    state text;
BEGIN
    CREATE TABLE a OF message (PRIMARY KEY (label));
    CREATE TABLE b OF message (PRIMARY KEY (label));

    FOREACH input IN ARRAY '{message, a, b}'::text[] LOOP
        EXECUTE format($sql$
            CREATE FUNCTION split(m %1$s) RETURNS SETOF message LANGUAGE sql AS $$
                SELECT m.label || '/' || copy::text, m.k + copy, m.v + copy, m.at, m.pad
                FROM generate_series(1, m.v %% 3) copy
            $$;
            CREATE FUNCTION per_message(m %1$s) RETURNS void LANGUAGE plpgsql AS $$
            BEGIN
                PERFORM on_message(m, NULL, NULL);
            END $$;
            CREATE FUNCTION per_batch(ms %1$s[]) RETURNS void LANGUAGE plpgsql AS $$
            BEGIN
                PERFORM on_message(ms[i], NULL, i) FROM generate_subscripts(ms, 1) i;
            END $$$sql$, input);
    END LOOP;

    FOR n IN 1 .. 12 LOOP
        state := 'state_' || n;
        EXECUTE format($sql$
            CREATE TABLE sink_%2$s (n bigserial, LIKE message);
            CREATE TABLE %1$s OF state (key PRIMARY KEY DEFAULT 0, calls DEFAULT 0, total DEFAULT 0, windows DEFAULT '{}');

            CREATE FUNCTION keep(s %1$s, i int) RETURNS void LANGUAGE plpgsql AS $$
            BEGIN
                PERFORM CASE WHEN s IS NULL THEN flow.clear_state(i) ELSE flow.set_state(s) END;
            END $$;
            CREATE FUNCTION per_timer_%1$s(INOUT s %1$s) LANGUAGE plpgsql AS $$
            BEGIN
                s := on_timer(s, NULL);
            END $$;
            CREATE FUNCTION per_timers_%1$s(ss %1$s[]) RETURNS void LANGUAGE plpgsql AS $$
            DECLARE
                s %1$s;
            BEGIN
                FOR i IN 1 .. cardinality(ss) LOOP
                    s := on_timer(ss[i], i);
                    PERFORM keep(s, i);
                END LOOP;
            END $$$sql$, state, n);

        FOREACH input IN ARRAY '{message, a, b}'::text[] LOOP
            EXECUTE format($sql$
                CREATE FUNCTION per_message_%1$s(m %2$s, INOUT s %1$s) LANGUAGE plpgsql AS $$
                BEGIN
                    s := on_message(m, s, NULL);
                END $$;
                CREATE FUNCTION per_key_%1$s(ms %2$s[], INOUT s %1$s) LANGUAGE plpgsql AS $$
                DECLARE
                    fresh state := ROW(s.key, 0, 0, '{}', NULL);
                BEGIN
                    FOR i IN 1 .. cardinality(ms) LOOP
                        s := on_message(ms[i], CASE WHEN s IS NULL THEN fresh ELSE s END, i);
                    END LOOP;
                END $$;
                CREATE FUNCTION per_batch_%1$s(ms %2$s[]) RETURNS void LANGUAGE plpgsql AS $$
                DECLARE
                    s %1$s;
                BEGIN
                    FOR i IN 1 .. cardinality(ms) LOOP
                        s := on_message(ms[i], flow.get_state(s, i), i);
                        PERFORM keep(s, i);
                    END LOOP;
                END $$$sql$, state, input);
        END LOOP;
    END LOOP;
END $do$;

-- All that a run has left, as lines under headings.  The tables are those of its states and sinks.
CREATE FUNCTION outcome(states text[], sinks text[]) RETURNS TABLE (heading text, line text) LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY SELECT 'calls of ' || c.stage, c.line FROM calls c ORDER BY c.n;
    RETURN QUERY SELECT 'dead letters of ' || computation, concat_ws(' ', key_of(key), message ->> 'label', message_id)
                 FROM flow.dead_letters;
    RETURN QUERY SELECT 'timers of ' || computation,
                        concat_ws(' ', key_of(key), stream, seconds(trigger_time), seconds(event_time))
                 FROM flow.timers;
    RETURN QUERY SELECT 'watermark of ' || computation, seconds(min(watermark))::text
                 FROM flow.partitions WHERE computation NOT IN ('a', 'b') GROUP BY computation;

    FOREACH heading IN ARRAY states LOOP
        RETURN QUERY EXECUTE format($sql$
            SELECT %1$L, concat_ws(' ', key, calls, total,
                                   (SELECT string_agg(w.key || '=' || w.value, ' ' ORDER BY w.key COLLATE "C")
                                    FROM jsonb_each_text(windows) w))
            FROM %1$I$sql$, heading);
    END LOOP;
    FOREACH heading IN ARRAY sinks LOOP
        RETURN QUERY EXECUTE format(
            $sql$SELECT %1$L, concat_ws(' ', label, k, v, length(pad), seconds(at)) FROM %1$I ORDER BY n$sql$, heading);
    END LOOP;
END $$;
