-- Goes on from published.sql. It gives all that `Catalog` holds, as JSON.
, writers (class, oid, name) AS (
  SELECT 'pg_proc'::regclass::oid, oid, proname FROM pg_proc
  WHERE oid >= 16384 AND provolatile = 'v' AND prorettype <> 'trigger'::regtype
  UNION
  SELECT 'pg_class'::regclass::oid, v.oid, v.relname FROM writers w
  JOIN pg_depend d ON d.refclassid = w.class AND d.refobjid = w.oid AND d.classid = 'pg_rewrite'::regclass
  JOIN pg_rewrite r ON r.oid = d.objid
  JOIN pg_class v ON v.oid = r.ev_class AND v.relkind = 'v'
), relations AS (
  SELECT c.oid::int8 AS id, n.nspname AS schema, c.relname AS name, c.relkind = 'r' AS has_rows,
    format('%I.%I', n.nspname, c.relname) AS quoted, format('%I.%I', rn.nspname, root.relname) AS root,
    (SELECT coalesce(json_agg(columns), '[]') FROM (
      SELECT a.attname AS name, quote_ident(a.attname) AS quoted, key_type,
        count(i.*) > 0 AS is_indexed,
        coalesce(bool_or(i.indisunique AND i.indnkeyatts = 1), false) AS is_unique,
        c.relreplident = 'f' OR coalesce(bool_or(CASE c.relreplident WHEN 'd' THEN i.indisprimary AND i.indimmediate
          WHEN 'i' THEN i.indisreplident END), false) AS is_in_identity
      FROM pg_attribute a
      JOIN pg_type t ON t.oid = a.atttypid
      JOIN (VALUES ('int2'::regtype, 'integer'), ('int4', 'integer'), ('int8', 'integer'), ('uuid', 'uuid'),
        ('text', 'text'), ('varchar', 'text')) AS types (oid, key_type) ON types.oid IN (t.oid, t.typbasetype)
      LEFT JOIN pg_index i ON i.indrelid = c.oid AND i.indisvalid AND a.attnum = ANY (i.indkey[0 : i.indnkeyatts - 1])
      WHERE a.attrelid = c.oid AND a.attnum > 0 AND a.attgenerated = ''
        AND a.attcollation NOT IN (SELECT oid FROM pg_collation WHERE NOT collisdeterministic)
      GROUP BY a.attnum, a.attname, key_type ORDER BY a.attnum
    ) AS columns) AS columns
  FROM pg_class c
  JOIN pg_namespace n ON n.oid = c.relnamespace
  JOIN pg_class root ON root.oid = coalesce(pg_partition_root(c.oid), c.oid)
  JOIN pg_namespace rn ON rn.oid = root.relnamespace
  WHERE c.relkind IN ('r', 'p') AND c.relpersistence = 'p'
    AND c.oid IN (SELECT oid FROM published GROUP BY oid HAVING NOT bool_or(is_filtered))
)
SELECT json_build_object(
  'relations', (SELECT coalesce(json_agg(relations ORDER BY id), '[]') FROM relations),
  'filtered', ARRAY(SELECT oid::int8 FROM published WHERE is_filtered),
  -- With REPLICA IDENTITY FULL, updates fail if a publication leaves out a column. From PostgreSQL 18
  -- that includes a generated one.
  'never_full', ARRAY(SELECT oid::int8 FROM pg_class c WHERE relkind = 'r' AND (
    coalesce(pg_partition_root(oid), oid) IN (SELECT coalesce(pg_partition_root(prrelid), prrelid) FROM column_lists)
    OR current_setting('server_version_num')::int >= 180000 AND oid IN (SELECT attrelid FROM pg_attribute WHERE attgenerated <> ''))),
  'writers', json_build_object(
    'functions', ARRAY(SELECT DISTINCT name FROM writers WHERE class = 'pg_proc'::regclass),
    'views', ARRAY(SELECT DISTINCT name FROM writers WHERE class = 'pg_class'::regclass)),
  'has_loose_collation', EXISTS (SELECT FROM pg_collation WHERE NOT collisdeterministic)
)::text
