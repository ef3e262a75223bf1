-- Waits until the subscriptions have copied their tables, so that a backfill finds the old rows.

DO $$
BEGIN
    WHILE EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate <> 'r') LOOP
        PERFORM pg_sleep(0.1);
        COMMIT;
    END LOOP;
END $$;
