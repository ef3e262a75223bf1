CALL flow.wait('multiplexer');
CALL await('NOT EXISTS (TABLE scans)');

-- Every row gets the new payload once.  Some rows at the start of key 1 got the old one too.
SELECT same_rows('TABLE deliveries', $$
    SELECT *, 'new' FROM subscribers
    UNION ALL
    SELECT *, 'old' FROM subscribers
    WHERE key = 1 AND secondary_key <= (SELECT count(*) FROM deliveries WHERE payload = 'old') $$);
