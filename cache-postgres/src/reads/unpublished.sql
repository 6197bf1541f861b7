-- Why the relation $2 in the schema $1 has no feed, and the SQL that adds it to the publication $3.
-- $4 has the tables that are published in part, and $5 those whose identity must not be FULL.
WITH relation AS (
  SELECT c.oid, c.relkind, c.relpersistence, format('%I.%I', n.nspname, c.relname) AS name,
    coalesce(pg_partition_root(c.oid), c.oid) AS root
  FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = $1 AND c.relname = $2
), leaves AS (
  -- Once a table is published, its updates fail if it has no replica identity.
  SELECT c.oid::regclass AS name,
    c.relreplident <> 'f' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indimmediate
      AND CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END) AS lacks_identity,
    c.relreplident = 'f' AS is_full,
    c.oid::int8 = ANY ($5) AS is_never_full
  FROM pg_class c, relation
  WHERE c.relkind = 'r' AND (c.oid = relation.oid OR c.oid IN (SELECT relid FROM pg_partition_tree(relation.root)))
), cause AS (
  SELECT CASE
    WHEN oid < 16384 THEN 'is a system catalogue'
    WHEN relkind = 'm' THEN 'is a materialized view'
    WHEN relkind = 'S' THEN 'is a sequence'
    WHEN relpersistence <> 'p' THEN 'is unlogged'
    WHEN oid::int8 = ANY ($4) THEN 'is published with a filter on its rows or columns'
  END AS cause FROM relation
)
SELECT format('%s %s', name, coalesce(cause, 'is not in the publication')),
  CASE WHEN cause IS NULL AND NOT EXISTS (SELECT FROM leaves WHERE is_never_full AND (lacks_identity OR is_full))
    THEN ARRAY(SELECT format('ALTER TABLE %s REPLICA IDENTITY FULL', leaves.name) FROM leaves WHERE lacks_identity)
      || format('ALTER PUBLICATION %I ADD TABLE ONLY %s', $3, root::regclass)
    ELSE '{}'
  END
FROM relation, cause
