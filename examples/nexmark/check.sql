CALL flow.wait('nexmark');

SELECT same_rows('TABLE local_items', $$
    SELECT name, city, state, a.id FROM auction a JOIN person p ON p.id = a.seller
    WHERE category = 10 AND state IN ('OR', 'ID', 'CA') $$);

SELECT same_rows('SELECT window_end, auction, score FROM hot_items, unnest(hottest)', $$
    SELECT ends, auction, bids
    FROM (SELECT ends, auction, count(*) AS bids, rank() OVER (PARTITION BY ends ORDER BY count(*) DESC)
          FROM bid, date_bin('2 s', at, '1970-01-01Z') pane, generate_series(pane + '2 s', pane + '10 s', '2 s') ends
          GROUP BY ends, auction) ranked
    WHERE rank = 1 $$);

SELECT same_rows('SELECT window_start, b.* FROM highest_bids, unnest(bids) b', $$
    SELECT starts, price, auction, bidder
    FROM (SELECT *, rank() OVER (PARTITION BY starts ORDER BY price DESC)
          FROM bid, date_bin('10 s', at, '1970-01-01Z') starts) ranked
    WHERE rank = 1 $$);

SELECT same_rows('TABLE new_sellers', $$
    SELECT id, name, starts FROM person p, date_bin('10 s', at, '1970-01-01Z') starts
    WHERE EXISTS (SELECT FROM auction WHERE seller = p.id AND at >= starts AND at < starts + '10 s') $$);

SELECT same_rows('TABLE user_sessions', $$
    SELECT bidder, min(at), max(at) + '10 s', count(*)
    FROM (SELECT *, count(*) FILTER (WHERE pause >= '10 s') OVER (PARTITION BY bidder ORDER BY at) AS session
          FROM (SELECT *, at - lag(at) OVER (PARTITION BY bidder ORDER BY at) AS pause FROM bid) b) b
    GROUP BY bidder, session $$);
