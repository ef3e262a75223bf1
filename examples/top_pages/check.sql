CALL flow.wait('top_pages');

SELECT same_rows('SELECT window_start, r.* FROM top_pages, unnest(pages, views) WITH ORDINALITY r', $$
    SELECT * FROM (SELECT starts, page, count(*), row_number() OVER (PARTITION BY starts ORDER BY count(*) DESC, page)
                   FROM views, date_bin('5 min', at, '2025-01-01Z') starts GROUP BY starts, page) ranked
    WHERE row_number <= 10 $$);
