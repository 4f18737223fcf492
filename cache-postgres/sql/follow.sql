-- The `cache` schema, version 2: a log of the tags that committed writes invalidate.
--
-- Run it as a role that may create a schema and that owns the tables to watch. It is safe to repeat, and to
-- run from several sessions at once. It migrates version 1 in place. It needs PostgreSQL 14 or later.
--
-- For users:     cache.watch, cache.watch_all, cache.ignore_columns, cache.unwatch, cache.forget,
--                cache.function_reads, cache.invalidate, cache.mark_stale, and the view cache.watched
-- For the pods:  cache.version, cache.identity, cache.changes, cache.maintain, cache.revision, cache.catalog,
--                cache.own_tag, cache.is_checked, cache.watch_of, cache.declaration_of
--
-- A later version keeps these working, so that old and new pods can follow one database.
--
-- Every table here is unlogged, and can be built again from the catalogs. So no publication has one, and what is
-- watched survives whatever the triggers survive.

DO $install$
DECLARE
    callers_role constant text := current_setting('role');
    callers_path constant text := current_setting('search_path');
    callers_timeout constant text := current_setting('lock_timeout');
    callers_messages constant text := current_setting('client_min_messages');
    home record;
    is_migration boolean;
    earlier jsonb;
    item record;
    recovered text[];
    template text;
    token text[];
    literal text;
BEGIN

IF current_setting('server_version_num')::integer < 140000 THEN
    RAISE EXCEPTION 'the cache schema needs PostgreSQL 14 or later';
END IF;

-- The catalogs are read after the lock, so that a session which had to wait sees what the first one made.
PERFORM pg_advisory_xact_lock(hashtext('cache.install'));
IF EXISTS (
    SELECT FROM pg_proc JOIN pg_namespace ON pg_namespace.oid = pronamespace
    WHERE nspname = 'cache' AND proname = 'revision'
) THEN
    RETURN;
END IF;
PERFORM set_config('search_path', 'pg_catalog, pg_temp', true), set_config('client_min_messages', 'warning', true);
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'cache') THEN
    CREATE SCHEMA cache;
END IF;


-- WHO OWNS THE SCHEMA
--
-- The triggers run as the log's owner. A lesser role that could create or replace anything here could have them
-- run its code. The pods' role owns the schema if their store has made it.

SELECT n.oid, nspowner::regrole AS owner, nspacl, coalesce(relowner, quote_ident(current_user)::regrole::oid)::regrole AS keeper,
    relowner IS NOT NULL AS has_log
INTO home
FROM pg_namespace n LEFT JOIN pg_class ON relnamespace = n.oid AND relname = 'log' WHERE nspname = 'cache';
is_migration := home.has_log AND EXISTS (SELECT FROM pg_proc WHERE pronamespace = home.oid AND proname = 'version');

IF home.has_log AND NOT is_migration THEN
    RAISE EXCEPTION 'the table cache.log was not made by cache-postgres' USING ERRCODE = 'duplicate_table';
ELSIF NOT pg_has_role(home.keeper, 'MEMBER') THEN
    RAISE EXCEPTION 'the cache schema has version 1, and only its owner % can migrate it: install as that role', home.keeper
        USING ERRCODE = 'insufficient_privilege';
END IF;
IF NOT pg_has_role(home.owner, home.keeper, 'MEMBER') THEN
    BEGIN
        EXECUTE format('ALTER SCHEMA cache OWNER TO %s; GRANT USAGE ON SCHEMA cache TO %s', home.keeper, home.owner);
    EXCEPTION WHEN insufficient_privilege THEN
        RAISE EXCEPTION 'the schema cache belongs to %, which could then have the triggers run its code as %. As a superuser, run: %',
            home.owner, home.keeper,
            format('ALTER SCHEMA cache OWNER TO %s; GRANT USAGE ON SCHEMA cache TO %s', home.keeper, home.owner)
            USING ERRCODE = 'insufficient_privilege';
    END;
END IF;
FOR item IN
    SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS grantee FROM pg_namespace, aclexplode(nspacl)
    WHERE oid = home.oid AND privilege_type = 'CREATE' AND (grantee = 0 OR NOT pg_has_role(grantee, home.keeper, 'MEMBER'))
LOOP
    EXECUTE format('REVOKE CREATE ON SCHEMA cache FROM %s CASCADE', item.grantee);
END LOOP;
FOR item IN
    SELECT name, owner::regrole FROM (
        SELECT proname, proowner FROM pg_proc WHERE pronamespace = home.oid
        UNION ALL SELECT relname, relowner FROM pg_class WHERE relnamespace = home.oid
    ) AS objects (name, owner)
    WHERE NOT starts_with(name, 'store') AND NOT pg_has_role(owner, home.keeper, 'MEMBER')
LOOP
    RAISE EXCEPTION 'cache.% belongs to %, which could then have the triggers run its code: drop it', item.name, item.owner
        USING ERRCODE = 'insufficient_privilege';
END LOOP;
-- Whoever migrates, all of it keeps one owner.
IF is_migration THEN
    PERFORM set_config('role', pg_get_userbyid(home.keeper), true);
END IF;


-- FROM VERSION 1

IF is_migration THEN
    -- Whatever has changed in the tables since a pod last looked is logged the old way.
    PERFORM cache.maintain();
    -- While this waits for a transaction that has written, all other writers wait too. So it gives way again and again.
    PERFORM set_config('lock_timeout', '200ms', true);
    FOR attempt IN 1..100 LOOP
        BEGIN
            -- This locks the view alone, where LOCK would go on to the catalog that it reads.
            ALTER VIEW cache.genuine_run OWNER TO CURRENT_USER;
            LOCK cache.run, cache.watched, cache.log IN ACCESS EXCLUSIVE MODE;
            EXIT;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            IF attempt = 100 THEN
                RAISE EXCEPTION 'the cache schema was not migrated, since a transaction that has written to a watched table stays open'
                    USING ERRCODE = 'lock_not_available';
            END IF;
            PERFORM pg_sleep(0.4);
        END;
    END LOOP;
    PERFORM set_config('lock_timeout', callers_timeout, true);

    SELECT jsonb_agg(jsonb_build_object('id', id, 'name', name, 'templates', templates)) INTO earlier FROM cache.watched;
    -- A write that is waiting for the lock goes on in the old trigger, and so gets no `watch`.
    ALTER TABLE cache.log SET UNLOGGED, REPLICA IDENTITY DEFAULT, ADD watch bigint DEFAULT 0;
    ALTER TABLE cache.log ALTER watch DROP DEFAULT;
    ALTER TABLE cache.run ADD timeline text;
    -- What stays is what a user may have been granted, and what such a write still calls.
    FOR item IN
        SELECT oid::regprocedure::text AS signature FROM pg_proc WHERE pronamespace = home.oid AND proname IN (
            'tag_text', 'compile_template', 'tag_query', 'trigger_source', 'trigger_function', 'fingerprint', 'find_problem',
            'is_watched_with', 'create_triggers', 'needs_row_triggers'
        )
        ORDER BY proname = 'is_watched_with' DESC
    LOOP
        EXECUTE 'DROP FUNCTION ' || item.signature;
    END LOOP;
    DROP TABLE cache.watched;
ELSE
    -- Tells this log from those of other databases, should one cache follow several.
    EXECUTE format(
        'CREATE FUNCTION cache.identity() RETURNS text STABLE RETURN %L || current_database()',
        gen_random_uuid() || '/'
    );
END IF;

CREATE OR REPLACE FUNCTION cache.version() RETURNS integer IMMUTABLE RETURN 2;


-- THE LOG

-- A serial number would be no cursor, since transactions commit out of order. A reader keeps a snapshot,
-- and reads the rows of the transactions that had not committed in it.
CREATE UNLOGGED TABLE IF NOT EXISTS cache.log (
    xid    xid8 NOT NULL DEFAULT pg_current_xact_id(),
    -- A kind of cache.changes, or 'large' for a write whose tags are not listed
    effect text NOT NULL,
    tags   text[] NOT NULL,
    -- The watch of the table that was written. It is 0 for no table, and NULL if it may be any.
    watch  bigint
);
CREATE INDEX IF NOT EXISTS log_xid_idx ON cache.log (xid);

-- One row, for the present run of the server. A crash or a failover empties an unlogged table, and those are
-- what can lose a committed write or give its transaction's number to another.
CREATE UNLOGGED TABLE IF NOT EXISTS cache.run (
    id         uuid NOT NULL,
    -- The run before a clean restart, whose snapshots still hold.
    previous   uuid,
    -- The same for all runs with only clean restarts between them.
    lineage    uuid NOT NULL,
    started_at timestamptz NOT NULL DEFAULT pg_postmaster_start_time(),
    database   oid NOT NULL,
    written_by xid8 NOT NULL DEFAULT pg_current_xact_id(),
    timeline   text
);

-- A row that was restored from a dump has another `xmin`, and one that was copied is in another database.
CREATE OR REPLACE VIEW cache.genuine_run AS
SELECT id, previous, lineage, started_at, timeline FROM cache.run
WHERE xmin = xid(written_by) AND database = (SELECT oid FROM pg_database WHERE datname = current_database());

-- If this is the same after a restart, and the run's row is still there, the restart was clean. It is NULL
-- where that row proves nothing, as on Aurora, which keeps unlogged tables through a failover.
CREATE FUNCTION cache.timeline() RETURNS text LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN left(pg_walfile_name(pg_current_wal_lsn()), 8) FROM pg_class
    WHERE oid = 'cache.run'::regclass AND relpersistence = 'u' AND to_regproc('aurora_version') IS NULL;
EXCEPTION WHEN OTHERS THEN
    RETURN NULL;
END $$;

-- A long transaction's rows are old when they appear, so the log is not trimmed by age. What goes is what
-- was visible in a snapshot that was saved at least five minutes ago.
CREATE UNLOGGED TABLE IF NOT EXISTS cache.horizon (
    lineage  uuid PRIMARY KEY,
    -- The rows that are visible in this may be gone.
    trimmed  pg_snapshot NOT NULL DEFAULT pg_current_snapshot(),
    saved    pg_snapshot NOT NULL DEFAULT pg_current_snapshot(),
    saved_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- No row before this is left. While a dump keeps deleted rows alive, each trim would otherwise pass over them all.
    empty_below xid8 NOT NULL DEFAULT '0',
    -- True if `saved` was taken by a pod that had no rows left to trim.
    pod_keeps_up boolean NOT NULL DEFAULT true
);

CREATE FUNCTION cache.next_xid(id xid8) RETURNS xid8 IMMUTABLE RETURN (id::text::numeric + 1)::text::xid8;

-- The transactions from `first` on that had ended in the snapshot, as ranges without their upper bounds. A scan of
-- these passes over no row of an open transaction, however many it has.
CREATE FUNCTION cache.ended_from(first xid8, snapshot pg_snapshot) RETURNS TABLE (low xid8, high xid8)
LANGUAGE sql STABLE AS $$
    SELECT coalesce(cache.next_xid(lag(bound) OVER (ORDER BY bound)), first), bound FROM (
        SELECT running FROM pg_snapshot_xip(snapshot) AS running WHERE running >= first
        UNION ALL SELECT pg_snapshot_xmax(snapshot)
    ) AS bounds (bound)
$$;

-- What was committed between two snapshots. The last bound also leaves out rows that were restored from another server.
CREATE FUNCTION cache.rows_between(since pg_snapshot, until pg_snapshot) RETURNS SETOF cache.log
LANGUAGE sql STABLE AS $$
    SELECT logged.* FROM (
        SELECT * FROM cache.ended_from(pg_snapshot_xmax(since), until)
        UNION ALL
        SELECT id, cache.next_xid(id) FROM pg_snapshot_xip(since) AS id WHERE pg_visible_in_snapshot(id, until)
    ) AS ranges, LATERAL (SELECT * FROM cache.log WHERE xid >= low AND xid < high OFFSET 0) AS logged
$$;

CREATE OR REPLACE FUNCTION cache.trim(max_rows integer, is_pod boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    present cache.horizon;
    ended record;
    last_deleted xid8;
BEGIN
    -- Whoever finds the lock taken goes on, so trimming makes nobody wait.
    IF NOT pg_try_advisory_xact_lock(hashtext('cache.trim')) THEN
        RETURN;
    END IF;
    SELECT h.* INTO present FROM cache.horizon h JOIN cache.genuine_run USING (lineage);
    IF NOT FOUND THEN
        -- No pod has a position. This is one statement, so it sees no row from after a run began. It does see
        -- its own transaction's rows. Those must stay, since a pod may take a position before they commit.
        DELETE FROM cache.log
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM cache.log WHERE xid < pg_current_xact_id() ORDER BY xid LIMIT max_rows))
            AND NOT EXISTS (SELECT FROM cache.genuine_run);
        RETURN;
    END IF;

    FOR ended IN SELECT * FROM cache.ended_from(present.empty_below, present.trimmed) ORDER BY high LOOP
        WITH deleted AS (
            DELETE FROM cache.log WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM (
                    SELECT ctid, sum(pg_column_size(tags)) OVER earlier_rows AS bytes_before FROM cache.log
                    WHERE xid >= ended.low AND xid < ended.high
                    WINDOW earlier_rows AS (ORDER BY xid ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
                    ORDER BY xid LIMIT max_rows
                ) AS oldest
                -- A row with many tags takes as long to delete as many rows.
                WHERE coalesce(bytes_before, 0) < max_rows * 500
            ))
            RETURNING xid
        )
        SELECT coalesce(max(xid::text::numeric)::text::xid8, last_deleted), max_rows - count(*) INTO last_deleted, max_rows FROM deleted;
        EXIT WHEN EXISTS (SELECT FROM cache.log WHERE xid >= greatest(last_deleted, ended.low) AND xid < ended.high);
    END LOOP;
    IF last_deleted IS NOT NULL THEN
        UPDATE cache.horizon SET empty_below = least(last_deleted, pg_snapshot_xmin(present.trimmed))
        WHERE lineage = present.lineage;
    END IF;

    -- The second bound is for a clock that has gone back.
    IF present.saved_at NOT BETWEEN clock_timestamp() - interval '5 minutes' AND clock_timestamp() THEN
        UPDATE cache.horizon
        SET trimmed = saved, saved = DEFAULT, saved_at = DEFAULT, pod_keeps_up = is_pod AND last_deleted IS NULL
        WHERE lineage = present.lineage;
        DELETE FROM cache.horizon WHERE lineage NOT IN (SELECT lineage FROM cache.run);
    END IF;
END $$;

-- Writers trim too, so that the log stays bounded when no pod follows it, or none keeps up.
CREATE OR REPLACE FUNCTION cache.trim_for_writer() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '1ms' AS $$
BEGIN
    -- At this level, even reading the log could make the writer's commit fail.
    IF current_setting('transaction_isolation') = 'serializable' THEN
        RETURN;
    END IF;
    -- A writer keeps the lock until it commits, so one batch after another would shut the pod out. A pod that
    -- is there saves a snapshot within seconds of the five minutes.
    PERFORM FROM cache.horizon JOIN cache.genuine_run USING (lineage)
    WHERE pod_keeps_up AND saved_at BETWEEN clock_timestamp() - interval '5.5 minutes' AND clock_timestamp();
    IF NOT FOUND THEN
        PERFORM cache.trim(4000, is_pod => false);
    END IF;
EXCEPTION WHEN OTHERS THEN
    RAISE LOG 'cache.log was not trimmed: %', SQLERRM;
END $$;

-- True about once in a thousand tags. `nextval` and `random` would change what the writer's session sees next.
CREATE OR REPLACE FUNCTION cache.is_turn_to_trim(tags text[]) RETURNS boolean VOLATILE
RETURN date_part('microseconds', clock_timestamp())::integer % 997 <= cardinality(tags);

CREATE OR REPLACE FUNCTION cache.append(effect text, tags text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO cache.log (effect, tags, watch) VALUES (effect, tags, 0);
    IF cache.is_turn_to_trim(tags) THEN
        PERFORM cache.trim_for_writer();
    END IF;
END $$;

CREATE OR REPLACE FUNCTION cache.invalidate(tag text) RETURNS void
LANGUAGE sql STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$ SELECT cache.append('remove', ARRAY[tag]) $$;

CREATE OR REPLACE FUNCTION cache.mark_stale(tag text) RETURNS void
LANGUAGE sql STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$ SELECT cache.append('stale', ARRAY[tag]) $$;

-- Logs that any row of a table may have changed, unless this transaction has done so. Returns whether it had not.
--
-- A writer can set any setting, so this one only says where to look for the proof.
CREATE FUNCTION cache.log_large_write(written bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_indexscan = off SET enable_bitmapscan = off AS $$
DECLARE
    place text := current_setting('cache.large_' || written, true);
BEGIN
    IF place ~ '^\([0-9]{1,9},[0-9]{1,4}\)$' THEN
        PERFORM FROM cache.log WHERE ctid = place::tid AND xid = pg_current_xact_id() AND effect = 'large' AND watch = written;
        IF FOUND THEN
            RETURN false;
        END IF;
    END IF;
    INSERT INTO cache.log (effect, tags, watch) VALUES ('large', '{}', written) RETURNING ctid INTO place;
    PERFORM set_config('cache.large_' || written, place, true);
    RETURN true;
END $$;


-- FROM ROWS TO TAGS
--
-- A table's owner can change a column's type at any time, and the triggers may have more rights than that role.
-- So a value reaches only functions that take any type. A cast, an operator or an overloaded function could be
-- that role's code.

-- A date as Rust's `Display` writes it, whatever the session's settings are.
CREATE FUNCTION cache.date_text(value anyelement) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET DateStyle = ISO AS $$
DECLARE
    day date := concat(value)::date;
BEGIN
    RETURN CASE
        WHEN isfinite(day) AND day > '9999-12-31' THEN '+' || day::text
        WHEN NOT isfinite(day) OR day >= '0001-01-01' THEN day::text
        -- In ISO 8601, 1 BC is the year 0.
        ELSE to_char(extract(year FROM day) + 1, 'FM0000') || to_char(day::timestamp, '-MM-DD')
    END;
END $$;

-- A template without the names of its columns. Templates that have the same pattern give the same tags.
CREATE FUNCTION cache.pattern_of(template text) RETURNS text IMMUTABLE
RETURN regexp_replace(template, '(\{\{|\}\})|(\{)[^{}]*(\})', '\1\2\3', 'g');

CREATE FUNCTION cache.is_constant(template text) RETURNS boolean IMMUTABLE
RETURN regexp_replace(template, '(\{\{|\}\})|\{[^{}]*\}', '\1', 'g') = template;

-- The tag that reaches every entry which has any tag of the template. The pods add it to those entries.
CREATE FUNCTION cache.broad_tag(template text) RETURNS text IMMUTABLE RETURN CASE
    WHEN cache.is_constant(template) THEN regexp_replace(template, '(\{)\{|(\})\}', '\1\2', 'g')
    ELSE chr(31) || 'template ' || cache.pattern_of(template)
END;

-- Returns an SQL expression of the type text[], for the tags of one row. `row_name` goes before each column.
--
-- If the template does not fit the table, `fault` says why, and the expression gives its broad tag.
CREATE FUNCTION cache.compile_template(
    relation regclass, template text, row_name text, OUT expression text, OUT columns text[], OUT fault text
) LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    broad constant text := format('ARRAY[%L]', cache.broad_tag(template));
    piece text;
    name text;
    col record;
    type pg_type;
    is_array boolean;
    is_loose boolean := false;
    value text;
    spelling text;
    parts text[] := '{}';
    lists text[] := '{}';
BEGIN
    IF coalesce(template, '') = '' THEN
        RAISE EXCEPTION 'a template for % is empty', relation USING ERRCODE = 'invalid_parameter_value';
    END IF;
    expression := broad;
    columns := '{}';
    FOR piece IN SELECT (regexp_matches(template, '\{\{|\}\}|\{[^{}]*\}|[^{}]+|[{}]', 'g'))[1] LOOP
        IF piece IN ('{', '}') THEN
            RAISE EXCEPTION 'the template % has an unmatched %', quote_literal(template), piece
                USING ERRCODE = 'invalid_parameter_value', HINT = 'Write a brace twice to get it in the tag.';
        ELSIF piece IN ('{{', '}}') THEN
            parts := parts || quote_literal(left(piece, 1));
            CONTINUE;
        ELSIF left(piece, 1) <> '{' THEN
            parts := parts || quote_literal(piece);
            CONTINUE;
        END IF;

        name := btrim(piece, '{} ');
        SELECT attname, atttypid, attgenerated, collisdeterministic INTO col
        FROM pg_attribute LEFT JOIN pg_collation ON pg_collation.oid = attcollation
        WHERE attrelid = relation AND attname = cache.column_named(relation, name);
        IF NOT FOUND THEN
            fault := format('the template %L names "%s", which is no column of %s', template, name, relation);
            RETURN;
        ELSIF col.attgenerated = 'v' THEN
            fault := format('the template %L names "%s" of %s, which is virtual, so no trigger sees it; declare it STORED', template, name, relation);
            RETURN;
        END IF;

        is_array := false;
        SELECT * INTO type FROM pg_type WHERE oid = col.atttypid;
        WHILE type.typtype = 'd' OR (type.typcategory = 'A' AND NOT is_array) LOOP
            is_array := is_array OR type.typtype <> 'd';
            SELECT * INTO type FROM pg_type WHERE oid = CASE type.typtype WHEN 'd' THEN type.typbasetype ELSE type.typelem END;
        END LOOP;
        spelling := CASE
            WHEN type.oid = 'boolean'::regtype THEN $s$CASE concat(%1$s) WHEN 't' THEN 'true' ELSE 'false' END$s$
            WHEN type.oid = 'date'::regtype THEN 'cache.date_text(%1$s)'
            WHEN type.oid = 'bpchar'::regtype THEN 'rtrim(concat(%1$s))'
            WHEN type.typcategory IN ('S', 'E') OR type.oid = ANY ('{int2, int4, int8, uuid, "\"char\""}'::regtype[]) THEN 'concat(%1$s)'
        END;
        IF spelling IS NULL THEN
            fault := format(
                'the template %L names "%s" of %s, whose type %s has no one text that Rust would write too; use integers, '
                'text, UUIDs, booleans, dates, enums or arrays of them, or add a stored generated column',
                template, name, relation, col.atttypid::regtype
            );
            RETURN;
        END IF;
        spelling := $s$CASE WHEN %1$s IS NULL THEN 'null' ELSE $s$ || spelling || ' END COLLATE "C"';

        value := row_name || quote_ident(col.attname);
        IF is_array THEN
            -- `unnest` is overloaded, and `array_cat` takes only a real array.
            lists := lists || format(
                $s$(SELECT %s FROM unnest(array_cat(%s, NULL)) AS "{item}" UNION ALL SELECT 'null' WHERE %2$s IS NULL) AS "{%s}" ("{text}")$s$,
                format(spelling, '"{item}"'), value, cardinality(parts)
            );
            parts := parts || format('"{%s}"."{text}"', cardinality(parts));
        ELSE
            parts := parts || format(spelling, value);
        END IF;
        columns := columns || col.attname::text;
        is_loose := is_loose OR col.collisdeterministic IS false;
    END LOOP;

    expression := CASE WHEN lists = '{}'
        THEN format('ARRAY[%s]', array_to_string(parts, ' || '))
        ELSE format('ARRAY(SELECT %s FROM %s)', array_to_string(parts, ' || '), array_to_string(lists, ', '))
    END;
    -- The pods allow for letter case and spaces. Such a collation may ignore any other difference too.
    IF is_loose THEN
        expression := expression || ' || ' || broad;
    END IF;
END $$;

CREATE FUNCTION cache.watch_id(name text) RETURNS bigint STABLE
RETURN ('x' || left(encode(sha256(convert_to(name, 'UTF8')), 'hex'), 12))::bit(48)::bigint;

-- A tag that only this database gives, so that a cache which follows several keeps them apart.
CREATE FUNCTION cache.own_tag(tag text) RETURNS text STABLE RETURN chr(31) || cache.identity() || ' ' || tag;

-- A key is a list of columns, each as cache.key_column spells it. A row's tag for it is this name and a hash of the values.
-- Equal values have one hash however they are written, and the log holds none of them.
CREATE FUNCTION cache.key_name(watch_name text, key jsonb) RETURNS text STABLE RETURN 'key ' || cache.watch_id(watch_name || key::text);

-- How a column is hashed, as which type, and which family of operators agrees with that hash. No row if it has no hash.
--
-- The collation is spelled out, since a session that has written before would not notice a new one.
CREATE FUNCTION cache.key_column(relation regclass, number smallint) RETURNS TABLE (spelling text, type oid, family oid)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET plan_cache_mode = force_generic_plan ROWS 1 AS $$
DECLARE
    base pg_type;
BEGIN
    SELECT atttypid, quote_ident(attname) || CASE
        WHEN collisdeterministic THEN ' COLLATE "C"' WHEN attcollation <> 0 THEN ' COLLATE ' || attcollation::regcollation ELSE ''
    END INTO type, spelling
    FROM pg_attribute LEFT JOIN pg_collation ON pg_collation.oid = attcollation
    WHERE attrelid = relation AND attnum = number AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v';
    LOOP
        SELECT * INTO base FROM pg_type WHERE oid = key_column.type;
        EXIT WHEN base.typtype IS DISTINCT FROM 'd';
        type := base.typbasetype;
    END LOOP;
    type := CASE type WHEN 'varchar'::regtype THEN 'text'::regtype ELSE type END;
    -- The second support function is the one that gives 64 bits.
    RETURN QUERY SELECT spelling, type, opcfamily FROM pg_opclass
    JOIN pg_amproc ON (amprocfamily, amproclefttype, amprocnum) = (opcfamily, opcintype, 2)
    WHERE opcmethod = (SELECT oid FROM pg_am WHERE amname = 'hash') AND opcdefault
        AND opcintype = CASE base.typtype WHEN 'e' THEN 'anyenum'::regtype ELSE type END;
END $$;

-- The keys by which queries find a table's rows: each unique index, each foreign key, and the first column of each index.
CREATE FUNCTION cache.keys_of(relation regclass, ignored text[]) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN coalesce(jsonb_agg(key ORDER BY key::text COLLATE "C"), '[]') FROM (
        SELECT key FROM (
            SELECT (indkey::smallint[])[:indnkeyatts - 1], 1 FROM pg_index WHERE indrelid = relation AND indisunique
            UNION ALL
            SELECT conkey, 2 FROM pg_constraint WHERE conrelid = relation AND contype = 'f'
            UNION ALL
            SELECT ARRAY[indkey[0]], 3 FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid JOIN pg_am ON pg_am.oid = relam
            WHERE indrelid = relation AND amname IN ('btree', 'hash')
        ) AS found (numbers, rank), LATERAL (
            SELECT jsonb_agg(spelling ORDER BY attnum) FROM pg_attribute, cache.key_column(relation, attnum)
            WHERE attrelid = relation AND attnum = ANY (numbers) AND attname <> ALL (ignored)
            HAVING count(*) = cardinality(numbers)
        ) AS spelled (key)
        -- Each costs every write some time.
        GROUP BY key ORDER BY min(rank), key::text COLLATE "C" LIMIT 16
    ) AS kept;
END $$;

-- Returns an SQL expression of the type text[], for all the tags of one row. `keys` has each key under its name.
CREATE FUNCTION cache.compile_tags(relation regclass, templates text[], keys jsonb, row_name text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce(string_agg(expression, ' || ' ORDER BY place), $s$'{}'::text[]$s$) FROM (
        SELECT expression, place
        FROM unnest(templates) WITH ORDINALITY AS given (template, place), cache.compile_template(relation, template, row_name)
        UNION ALL
        SELECT 'ARRAY[' || string_agg(format(
            $s$E'\x1f%s ' || hash_record_extended(ROW(%s), 0)::text$s$, key,
            array_to_string(ARRAY(SELECT row_name || jsonb_array_elements_text(value)), ', ')
        ), ', ' ORDER BY key COLLATE "C") || ']', 0
        FROM jsonb_each(keys)
    ) AS parts;
END $$;

-- The name may be written as it is, in quotes, or in capitals that SQL would fold.
CREATE FUNCTION cache.column_named(relation regclass, written text) RETURNS name
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN attname FROM pg_attribute
    WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped
        AND (attname IN (written, lower(written)) OR written = '"' || replace(attname, '"', '""') || '"')
    ORDER BY attname = written DESC LIMIT 1;
END $$;

-- The table with its partitions and children.
CREATE OR REPLACE FUNCTION cache.tree(relation regclass) RETURNS SETOF regclass
LANGUAGE sql STABLE ROWS 2 AS $$
    WITH RECURSIVE tree (member) AS (
        SELECT relation::oid UNION SELECT inhrelid FROM tree, LATERAL (SELECT inhrelid FROM pg_inherits WHERE inhparent = member OFFSET 0) AS children
    )
    SELECT member::regclass FROM tree
$$;

-- A statement's trigger fires only for the table that the statement names, and never for logical replication. Nor
-- can it leave a column out when it compares the old rows with the new.
CREATE FUNCTION cache.needs_row_triggers(relation regclass, ignored text[]) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    RETURN ignored <> '{}'
        OR EXISTS (SELECT FROM pg_class WHERE oid = relation AND relkind = 'p')
        OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = relation)
        OR EXISTS (SELECT FROM pg_inherits WHERE inhparent = relation)
        OR EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = relation);
END $$;

-- The part of a row's trigger that sets "{tags}", or returns if nothing has changed.
CREATE FUNCTION cache.row_source(relation regclass, templates text[], keys jsonb, ignored text[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format($body$
        BEGIN
            IF TG_OP = 'UPDATE' THEN%3$s
                IF record_image_eq(OLD, NEW) THEN
                    RETURN NULL;
                END IF;
            END IF;
            "{tags}" := CASE WHEN TG_OP <> 'INSERT' THEN %1$s END;
            "{new_tags}" := CASE WHEN TG_OP <> 'DELETE' THEN %2$s END;
        -- A session keeps the types that the columns had at its first write. This way is slower, and takes any.
        EXCEPTION WHEN datatype_mismatch OR undefined_column THEN
            IF TG_OP = 'UPDATE' AND record_image_eq(OLD, NEW) THEN
                RETURN NULL;
            END IF;
            IF TG_OP <> 'INSERT' THEN
                EXECUTE %4$L INTO "{tags}" USING OLD;
            END IF;
            IF TG_OP <> 'DELETE' THEN
                EXECUTE %4$L INTO "{new_tags}" USING NEW;
            END IF;
        END;$body$,
        cache.compile_tags(relation, templates, keys, 'OLD.'),
        cache.compile_tags(relation, templates, keys, 'NEW.'),
        (SELECT string_agg(format(E'\n                NEW.%1$I := OLD.%1$I;', name), '') FROM unnest(ignored) AS name),
        format('SELECT %s FROM (SELECT ($1).*) AS "{row}"', cache.compile_tags(relation, templates, keys, ''))
    );
END $$;

-- The same for a statement's trigger. Most statements change one row, so that comes first.
--
-- An update's old and new rows are paired by their order. If that were wrong, an unchanged row would only be logged.
-- A full join is never a nested loop, whichever statement the plan was made for.
CREATE FUNCTION cache.statement_source(relation regclass, templates text[], keys jsonb) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    one_side constant text := $side$
            SELECT %1$s, EXISTS (SELECT FROM %2$s OFFSET 1) INTO "{tags}", "{has_more}" FROM %2$s LIMIT 1;
            IF "{has_more}" THEN
                "{tags}" := ARRAY(SELECT DISTINCT unnest(%1$s) FROM %2$s LIMIT 10001);
            END IF;$side$;
    tags constant text := cache.compile_tags(relation, templates, keys, '');
BEGIN
    RETURN format($body$
        IF TG_OP = 'UPDATE' THEN
            SELECT o.tags, n.tags, record_image_ne(o.image, n.image), EXISTS (SELECT FROM "{old}" OFFSET 1)
            INTO "{tags}", "{new_tags}", "{is_changed}", "{has_more}"
            FROM (SELECT %1$s, ROW("{old}".*) FROM "{old}") AS o (tags, image), (SELECT %1$s, ROW("{new}".*) FROM "{new}") AS n (tags, image);
            IF "{has_more}" THEN
                "{new_tags}" := NULL;
                -- The NULL shows that a row has changed, even if it has no tags.
                "{tags}" := ARRAY(
                    SELECT DISTINCT unnest(o.tags || n.tags || NULL::text)
                    FROM (SELECT %1$s, ROW("{old}".*), row_number() OVER () FROM "{old}") AS o (tags, image, place)
                    FULL JOIN (SELECT %1$s, ROW("{new}".*), row_number() OVER () FROM "{new}") AS n (tags, image, place) USING (place)
                    WHERE record_image_ne(o.image, n.image) IS NOT false LIMIT 10002
                );
                "{is_changed}" := "{tags}" <> '{}';
                "{tags}" := array_remove("{tags}", NULL);
            END IF;
            IF "{is_changed}" IS NOT true THEN
                RETURN NULL;
            END IF;
        ELSIF TG_OP = 'INSERT' THEN%2$s
        ELSE%3$s
        END IF;
        IF "{tags}" IS NULL THEN
            RETURN NULL;
        END IF;$body$,
        tags, format(one_side, tags, '"{new}"'), format(one_side, tags, '"{old}"')
    );
END $$;

-- Returns the body of a watch's trigger function. It is written out for each table, so that its queries are planned
-- once in a session. Its variables have braces in their names, which no column in a template can have.
--
-- Its first line is the only record of what is watched. A transaction may log about 40,000 rows of one table.
CREATE FUNCTION cache.trigger_source(name text, relation regclass, templates text[], keys jsonb, ignored text[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    named_keys constant jsonb := jsonb_object_agg(cache.key_name(name, key), key) FROM jsonb_array_elements(keys) AS key;
BEGIN
    RETURN format($body$-- %1$s
#variable_conflict use_column
DECLARE
    "{tags}" text[] COLLATE "C";
    "{new_tags}" text[] COLLATE "C";
    "{is_changed}" boolean;
    "{has_more}" boolean;
    "{logged}" integer;
BEGIN
    -- Nothing is written in this block, so it takes no number for a subtransaction.
    BEGIN
        "{logged}" := coalesce(nullif(current_setting('cache.logged_%2$s', true), ''), '0')::integer;
        IF TG_OP <> 'TRUNCATE' AND "{logged}" BETWEEN 0 AND 200000 THEN%3$s
        END IF;
    EXCEPTION WHEN OTHERS THEN
        IF cache.log_large_write(%2$s) THEN
            RAISE WARNING 'this write invalidates all that is cached from %%, since its templates or keys no longer work: %%', TG_RELID::regclass, SQLERRM
                USING HINT = 'Call cache.watch for the table again.';
        END IF;
        RETURN NULL;
    END;
    IF "{tags}" IS DISTINCT FROM "{new_tags}" THEN
        "{tags}" := "{tags}" || "{new_tags}";
    END IF;
    IF "{tags}" IS NULL OR cardinality("{tags}") > 10000 OR pg_column_size("{tags}") > 1048576 THEN
        PERFORM cache.log_large_write(%2$s);
        RETURN NULL;
    END IF;
    -- The body of cache.append, since a call would slow every write.
    INSERT INTO cache.log (effect, tags, watch) VALUES ('remove', "{tags}", %2$s);
    "{logged}" := set_config('cache.logged_%2$s', ("{logged}" + cardinality("{tags}") + 3)::text, true)::integer;
    IF cache.is_turn_to_trim("{tags}") THEN
        PERFORM cache.trim_for_writer();
    END IF;
    RETURN NULL;
END$body$,
        jsonb_build_object('name', name, 'templates', templates, 'keys', keys, 'ignored', ignored),
        cache.watch_id(name),
        CASE
            WHEN relation IS NULL THEN ''
            WHEN cache.needs_row_triggers(relation, ignored) THEN cache.row_source(relation, templates, named_keys, ignored)
            ELSE cache.statement_source(relation, templates, named_keys)
        END
    );
END $$;


-- WATCHES
--
-- A watch is a trigger function. It belongs to the name that its table had when it was made, and outlasts the table.
-- So if a migration puts another table under that name, the cache notices, and `watch` gives that one the templates.

-- Unlike `to_regclass`, this needs no right on the table's schema.
CREATE OR REPLACE FUNCTION cache.table_named(name text) RETURNS oid
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    parts pg_catalog.name[] := parse_ident(name);
BEGIN
    RETURN oid FROM pg_class
    WHERE relname = parts[2] AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = parts[1]) AND relkind IN ('r', 'p', 'f', 'm');
END $$;

-- The table that has the function's triggers, and not its partitions or children.
CREATE FUNCTION cache.table_of(logger oid) RETURNS regclass
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN t.tgrelid FROM pg_depend, LATERAL (SELECT * FROM pg_trigger WHERE oid = objid OFFSET 0) AS t
    WHERE (refclassid, refobjid, classid) = ('pg_proc'::regclass, logger, 'pg_trigger'::regclass)
        -- A partition that was detached keeps its trigger for TRUNCATE, which has the bit 32.
        AND tgparentid = 0 AND tgtype & 32 = 0
        AND NOT EXISTS (SELECT FROM pg_inherits JOIN pg_trigger p ON p.tgrelid = inhparent WHERE inhrelid = t.tgrelid AND p.tgfoid = logger OFFSET 0)
    ORDER BY t.tgrelid LIMIT 1;
END $$;

CREATE VIEW cache.watches AS
SELECT pg_proc.oid AS logger, proname AS function_name, substr(proname, 12)::bigint AS id, record ->> 'name' AS name,
    cache.table_of(pg_proc.oid) AS relation,
    ARRAY(SELECT jsonb_array_elements_text(record -> 'templates')) AS templates,
    -- NULL unless the table has been watched without a template.
    nullif(record -> 'keys', 'null') AS keys,
    ARRAY(SELECT jsonb_array_elements_text(record -> 'ignored')) AS ignored
FROM pg_proc, LATERAL (SELECT substr(split_part(prosrc, E'\n', 1), 4)::jsonb) AS first_line (record)
WHERE proname ~ '^log_writes_[0-9]+$' AND pronamespace = (SELECT oid FROM pg_namespace WHERE nspname = 'cache');

-- The watches that are on a table, or that belong to its name.
CREATE FUNCTION cache.watches_of(relation regclass) RETURNS SETOF cache.watches
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    own_name name := 'log_writes_' || cache.watch_id(relation::text);
    candidate oid;
BEGIN
    FOR candidate IN
        SELECT tgfoid FROM pg_trigger WHERE tgrelid = relation AND NOT tgisinternal UNION SELECT oid FROM pg_proc WHERE proname = own_name
    LOOP
        RETURN QUERY SELECT * FROM (SELECT * FROM cache.watches WHERE logger = candidate OFFSET 0) AS w
        WHERE w.function_name = own_name OR w.relation = watches_of.relation;
    END LOOP;
END $$;

-- Says why a table's writes are not logged as they should be, or returns NULL.
CREATE FUNCTION cache.find_problem(watch cache.watches) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    named regclass := cache.table_named(watch.name);
    is_by_row boolean := cache.needs_row_triggers(watch.relation, watch.ignored);
    member regclass;
    triggers integer;
BEGIN
    IF named IS NOT NULL AND named IS DISTINCT FROM watch.relation AND EXISTS (
        SELECT cache.pattern_of(unnest(watch.templates))
        EXCEPT SELECT cache.pattern_of(unnest(templates)) FROM cache.watches_of(named) WHERE relation = named
    ) THEN
        RETURN format('another table has taken the name %s, or its triggers were dropped', watch.name);
    ELSIF watch.relation IS NULL THEN
        RETURN NULL;
    END IF;
    IF cache.trigger_source(watch.name, watch.relation, watch.templates, watch.keys, watch.ignored) <> (SELECT prosrc FROM pg_proc WHERE oid = watch.logger) THEN
        RETURN coalesce(min(fault), format('%s has changed so that its triggers no longer fit it', watch.relation))
        FROM unnest(watch.templates) AS template, cache.compile_template(watch.relation, template, '');
    END IF;
    FOR member IN SELECT * FROM cache.tree(watch.relation) LOOP
        IF EXISTS (SELECT FROM pg_class WHERE oid = member AND relkind = 'f') THEN
            RETURN format('%s has the foreign table %s in it, whose writes on its own server fire no trigger; detach that', watch.relation, member);
        END IF;
        -- The lowest bit of `tgtype` is set for a row's trigger. A statement's come in fours.
        SELECT count(*) INTO triggers FROM pg_trigger
        WHERE tgrelid = member AND tgfoid = watch.logger AND tgenabled = 'A' AND (tgtype & 1 = 1) = is_by_row;
        IF triggers < (CASE WHEN is_by_row THEN 1 ELSE 4 END) THEN
            RETURN format('a trigger of the cache on %s is missing or disabled, or no longer fires for a replica', member);
        END IF;
    END LOOP;
    RETURN NULL;
EXCEPTION WHEN OTHERS THEN
    RETURN SQLERRM;
END $$;

CREATE VIEW cache.watched AS
SELECT relation, name, templates, keys, ignored, cache.find_problem(watches) AS problem FROM cache.watches;

-- Without a table, the function only keeps the templates for one that takes the name.
CREATE FUNCTION cache.write_logger(name text, relation regclass, templates text[], keys jsonb, ignored text[]) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    logger text := format('cache.log_writes_%s()', cache.watch_id(name));
BEGIN
    -- It runs as the log's owner, so a writer needs no grant. A trigger fires without the right to execute it.
    EXECUTE format(
        'CREATE OR REPLACE FUNCTION %s RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS %L',
        logger, cache.trigger_source(name, relation, templates, keys, ignored)
    );
    EXECUTE format('ALTER FUNCTION %s OWNER TO %s', logger, (SELECT relowner::regrole FROM pg_class WHERE oid = 'cache.log'::regclass));
    EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', logger);
    RETURN logger;
END $$;

CREATE FUNCTION cache.create_triggers(relation regclass, templates text[], keys jsonb, ignored text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    logger text := cache.write_logger(relation::text, relation, templates, keys, ignored);
    is_by_row boolean := cache.needs_row_triggers(relation, ignored);
    wanted record;
    name text;
BEGIN
    FOR wanted IN
        SELECT member, kind.*
        FROM cache.tree(relation) AS member JOIN pg_class ON pg_class.oid = member, LATERAL (VALUES
            ('insert', 'INSERT', 'REFERENCING NEW TABLE AS "{new}"', NOT is_by_row),
            ('update', 'UPDATE', 'REFERENCING OLD TABLE AS "{old}" NEW TABLE AS "{new}"', NOT is_by_row),
            ('delete', 'DELETE', 'REFERENCING OLD TABLE AS "{old}"', NOT is_by_row),
            -- PostgreSQL gives this to every partition, later ones too.
            ('row', 'INSERT OR UPDATE OR DELETE', 'FOR EACH ROW', is_by_row AND (member = relation OR NOT relispartition)),
            ('truncate', 'TRUNCATE', '', relkind <> 'f')
        ) AS kind (label, events, clause, applies)
        WHERE applies
    LOOP
        name := format('cache_%s_%s', cache.watch_id(relation::text), wanted.label);
        EXECUTE format('CREATE TRIGGER %I AFTER %s ON %s %s EXECUTE FUNCTION %s', name, wanted.events, wanted.member, wanted.clause, logger);
        -- Bulk loads often set `session_replication_role`, which turns ordinary triggers off.
        EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', wanted.member, name);
    END LOOP;
END $$;

-- Drops the watches of a table and of its name. With `templates`, it then makes one anew.
CREATE FUNCTION cache.replace_watches(relation regclass, templates text[], keys jsonb, ignored text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
    gone cache.watches;
    displaced cache.watches;
BEGIN
    FOR gone IN SELECT * FROM cache.watches_of(relation) LOOP
        EXECUTE format('DROP FUNCTION cache.%I() CASCADE', gone.function_name);
        IF gone.relation <> relation THEN
            displaced := gone;
        ELSIF gone.name <> relation::text AND gone.templates <> '{}' AND templates IS NOT NULL THEN
            PERFORM cache.write_logger(gone.name, NULL, gone.templates, gone.keys, gone.ignored);
        END IF;
    END LOOP;
    IF templates IS NOT NULL THEN
        PERFORM cache.create_triggers(relation, templates, keys, ignored);
    END IF;
    -- The table that once had this name stays watched, under its present one.
    IF displaced.relation IS NOT NULL THEN
        PERFORM cache.update_watch(displaced.relation, displaced.templates, displaced.keys IS NOT NULL, NULL);
    END IF;
END $$;

-- Gives a table these templates, besides its own and its name's. `wanted_ignored` is NULL to leave those as they are. A table
-- that has had keys keeps getting them. Returns whether that takes any change, which with `only_looks` it does not make.
CREATE FUNCTION cache.update_watch(
    relation regclass, added text[], wants_keys boolean, wanted_ignored text[], only_looks boolean DEFAULT false
) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    present cache.watches[];
    own cache.watches;
    templates text[];
    keys jsonb;
    ignored text[];
    misfit text;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_class WHERE oid = relation AND relkind IN ('r', 'p') AND relpersistence <> 't') THEN
        RAISE EXCEPTION '% is not a permanent table', relation
            USING ERRCODE = 'wrong_object_type', HINT = 'For a view, watch the tables that it reads.';
    ELSIF starts_with(relation::text, 'cache.') THEN
        RAISE EXCEPTION '% cannot be watched', relation USING ERRCODE = 'wrong_object_type';
    END IF;

    -- With nothing to do, it takes no lock, and so does not wait for a vacuum. The second look is under the locks.
    FOR look IN 1..2 LOOP
        present := ARRAY(SELECT w FROM cache.watches_of(relation) AS w ORDER BY w.relation = update_watch.relation DESC NULLS LAST);
        own := present[1];
        -- A template that no longer fits stays until one with the same pattern takes its place.
        WITH every AS (
            SELECT template, fault, columns FROM (SELECT unnest(w.templates) FROM unnest(present) AS w UNION SELECT unnest(added)) AS t (template),
                cache.compile_template(update_watch.relation, template, '')
        ), kept AS (
            SELECT * FROM every
            WHERE fault IS NULL OR cache.pattern_of(template) NOT IN (SELECT cache.pattern_of(template) FROM every WHERE fault IS NULL)
        )
        SELECT ARRAY(SELECT template FROM kept ORDER BY template COLLATE "C"), (SELECT min(fault) FROM kept), ARRAY(
            SELECT name::text FROM unnest(coalesce(wanted_ignored, own.ignored)) AS written, cache.column_named(relation, written) AS name
            WHERE name IS NOT NULL EXCEPT SELECT unnest(columns) FROM kept ORDER BY 1
        )
        INTO templates, misfit, ignored;
        keys := CASE WHEN wants_keys OR own.keys IS NOT NULL THEN cache.keys_of(relation, ignored) END;
        IF cardinality(present) = 1 AND own.relation = relation AND own.name = relation::text AND own.keys IS NOT DISTINCT FROM keys
            AND own.templates @> templates AND own.templates <@ templates AND own.ignored = ignored AND cache.find_problem(own) IS NULL
        THEN
            RETURN false;
        ELSIF only_looks THEN
            RETURN true;
        END IF;
        -- The table's lock comes before the advisory one, as it does in a migration that alters the table and then
        -- watches it. The other order could deadlock with such a migration.
        -- This mode admits one caller at a time. Two that shared a lock would deadlock when one dropped the old triggers.
        EXECUTE format('LOCK TABLE %s IN SHARE UPDATE EXCLUSIVE MODE', relation);
        PERFORM pg_advisory_xact_lock(hashtext('cache.watched'));
    END LOOP;

    IF misfit IS NOT NULL THEN
        RAISE WARNING '%. So every write invalidates all the tags of that template', misfit
            USING HINT = 'Watch the table with a template that takes its place, or call cache.unwatch first.';
    END IF;
    PERFORM cache.replace_watches(relation, templates, keys, ignored);
    RETURN true;
END $$;

-- Adds templates to those that the table has. Pods of the last deploy may still depend on the earlier ones. Without any, the
-- table's keys are logged.
CREATE OR REPLACE FUNCTION cache.watch(relation regclass, VARIADIC templates text[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    misfit text := min(fault) FROM unnest(templates) AS template, cache.compile_template(relation, template, '');
BEGIN
    IF misfit IS NOT NULL THEN
        RAISE EXCEPTION '%', misfit USING ERRCODE = 'invalid_parameter_value';
    END IF;
    PERFORM cache.update_watch(relation, templates, templates = '{}', NULL);
END $$;

-- Locks tables for a change of their triggers. A writer may take them in another order, and would lose the deadlock. So
-- this lets go of all before a writer has waited long enough to look for one, and begins again with the table that it lacked.
CREATE FUNCTION cache.lock_tables(relations regclass[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    callers_timeout constant text := current_setting('lock_timeout');
    give_up_at constant timestamptz := clock_timestamp() + nullif(callers_timeout::interval, '0');
    patience constant interval := current_setting('deadlock_timeout')::interval / 2;
    began timestamptz;
    relation regclass;
BEGIN
    LOOP
        began := clock_timestamp();
        BEGIN
            FOREACH relation IN ARRAY relations LOOP
                PERFORM set_config('lock_timeout', greatest(1, 1000 * extract(epoch FROM began + patience - clock_timestamp()))::integer::text, true);
                EXECUTE format('LOCK TABLE %s IN ACCESS EXCLUSIVE MODE', relation);
            END LOOP;
            EXIT;
        EXCEPTION WHEN lock_not_available THEN
            IF clock_timestamp() > give_up_at THEN
                RAISE;
            END IF;
            relations := relation || array_remove(relations, relation);
        END;
        PERFORM pg_sleep_for(patience);
    END LOOP;
    PERFORM set_config('lock_timeout', callers_timeout, true);
END $$;

-- Watches each table of a schema, but not those of an extension, nor a partition that only its table's watch covers.
CREATE FUNCTION cache.watch_all(schema regnamespace) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    found_table record;
    to_change regclass[] := '{}';
    unused text;
BEGIN
    FOR found_table IN
        SELECT oid::regclass AS relation, pg_has_role(relowner, 'USAGE') AS is_own FROM pg_class c
        WHERE relnamespace = schema AND relkind IN ('r', 'p')
            AND CASE WHEN relispartition THEN EXISTS (SELECT FROM cache.watches_of(c.oid)) ELSE true END
            AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'e'))
        ORDER BY oid
    LOOP
        IF NOT found_table.is_own THEN
            RAISE WARNING '% is not watched, since it belongs to another role', found_table.relation;
        ELSIF cache.update_watch(found_table.relation, '{}', true, NULL, only_looks => true) THEN
            to_change := to_change || found_table.relation;
        END IF;
    END LOOP;
    PERFORM cache.lock_tables(to_change);
    PERFORM cache.update_watch(relation, '{}', true, NULL) FROM unnest(to_change) AS relation;
    FOR unused IN
        SELECT function_name FROM (SELECT * FROM cache.watches OFFSET 0) AS w WHERE relation IS NULL AND templates = '{}'
    LOOP
        EXECUTE format('DROP FUNCTION IF EXISTS cache.%I() CASCADE', unused);
    END LOOP;
END $$;

-- An update that changes no other columns than these logs nothing. Each call replaces the list.
CREATE FUNCTION cache.ignore_columns(relation regclass, VARIADIC columns text[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    written text;
BEGIN
    FOREACH written IN ARRAY columns LOOP
        IF cache.column_named(relation, written) IS NULL THEN
            RAISE EXCEPTION '"%" is no column of %', written, relation USING ERRCODE = 'undefined_column';
        ELSIF EXISTS (
            SELECT FROM cache.watches_of(relation) AS w, unnest(w.templates) AS template, cache.compile_template(ignore_columns.relation, template, '') AS compiled
            WHERE cache.column_named(ignore_columns.relation, written) = ANY (compiled.columns)
        ) THEN
            RAISE EXCEPTION '"%" of % cannot be ignored, since a template names it', written, relation USING ERRCODE = 'invalid_parameter_value';
        END IF;
    END LOOP;
    PERFORM cache.update_watch(relation, '{}', NOT EXISTS (SELECT FROM cache.watches_of(relation)), columns);
END $$;

CREATE OR REPLACE FUNCTION cache.unwatch(relation regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('cache.watched'));
    PERFORM cache.replace_watches(relation, NULL, NULL, NULL);
END $$;

-- Drops the templates of a table that is gone. Until then, no entry with one of their tags is cached.
CREATE FUNCTION cache.forget(name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    gone text := function_name FROM (SELECT * FROM cache.watches OFFSET 0) AS w WHERE w.name = forget.name AND relation IS NULL;
BEGIN
    IF gone IS NULL THEN
        RAISE EXCEPTION 'cache.watched has no table that is gone and was called %', name USING ERRCODE = 'undefined_object';
    END IF;
    EXECUTE format('DROP FUNCTION cache.%I() CASCADE', gone);
END $$;

-- A function, and each of the user's that it may call at any depth. That goes by the words in their bodies, so it errs towards too many.
CREATE FUNCTION cache.bodies_of(function regprocedure) RETURNS TABLE (name name, body text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE called (name, body) AS (
        SELECT proname, coalesce(pg_get_function_sqlbody(oid), prosrc) FROM pg_proc WHERE oid = function
        UNION
        SELECT proname, coalesce(pg_get_function_sqlbody(oid), prosrc)
        FROM called, regexp_matches(body, '(?:"([^"]+)"|([\w$]+))\s*\(', 'g') AS word
        JOIN pg_proc ON proname = coalesce(word[1], lower(word[2] COLLATE "C"))::name
        WHERE oid >= 16384 AND pronamespace <> 'cache'::regnamespace
    )
    TABLE called
$$;

CREATE FUNCTION cache.code_of(function regprocedure) RETURNS text STABLE SET search_path = pg_catalog, pg_temp RETURN (
    SELECT encode(sha256(convert_to(string_agg(body, ' ' ORDER BY body COLLATE "C"), getdatabaseencoding())), 'hex') FROM cache.bodies_of(function)
);

-- Declares that a function reads no tables but these, and writes none. It holds until its body changes, or that of a function in it.
--
-- Like a watch, it is kept in a function's first line, so that it survives a dump.
CREATE FUNCTION cache.function_reads(function regprocedure, VARIADIC tables regclass[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name constant text := 'reads_' || cache.watch_id(function::text);
    source constant text := format(E'-- %s\nSELECT', jsonb_build_object('function', function, 'code', cache.code_of(function), 'tables', tables));
BEGIN
    IF NOT EXISTS (SELECT FROM pg_proc WHERE proname = name AND pronamespace = 'cache'::regnamespace AND prosrc = source) THEN
        EXECUTE format('CREATE OR REPLACE FUNCTION cache.%I() RETURNS void LANGUAGE sql AS %L', name, source);
        EXECUTE format('ALTER FUNCTION cache.%I() OWNER TO %s', name, (SELECT relowner::regrole FROM pg_class WHERE oid = 'cache.log'::regclass));
    END IF;
END $$;


-- NOTICING A MIGRATION
--
-- An event trigger would need a superuser. But whatever changes a table's definition writes a new version of a row
-- in a catalog, and that has a new `xmin`.

-- Each watch, as it was last checked.
CREATE UNLOGGED TABLE cache.checked (
    id          bigint PRIMARY KEY,
    relation    oid,
    label       text NOT NULL,
    -- The table's name in lower case, without its schema and with it.
    names       text[] NOT NULL,
    templates   text[] NOT NULL,
    -- Each key under its name.
    keys        jsonb NOT NULL,
    fingerprint bytea NOT NULL,
    problem     text
);
CREATE INDEX ON cache.checked (id) WHERE problem IS NOT NULL;

-- What else gives a query its meaning, as it was last checked.
CREATE UNLOGGED TABLE cache.definitions (name text NOT NULL, fingerprint text NOT NULL);

CREATE UNLOGGED TABLE cache.last_check (
    signature text NOT NULL,
    -- It changes when a template is added, since the entries from before then lack its broad tag.
    epoch     uuid NOT NULL,
    -- The names that were watched in this epoch and no longer are. A pod that has yet to hear of it still stores their entries.
    former_names text[] NOT NULL
);

-- A transaction's number. It is several times as fast as a cast through text.
CREATE FUNCTION cache.number_of(id xid) RETURNS bigint STABLE RETURN (age('3'::xid)::bigint - age(id)) & 4294967295;

CREATE FUNCTION cache.is_temporary(schema oid) RETURNS boolean STABLE RETURN schema = pg_my_temp_schema() OR pg_is_other_temp_schema(schema);

-- The rows that came with the server have the version 1, which has no age.
CREATE FUNCTION cache.text_search_versions() RETURNS SETOF xid LANGUAGE sql STABLE AS $$
    SELECT xmin FROM pg_catalog.pg_ts_config_map WHERE xmin <> 1 UNION ALL SELECT xmin FROM pg_catalog.pg_ts_dict WHERE xmin <> 1
$$;

-- Changes with any migration. It is what a check costs while the schema stands still.
CREATE FUNCTION cache.signature() RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    relations oid[];
    of_relations numeric;
BEGIN
    -- Lower numbers are the system's own.
    SELECT array_agg(oid), sum(cache.number_of(xmin)) INTO relations, of_relations FROM pg_class
    WHERE oid >= 16384 AND relpersistence <> 't' AND relkind IN ('r', 'p', 'f', 'm', 'v', 'c');
    RETURN concat_ws(
        ' ', cardinality(relations), of_relations,
        (SELECT sum(cache.number_of(xmin)) FROM pg_attribute WHERE attrelid = ANY (relations) AND attnum > 0),
        (SELECT sum(cache.number_of(xmin)) FROM pg_proc WHERE oid >= 16384 AND NOT cache.is_temporary(pronamespace)),
        (SELECT sum(cache.number_of(xmin)) FROM pg_operator WHERE oid >= 16384),
        (SELECT sum(cache.number_of(xmin)) FROM pg_cast WHERE oid >= 16384),
        (SELECT sum(hashtext(concat(rolname, rolsuper, rolbypassrls, rolinherit))) FROM pg_roles),
        (SELECT sum(cache.number_of(xmin)) FROM pg_rewrite WHERE oid >= 16384),
        (SELECT sum(cache.number_of(xmin)) FROM pg_auth_members WHERE member >= 16384),
        (SELECT sum(cache.number_of(xmin)) FROM pg_trigger WHERE oid >= 16384),
        (SELECT sum(hashtext(concat(oid, nspname, nspowner, nspacl))) FROM pg_namespace WHERE nspname !~ '^pg_'),
        (SELECT sum(cache.number_of(xmin)) FROM pg_inherits),
        (SELECT sum(cache.number_of(xmin)) FROM pg_enum),
        (SELECT sum(cache.number_of(xmin)) FROM cache.text_search_versions() AS xmin),
        (SELECT sum(cache.number_of(xmin)) FROM pg_policy),
        (SELECT sum(srrelid::bigint) FROM pg_subscription_rel)
    );
END $$;

-- Changes with whatever can change what a query finds in a table and fire no trigger: a rewrite, a partition that comes
-- or goes, a column or its type, a policy or what it uses, a view, a trigger that was disabled for a while, or another
-- table under its name.
CREATE FUNCTION cache.fingerprint(watch cache.watches) RETURNS bytea
LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    members oid[] := ARRAY(SELECT * FROM cache.tree(watch.relation));
    named regclass := cache.table_named(watch.name);
    types oid[] := ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = watch.relation AND atttypid >= 16384);
    of_types text;
    of_namesake text;
    of_policies text;
    of_views text;
BEGIN
    IF types <> '{}' THEN
        -- An enum's label can be inside an array, a domain, a range or another row, at any depth.
        WITH RECURSIVE used (type) AS (
            SELECT unnest(types)
            UNION
            SELECT part FROM used, LATERAL (
                SELECT unnest(ARRAY[typelem, typbasetype] || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid))
                FROM pg_type WHERE oid = used.type
                UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = used.type
                UNION ALL SELECT rngsubtype FROM pg_range WHERE rngmultitypid = used.type
            ) AS parts (part)
            WHERE part >= 16384
        )
        SELECT string_agg(concat(
            ARRAY(SELECT xmin FROM pg_enum WHERE enumtypid = used.type ORDER BY oid),
            ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = (SELECT typrelid FROM pg_type WHERE oid = used.type) ORDER BY attnum)
        ), '' ORDER BY used.type) INTO of_types FROM used;
    END IF;
    IF EXISTS (SELECT FROM pg_policy WHERE polrelid = watch.relation) THEN
        of_policies := concat(
            ARRAY(SELECT xmin FROM pg_policy WHERE polrelid = watch.relation ORDER BY polname),
            ARRAY(
                SELECT pg_proc.xmin FROM pg_policy JOIN pg_depend ON (classid, objid) = ('pg_policy'::regclass, pg_policy.oid)
                JOIN pg_proc ON (refclassid, refobjid) = ('pg_proc'::regclass, pg_proc.oid)
                WHERE polrelid = watch.relation ORDER BY pg_proc.oid
            ),
            (SELECT sum(cache.number_of(xmin)) FROM pg_auth_members WHERE member >= 16384)
        );
    END IF;
    WITH RECURSIVE readers (relation, versions) AS (
        SELECT watch.relation::oid, ''
        UNION
        SELECT reader.* FROM readers, LATERAL (
            SELECT ev_class, (SELECT concat(pg_rewrite.xmin, '/', pg_class.xmin) FROM pg_class WHERE oid = ev_class AND relpersistence <> 't')
            FROM pg_depend, LATERAL (SELECT xmin, ev_class FROM pg_rewrite WHERE oid = objid OFFSET 0) AS pg_rewrite
            WHERE (refclassid, refobjid, classid) = ('pg_class'::regclass, readers.relation, 'pg_rewrite'::regclass)
                AND ev_class <> readers.relation OFFSET 0
        ) AS reader
    )
    SELECT string_agg(versions, ' ' ORDER BY relation, versions) INTO of_views FROM readers;
    IF named IS DISTINCT FROM watch.relation THEN
        of_namesake := concat(named::oid, cache.find_problem(watch));
    END IF;
    RETURN sha256(convert_to(concat_ws(
        ' ', watch.relation, of_types, of_policies, of_views, of_namesake, cache.needs_row_triggers(watch.relation, watch.ignored),
        (SELECT xmin FROM pg_proc WHERE oid = watch.logger),
        (SELECT concat(nspname, nspowner, nspacl) FROM pg_namespace WHERE oid = (SELECT relnamespace FROM pg_class WHERE oid = watch.relation)),
        ARRAY(SELECT (oid, xmin) FROM pg_class WHERE oid = ANY (members) ORDER BY oid),
        ARRAY(SELECT (oid, xmin) FROM pg_trigger WHERE tgrelid = ANY (members) AND tgfoid = watch.logger ORDER BY tgrelid, tgname),
        ARRAY(SELECT xmin FROM pg_inherits WHERE inhrelid = ANY (members) ORDER BY inhrelid, inhseqno),
        ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = watch.relation AND attnum > 0 ORDER BY attnum)
    ), getdatabaseencoding()));
END $$;

-- An entry whose query uses one of these has its name as a tag. A watched table's own definition is in its fingerprint.
CREATE FUNCTION cache.present_definitions() RETURNS SETOF cache.definitions
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH RECURSIVE memberships (member, role, version) AS (
        SELECT member, roleid, xmin::text FROM pg_auth_members
        UNION SELECT memberships.member, roleid, m.xmin::text FROM memberships JOIN pg_auth_members m ON m.member = role
    ), functions AS (
        SELECT oid, xmin, proname, pronamespace FROM pg_proc WHERE oid >= 16384 AND NOT cache.is_temporary(pronamespace)
    ), schemas AS (
        SELECT oid, nspname, concat(nspname, nspowner, nspacl) AS rights FROM pg_namespace WHERE nspname !~ '^pg_'
    ), contents (schema, version) AS (
        -- A new name in a schema can hide the same name in a later schema of the search path.
        SELECT nspname, concat(rights, sum(hashtext(name))) FROM schemas LEFT JOIN (
            SELECT relnamespace, relname FROM pg_class WHERE oid >= 16384 AND relkind NOT IN ('i', 'I', 'S')
            UNION ALL SELECT pronamespace, proname FROM functions
        ) AS names (schema, name) ON schema = schemas.oid GROUP BY nspname, rights
    ), relations (oid, version) AS (
        SELECT c.oid, concat(c.xmin, rights) FROM pg_class c JOIN schemas ON schemas.oid = relnamespace
        WHERE c.oid >= 16384 AND (relkind = 'v' OR c.oid IN (SELECT inhrelid FROM pg_inherits))
    ), parts (name, version) AS (
        SELECT 'relation ' || oid, version FROM relations
        UNION ALL SELECT 'relation ' || ev_class, pg_rewrite.xmin::text FROM pg_rewrite JOIN relations ON relations.oid = ev_class
        UNION ALL SELECT 'relation ' || polrelid, pg_policy.xmin::text FROM pg_policy JOIN relations ON relations.oid = polrelid
        UNION ALL SELECT 'relation ' || attrelid, concat(attname, attacl) FROM pg_attribute JOIN relations ON relations.oid = attrelid
        -- A new function with the same name may fit a call better.
        UNION ALL SELECT 'function ' || proname, concat(functions.xmin, rights) FROM functions LEFT JOIN schemas ON schemas.oid = pronamespace
        UNION ALL SELECT 'schema ' || schema, version FROM contents
        UNION ALL SELECT 'types', xmin::text FROM pg_enum
        UNION ALL SELECT 'types', a.xmin::text FROM pg_attribute a JOIN pg_class c ON c.oid = attrelid WHERE relkind = 'c'
        -- Every entry has its role's tag. So that also stands for "$user" in the search path, and for what can change the
        -- meaning of any expression.
        UNION ALL SELECT 'role ' || oid, concat(rolname, rolsuper, rolbypassrls, rolinherit, version, (
            SELECT sum(cache.number_of(xmin)) FROM (
                SELECT xmin FROM pg_operator WHERE oid >= 16384 UNION ALL SELECT xmin FROM pg_cast WHERE oid >= 16384
                UNION ALL SELECT cache.text_search_versions()
                UNION ALL SELECT xmin FROM functions WHERE proname IN (SELECT proname FROM pg_proc WHERE oid < 16384)
            ) AS language
        )) FROM pg_roles LEFT JOIN contents ON schema = rolname
        UNION ALL SELECT 'role ' || member, version FROM memberships
    )
    SELECT name, sum(hashtextextended(version, 0))::text FROM parts GROUP BY name
$$;

CREATE FUNCTION cache.table_tag(name text) RETURNS text IMMUTABLE RETURN chr(31) || 'table ' || name;

CREATE FUNCTION cache.tags_of_any_write(watch cache.checked) RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(SELECT cache.table_tag(unnest(watch.names))) || cache.own_tag('writes ' || watch.id)
$$;

-- What reaches every entry that depends on a table, as rows of cache.changes.
CREATE FUNCTION cache.everything_of(watch cache.checked) RETURNS TABLE (kind text, value text) LANGUAGE sql STABLE AS $$
    SELECT 'remove', unnest(cache.tags_of_any_write(watch))
    UNION
    SELECT 'remove', cache.own_tag(unnest(ARRAY(SELECT jsonb_object_keys(watch.keys)) || ('table ' || watch.id)))
    UNION
    SELECT CASE WHEN cache.is_constant(template) THEN 'remove' ELSE 'broad' END, cache.broad_tag(template) FROM unnest(watch.templates) AS template
$$;

-- Logs everything of each table that has changed since the last check.
CREATE FUNCTION cache.check_tables() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    present text;
    last cache.last_check;
    known_patterns text[];
    before cache.checked[];
    after cache.checked[];
    redefined text[];
BEGIN
    -- A pod that has to wait for the lock must: it goes on only once the other pod's findings are in the log.
    FOR look IN 1..2 LOOP
        present := cache.signature();
        SELECT * INTO last FROM cache.last_check;
        IF last.signature = present || ' ' || (SELECT count(*) FROM cache.checked) THEN
            RETURN;
        END IF;
        PERFORM pg_advisory_xact_lock(hashtext('cache.check'));
    END LOOP;

    known_patterns := ARRAY(SELECT DISTINCT cache.pattern_of(unnest(templates)) FROM cache.checked);
    WITH found AS MATERIALIZED (
        SELECT (w).id, w, cache.fingerprint(w) AS fingerprint FROM (SELECT w FROM cache.watches AS w OFFSET 0) AS every
    )
    SELECT array_agg(old) FILTER (WHERE old.id IS NOT NULL), array_agg(ROW(
        found.id, (w).relation::oid, coalesce((w).relation::text, (w).name),
        ARRAY(
            SELECT lower(unnest(ARRAY[relname::text, nspname || '.' || relname]) COLLATE "C")
            FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE pg_class.oid = (w).relation
        ),
        (w).templates, (SELECT coalesce(jsonb_object_agg(cache.key_name((w).name, key), key), '{}') FROM jsonb_array_elements((w).keys) AS key),
        found.fingerprint, cache.find_problem(w)
    )::cache.checked) FILTER (WHERE found.id IS NOT NULL)
    INTO before, after
    FROM found FULL JOIN cache.checked AS old ON old.id = found.id WHERE found.fingerprint IS DISTINCT FROM old.fingerprint;
    DELETE FROM cache.checked WHERE id IN (SELECT id FROM unnest(before));
    INSERT INTO cache.checked SELECT * FROM unnest(after);

    WITH changed AS MATERIALIZED (
        SELECT name, found.fingerprint FROM cache.present_definitions() AS found FULL JOIN cache.definitions AS old USING (name)
        WHERE found.fingerprint IS DISTINCT FROM old.fingerprint
    ), deleted AS (
        DELETE FROM cache.definitions WHERE name IN (SELECT name FROM changed)
    ), inserted AS (
        INSERT INTO cache.definitions SELECT * FROM changed WHERE fingerprint IS NOT NULL
    )
    SELECT ARRAY(SELECT cache.own_tag(name) FROM changed) INTO redefined;
    -- A prepared statement goes on using a table or a function that a new one hides, and the policies of a role that has been
    -- revoked. A change to any schema has all parsed again.
    IF last.epoch IS NOT NULL AND EXISTS (
        SELECT FROM unnest(redefined) AS tag WHERE starts_with(tag, cache.own_tag('schema ')) OR starts_with(tag, cache.own_tag('role '))
    ) THEN
        GRANT USAGE ON SCHEMA cache TO CURRENT_USER;
    END IF;

    last.former_names := ARRAY(
        SELECT unnest(last.former_names) UNION SELECT unnest(names) FROM unnest(before) EXCEPT SELECT unnest(names) FROM cache.checked
    );
    IF last.epoch IS NULL OR cardinality(last.former_names) > 20000 OR EXISTS (
        SELECT cache.pattern_of(template) FROM unnest(after), unnest(templates) AS template WHERE NOT cache.is_constant(template)
        EXCEPT SELECT unnest(known_patterns)
    ) THEN
        last.epoch := gen_random_uuid();
        last.former_names := '{}';
        PERFORM cache.append('all', ARRAY['a template was added']);
    ELSE
        INSERT INTO cache.log (effect, tags, watch)
        SELECT kind, array_agg(DISTINCT value), 0 FROM unnest(before || after) AS changed, cache.everything_of(changed) GROUP BY kind
        UNION ALL SELECT 'remove', cache.own_tag('migration') || redefined, 0;
    END IF;
    DELETE FROM cache.last_check;
    INSERT INTO cache.last_check SELECT present || ' ' || count(*), last.epoch, last.former_names FROM cache.checked;
END $$;


-- FOR THE PODS

CREATE FUNCTION cache.has_run() RETURNS boolean STABLE RETURN EXISTS (
    SELECT FROM cache.genuine_run JOIN cache.horizon USING (lineage) WHERE started_at = pg_postmaster_start_time()
);

CREATE OR REPLACE FUNCTION cache.begin_run() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    earlier record;
    new_id uuid := gen_random_uuid();
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('cache.run'));
    IF cache.has_run() THEN
        RETURN;
    END IF;
    SELECT * INTO earlier FROM cache.genuine_run JOIN cache.horizon USING (lineage) WHERE timeline = cache.timeline();
    IF NOT FOUND THEN
        INSERT INTO cache.horizon (lineage) VALUES (new_id);
        -- Rows that were restored from another server have numbers that mean nothing here.
        DELETE FROM cache.log WHERE xid >= pg_snapshot_xmax(pg_current_snapshot());
        PERFORM pg_advisory_xact_lock(hashtext('cache.check'));
        DELETE FROM cache.last_check;
        DELETE FROM cache.checked;
        DELETE FROM cache.definitions;
        -- A prepared transaction outlasts a crash, and its rows in the log do not.
        INSERT INTO cache.log (xid, effect, tags, watch)
        SELECT running, 'all', '{a transaction that was prepared before a crash has ended}', 0
        FROM pg_snapshot_xip(pg_current_snapshot()) AS running
        JOIN pg_prepared_xacts ON transaction = xid(running) AND database = current_database();
    END IF;
    DELETE FROM cache.run;
    INSERT INTO cache.run (id, previous, lineage, database, timeline)
    SELECT new_id, earlier.id, coalesce(earlier.lineage, new_id), oid, cache.timeline() FROM pg_database WHERE datname = current_database();
END $$;

-- A pod that reads the log calls this once a second, and any pod before it catches up, in a transaction of its own.
-- While nothing has changed, it writes once in five minutes.
CREATE OR REPLACE FUNCTION cache.maintain() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    IF NOT cache.has_run() THEN
        PERFORM cache.begin_run();
    END IF;
    PERFORM cache.check_tables();
    PERFORM cache.trim(20000, is_pod => true);
END $$;

-- Changes whenever cache.catalog may have.
CREATE FUNCTION cache.revision() RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN epoch || ' ' || signature FROM cache.last_check LIMIT 1;
END $$;

-- Whether the last check has seen every migration. If so, any later change to what a session has seen will be logged.
CREATE FUNCTION cache.is_checked() RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (SELECT FROM cache.last_check WHERE signature = cache.signature() || ' ' || (SELECT count(*) FROM cache.checked));
END $$;

-- How the writes to a table are logged, by its own watch or by that of a table which it is a part of. NULL if they are not.
--
-- `ignored` has the numbers of the columns whose changes may go unlogged. `keys` has those that still hash as they did.
CREATE FUNCTION cache.watch_of(relation regclass) RETURNS jsonb
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH RECURSIVE ancestors (member) AS (
        SELECT relation::oid UNION SELECT inhparent FROM ancestors JOIN pg_inherits ON inhrelid = member
    ), columns AS MATERIALIZED (
        SELECT attnum, attname, attcollation, hashed.* FROM pg_attribute, cache.key_column(relation, attnum) AS hashed WHERE attrelid = relation
    )
    SELECT jsonb_build_object(
        'label', c.label, 'problem', c.problem, 'is_own', c.relation = $1,
        'definition', 'table ' || c.id, 'writes', 'writes ' || c.id,
        'ignored', ARRAY(
            SELECT attnum FROM pg_attribute WHERE attrelid = $1 AND (attname = ANY (w.ignored) OR attgenerated = 'v' AND w.ignored <> '{}')
        ),
        'keys', ARRAY(
            SELECT jsonb_build_object('name', key, 'columns', jsonb_agg(jsonb_build_object(
                'number', attnum, 'type', type::bigint, 'collation', attcollation::bigint, 'family', family::bigint,
                'hash_collation', substr(spelling, length(quote_ident(attname)) + 1)
            ) ORDER BY place))
            FROM jsonb_each(c.keys), jsonb_array_elements_text(value) WITH ORDINALITY AS logged (spelling, place)
            LEFT JOIN columns USING (spelling)
            GROUP BY key HAVING count(attnum) = count(*) ORDER BY key
        )
    )
    FROM ancestors JOIN cache.checked c ON c.relation = member, cache.watches_of(member) AS w WHERE w.id = c.id
    ORDER BY c.problem IS NULL DESC, c.relation = $1 DESC LIMIT 1
$$;

-- What cache.function_reads has declared for a function's present body, or NULL. A table that is gone is 0.
-- A setting is NULL if the body changes one, or reads one whose name is not a literal.
CREATE FUNCTION cache.declaration_of(function regprocedure) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_build_object('definitions', ARRAY(
        SELECT 'function ' || name FROM cache.bodies_of(function) UNION SELECT 'function ' || proname
    ), 'settings', ARRAY(
        SELECT lower(found[1]) FROM cache.bodies_of(function),
            regexp_matches(body, $r$\mset_config\s*\(|\mcurrent_setting\s*\((?:\s*'+([^']+)'+\s*(?:::\s*text\s*)?[,)])?$r$, 'gi') AS found
    ), 'tables', ARRAY(
        SELECT coalesce((
            SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE relname = (parse_ident(name))[2]::pg_catalog.name AND nspname = (parse_ident(name))[1]
        ), 0)::bigint
        FROM jsonb_array_elements_text(record -> 'tables') AS name
    ))
    FROM pg_proc, LATERAL (SELECT substr(split_part(prosrc, E'\n', 1), 4)::jsonb) AS first_line (record)
    WHERE proname = ('reads_' || cache.watch_id(function::text))::name AND pronamespace = 'cache'::regnamespace
        AND CASE WHEN starts_with(proname, 'reads_') THEN record ->> 'code' = cache.code_of(function) END
$$;

-- Each watch, after a first row with the epoch and the former names. `shared_names` are those that an unwatched relation has too.
-- `meanings` says what each of the table's own tags stands for.
CREATE FUNCTION cache.catalog()
RETURNS TABLE (label text, names text[], shared_names text[], templates text[], problem text, meanings jsonb)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off SET lock_timeout = '4s' AS $$
    SELECT epoch::text, NULL::text[], former_names, NULL::text[], NULL::text, NULL::jsonb FROM cache.last_check
    UNION ALL
    SELECT c.label, c.names, coalesce(shared.names, '{}'), c.templates, c.problem, (
        SELECT jsonb_object_agg(cache.own_tag(tag), meaning) FROM (
            VALUES ('writes ' || c.id, 'every row of ' || c.label), ('table ' || c.id, 'the definition of ' || c.label)
            UNION ALL
            SELECT key, format('rows of %s by %s', c.label, array_to_string(ARRAY(
                SELECT split_part(jsonb_array_elements_text(value), ' COLLATE ', 1)
            ), ' and '))
            FROM jsonb_each(c.keys)
        ) AS own (tag, meaning)
    )
    FROM cache.checked c LEFT JOIN (
        SELECT id, array_agg(name) AS names FROM cache.checked, unnest(names) AS name
        WHERE name COLLATE "C" IN (
            SELECT lower(unnest(ARRAY[relname::text, nspname || '.' || relname]) COLLATE "C")
            FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
            WHERE pg_class.oid >= 16384 AND relkind IN ('r', 'p', 'f', 'm', 'v') AND relpersistence <> 't' AND nspname <> 'cache'
                AND pg_class.oid NOT IN (SELECT relation FROM cache.checked WHERE relation IS NOT NULL)
        )
        GROUP BY id
    ) AS shared USING (id)
$$;

-- No tag in Rust can equal one that has no form in UTF-8.
CREATE FUNCTION cache.has_utf8(tag text) RETURNS boolean LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN convert_to(tag, 'UTF8') IS NOT NULL;
EXCEPTION WHEN untranslatable_character OR character_not_in_repertoire THEN
    RETURN false;
END $$;

-- Returns what was committed after a position, as rows of these kinds:
--
--   position        the run and the snapshot to pass next time. Without this row, call cache.maintain first
--   problem         why a table's writes are not logged as they should be
--   remove, stale   a tag. Those of small transactions come first
--   broad           a tag that stands for all the tags of a template. A pod that does not know this kind takes it for `all`
--   all             why the whole cache must be invalidated
--
-- With a `max_tags` of 0, it says only whether there is anything to read. It is STABLE, so all its statements share
-- one snapshot.
CREATE OR REPLACE FUNCTION cache.changes(run uuid, since pg_snapshot, max_tags integer) RETURNS TABLE (kind text, value text)
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    present record;
    snapshot pg_snapshot := pg_current_snapshot();
    written record;
    is_large boolean;
    listed bigint[] := '{}';
    rows_left bigint := 1000000;
    tags_left bigint := max_tags;
    bytes_left bigint := 16777216;
BEGIN
    SELECT id, previous, trimmed INTO present FROM cache.genuine_run JOIN cache.horizon USING (lineage)
    WHERE started_at = pg_postmaster_start_time();
    IF NOT FOUND THEN
        RETURN;
    END IF;
    RETURN QUERY SELECT 'position', present.id || ' ' || snapshot
        UNION ALL SELECT 'problem', problem FROM cache.checked WHERE problem IS NOT NULL;

    kind := 'all';
    IF since IS NULL THEN
        value := 'there is no position to go on from';
    ELSIF run NOT IN (present.id, coalesce(present.previous, present.id)) OR pg_snapshot_xmax(since) > pg_snapshot_xmax(snapshot) THEN
        value := 'the database has crashed, failed over or been restored';
    ELSIF pg_snapshot_xmax(since) < pg_snapshot_xmax(present.trimmed)
        OR EXISTS (SELECT FROM pg_snapshot_xip(since) AS running WHERE pg_visible_in_snapshot(running, present.trimmed))
    THEN
        value := 'the log has been trimmed past the last position';
    ELSIF since::text = snapshot::text THEN
        RETURN;
    ELSIF max_tags = 0 THEN
        value := 'there are changes' FROM cache.rows_between(since, snapshot) LIMIT 1;
    END IF;
    IF value IS NOT NULL THEN
        RETURN NEXT;
    END IF;
    IF value IS NOT NULL OR max_tags = 0 THEN
        RETURN;
    END IF;

    -- The tables with the fewest tags come first, so it is the busiest whose tags are left out if there are too many.
    FOR written IN
        SELECT watch, bool_or(has_large) AS has_large, sum(row_count) AS row_count, sum(tags) AS tags, max(tags) AS most_tags, sum(bytes) AS bytes
        FROM (
            SELECT watch, bool_or(effect = 'large'), count(*), sum(cardinality(tags)), sum(pg_column_size(tags))
            FROM (SELECT * FROM cache.rows_between(since, snapshot) LIMIT 1000001) AS logged GROUP BY watch, xid
        ) AS transactions (watch, has_large, row_count, tags, bytes)
        GROUP BY watch ORDER BY coalesce(watch, 0) <> 0, 4
    LOOP
        rows_left := rows_left - written.row_count;
        is_large := written.has_large OR written.tags > tags_left OR written.bytes > bytes_left;
        IF rows_left < 0 OR (is_large AND coalesce(written.watch, 0) = 0) THEN
            RETURN QUERY SELECT 'all', 'there are too many changes to read';
            RETURN;
        END IF;
        IF NOT is_large AND written.most_tags > 10000 AND written.watch <> 0 THEN
            is_large := EXISTS (SELECT DISTINCT unnest(tags) FROM cache.rows_between(since, snapshot) WHERE watch = written.watch OFFSET 10000);
        END IF;

        IF is_large THEN
            RETURN QUERY SELECT everything.* FROM cache.checked, cache.everything_of(checked) AS everything WHERE id = written.watch;
            CONTINUE;
        ELSIF written.watch IS NULL THEN
            RETURN QUERY SELECT 'remove', unnest(cache.tags_of_any_write(checked)) FROM cache.checked;
        ELSE
            RETURN QUERY SELECT 'remove', unnest(cache.tags_of_any_write(checked)) FROM cache.checked WHERE id = written.watch;
        END IF;
        listed := listed || coalesce(written.watch, 0);
        tags_left := tags_left - written.tags;
        bytes_left := bytes_left - written.bytes;
    END LOOP;

    IF listed <> '{}' THEN
        RETURN QUERY
        SELECT effect, CASE WHEN starts_with(tag, chr(31) || 'key ') THEN cache.own_tag(substr(tag, 2)) ELSE tag END FROM (
            SELECT effect, unnest(tags) COLLATE "C", sum(cardinality(tags)) OVER (PARTITION BY xid)
            FROM cache.rows_between(since, snapshot) WHERE coalesce(watch, 0) = ANY (listed)
        ) AS every (effect, tag, size)
        WHERE CASE WHEN getdatabaseencoding() = 'UTF8' THEN true ELSE cache.has_utf8(tag) END
        GROUP BY effect, tag ORDER BY min(size);
    END IF;
END $$;

-- With USAGE on the schema a role may invalidate, and see what is watched. The log's tags hold values of rows, so
-- reading them takes a grant. Default privileges must not give a role any more, such as to put a trigger on the log.
REVOKE ALL ON FUNCTION
    cache.append, cache.begin_run, cache.changes, cache.check_tables, cache.create_triggers, cache.forget, cache.function_reads,
    cache.ignore_columns, cache.lock_tables, cache.log_large_write, cache.maintain, cache.replace_watches, cache.trim,
    cache.trim_for_writer, cache.unwatch, cache.update_watch, cache.watch, cache.watch_all, cache.write_logger
FROM PUBLIC;
GRANT EXECUTE ON FUNCTION
    cache.bodies_of, cache.catalog, cache.code_of, cache.declaration_of, cache.identity, cache.is_checked, cache.own_tag, cache.revision, cache.watch_id,
    cache.watch_of
TO PUBLIC;
FOR item IN
    SELECT DISTINCT oid::regclass AS relation, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS grantee
    FROM pg_class, aclexplode(relacl)
    WHERE relnamespace = home.oid AND NOT starts_with(relname, 'store') AND grantee <> relowner AND privilege_type <> 'SELECT'
LOOP
    EXECUTE format('REVOKE INSERT, UPDATE, DELETE, TRUNCATE, REFERENCES, TRIGGER ON %s FROM %s CASCADE', item.relation, item.grantee);
END LOOP;
GRANT SELECT ON cache.watches, cache.watched TO PUBLIC;


-- FROM VERSION 1, CONTINUED

IF is_migration THEN
    -- The triggers stay as they are, so this takes no lock on a watched table.
    FOR item IN SELECT * FROM jsonb_to_recordset(earlier) AS watched (id integer, name text, templates text[]) LOOP
        IF to_regprocedure(format('cache.log_writes_%s()', item.id)) IS NOT NULL THEN
            EXECUTE format('ALTER FUNCTION cache.log_writes_%s() RENAME TO log_writes_%s', item.id, cache.watch_id(item.name));
        END IF;
        PERFORM cache.write_logger(
            item.name, cache.table_of(to_regprocedure(format('cache.log_writes_%s()', cache.watch_id(item.name)))), item.templates, NULL, '{}'
        );
    END LOOP;
    -- After a dump without data, or a test that emptied the tables, only the triggers' own queries have the templates.
    FOR item IN
        SELECT proname, cache.table_of(oid) AS relation,
            substring(prosrc FROM $r$'INSERT' THEN\s*"\{tags\}" := ARRAY\((.*) LIMIT 101\);.*'DELETE' THEN$r$) AS query
        FROM pg_proc WHERE pronamespace = home.oid AND proname ~ '^log_writes_' AND prosrc !~ '^-- '
    LOOP
        IF item.relation IS NULL THEN
            EXECUTE format('DROP FUNCTION cache.%I() CASCADE', item.proname);
            CONTINUE;
        END IF;
        recovered := '{}';
        template := '';
        -- A token is a literal, a column, an array with the alias of its items, or the end of a template.
        FOR token IN SELECT regexp_matches(
            item.query, $r$(E?'(?:[^']|'')*')|tag_text\(("(?:[^"]|"")*"|\w+)\)|, unnest\(("(?:[^"]|"")*"|\w+)\) AS ("\{\d+\}")|[,\]]$r$, 'g'
        ) LOOP
            IF token[1] IS NOT NULL THEN
                EXECUTE 'SELECT ' || token[1] INTO literal;
                template := template || regexp_replace(literal, '[{}]', '\&\&', 'g');
            ELSIF token[2] IS NOT NULL THEN
                template := template || '{' || token[2] || '}';
            ELSIF token[3] IS NOT NULL THEN
                recovered := ARRAY(SELECT replace(unnest(recovered), token[4], token[3]));
            ELSE
                recovered := recovered || template;
                template := '';
            END IF;
        END LOOP;
        EXECUTE format('ALTER FUNCTION cache.%I() RENAME TO log_writes_%s', item.proname, cache.watch_id(item.relation::text));
        PERFORM cache.write_logger(item.relation::text, item.relation, recovered, NULL, '{}');
    END LOOP;
    UPDATE cache.run SET timeline = cache.timeline(), written_by = DEFAULT;
    -- No template is new, so the pods keep their cache.
    PERFORM cache.check_tables();
    DELETE FROM cache.log WHERE xid = pg_current_xact_id() AND tags = '{a template was added}';
END IF;

PERFORM set_config('role', callers_role, true), set_config('search_path', callers_path, true),
    set_config('client_min_messages', callers_messages, true);

END $install$;
