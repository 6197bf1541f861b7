//! This crate's own connections, and whether the server is ready for them.

mod line;
mod readiness;
mod replication;

use std::{future, sync::LazyLock, thread};

pub(crate) use line::{Line, TIME_LIMIT, failed, may_lose_statements, within};
pub(crate) use readiness::{check, matches_any_standby};
pub(crate) use replication::{Replication, Target, has_state, needs_tls};
use tokio::runtime::{Builder, Handle};

/// An SQL expression that tells one run of a server, and one database on it, from all others.
/// Positions in the WAL compare only within a run.
macro_rules! identity {
    () => {
        "(extract(epoch FROM pg_postmaster_start_time())::text || ' ' || current_database())"
    };
}
pub(crate) use identity;

/// The runtime of all our connections. It has a thread of its own, so that a service under too much
/// load does not fall behind the feed, and then load even more.
pub(crate) fn runtime() -> &'static Handle {
    static HANDLE: LazyLock<Handle> = LazyLock::new(|| {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.expect("the cache could not start its runtime");
        let handle = runtime.handle().clone();
        let thread = thread::Builder::new().name("cache-postgres".into());
        let spawned = thread.spawn(move || runtime.block_on(future::pending::<()>()));
        spawned.expect("the cache could not start a thread");
        handle
    });
    &HANDLE
}
