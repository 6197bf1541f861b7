//! Counts the keys that a node of a Cluster has taken from others. `MIGRATE` hands each over with
//! a `RESTORE` command, and Redis counts its commands.

use crate::{
    namespace::Namespace,
    net::{Fault, Priority, Request, parse},
};

/// Whether the servers can be asked.
pub fn are_counted(namespace: &Namespace) -> bool {
    namespace.router.is_cluster() && !namespace.router.context.is_blind()
}

/// Asks the primary of `slot`.
pub fn request(slot: u16) -> Request {
    let mut request = Request::new(slot, redis::cmd("INFO"));
    request.arg("commandstats");
    request.with_priority(Priority::Starting)
}

/// Reads the reply to a [`request`].
pub fn count(reply: redis::Value) -> Result<u64, Fault> {
    let mut imports = 0;
    for line in parse::<String>(reply)?.lines() {
        // Such as `cmdstat_restore-asking:calls=3,usec=41,...`.
        if line.starts_with("cmdstat_restore") {
            let calls = line.split(['=', ',']).nth(1).unwrap_or_default();
            imports += calls
                .parse::<u64>()
                .map_err(|_| Fault::unexpected_reply())?;
        }
    }
    Ok(imports)
}
