//! Keeps the layout up to date.

use std::{
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use parking_lot::RwLock;
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use super::{
    cluster::Seeds,
    context::{Context, backoff},
    fault::Fault,
    layout::Layout,
    sentinel::{POLL, Sentinels},
    url::Deployment,
};

const LEAST_PAUSE: Duration = Duration::from_millis(50);

enum Source {
    Seeds(Seeds),
    Sentinels(Sentinels),
}

/// Runs for as long as the layout exists and can change. Sends the first outcome to `first`.
pub async fn run(
    deployment: Deployment,
    layout: Weak<RwLock<Layout>>,
    context: Arc<Context>,
    first: oneshot::Sender<Option<Fault>>,
) {
    let mut source = match deployment.sentinels {
        Some((service, endpoints)) => {
            Source::Sentinels(Sentinels::new(deployment.server, service, endpoints))
        }
        None => Source::Seeds(Seeds::new(deployment.server)),
    };
    let (mut first, mut pause, mut is_troubled) = (Some(first), backoff(), false);
    while layout.strong_count() > 0 {
        let found = match &mut source {
            Source::Seeds(seeds) => seeds.look_up(&context, is_troubled).await,
            Source::Sentinels(sentinels) => sentinels.look_up(&context).await,
        };
        let fault = found.as_ref().err().cloned();
        let (is_cluster, is_healthy) = {
            let Some(layout) = layout.upgrade() else {
                return;
            };
            let mut layout = layout.write();
            match (found, std::mem::replace(&mut layout.fault, fault.clone())) {
                (Ok(shards), earlier) => {
                    layout.update(shards, &context);
                    if earlier.is_some() {
                        tracing::info!("the cache has found Redis");
                    }
                }
                (Err(cause), Some(earlier))
                    if earlier.is_misconfiguration() || !cause.is_misconfiguration() => {}
                (Err(cause), _) => tracing::warn!(%cause, "the cache can't find Redis"),
            }
            (context.is_cluster.load(Relaxed), layout.is_available())
        };
        if let Some(first) = first.take() {
            let _ = first.send(fault.clone());
        }

        if fault.is_some() {
            sleep(pause()).await;
        } else if is_cluster || matches!(source, Source::Sentinels(_)) {
            pause = backoff();
            let poll = if is_cluster && is_healthy {
                // Its nodes report moved slots by themselves.
                context.redial_interval()
            } else {
                POLL
            };
            sleep(LEAST_PAUSE).await;
            is_troubled = timeout(poll - LEAST_PAUSE, context.rediscover.notified())
                .await
                .is_ok()
                || !is_healthy;
        } else {
            return;
        }
    }
}
