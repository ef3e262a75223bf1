-- Ranks the ten most viewed pages of every five minutes.

CREATE EXTENSION IF NOT EXISTS flow;

CREATE TABLE views (page text, at timestamptz);
CREATE TABLE top_pages (window_start timestamptz PRIMARY KEY, window_end timestamptz, pages text[], views bigint[]);

SELECT flow.create_pipeline('top_pages');
SELECT flow.add_source('top_pages', 'views', from_table => 'views',
    event_time => 'at', out_of_orderness => '10 s', idle_timeout => '1 min');

-- The first window counts, and keeps one number for each page.  The second ranks those.
SELECT flow.add_window('top_pages', 'page_views', input => 'views', group_by => '{page}',
    aggregates => 'count(*) AS n', size => '5 min');
SELECT flow.add_window('top_pages', 'top_pages', input => 'page_views', size => '5 min', aggregates => $$
    (array_agg(page ORDER BY n DESC, page))[1:10] AS pages, (array_agg(n ORDER BY n DESC))[1:10] AS views $$);
SELECT flow.add_sink('top_pages', 'top_pages', to_table => 'top_pages');
