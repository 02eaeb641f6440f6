-- Follows a WITH RECURSIVE that defines `attributes`, and describes each of them as a JSON value.
, domains(attnum, oid, typmod, not_null, has_default) AS (
    -- Each column's type, then the types beneath it as long as they are domains.
    SELECT attnum, atttypid, atttypmod, false, false FROM attributes
    UNION ALL
    SELECT attnum, typbasetype, typtypmod, not_null OR typnotnull, has_default OR typdefault IS NOT NULL
    FROM domains JOIN pg_type t USING (oid) WHERE typtype = 'd'
), parts(attnum, oid) AS (
    -- Every type that a column's values are made of.
    SELECT attnum, atttypid FROM attributes
    UNION
    SELECT parts.attnum, part FROM parts JOIN pg_type t USING (oid), LATERAL (
        SELECT typbasetype UNION ALL SELECT typelem
        UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
        UNION ALL SELECT atttypid FROM pg_attribute a WHERE attrelid = typrelid AND a.attnum > 0
    ) AS inside(part) WHERE part <> 0
)
SELECT json_build_object(
    'name', attname,
    'declared', format_type(atttypid, atttypmod),
    'unbounded', format_type(t.oid, -1),
    'collation', nullif(attcollation, 0)::regcollation::text,
    'deterministic', NOT EXISTS (SELECT FROM pg_collation c WHERE c.oid = attcollation AND NOT collisdeterministic),
    'base', CASE WHEN typtype = 'e' THEN 'enum' WHEN typnamespace = 'pg_catalog'::regnamespace THEN typname ELSE '' END,
    'textual', typcategory = 'S',
    'typmod', typmod,
    'parts', ARRAY(
        SELECT CASE typtype WHEN 'c' THEN 'record' ELSE typname END
        FROM parts JOIN pg_type USING (oid) WHERE parts.attnum = a.attnum),
    'not_null', attnotnull OR not_null,
    'has_default', atthasdef OR attidentity <> '' OR has_default,
    'generated', attgenerated <> '',
    'always_identity', attidentity = 'a',
    'may_insert', coalesce(has_column_privilege(attrelid, attnum, 'INSERT'), true))
FROM attributes a JOIN domains USING (attnum) JOIN pg_type t ON t.oid = domains.oid AND typtype <> 'd'
ORDER BY attnum
