//! A namespace's background work: finding out lineages, and testing servers that refuse commands.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use cache_core::{Error, l2::background};
use tokio::time::{Instant, sleep, timeout};

use crate::{failover, namespace::Namespace, net::Peer};

/// A server counts as refusing until it passes a test this long after its last refusal.
const RETEST_AFTER: Duration = Duration::from_secs(1);
const LEAST_PAUSE: Duration = Duration::from_millis(2);

/// Fails if the server is set up wrongly. One that can't be reached is tested once it can.
pub async fn start(namespace: Arc<Namespace>) -> Result<(), Error> {
    let mut is_tested = false;
    if let Ok(node) = namespace.router.node(namespace.keys.log().slot) {
        match namespace.self_test(&node, &mut Peer::default()).await {
            Ok(Some(refusal)) if refusal.is_fatal => return Err(refusal.into_error()),
            Ok(refusal) => {
                if let Some(refusal) = refusal {
                    node.status.note_refusal(&refusal.fault);
                }
                is_tested = true;
            }
            Err(fault) if fault.is_misconfiguration() => return Err(Error::invalid(fault)),
            Err(_) => {}
        }
    }
    background().spawn(resolve_lineages(Arc::downgrade(&namespace)));
    background().spawn(test_servers(Arc::downgrade(&namespace), is_tested));
    Ok(())
}

async fn resolve_lineages(namespace: Weak<Namespace>) {
    while let Some(namespace) = namespace.upgrade() {
        failover::resolve(&namespace).await;
        let context = Arc::clone(&namespace.router.context);
        drop(namespace);
        sleep(LEAST_PAUSE).await;
        // The record may be evicted or flushed, and is then put back.
        let _ = timeout(4 * context.heartbeat, context.wake_lineage.notified()).await;
    }
}

async fn test_servers(namespace: Weak<Namespace>, mut is_tested: bool) {
    loop {
        let since = Instant::now();
        sleep(RETEST_AFTER).await;
        let Some(namespace) = namespace.upgrade() else {
            return;
        };
        for node in namespace.router.primaries() {
            let needs_test = !is_tested || node.status.is_refusing();
            if !needs_test || node.status.availability().is_err() {
                continue;
            }
            match namespace.self_test(&node, &mut Peer::default()).await {
                Ok(Some(refusal)) => node.status.note_refusal(&refusal.fault),
                Ok(None) => node.status.end_refusal(since),
                Err(_) => continue,
            }
            is_tested = true;
        }
    }
}
