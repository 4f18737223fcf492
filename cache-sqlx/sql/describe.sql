-- Has PostgreSQL parse a statement, and gathers the definitions of all that it uses. `src/analysis/facts.rs` reads the result.
--
-- It runs in a transaction that is rolled back, with the role and the search path that the statement has. The statement
-- is never run. It comes as an argument, so an error does not put its text in the server's log.

-- There are few connections for this, so a locked table must not hold up the statements on other tables.
SET LOCAL lock_timeout = '100ms';
SET LOCAL statement_timeout = '5s';
SET LOCAL check_function_bodies = off;
SET LOCAL client_min_messages = error;
SET LOCAL jit = off;

-- A call of this stands for each parameter, since a function can have only 100 of its own.
CREATE FUNCTION pg_temp."cache parameter"(integer, anyelement) RETURNS anyelement LANGUAGE sql AS 'SELECT $2';

-- `pieces` is the text between the parameters, `numbers` has the parameter after each piece, and `types` has their types.
CREATE FUNCTION pg_temp."cache describe"(pieces text[], numbers integer[], types oid[], pool_role text) RETURNS text
LANGUAGE plpgsql AS $describe$
DECLARE
    reader constant name := current_user;
    path constant text := current_setting('search_path');
    session constant text[] := ARRAY[current_user::text, path, current_setting('TimeZone')];
    -- The functions to look at. The first stands for the statement.
    functions oid[] := '{0}';
    relations oid[] := '{}';
    -- Both by function.
    bodies jsonb := '{}';
    declarations jsonb := '{}';
    trees text := '';
    new_trees text;
    new_functions oid[] := '{0}';
    new_relations oid[] := '{}';
    item record;
    tree text;
    roles oid[];
    watches jsonb;
    operators oid[];
    used_types oid[];
BEGIN
    PERFORM set_config('search_path', 'pg_catalog, pg_temp', true), set_config('role', pool_role, true);

    WHILE (new_functions <> '{}' OR new_relations <> '{}') AND cardinality(functions) + cardinality(relations) <= 1000 LOOP
        declarations := declarations || coalesce((
            SELECT jsonb_object_agg(oid, declared) FROM pg_proc, cache.declaration_of(oid) AS declared
            WHERE oid = ANY (new_functions) AND NOT (provolatile = 'i' AND prokind = 'f' AND oid < 16384) AND declared IS NOT NULL
        ), '{}');
        new_trees := concat(
            (SELECT string_agg(ev_action::text, ' ') FROM pg_rewrite JOIN pg_class ON pg_class.oid = ev_class
             WHERE ev_class = ANY (new_relations) AND ev_class >= 16384 AND ev_type = '1' AND relkind = 'v'),
            (SELECT string_agg(polqual::text, ' ') FROM pg_policy WHERE polrelid = ANY (new_relations)),
            (SELECT string_agg(proargdefaults::text, ' ') FROM pg_proc WHERE oid = ANY (new_functions))
        );

        -- PostgreSQL keeps the tree of a body that is written as BEGIN ATOMIC. Any other SQL is made into such a body.
        FOR item IN
            SELECT 0::oid AS id, 'cache statement'::name AS name, path AS its_path, NULL AS kept_tree, format(
                E'CREATE FUNCTION pg_temp."cache statement"() RETURNS void BEGIN ATOMIC %s\n; SELECT 1; END',
                string_agg(piece || CASE WHEN number IS NULL THEN '' ELSE
                    format(' (pg_temp."cache parameter"(%s, NULL::%s)) ', number, format_type(types[number], -1))
                END, '' ORDER BY place)
            ) AS definition
            FROM unnest(pieces, numbers) WITH ORDINALITY AS given (piece, number, place) HAVING 0 = ANY (new_functions)
            UNION ALL
            SELECT oid, proname, coalesce(own_path, path), prosqlbody::text, format(
                E'CREATE FUNCTION pg_temp.%I(%s) RETURNS %s BEGIN ATOMIC %s\n; END',
                proname, pg_get_function_identity_arguments(oid), pg_get_function_result(oid), prosrc
            )
            FROM pg_proc, LATERAL (SELECT max(substr(it, 13)) FROM unnest(proconfig) AS it WHERE starts_with(it, 'search_path=')) AS config (own_path)
            WHERE oid = ANY (new_functions) AND oid >= 16384 AND NOT declarations ? oid::text AND pronamespace <> pg_my_temp_schema()
                AND prolang = (SELECT oid FROM pg_language WHERE lanname = 'sql')
                -- The names in a definer's body must mean to the reader what they mean to its owner.
                AND (prosqlbody IS NOT NULL OR NOT prosecdef OR strpos(own_path, '$user') = 0 AND NOT EXISTS (
                    SELECT FROM pg_namespace n WHERE strpos(own_path, nspname) > 0
                        AND has_schema_privilege(reader, n.oid, 'USAGE') <> has_schema_privilege(proowner, n.oid, 'USAGE')
                ))
        LOOP
            tree := item.kept_tree;
            IF tree IS NULL THEN
                BEGIN
                    PERFORM set_config('search_path', item.its_path, true), set_config('role', reader, true);
                    EXECUTE item.definition;
                    SELECT prosqlbody::text INTO tree FROM pg_catalog.pg_proc WHERE proname = item.name AND pronamespace = pg_my_temp_schema();
                    -- This undoes the block, and leaves the variable as it is.
                    RAISE EXCEPTION 'done';
                EXCEPTION WHEN OTHERS THEN
                    IF tree IS NULL AND (item.id = 0 OR SQLSTATE = '55P03') THEN
                        RETURN jsonb_build_object('error', SQLSTATE);
                    END IF;
                END;
            END IF;
            bodies := bodies || jsonb_build_object(item.id, tree);
            new_trees := concat(new_trees, ' ', tree);
        END LOOP;

        trees := trees || new_trees;
        new_relations := ARRAY(
            SELECT (regexp_matches(new_trees, ':relid ([1-9]\d*)', 'g'))[1]::oid
            UNION SELECT jsonb_array_elements_text(value -> 'tables')::oid FROM jsonb_each(declarations)
            EXCEPT SELECT unnest(relations)
        );
        new_functions := ARRAY(
            SELECT (regexp_matches(new_trees, ':(?:funcid|opfuncid|aggfnoid|winfnoid) (\d+)', 'g'))[1]::oid
            UNION SELECT unnest(ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn, aggmfinalfn]::oid[])
            FROM pg_aggregate WHERE aggfnoid::oid = ANY (new_functions) AND aggfnoid::oid >= 16384
            EXCEPT SELECT unnest(functions)
        );
        relations := relations || new_relations;
        functions := functions || new_functions;
    END LOOP;

    -- A view reads with its owner's rights, and so does a definer.
    roles := ARRAY(
        SELECT oid FROM pg_roles WHERE rolname = reader
        UNION SELECT relowner FROM pg_class WHERE oid = ANY (relations) AND relkind = 'v'
        UNION SELECT proowner FROM pg_proc WHERE oid = ANY (functions) AND prosecdef
    );
    watches := coalesce(jsonb_object_agg(oid, cache.watch_of(oid)), '{}') FROM pg_class WHERE oid = ANY (relations) AND relkind IN ('r', 'p');
    operators := ARRAY(SELECT DISTINCT (regexp_matches(trees, ':opno (\d+)', 'g'))[1]::oid);
    used_types := ARRAY(
        SELECT (regexp_matches(trees, ':(?:consttype|resulttype|funcresulttype|opresulttype|coalescetype|array_typeid|row_typeid) (\d+)', 'g'))[1]::oid
        UNION SELECT jsonb_path_query(watches, '$.*.keys[*].columns[*].type')::text::oid
        UNION SELECT unnest(ARRAY[oprleft, oprright]) FROM pg_operator WHERE oid = ANY (operators)
    );

    RETURN json_build_object('facts', json_build_object(
        'statement', bodies -> '0',
        'session', session,
        'reader', (SELECT oid::bigint FROM pg_roles WHERE rolname = reader),
        'parameter', (SELECT oid::bigint FROM pg_proc WHERE proname = 'cache parameter' AND pronamespace = pg_my_temp_schema()),
        'has_standard_strings', current_setting('standard_conforming_strings')::boolean,
        'tag_prefix', cache.own_tag(''),
        'path', ARRAY(
            SELECT CASE WHEN starts_with(it[1], '"') THEN (parse_ident(it[1]))[1] ELSE lower(it[1] COLLATE "C") END
            FROM regexp_matches(path, '"(?:[^"]|"")*"|[^,\s]+', 'g') AS it WHERE it[1] <> '""'
        ),
        'relations', (
            SELECT coalesce(json_object_agg(c.oid, json_build_object(
                'name', c.oid::regclass, 'own_name', quote_ident(relname), 'schema', nspname, 'kind', relkind,
                'is_unlogged', relpersistence = 'u' OR relkind = 'p' AND EXISTS (
                    SELECT FROM pg_partition_tree(c.oid) JOIN pg_class part ON part.oid = relid WHERE part.relpersistence = 'u'
                ),
                'has_heirs', relkind = 'r' AND relhassubclass,
                'may_read', has_table_privilege(reader, c.oid, 'SELECT') AND has_schema_privilege(reader, n.oid, 'USAGE'),
                'columns', (SELECT coalesce(json_object_agg(attnum, quote_ident(attname)), '{}') FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0),
                'view', (SELECT ev_action::text FROM pg_rewrite WHERE ev_class = c.oid AND c.oid >= 16384 AND ev_type = '1' AND relkind = 'v'),
                'reads_as', CASE WHEN NOT EXISTS (
                    SELECT FROM pg_options_to_table(reloptions) WHERE CASE option_name WHEN 'security_invoker' THEN option_value::boolean END
                ) THEN relowner::bigint END,
                'secured_for', ARRAY(
                    SELECT r.oid::bigint FROM pg_roles r WHERE r.oid = ANY (roles) AND relrowsecurity AND NOT (rolsuper OR rolbypassrls)
                        AND (relforcerowsecurity OR NOT pg_has_role(r.oid, relowner, 'USAGE'))
                ),
                'policies', ARRAY(
                    SELECT json_build_object('is_permissive', polpermissive, 'condition', polqual::text, 'roles', ARRAY(
                        SELECT role::bigint FROM unnest(roles) AS role
                        WHERE EXISTS (SELECT FROM unnest(polroles) AS named WHERE CASE named WHEN 0 THEN true ELSE pg_has_role(role, named, 'USAGE') END)
                    ))
                    FROM pg_policy WHERE polrelid = c.oid AND polcmd IN ('*', 'r') AND polqual IS NOT NULL ORDER BY polname
                ),
                'watch', watches -> c.oid::text,
                'indexes', ARRAY(
                    SELECT json_build_object('is_unique', indisunique, 'columns', (indkey::smallint[])[:indnkeyatts - 1]) FROM pg_index WHERE indrelid = c.oid
                ),
                'foreign_keys', ARRAY(SELECT to_json(conkey) FROM pg_constraint WHERE conrelid = c.oid AND contype = 'f'),
                'rows_per_value', (
                    SELECT coalesce(json_object_agg(attnum, CASE WHEN n_distinct < 0 THEN -1 / n_distinct ELSE reltuples / n_distinct END), '{}')
                    FROM pg_stats s JOIN pg_attribute a ON (attrelid, a.attname) = (c.oid, s.attname)
                    WHERE reltuples > 1000 AND (schemaname, tablename) = (nspname, relname) AND n_distinct <> 0
                )
            )), '{}')
            FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = ANY (relations)
        ),
        'functions', (
            SELECT coalesce(json_object_agg(p.oid, json_build_object(
                'name', proname, 'schema', nspname, 'qualified_name', format('%I.%I', nspname, proname), 'signature', p.oid::regprocedure,
                'is_immutable', provolatile = 'i',
                'is_compiled', prokind <> 'a' AND prolang IN (SELECT oid FROM pg_language WHERE lanname IN ('c', 'internal')),
                'may_call', has_function_privilege(reader, p.oid, 'EXECUTE') AND has_schema_privilege(reader, n.oid, 'USAGE'),
                'definer', CASE WHEN prosecdef THEN proowner::bigint END,
                'sets', ARRAY(SELECT lower(split_part(unnest(proconfig), '=', 1))),
                'is_parsed_at_each_call', prosqlbody IS NULL,
                'body', bodies -> p.oid::text,
                'defaults', proargdefaults::text,
                'parts', (
                    SELECT array_remove(ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn, aggmfinalfn]::oid[], 0)::bigint[]
                    FROM pg_aggregate WHERE aggfnoid::oid = p.oid
                ),
                'declaration', declarations -> p.oid::text
            )), '{}')
            FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace WHERE p.oid = ANY (functions)
        ),
        'operators', (
            SELECT coalesce(json_object_agg(o.oid, json_build_object('types', ARRAY[oprleft, oprright]::bigint[], 'families', ARRAY(
                SELECT amopfamily::bigint FROM pg_amop WHERE amopopr = o.oid AND amopmethod = (SELECT oid FROM pg_am WHERE amname = 'hash')
            ))), '{}')
            FROM pg_operator o WHERE o.oid = ANY (operators)
        ),
        'equalities', (
            SELECT coalesce(json_object_agg(family, (
                SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) FROM pg_amop JOIN pg_operator o ON o.oid = amopopr
                WHERE amopfamily = family LIMIT 1
            )), '{}')
            FROM (SELECT DISTINCT jsonb_path_query(watches, '$.*.keys[*].columns[*].family')::text::oid) AS families (family)
        ),
        'collations', (
            SELECT coalesce(json_object_agg(oid, json_build_object('name', oid::regcollation, 'is_deterministic', collisdeterministic)), '{}')
            FROM pg_collation WHERE oid = ANY (ARRAY(
                SELECT (regexp_matches(trees, ':inputcollid (\d+)', 'g'))[1]::oid
                UNION SELECT jsonb_path_query(watches, '$.*.keys[*].columns[*].collation')::text::oid
            ))
        ),
        'types', (
            SELECT coalesce(json_object_agg(t.oid, json_build_object(
                'name', format_type(t.oid, -1), 'kind', typtype, 'category', typcategory,
                'labels', (SELECT coalesce(json_object_agg(e.oid, enumlabel), '{}') FROM pg_enum e WHERE enumtypid = t.oid)
            )), '{}')
            FROM pg_type t WHERE t.oid = ANY (used_types)
        ),
        -- It comes last, so that it covers all that was read above.
        'is_checked', cache.is_checked()
    ));
END $describe$;
