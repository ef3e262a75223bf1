-- What src/window/aggregates.c makes of the exact variances.  They give what PostgreSQL's own would, to
-- the digit.  "lost" is 1 for a sample, and 0 for a population.

CREATE FUNCTION flow.variance_of(n bigint, total numeric, squares numeric, lost int) RETURNS numeric IMMUTABLE
    RETURN CASE WHEN n <= lost THEN NULL
                WHEN n * squares - total * total <= 0 THEN 0
                ELSE (n * squares - total * total) / (n::numeric * (n - lost)) END;

CREATE FUNCTION flow.root_of(variance numeric) RETURNS numeric IMMUTABLE
    RETURN coalesce(round(sqrt(round(variance, scale(variance) + 20)), scale(variance)), variance);

CREATE FUNCTION flow.deviation_of(n bigint, total numeric, squares numeric, lost int) RETURNS numeric IMMUTABLE
    RETURN flow.root_of(flow.variance_of(n, total, squares, lost));
