-- Fails unless the pipeline's sessions are those that a query over all the clicks finds.

CREATE VIEW expected AS
WITH marked AS (
    SELECT user_id, at, at - lag(at) OVER (PARTITION BY user_id ORDER BY at) >= '30 min' AS after_gap
    FROM clicks
), numbered AS (
    SELECT user_id, at, count(*) FILTER (WHERE after_gap) OVER (PARTITION BY user_id ORDER BY at) AS session
    FROM marked
)
SELECT user_id, min(at) AS started, max(at) AS ended, count(*) AS clicks
FROM numbered
GROUP BY user_id, session;

DO $$
BEGIN
    IF EXISTS ((TABLE sessions EXCEPT ALL TABLE expected) UNION ALL (TABLE expected EXCEPT ALL TABLE sessions)) THEN
        RAISE 'the pipeline and plain SQL found different sessions';
    END IF;
END $$;

SELECT format('%s clicks by %s users made %s sessions, the same as plain SQL finds.',
              sum(clicks), count(DISTINCT user_id), count(*))
FROM sessions;
