-- Makes up yesterday's clicks, and shows the sessions that come of them.

-- A few users visit for up to 20 minutes each.  Their clicks arrive in no order.
CREATE FUNCTION click_for_an_hour(hour int) RETURNS bigint LANGUAGE sql AS $$
    WITH visits AS MATERIALIZED (
        SELECT 1 + floor(random() * 9) AS user_id,
               2 + floor(random() * 20)::int AS clicks,
               current_date - 1 + (hour * 60 + random() * 40) * interval '1 min' AS began
        FROM generate_series(1, 3)
    ), inserted AS (
        INSERT INTO clicks
        SELECT user_id, '/page/' || page, began + random() * interval '20 min'
        FROM visits, generate_series(1, clicks) AS page
        RETURNING 1
    )
    SELECT count(*) FROM inserted
$$;

CREATE TABLE shown (LIKE sessions);

CREATE FUNCTION new_sessions() RETURNS SETOF text LANGUAGE sql AS $$
    WITH fresh AS (INSERT INTO shown TABLE sessions EXCEPT ALL TABLE shown RETURNING *)
    SELECT format('         session of user %s: %s to %s, %2s clicks',
                  user_id, to_char(started, 'HH24:MI'), to_char(ended, 'HH24:MI'), clicks)
    FROM fresh
    ORDER BY ended
$$;
