-- The store in format 1. Once released, this is never edited.

DO $install$
DECLARE
    label constant text := 'cache-postgres store, format 1';
    found_label text;
BEGIN

FOR look IN 1..2 LOOP
    SELECT description INTO found_label
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    LEFT JOIN pg_description ON (objoid, classoid, objsubid) = (pg_class.oid, 'pg_class'::regclass, 0)
    WHERE nspname = 'cache' AND relname = 'store';
    IF found_label = label THEN
        RETURN;
    ELSIF found_label LIKE 'cache-postgres store, format %' THEN
        RAISE EXCEPTION 'the table cache.store is from a later release (%), and this one reads format 1', found_label
            USING ERRCODE = 'duplicate_table';
    ELSIF FOUND THEN
        RAISE EXCEPTION 'the table cache.store was not made by cache-postgres' USING ERRCODE = 'duplicate_table';
    END IF;
    PERFORM pg_advisory_xact_lock(hashtext('cache.install'));
END LOOP;

IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'cache') THEN
    CREATE SCHEMA cache;
END IF;

CREATE UNLOGGED TABLE cache.store (
    key            text COLLATE "C" PRIMARY KEY,
    token          bigint NOT NULL,
    expires_at     bigint NOT NULL,
    expires_minute bigint NOT NULL GENERATED ALWAYS AS (expires_at / 60000) STORED,
    bytes          bytea NOT NULL
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX ON cache.store (expires_minute);
ALTER TABLE cache.store ALTER bytes SET STORAGE EXTERNAL;
EXECUTE format('COMMENT ON TABLE cache.store IS %L', label);

CREATE OR REPLACE FUNCTION cache.store_time() RETURNS bigint VOLATILE
RETURN floor(date_part('epoch', clock_timestamp()) * 1000);

CREATE OR REPLACE FUNCTION cache.store_read(keys text[]) RETURNS TABLE (key text, token bigint, bytes bytea)
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '1s' AS $$
BEGIN
    token := cache.store_time();
    RETURN NEXT;
    RETURN QUERY SELECT s.key, s.token, s.bytes FROM cache.store s WHERE s.key = ANY (keys) AND s.expires_at > store_read.token;
END $$;

CREATE OR REPLACE FUNCTION cache.store_swap(keys text[], tokens bigint[], contents bytea[], lifetimes bigint[])
RETURNS SETOF bigint
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '1s' AS $$
DECLARE
    now bigint := cache.store_time();
    new_token bigint := uuid_hash_extended(gen_random_uuid(), 0);
    swap record;
BEGIN
    FOR swap IN
        SELECT * FROM unnest(keys, tokens, contents, lifetimes) WITH ORDINALITY AS given (key, token, content, lifetime, place)
        ORDER BY key COLLATE "C"
    LOOP
        IF swap.content IS NULL THEN
            DELETE FROM cache.store WHERE key = swap.key;
        ELSIF swap.token IS NULL THEN
            INSERT INTO cache.store AS old (key, token, expires_at, bytes)
            VALUES (swap.key, new_token, now + swap.lifetime, swap.content)
            ON CONFLICT (key) DO UPDATE SET token = excluded.token, expires_at = excluded.expires_at, bytes = excluded.bytes
            WHERE old.expires_at <= now;
        ELSE
            UPDATE cache.store SET token = new_token, expires_at = now + swap.lifetime, bytes = swap.content
            WHERE key = swap.key AND token = swap.token AND expires_at > now;
        END IF;
        IF FOUND OR swap.content IS NULL THEN
            RETURN NEXT swap.place;
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION cache.store_sweep() RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET lock_timeout = '1s' AS $$
DECLARE
    minute bigint := cache.store_time() / 60000;
    swept bigint;
BEGIN
    DELETE FROM cache.store WHERE key = ANY (ARRAY(
        SELECT key FROM cache.store WHERE expires_minute < minute LIMIT 1000 FOR UPDATE SKIP LOCKED
    ));
    GET DIAGNOSTICS swept = ROW_COUNT;
    RETURN swept = 1000;
END $$;

END $install$;
