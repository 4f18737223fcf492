-- The names by which a statement's text shows whether it may change a watched table. Each row has a kind and a name.

-- A function that may write, or a view that calls one.
WITH RECURSIVE writing (class, id) AS (
    SELECT 'pg_catalog.pg_proc'::pg_catalog.regclass, oid FROM pg_catalog.pg_proc
    WHERE oid >= 16384 AND provolatile = 'v' AND prorettype <> 'pg_catalog.trigger'::pg_catalog.regtype
    UNION
    SELECT 'pg_catalog.pg_class'::pg_catalog.regclass, ev_class FROM writing
    JOIN pg_catalog.pg_depend ON (refclassid, refobjid, classid) = (class, id, 'pg_catalog.pg_rewrite'::pg_catalog.regclass)
    JOIN pg_catalog.pg_rewrite ON pg_rewrite.oid = objid
)
SELECT 'writing', proname::text FROM writing JOIN pg_catalog.pg_proc ON (tableoid, oid) = (class, id)
UNION
SELECT 'writing', relname::text FROM writing JOIN pg_catalog.pg_class ON (tableoid, oid) = (class, id)
UNION ALL
-- A table that is not watched, and whose writes reach no other. That must hold for every table of the name.
SELECT 'quiet', relname::text FROM pg_catalog.pg_class c WHERE oid >= 16384 AND relkind IN ('r', 'p', 'f', 'v') GROUP BY relname
HAVING pg_catalog.bool_and(
    relkind = 'r' AND NOT relhasrules AND NOT relhassubclass
    AND c.oid NOT IN (SELECT tgrelid FROM pg_catalog.pg_trigger WHERE NOT tgisinternal)
    AND c.oid NOT IN (SELECT confrelid FROM pg_catalog.pg_constraint WHERE contype = 'f')
)
