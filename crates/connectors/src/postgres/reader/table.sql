-- What a reader needs to know of table $1, as one JSON value. No row if there is no such table.
WITH RECURSIVE family(oid) AS (
    SELECT to_regclass($1)::oid
    UNION SELECT inhrelid FROM family JOIN pg_inherits ON inhparent = family.oid
)
SELECT json_build_object(
    'columns', ARRAY(
        SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
        ORDER BY attnum),
    -- The constraints of a table do not bind those that inherit from it.
    'keys', ARRAY(
        SELECT to_json(ARRAY(
            SELECT attname FROM unnest(indkey[0:indnkeyatts - 1]) WITH ORDINALITY k(attnum, n)
            JOIN pg_attribute USING (attnum) WHERE attrelid = indrelid ORDER BY n))
        FROM pg_index
        WHERE indrelid = c.oid AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
            AND (relkind = 'p' OR NOT relhassubclass)
            AND NOT EXISTS (
                SELECT FROM pg_attribute
                WHERE attrelid = indrelid AND attnum = ANY (indkey[0:indnkeyatts - 1]) AND NOT attnotnull)
        ORDER BY NOT indisprimary, indexrelid),
    'has_primary_key', EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)
        AND (relkind = 'p' OR NOT relhassubclass),
    'inherited', relkind <> 'p' AND relhassubclass,
    'may_be_wide', EXISTS (
        SELECT FROM family JOIN pg_class member USING (oid)
        WHERE member.relkind IN ('v', 'f') OR pg_relation_size(nullif(member.reltoastrelid, 0)) > 0))
FROM pg_class c WHERE c.oid = to_regclass($1)
