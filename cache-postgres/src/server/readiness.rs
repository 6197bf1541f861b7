//! Whether a server can give a feed, without harm to the user's writes.

use cache_core::Error;

use super::line::Line;

/// An SQL expression. The feed would then count as a synchronous standby. Commits would wait for
/// it while it waits for them, and would be acknowledged although no standby has them.
macro_rules! matches_any_standby {
    () => {
        "(strpos(current_setting('synchronous_standby_names'), '*') > 0)"
    };
}
pub(crate) use matches_any_standby;

/// One row for each thing that is missing. `$1` is the publication, and `$2` the role that
/// replicates. Hosted services give that role the right through a group.
const PROBLEMS: &str = concat!(
    "SELECT problem FROM (VALUES
    (current_setting('server_version_num')::int < 140000, 'the server is older than PostgreSQL 14'),
    (pg_is_in_recovery(), 'the pool leads to a standby, whose rows lag behind; connect it to the primary'),
    (current_setting('wal_level') <> 'logical',
        'run `ALTER SYSTEM SET wal_level = logical` and restart the server'),
    (current_setting('max_replication_slots') = '0', 'raise max_replication_slots and restart the server'),
    (current_setting('max_wal_senders') = '0', 'raise max_wal_senders and restart the server'),
    (",
    matches_any_standby!(),
    ", 'synchronous_standby_names has `*`, which would make the feed a synchronous standby; \
        list your standbys by name'),
    (EXISTS (SELECT FROM pg_roles me WHERE rolname = $2 AND NOT rolsuper AND NOT rolreplication
        AND NOT EXISTS (SELECT FROM pg_roles r WHERE r.rolname = 'rds_replication' AND pg_has_role(me.oid, r.oid, 'member'))),
        format('run `ALTER ROLE %I REPLICATION`', $2)),
    (EXISTS (SELECT FROM pg_proc WHERE proname = 'pg_logical_emit_message' AND NOT has_function_privilege(oid, 'execute')),
        format('grant %I the right to execute pg_logical_emit_message', current_user)),
    (NOT EXISTS (SELECT FROM pg_publication WHERE pubname = $1),
        format('run `CREATE PUBLICATION %I FOR TABLE ...` with the tables that you cache; each needs a \
            primary key or `REPLICA IDENTITY FULL` first, or else its updates fail', $1)),
    (EXISTS (SELECT FROM pg_publication WHERE pubname = $1 AND NOT (pubinsert AND pubupdate AND pubdelete AND pubtruncate)),
        format('run `ALTER PUBLICATION %I SET (publish = ''insert, update, delete, truncate'')`', $1))
    ) AS checks (is_missing, problem) WHERE is_missing"
);

/// The error names all that is missing.
pub(crate) async fn check(line: &Line, publication: &str, role: &str) -> Result<(), Error> {
    let query = sqlx::query_as(PROBLEMS).bind(publication).bind(role);
    let problems: Vec<(String,)> = line.rows(query).await?;
    if problems.is_empty() {
        return Ok(());
    }
    let mut message = "PostgreSQL is not ready for the cache:".to_owned();
    for (problem,) in problems {
        message.push_str("\n- ");
        message.push_str(&problem);
    }
    Err(Error::invalid(message))
}
