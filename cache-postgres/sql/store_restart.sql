-- Empties the store if its server may have gone back in time. A pod runs this on each new connection.
--
-- PostgreSQL does that by itself, since the table is unlogged. Aurora keeps such tables through a failover.

DO $restart$
DECLARE
    started_at constant text := extract(epoch FROM pg_postmaster_start_time());
    timeline text;
    noted text;
BEGIN

-- The second look is under a lock, so that only one session empties it.
FOR look IN 1..2 LOOP
    SELECT convert_from(bytes, 'SQL_ASCII') INTO noted FROM cache.store WHERE key = '#server';
    IF split_part(noted, ' ', 1) = started_at THEN
        RETURN;
    END IF;
    PERFORM pg_advisory_xact_lock(hashtext('cache.store'));
END LOOP;

-- If this is the same after a restart, and the row is still there, the restart was clean.
BEGIN
    SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8) INTO timeline FROM pg_class
    WHERE oid = 'cache.store'::regclass AND relpersistence = 'u' AND to_regproc('aurora_version') IS NULL;
EXCEPTION WHEN OTHERS THEN
    timeline := NULL;
END;
IF noted IS NOT NULL AND split_part(noted, ' ', 2) IS DISTINCT FROM timeline THEN
    DELETE FROM cache.store;
END IF;
DELETE FROM cache.store WHERE key = '#server';
INSERT INTO cache.store (key, token, expires_at, bytes)
VALUES ('#server', 0, 4611686018427387904, convert_to(concat(started_at, ' ', timeline), 'SQL_ASCII'));

END $restart$;
