-- All that the writer needs to know of table $1 but its columns, as one JSON value. No row if there is no such table.
-- $2 is the event that each row meets first, and $3 all that it may meet, as bits of tgtype.
WITH RECURSIVE target AS (
    SELECT c.oid, relkind, format('%I.%I', nspname, relname) AS sql_name
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid = to_regclass($1)
), family(oid) AS (
    SELECT oid FROM target
    UNION
    SELECT inhrelid FROM family JOIN pg_inherits ON inhparent = family.oid
    JOIN pg_class c ON c.oid = inhrelid AND relispartition
), attributes AS (
    SELECT a.* FROM pg_attribute a JOIN target ON attrelid = target.oid WHERE attnum > 0 AND NOT attisdropped
), triggers AS (
    SELECT t.* FROM pg_trigger t JOIN family ON tgrelid = family.oid WHERE tgenabled <> 'D'
)
SELECT json_build_object(
    'sql_name', sql_name,
    'kind', relkind::text,
    'row_security', row_security_active(target.oid),
    'lockable', relkind IN ('r', 'p') AND has_table_privilege(target.oid, 'INSERT, UPDATE'),
    -- The bits of tgtype: 1 for each row, 2 before, 4 insert, 16 update, 64 instead of.
    'mending_trigger', EXISTS (SELECT FROM triggers WHERE tgtype & 1 = 1 AND tgtype & $2 <> 0 AND tgtype & 66 <> 0),
    'any_trigger', EXISTS (SELECT FROM triggers WHERE tgtype & $3 <> 0 AND NOT tgisinternal),
    'deferrable', EXISTS (SELECT FROM triggers WHERE tgdeferrable),
    'checks', ARRAY(
        SELECT json_build_object(
            'name', conname,
            'condition', pg_get_expr(conbin, conrelid),
            'columns', ARRAY(SELECT attname FROM attributes WHERE attnum = ANY (conkey) ORDER BY attnum))
        FROM pg_constraint WHERE conrelid = target.oid AND contype = 'c'
            AND coalesce(to_jsonb(pg_constraint) -> 'conenforced', 'true') = 'true'
            AND 0 < ALL (conkey)
        ORDER BY conname),
    'keys', ARRAY(
        SELECT json_build_object(
            'name', relname,
            'columns', ARRAY(
                SELECT attname FROM pg_attribute WHERE attrelid = indrelid AND (
                    attnum = ANY (indkey[0:indnkeyatts - 1])
                    OR (indexprs IS NOT NULL OR indpred IS NOT NULL) AND attnum IN (
                        SELECT refobjsubid FROM pg_depend
                        WHERE classid = 'pg_class'::regclass AND objid = indexrelid AND refobjid = indrelid))
                ORDER BY attnum),
            'leading', (SELECT attname FROM pg_attribute WHERE attrelid = indrelid AND attnum = indkey[0]),
            'expressions', ARRAY(
                SELECT pg_get_indexdef(indexrelid, k, false) FROM generate_series(1, indnkeyatts) k),
            'predicate', pg_get_expr(indpred, indrelid),
            'arbiter', indisunique AND indisvalid AND indrelid = target.oid AND indexprs IS NULL AND indpred IS NULL,
            'deferrable', NOT indimmediate,
            -- Rows collide exactly when `=` holds for all the expressions.
            'plain', NOT indisexclusion AND indisvalid AND indrelid = target.oid
                AND coalesce(to_jsonb(i) -> 'indnullsnotdistinct', 'false') = 'false'
                AND NOT EXISTS (
                    SELECT FROM generate_series(0, indnkeyatts - 1) k
                    JOIN pg_opclass o ON o.oid = indclass[k]
                    LEFT JOIN attributes ON attnum = indkey[k]
                    WHERE NOT opcdefault OR indcollation[k] NOT IN (0, coalesce(attcollation, 100))))
        FROM pg_index i JOIN family ON indrelid = family.oid JOIN pg_class c ON c.oid = indexrelid
        WHERE (indisunique OR indisexclusion) AND (indrelid = target.oid OR NOT relispartition)
        ORDER BY indexrelid),
    'references', ARRAY(
        SELECT json_build_object(
            'name', conname,
            'parent', format('%s%s', CASE p.relkind WHEN 'r' THEN 'ONLY ' END, confrelid::regclass),
            'to_itself', confrelid IN (
                SELECT oid FROM family UNION ALL SELECT relid FROM pg_partition_ancestors(target.oid)),
            'validated', convalidated,
            'askable', conrelid = target.oid
                AND has_table_privilege(confrelid, 'SELECT') AND NOT row_security_active(confrelid)
                AND current_setting('session_replication_role') <> 'replica'
                AND EXISTS (SELECT FROM triggers WHERE tgconstraint = f.oid AND tgtype & 4 = 4),
            'columns', ARRAY(
                SELECT attname FROM unnest(conkey) WITH ORDINALITY k(attnum, n)
                JOIN pg_attribute USING (attnum) WHERE attrelid = conrelid ORDER BY n),
            'parent_columns', ARRAY(
                SELECT attname FROM unnest(confkey) WITH ORDINALITY k(attnum, n)
                JOIN pg_attribute USING (attnum) WHERE attrelid = confrelid ORDER BY n),
            'operators', ARRAY(
                SELECT json_build_array(format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname),
                    concat((SELECT '::' || format_type(oprright, -1) FROM pg_type t WHERE t.oid = oprright AND typtype <> 'p')))
                FROM unnest(conpfeqop) WITH ORDINALITY k(oid, n) JOIN pg_operator USING (oid) ORDER BY n))
        FROM pg_constraint f JOIN family ON conrelid = family.oid JOIN pg_class p ON p.oid = confrelid
        WHERE contype = 'f' AND NOT EXISTS (
            SELECT FROM pg_constraint above JOIN family ON above.conrelid = family.oid
            WHERE above.oid = f.conparentid)
        ORDER BY conname))
FROM target
