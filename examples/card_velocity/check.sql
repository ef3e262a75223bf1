CALL flow.wait('card_velocity');

SELECT same_rows('TABLE alerts', $$
    SELECT * FROM (SELECT payment_id, card, count(*) OVER (PARTITION BY card ORDER BY at RANGE '10 min' PRECEDING)
                   FROM payments) counted
    WHERE count >= 5 $$);
SELECT same_rows('SELECT count(*) FROM cards', 'SELECT 0');
