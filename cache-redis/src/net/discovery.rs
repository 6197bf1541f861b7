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
    layout::{Layout, Shards},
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
    let mut first = Some(first);
    let mut pause = backoff();
    let mut is_troubled = false;
    while layout.strong_count() > 0 {
        let found = match &mut source {
            Source::Seeds(seeds) => seeds.look_up(&context, is_troubled).await,
            Source::Sentinels(sentinels) => sentinels.look_up(&context).await,
        };
        let fault = found.as_ref().err().cloned();
        let is_available = match layout.upgrade() {
            Some(layout) => record(found, &mut layout.write(), &context),
            None => return,
        };
        if let Some(first) = first.take() {
            let _ = first.send(fault.clone());
        }
        if fault.is_some() {
            sleep(pause()).await;
            continue;
        }

        let is_cluster = context.is_cluster.load(Relaxed);
        if !is_cluster && matches!(source, Source::Seeds(_)) {
            return;
        }
        pause = backoff();
        let poll = if is_cluster && is_available {
            // Its nodes report moved slots by themselves.
            context.redial_interval()
        } else {
            POLL
        };
        sleep(LEAST_PAUSE).await;
        let woken = timeout(poll - LEAST_PAUSE, context.rediscover.notified()).await;
        is_troubled = woken.is_ok() || !is_available;
    }
}

/// Returns whether every slot has a primary that is up.
fn record(found: Result<Shards, Fault>, layout: &mut Layout, context: &Arc<Context>) -> bool {
    match found {
        Ok(shards) => {
            let earlier = layout.fault.take();
            layout.update(shards, context);
            if earlier.is_some() {
                tracing::info!("the cache has found Redis");
            }
        }
        Err(cause) => {
            let is_news = match layout.fault.replace(cause.clone()) {
                Some(earlier) => cause.is_misconfiguration() && !earlier.is_misconfiguration(),
                None => true,
            };
            if is_news {
                tracing::warn!(%cause, "the cache can't find Redis");
            }
        }
    }
    layout.is_available()
}
