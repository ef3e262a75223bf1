-- Figures as flow.explain() and flow.graph() give them.

CREATE FUNCTION flow.show_span(span interval) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    seconds numeric := extract(epoch FROM span);
BEGIN
    RETURN CASE WHEN seconds < 1 THEN ceil(seconds * 1000) || ' ms'
                WHEN seconds < 120 THEN trim_scale(round(seconds, 1)) || ' s'
                WHEN seconds < 7200 THEN round(seconds / 60) || ' min'
                WHEN seconds < 172800 THEN trim_scale(round(seconds / 3600, 1)) || ' h'
                ELSE round(seconds / 86400) || ' days' END;
END $$;

CREATE FUNCTION flow.show_count(count bigint, noun text) RETURNS text STABLE
    RETURN count::text || ' ' || noun || CASE count WHEN 1 THEN '' ELSE 's' END;

CREATE FUNCTION flow.show_when(at timestamptz, said timestamptz) RETURNS text STABLE
    RETURN CASE at WHEN said THEN 'then' ELSE 'at ' || at::text END;

CREATE FUNCTION flow.shorten(words text) RETURNS text IMMUTABLE
    RETURN CASE WHEN length(words) > 200 THEN left(words, 200) || '...' ELSE words END;

CREATE FUNCTION flow.show_rate(rate numeric) RETURNS text STABLE
    RETURN concat(CASE WHEN rate >= 100 THEN round(rate) ELSE trim_scale(coalesce(rate, 0)) END, '/s');

CREATE FUNCTION flow.show_backlog(backlog bigint, lag interval) RETURNS text STABLE
    RETURN concat('backlog ', coalesce(backlog, 0), ', lag ', flow.show_span(coalesce(lag, '0')));

CREATE FUNCTION flow.show_watermark(watermark timestamptz) RETURNS text STABLE
    RETURN 'watermark ' || date_trunc('second', nullif(nullif(watermark, '-infinity'), 'infinity'))::text;
