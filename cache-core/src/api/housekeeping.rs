//! The chores of instances on the real clock: free dead entries and publish metrics.

use std::{
    sync::{Arc, Once, Weak},
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{
    base::{
        clock::{Clock, Time, time_suspended},
        runtime::{spawn_thread, survives},
    },
    invalidate::Invalidator,
};

const PERIOD: Duration = Duration::from_millis(500);

static INSTANCES: Mutex<Vec<Weak<Invalidator>>> = Mutex::new(Vec::new());

pub(crate) fn look_after(instance: &Arc<Invalidator>) {
    INSTANCES.lock().push(Arc::downgrade(instance));
    static START: Once = Once::new();
    // Two threads, so that a long sweep does not hold up the metrics.
    START.call_once(|| {
        spawn_thread("cache-sweep", || {
            let mut suspended = time_suspended();
            repeat(|instances, until| {
                forget_if_suspended(&instances, &mut suspended, time_suspended());
                sweep_in_turns(instances, until);
            });
        });
        spawn_thread("cache-metrics", || {
            repeat(|instances, _| {
                for instance in instances {
                    survives(move || publish_metrics(&instance));
                }
            });
        });
    });
}

/// `chore` gets the instances, and the time at which it is due again.
fn repeat(mut chore: impl FnMut(Vec<Arc<Invalidator>>, Instant)) {
    loop {
        let next = Instant::now() + PERIOD;
        let mut instances = Vec::new();
        INSTANCES.lock().retain(|instance| {
            instances.extend(instance.upgrade());
            instance.strong_count() > 0
        });
        survives(|| chore(instances, next));
        thread::sleep(next.saturating_duration_since(Instant::now()));
    }
}

/// Entries don't age while the host is suspended, so afterwards none can be trusted.
fn forget_if_suspended(instances: &[Arc<Invalidator>], known: &mut Duration, suspended: Duration) {
    if suspended > *known + PERIOD {
        *known = suspended;
        for instance in instances {
            instance.forget_entries();
        }
    }
}

/// The caches take one short step each, round and round, so a busy one delays no other.
fn sweep_in_turns(instances: Vec<Arc<Invalidator>>, until: Instant) {
    let mut busy = Vec::new();
    for instance in instances {
        busy.extend(instance.registry.all());
    }
    let now = Clock::System.now();
    while !busy.is_empty() && Instant::now() < until {
        busy.retain(|cache| cache.sweep(now));
    }
}

pub(crate) fn sweep(instance: &Invalidator, now: Time) {
    for cache in instance.registry.all() {
        while cache.sweep(now) {}
    }
}

pub(crate) fn publish_metrics(instance: &Invalidator) {
    instance.publish_metrics();
    for cache in instance.registry.all() {
        cache.publish_metrics();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Builder, Instance};

    #[tokio::test]
    async fn entries_do_not_outlast_a_suspension_of_the_host() {
        let instance = Instance::for_test();
        let _entered = instance.enter();
        let cache = Builder::new("f", Duration::from_secs(60)).build().unwrap();
        let instances = [instance.invalidator().clone()];
        let mut known = Duration::ZERO;
        for (suspended, is_kept) in [(0, true), (3600, false), (3600, true)] {
            cache.get_or_load(&1, async || 7).await;
            forget_if_suspended(&instances, &mut known, Duration::from_secs(suspended));
            assert_eq!(cache.peek(&1).is_some(), is_kept);
        }
    }
}
