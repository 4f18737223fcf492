-- The `cache` schema in version 1. Once released, this is never edited.

DO $install$
BEGIN

IF current_setting('server_version_num')::integer < 140000 THEN
    RAISE EXCEPTION 'the cache schema needs PostgreSQL 14 or later';
END IF;

PERFORM pg_advisory_xact_lock(hashtext('cache.install'));
IF EXISTS (
    SELECT FROM pg_proc JOIN pg_namespace ON pg_namespace.oid = pronamespace
    WHERE nspname = 'cache' AND proname = 'version'
) THEN
    RETURN;
END IF;
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'cache') THEN
    CREATE SCHEMA cache;
END IF;

CREATE FUNCTION cache.version() RETURNS integer IMMUTABLE RETURN 1;

EXECUTE format(
    'CREATE FUNCTION cache.identity() RETURNS text STABLE RETURN %L || current_database()',
    gen_random_uuid() || '/'
);

CREATE TABLE cache.log (
    xid    xid8 NOT NULL DEFAULT pg_current_xact_id(),
    effect text NOT NULL,
    tags   text[] NOT NULL
);
CREATE INDEX ON cache.log (xid);
ALTER TABLE cache.log REPLICA IDENTITY FULL;

CREATE UNLOGGED TABLE cache.run (
    id         uuid NOT NULL,
    previous   uuid,
    lineage    uuid NOT NULL,
    started_at timestamptz NOT NULL DEFAULT pg_postmaster_start_time(),
    database   oid NOT NULL,
    written_by xid8 NOT NULL DEFAULT pg_current_xact_id()
);

CREATE VIEW cache.genuine_run AS
SELECT id, previous, lineage, started_at FROM cache.run
WHERE xmin = xid(written_by) AND database = (SELECT oid FROM pg_database WHERE datname = current_database());

CREATE UNLOGGED TABLE cache.horizon (
    lineage  uuid PRIMARY KEY,
    trimmed  pg_snapshot NOT NULL DEFAULT pg_current_snapshot(),
    saved    pg_snapshot NOT NULL DEFAULT pg_current_snapshot(),
    saved_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    empty_below xid8 NOT NULL DEFAULT '0',
    pod_keeps_up boolean NOT NULL DEFAULT true
);

CREATE FUNCTION cache.trim(max_rows integer, is_pod boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    present cache.horizon;
    last_deleted xid8;
BEGIN
    IF NOT pg_try_advisory_xact_lock(hashtext('cache.trim')) THEN
        RETURN;
    END IF;
    SELECT h.* INTO present FROM cache.horizon h JOIN cache.genuine_run USING (lineage);
    IF NOT FOUND THEN
        DELETE FROM cache.log
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM cache.log WHERE xid < pg_current_xact_id() ORDER BY xid LIMIT max_rows))
            AND NOT EXISTS (SELECT FROM cache.genuine_run);
        RETURN;
    END IF;

    WITH deleted AS (
        DELETE FROM cache.log WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM (
                SELECT ctid, sum(pg_column_size(tags)) OVER earlier_rows AS bytes_before FROM cache.log
                WHERE xid >= present.empty_below
                    AND xid < pg_snapshot_xmax(present.trimmed) AND pg_visible_in_snapshot(xid, present.trimmed)
                WINDOW earlier_rows AS (ORDER BY xid ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
                ORDER BY xid LIMIT max_rows
            ) AS oldest
            WHERE coalesce(bytes_before, 0) < max_rows * 500
        ))
        RETURNING xid
    )
    SELECT xid INTO last_deleted FROM deleted ORDER BY xid DESC LIMIT 1;
    IF FOUND THEN
        UPDATE cache.horizon SET empty_below = least(last_deleted, pg_snapshot_xmin(present.trimmed))
        WHERE lineage = present.lineage;
    END IF;

    IF present.saved_at NOT BETWEEN clock_timestamp() - interval '5 minutes' AND clock_timestamp() THEN
        UPDATE cache.horizon
        SET trimmed = saved, saved = DEFAULT, saved_at = DEFAULT, pod_keeps_up = is_pod AND last_deleted IS NULL
        WHERE lineage = present.lineage;
        DELETE FROM cache.horizon WHERE lineage NOT IN (SELECT lineage FROM cache.run);
    END IF;
END $$;

CREATE FUNCTION cache.trim_for_writer() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '1ms' AS $$
BEGIN
    IF current_setting('transaction_isolation') = 'serializable' THEN
        RETURN;
    END IF;
    PERFORM FROM cache.horizon JOIN cache.genuine_run USING (lineage)
    WHERE pod_keeps_up AND saved_at BETWEEN clock_timestamp() - interval '5.5 minutes' AND clock_timestamp();
    IF NOT FOUND THEN
        PERFORM cache.trim(4000, is_pod => false);
    END IF;
EXCEPTION WHEN OTHERS THEN
    RAISE LOG 'cache.log was not trimmed: %', SQLERRM;
END $$;

CREATE FUNCTION cache.is_turn_to_trim(tags text[]) RETURNS boolean VOLATILE
RETURN date_part('microseconds', clock_timestamp())::integer % 997 < cardinality(tags);

CREATE FUNCTION cache.append(effect text, tags text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO cache.log (effect, tags) VALUES (effect, tags);
    IF cache.is_turn_to_trim(tags) THEN
        PERFORM cache.trim_for_writer();
    END IF;
END $$;

CREATE FUNCTION cache.invalidate(tag text) RETURNS void
LANGUAGE sql STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$ SELECT cache.append('remove', ARRAY[tag]) $$;

CREATE FUNCTION cache.mark_stale(tag text) RETURNS void
LANGUAGE sql STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$ SELECT cache.append('stale', ARRAY[tag]) $$;

CREATE FUNCTION cache.tag_text(value bigint) RETURNS text STABLE RETURN value::text;
CREATE FUNCTION cache.tag_text(value text) RETURNS text STABLE RETURN value COLLATE "C";
CREATE FUNCTION cache.tag_text(value uuid) RETURNS text STABLE RETURN value::text;
CREATE FUNCTION cache.tag_text(value boolean) RETURNS text STABLE RETURN value::text;
CREATE FUNCTION cache.tag_text(value anyenum) RETURNS text STABLE LANGUAGE sql
AS $$ SELECT pg_catalog.textin(pg_catalog.enum_out(value)) $$;
CREATE FUNCTION cache.tag_text(value date) RETURNS text STABLE RETURN CASE
    WHEN NOT isfinite(value) THEN value::text
    WHEN value > '9999-12-31' THEN '+' || (to_json(value) #>> '{}')
    WHEN value >= '0001-01-01' THEN to_json(value) #>> '{}'
    ELSE to_char(extract(year FROM value) + 1, 'FM0000') || to_char(value::timestamp, '-MM-DD')
END;

CREATE FUNCTION cache.compile_template(relation regclass, template text, OUT expression text, OUT arrays text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    piece text;
    name text;
    col record;
    item text;
    parts text[] := '{}';
BEGIN
    IF coalesce(template, '') = '' THEN
        RAISE EXCEPTION 'a template for % is empty', relation USING ERRCODE = 'invalid_parameter_value';
    END IF;
    arrays := '';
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
        SELECT attname, atttypid::regtype AS type, typcategory = 'A' AS is_array INTO col
        FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
        WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped
            AND (attname IN (name, lower(name)) OR name = '"' || replace(attname, '"', '""') || '"')
        ORDER BY attname = name DESC LIMIT 1;
        IF NOT FOUND THEN
            RAISE EXCEPTION 'the template % names "%", which is no column of %', quote_literal(template), name, relation
                USING ERRCODE = 'undefined_column';
        END IF;

        BEGIN
            EXECUTE format('SELECT cache.tag_text(%s(NULL::%s)) WHERE false', CASE WHEN col.is_array THEN 'unnest' END, col.type);
        EXCEPTION WHEN undefined_function OR ambiguous_function THEN
            RAISE EXCEPTION 'the template % names "%" of %, whose type % has no one text that Rust would write too',
                quote_literal(template), name, relation, col.type
                USING ERRCODE = 'datatype_mismatch',
                HINT = 'Use integers, text, UUIDs, booleans, dates, enums or arrays of them, or add a generated column.';
        END;

        item := quote_ident(col.attname);
        IF col.is_array THEN
            item := quote_ident('{' || cardinality(parts) || '}');
            arrays := arrays || format(', unnest(%I) AS %s', col.attname, item);
        END IF;
        parts := parts || format('cache.tag_text(%s)', item);
    END LOOP;
    expression := array_to_string(parts, ' || ');
END $$;

CREATE FUNCTION cache.tag_query(relation regclass, templates text[], source text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(format('SELECT unnest(ARRAY[%s]) FROM %s%s', expressions, source, arrays), ' UNION ALL ' ORDER BY arrays)
    FROM (
        SELECT arrays, string_agg(expression, ', ' ORDER BY place) AS expressions
        FROM unnest(templates) WITH ORDINALITY AS given (template, place), cache.compile_template(relation, template)
        GROUP BY arrays
    ) AS selects
$$;

CREATE FUNCTION cache.tree(relation regclass) RETURNS SETOF regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp ROWS 2 AS $$
    WITH RECURSIVE tree (member) AS (
        SELECT relation::oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = member
    )
    SELECT member::regclass FROM tree
$$;

CREATE FUNCTION cache.needs_row_triggers(relation regclass) RETURNS boolean STABLE RETURN
    EXISTS (SELECT FROM pg_class WHERE oid = relation AND relkind = 'p')
    OR EXISTS (SELECT FROM pg_inherits WHERE relation IN (inhrelid, inhparent))
    OR EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = relation);

CREATE FUNCTION cache.trigger_source(relation regclass, templates text[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_by_row boolean := cache.needs_row_triggers(relation);
    of_old text := cache.tag_query(relation, templates, CASE WHEN is_by_row THEN '(SELECT OLD.*) AS "{row}"' ELSE '"{old}"' END);
    of_new text := cache.tag_query(relation, templates, CASE WHEN is_by_row THEN '(SELECT NEW.*) AS "{row}"' ELSE '"{new}"' END);
    collect constant text := $collect$
            "{tags}" := ARRAY(%1$s LIMIT 101);
            IF cardinality("{tags}") > 100 THEN
                "{tags}" := ARRAY(SELECT DISTINCT tag FROM (%1$s) AS every (tag) WHERE tag IS NOT NULL LIMIT 10001);
            END IF;$collect$;
    skip_if_all_logged constant text := $skip$
    "{earlier}" := coalesce(substring(current_setting('cache.logged_tags', true) FROM '^[0-9]{1,9}$'), '0');
    IF "{earlier}" > 10000 THEN
        RETURN NULL;
    END IF;$skip$;
    count_logged constant text := $count$
    PERFORM set_config('cache.logged_tags', ("{earlier}" + cardinality("{tags}"))::text, true);$count$;
BEGIN
    RETURN format($body$
#variable_conflict use_column
DECLARE
    "{tags}" text[];
    "{earlier}" integer := 0;
BEGIN%s
    BEGIN
        IF TG_OP = 'UPDATE' THEN%s
        ELSIF TG_OP = 'INSERT' THEN%s
        ELSIF TG_OP = 'DELETE' THEN%s
        END IF;
    EXCEPTION WHEN OTHERS THEN
        RAISE WARNING 'this write invalidates the whole cache, since the templates of %% no longer work: %%', TG_RELID::regclass, SQLERRM
            USING HINT = 'Call cache.watch for the table again.';
        PERFORM set_config('cache.logged_tags', '10001', true);
        PERFORM cache.append('all', ARRAY[format('the templates of %%s no longer work', TG_RELID::regclass)]);
        RETURN NULL;
    END;
    "{tags}" := array_remove("{tags}", NULL);%s
    IF TG_OP = 'TRUNCATE' OR "{earlier}" + cardinality("{tags}") > 10000 OR pg_column_size("{tags}") > 1048576 THEN
        PERFORM cache.append('all', ARRAY[format('a large %%s on %%s', TG_OP, TG_RELID::regclass)]);
    ELSIF cardinality("{tags}") > 0 THEN
        INSERT INTO cache.log (effect, tags) VALUES ('remove', "{tags}");
        IF cache.is_turn_to_trim("{tags}") THEN
            PERFORM cache.trim_for_writer();
        END IF;
    END IF;
    RETURN NULL;
END$body$,
        CASE WHEN is_by_row THEN skip_if_all_logged END,
        format(collect, of_old || ' UNION ALL ' || of_new),
        format(collect, of_new),
        format(collect, of_old),
        CASE WHEN is_by_row THEN count_logged END
    );
END $$;

CREATE TABLE cache.watched (
    id          integer PRIMARY KEY,
    relation    regclass NOT NULL,
    name        text NOT NULL,
    templates   text[] NOT NULL,
    fingerprint text,
    problem     text
);

CREATE FUNCTION cache.trigger_function(watched cache.watched) RETURNS text STABLE
RETURN format('cache.log_writes_%s()', watched.id);

CREATE FUNCTION cache.fingerprint(watched cache.watched) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    members oid[] := ARRAY(SELECT cache.tree(watched.relation));
    logger oid := to_regprocedure(cache.trigger_function(watched));
BEGIN
    RETURN encode(sha256(textsend(concat_ws(
        ' ',
        cache.table_named(watched.name),
        EXISTS (SELECT FROM cache.watched w WHERE w.relation = cache.table_named(watched.name)),
        cache.needs_row_triggers(watched.relation),
        ARRAY(SELECT (oid, relfilenode) FROM pg_class WHERE oid = ANY (members) ORDER BY oid),
        ARRAY(SELECT (oid, xmin) FROM pg_trigger WHERE tgrelid = ANY (members) AND tgfoid = logger ORDER BY oid),
        ARRAY(SELECT (attname, atttypid) FROM pg_attribute WHERE attrelid = watched.relation AND attnum > 0 ORDER BY attnum),
        ARRAY(
            SELECT enumlabel FROM pg_attribute JOIN pg_enum ON enumtypid = atttypid
            WHERE attrelid = watched.relation ORDER BY attnum, enumsortorder
        )
    ))), 'hex');
END $$;

CREATE FUNCTION cache.table_named(name text) RETURNS oid STABLE RETURN (
    SELECT pg_class.oid FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE nspname = (parse_ident(name))[1] AND relname = (parse_ident(name))[2]
);

CREATE FUNCTION cache.find_problem(watched cache.watched) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    logger oid := to_regprocedure(cache.trigger_function(watched));
    named oid := cache.table_named(watched.name);
    is_by_row boolean := cache.needs_row_triggers(watched.relation);
    member regclass;
    triggers integer;
BEGIN
    IF named <> watched.relation AND NOT EXISTS (SELECT FROM cache.watched w WHERE w.relation = named) THEN
        RETURN format('another table has taken the name %s', watched.name);
    END IF;
    IF NOT EXISTS (SELECT FROM pg_class WHERE oid = watched.relation) THEN
        RETURN NULL;
    END IF;
    IF cache.trigger_source(watched.relation, watched.templates) <> (SELECT prosrc FROM pg_proc WHERE oid = logger) THEN
        RETURN format('%s has changed so that its triggers no longer fit it', watched.relation);
    END IF;
    FOR member IN SELECT cache.tree(watched.relation) LOOP
        SELECT count(*) INTO triggers FROM pg_trigger
        WHERE tgrelid = member AND tgfoid = logger AND tgenabled = 'A' AND (tgtype & 1 = 1) = is_by_row;
        IF triggers < (CASE WHEN is_by_row THEN 1 ELSE 4 END) THEN
            RETURN format('a trigger of the cache on %s is missing or disabled, or no longer fires for a replica', member);
        END IF;
    END LOOP;
    RETURN NULL;
EXCEPTION WHEN OTHERS THEN
    RETURN SQLERRM;
END $$;

CREATE FUNCTION cache.is_watched_with(relation regclass, wanted text[]) RETURNS boolean STABLE RETURN EXISTS (
    SELECT FROM cache.watched w
    WHERE w.relation = is_watched_with.relation AND w.templates @> wanted AND cache.find_problem(w) IS NULL
);

CREATE FUNCTION cache.create_triggers(watched cache.watched) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    logger text := cache.trigger_function(watched);
    is_by_row boolean := cache.needs_row_triggers(watched.relation);
    wanted record;
    name text;
BEGIN
    EXECUTE format(
        'CREATE FUNCTION %s RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS %L',
        logger, cache.trigger_source(watched.relation, watched.templates)
    );
    EXECUTE format('ALTER FUNCTION %s OWNER TO %s', logger, (SELECT relowner::regrole FROM pg_class WHERE oid = 'cache.log'::regclass));
    EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', logger);

    FOR wanted IN
        SELECT member, kind.*
        FROM cache.tree(watched.relation) AS member JOIN pg_class ON pg_class.oid = member, LATERAL (VALUES
            ('insert', 'INSERT', 'REFERENCING NEW TABLE AS "{new}"', NOT is_by_row),
            ('update', 'UPDATE', 'REFERENCING OLD TABLE AS "{old}" NEW TABLE AS "{new}"', NOT is_by_row),
            ('delete', 'DELETE', 'REFERENCING OLD TABLE AS "{old}"', NOT is_by_row),
            ('row', 'INSERT OR UPDATE OR DELETE', 'FOR EACH ROW', is_by_row AND (member = watched.relation OR NOT relispartition)),
            ('truncate', 'TRUNCATE', '', relkind <> 'f')
        ) AS kind (label, events, clause, applies)
        WHERE applies
    LOOP
        name := format('cache_%s_%s', watched.id, wanted.label);
        EXECUTE format('CREATE TRIGGER %I AFTER %s ON %s %s EXECUTE FUNCTION %s', name, wanted.events, wanted.member, wanted.clause, logger);
        EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', wanted.member, name);
    END LOOP;
END $$;

CREATE FUNCTION cache.unwatch(relation regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
    gone cache.watched;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('cache.watched'));
    FOR gone IN
        DELETE FROM cache.watched w
        WHERE w.relation = unwatch.relation OR NOT EXISTS (SELECT FROM pg_class WHERE oid = w.relation) AND w.name = unwatch.relation::text
        RETURNING *
    LOOP
        EXECUTE format('DROP FUNCTION IF EXISTS %s CASCADE', cache.trigger_function(gone));
    END LOOP;
    UPDATE cache.watched w SET name = w.relation::text WHERE w.name = unwatch.relation::text;
END $$;

CREATE FUNCTION cache.watch(relation regclass, VARIADIC templates text[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    watched cache.watched;
    template text;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_class WHERE oid = relation AND relkind IN ('r', 'p') AND relpersistence <> 't') THEN
        RAISE EXCEPTION '% is not a permanent table', relation
            USING ERRCODE = 'wrong_object_type', HINT = 'For a view, watch the tables that it reads.';
    END IF;
    IF relation = 'cache.log'::regclass THEN
        RAISE EXCEPTION 'cache.log cannot be watched' USING ERRCODE = 'wrong_object_type';
    END IF;
    IF coalesce(cardinality(templates), 0) = 0 THEN
        RAISE EXCEPTION 'give % at least one template, such as ''article:{id}''', relation USING ERRCODE = 'invalid_parameter_value';
    END IF;
    PERFORM cache.tag_query(relation, templates, 'rows');

    IF cache.is_watched_with(relation, templates) THEN
        RETURN;
    END IF;
    EXECUTE format('LOCK TABLE %s IN SHARE UPDATE EXCLUSIVE MODE', relation);
    PERFORM pg_advisory_xact_lock(hashtext('cache.watched'));
    IF cache.is_watched_with(relation, templates) THEN
        RETURN;
    END IF;
    SELECT * INTO watched FROM cache.watched w WHERE w.relation = watch.relation;
    FOREACH template IN ARRAY coalesce(watched.templates, '{}') LOOP
        BEGIN
            PERFORM cache.compile_template(relation, template);
            templates := templates || template;
        EXCEPTION WHEN undefined_column OR datatype_mismatch THEN
            RAISE WARNING 'an earlier template is dropped: %', SQLERRM;
        END;
    END LOOP;

    PERFORM cache.unwatch(relation);
    INSERT INTO cache.watched (id, relation, name, templates)
    SELECT coalesce(max(id), 0) + 1, watch.relation, watch.relation::text, ARRAY(SELECT DISTINCT unnest(watch.templates) ORDER BY 1)
    FROM cache.watched
    RETURNING * INTO watched;
    PERFORM cache.create_triggers(watched);
    UPDATE cache.watched w SET fingerprint = cache.fingerprint(w) WHERE w.id = watched.id;
    PERFORM cache.append('all', ARRAY[format('%s is watched with new triggers', relation)]);
END $$;

CREATE FUNCTION cache.begin_run() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    earlier record;
    new_id uuid := gen_random_uuid();
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('cache.run'));
    SELECT * INTO earlier FROM cache.genuine_run;
    IF earlier.started_at = pg_postmaster_start_time() THEN
        RETURN;
    END IF;
    IF earlier.id IS NULL THEN
        INSERT INTO cache.horizon (lineage) VALUES (new_id);
        DELETE FROM cache.log WHERE xid >= pg_snapshot_xmax(pg_current_snapshot());
    END IF;
    DELETE FROM cache.run;
    INSERT INTO cache.run (id, previous, lineage, database)
    SELECT new_id, earlier.id, coalesce(earlier.lineage, new_id), oid FROM pg_database WHERE datname = current_database();
END $$;

CREATE FUNCTION cache.maintain() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    changed cache.watched;
BEGIN
    IF NOT EXISTS (SELECT FROM cache.genuine_run WHERE started_at = pg_postmaster_start_time()) THEN
        PERFORM cache.begin_run();
    END IF;
    FOR changed IN
        SELECT * FROM cache.watched w WHERE fingerprint IS DISTINCT FROM cache.fingerprint(w) FOR UPDATE SKIP LOCKED
    LOOP
        UPDATE cache.watched w SET fingerprint = cache.fingerprint(w), problem = cache.find_problem(w) WHERE id = changed.id;
        INSERT INTO cache.log (effect, tags) VALUES ('all', ARRAY[format('%s was altered', changed.name)]);
    END LOOP;
    PERFORM cache.trim(20000, is_pod => true);
END $$;

CREATE FUNCTION cache.changes(run uuid, since pg_snapshot, max_tags integer) RETURNS TABLE (kind text, value text)
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    present record;
    snapshot pg_snapshot := pg_current_snapshot();
    entry record;
    tags_left integer := max_tags;
    bytes_left integer := 67108864;
BEGIN
    SELECT id, previous, trimmed INTO present FROM cache.genuine_run JOIN cache.horizon USING (lineage)
    WHERE started_at = pg_postmaster_start_time();
    IF NOT FOUND THEN
        RETURN;
    END IF;
    RETURN QUERY SELECT 'position', present.id || ' ' || snapshot
        UNION ALL SELECT 'problem', problem FROM cache.watched WHERE problem IS NOT NULL;

    kind := 'all';
    IF since IS NULL THEN
        value := 'there is no position to go on from';
    ELSIF run NOT IN (present.id, coalesce(present.previous, present.id)) OR pg_snapshot_xmax(since) > pg_snapshot_xmax(snapshot) THEN
        value := 'the database has crashed, failed over or been restored';
    ELSIF pg_snapshot_xmax(since) < pg_snapshot_xmax(present.trimmed)
        OR EXISTS (SELECT FROM pg_snapshot_xip(since) AS running WHERE pg_visible_in_snapshot(running, present.trimmed))
    THEN
        value := 'the log has been trimmed past the last position';
    END IF;
    IF value IS NOT NULL THEN
        RETURN NEXT;
        RETURN;
    END IF;

    FOR entry IN
        SELECT effect, tags FROM cache.log WHERE xid >= pg_snapshot_xmax(since) AND xid < pg_snapshot_xmax(snapshot)
        UNION ALL
        SELECT effect, tags FROM cache.log WHERE xid = ANY (ARRAY(SELECT pg_snapshot_xip(since)))
    LOOP
        kind := entry.effect;
        FOREACH value IN ARRAY entry.tags LOOP
            tags_left := tags_left - 1;
            bytes_left := bytes_left - octet_length(value);
            IF tags_left < 0 OR bytes_left < 0 THEN
                RETURN QUERY SELECT 'all', 'there are too many changes to read';
                RETURN;
            END IF;
            RETURN NEXT;
        END LOOP;
    END LOOP;
END $$;

REVOKE ALL ON FUNCTION
    cache.append, cache.begin_run, cache.changes, cache.create_triggers, cache.maintain, cache.trim,
    cache.trim_for_writer, cache.unwatch, cache.watch
FROM PUBLIC;

END $install$;
