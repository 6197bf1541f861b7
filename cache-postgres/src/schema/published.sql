-- The tables of the publication $1. It reads the catalogue directly, because the view
-- pg_publication_tables waits for the locks of a migration. Ids from 16384 are the user's objects.
WITH RECURSIVE publication AS (
  SELECT oid, xmin, puballtables, pubviaroot FROM pg_publication WHERE pubname = $1
), schemas AS (
  SELECT s.pnnspid AS oid, s.xmin FROM pg_publication_namespace s JOIN publication p ON p.oid = s.pnpubid
), listed AS (
  -- PostgreSQL 14 has no filters, nor these columns.
  SELECT r.prrelid AS oid, r.xmin, coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL AS is_filtered
  FROM pg_publication_rel r JOIN publication p ON p.oid = r.prpubid
  UNION ALL
  SELECT c.oid, p.xmin, false FROM pg_class c, publication p
  WHERE c.oid >= 16384 AND c.relkind IN ('r', 'p') AND c.relpersistence = 'p'
    AND (p.puballtables OR c.relnamespace IN (SELECT oid FROM schemas))
), column_lists AS (
  SELECT prrelid FROM pg_publication_rel r WHERE to_jsonb(r) ->> 'prattrs' IS NOT NULL
), published AS (
  SELECT oid, is_filtered FROM listed
  UNION
  SELECT c.oid, parent.is_filtered FROM published parent
  JOIN pg_inherits i ON i.inhparent = parent.oid
  JOIN pg_class c ON c.oid = i.inhrelid AND c.relispartition
)
