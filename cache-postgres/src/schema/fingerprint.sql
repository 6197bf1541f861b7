-- Goes on from published.sql. The fingerprint changes with whatever may change a result, or the
-- stream, and is not streamed itself. A row's xmin changes with each update, even one that is undone.
, watched AS (
  SELECT oid, relname FROM pg_class
  WHERE oid >= 16384 AND relpersistence <> 't'
    AND (relkind IN ('v', 'c') OR relrowsecurity OR oid IN (SELECT oid FROM published
      UNION SELECT pg_partition_root(oid) FROM published))
), lasting_schemas AS (
  SELECT oid, xmin FROM pg_namespace WHERE nspname !~ '^pg_(toast_)?temp_'
), facts (fact) AS (
  -- A crash resets the statistics. It may have lost commits that were read, and were never streamed.
  SELECT concat_ws(' ', 'crash', extract(epoch FROM stats_reset)) FROM pg_stat_archiver
  UNION ALL SELECT concat_ws(' ', 'publication', oid, xmin) FROM publication
  UNION ALL SELECT concat_ws(' ', 'published schema', oid, xmin) FROM schemas
  UNION ALL SELECT concat_ws(' ', 'listed', oid, xmin) FROM listed
  UNION ALL SELECT concat_ws(' ', 'column list', prrelid) FROM column_lists
  -- By name, since a namesake in another schema may come first in the search path. TRUNCATE changes
  -- a table's xmin, so that is watched for each table by itself. The exception is a partition that
  -- is published through its root, whose TRUNCATE is not streamed.
  UNION ALL SELECT concat_ws(' ', 'relation', oid, relname, relnamespace, relowner, relacl, relpersistence,
      relreplident, relrowsecurity, relforcerowsecurity,
      CASE WHEN relkind IN ('v', 'p') OR relispartition AND (SELECT pubviaroot FROM publication) THEN xmin END)
    FROM pg_class WHERE oid >= 16384 AND relpersistence <> 't' AND relname IN (SELECT relname FROM watched)
  UNION ALL SELECT concat_ws(' ', 'column', attrelid, attnum, xmin)
    FROM pg_attribute WHERE attnum > 0 AND attrelid IN (SELECT oid FROM watched)
  UNION ALL SELECT DISTINCT concat_ws(' ', 'index', indrelid, indkey, indnkeyatts, indisunique, indisreplident, indisprimary)
    FROM pg_index WHERE indisvalid AND indrelid IN (SELECT oid FROM published)
  UNION ALL SELECT concat_ws(' ', 'view', oid, xmin) FROM pg_rewrite WHERE ev_class IN (SELECT oid FROM watched)
  UNION ALL SELECT concat_ws(' ', 'partition', inhrelid, inhparent, xmin) FROM pg_inherits
    WHERE inhparent IN (SELECT oid FROM published) OR inhrelid IN (SELECT oid FROM published)
  -- The plan for a table without partitions has no scan, so nothing shows that it is unpublished.
  UNION ALL SELECT concat_ws(' ', 'parent', partrelid) FROM pg_partitioned_table
    WHERE partrelid IN (SELECT inhparent FROM pg_inherits) AND partrelid NOT IN (SELECT oid FROM pg_class WHERE relpersistence = 't')
  UNION ALL SELECT concat_ws(' ', 'policy', oid, xmin) FROM pg_policy
  UNION ALL SELECT concat_ws(' ', 'member', roleid, member, xmin) FROM pg_auth_members WHERE EXISTS (SELECT FROM pg_policy)
  UNION ALL SELECT concat_ws(' ', 'role', oid, rolsuper, rolbypassrls, rolinherit) FROM pg_roles WHERE EXISTS (SELECT FROM pg_policy)
  UNION ALL SELECT concat_ws(' ', 'setting', setrole, xmin) FROM pg_db_role_setting
    WHERE setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
  UNION ALL SELECT concat_ws(' ', 'schema', oid, xmin) FROM lasting_schemas
  UNION ALL SELECT concat_ws(' ', 'function', oid, xmin) FROM pg_proc
    WHERE oid >= 16384 AND pronamespace IN (SELECT oid FROM lasting_schemas)
  UNION ALL SELECT concat_ws(' ', 'operator', oid, xmin) FROM pg_operator WHERE oid >= 16384
  UNION ALL SELECT concat_ws(' ', 'cast', oid, xmin) FROM pg_cast WHERE oid >= 16384
  UNION ALL SELECT concat_ws(' ', 'collation', oid, xmin) FROM pg_collation WHERE oid >= 16384
  UNION ALL SELECT concat_ws(' ', 'label', oid, xmin) FROM pg_enum
  UNION ALL SELECT concat_ws(' ', 'dictionary', oid, xmin) FROM pg_ts_dict
  UNION ALL SELECT concat_ws(' ', 'search', mapcfg, maptokentype, mapseqno, xmin) FROM pg_ts_config_map WHERE mapcfg >= 16384
)
SELECT sum(hashtextextended(fact COLLATE "C", 0))::text FROM facts
