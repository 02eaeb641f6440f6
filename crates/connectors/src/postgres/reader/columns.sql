-- A row for each column of a result, given its type in $1, and the table and column behind it in $2 and $3.
-- The server reports the type beneath any domains.
WITH RECURSIVE result AS (
    SELECT * FROM unnest($1::oid[], $2::oid[], $3::int2[]) WITH ORDINALITY AS r(type, attrelid, attnum, n)
), modifiers(n, type, typmod) AS (
    SELECT n, atttypid, atttypmod FROM result JOIN pg_attribute USING (attrelid, attnum)
    UNION ALL
    SELECT n, typbasetype, typtypmod FROM modifiers JOIN pg_type t ON t.oid = type AND typtype = 'd'
)
SELECT json_build_object(
    'base', CASE WHEN typnamespace = 'pg_catalog'::regnamespace THEN typname ELSE '' END,
    'sql_type', format_type(t.oid, -1),
    'typmod', coalesce((SELECT max(typmod) FROM modifiers m WHERE m.n = result.n), -1),
    'varies', typlen < 0,
    'not_null', coalesce(attnotnull, false),
    'primary', EXISTS (
        SELECT FROM pg_constraint WHERE conrelid = attrelid AND contype = 'p' AND attnum = ANY (conkey)))
FROM result JOIN pg_type t ON t.oid = type LEFT JOIN pg_attribute USING (attrelid, attnum)
ORDER BY n
