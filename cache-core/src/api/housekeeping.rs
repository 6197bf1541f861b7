//! The chores of instances on the real clock: free dead entries and publish metrics.

use std::{
    sync::{Arc, Once, Weak},
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{
    base::{
        clock::{Clock, Time},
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
        // Sweeping takes at most a fiftieth of one core.
        spawn_thread("cache-sweep", || {
            repeat(
                |instance| sweep(instance, Clock::System.now()),
                |took| PERIOD.max(took * 50),
            )
        });
        spawn_thread("cache-metrics", || {
            repeat(publish_metrics, |took| PERIOD.saturating_sub(took))
        });
    });
}

fn repeat(chore: fn(&Invalidator), pause: fn(Duration) -> Duration) {
    loop {
        let started = Instant::now();
        let mut instances = Vec::new();
        INSTANCES.lock().retain(|instance| {
            instances.extend(instance.upgrade());
            instance.strong_count() > 0
        });
        for instance in instances {
            survives(move || chore(&instance));
        }
        thread::sleep(pause(started.elapsed()));
    }
}

pub(crate) fn sweep(instance: &Invalidator, now: Time) {
    instance
        .registry
        .all()
        .iter()
        .for_each(|cache| cache.sweep(now));
}

pub(crate) fn publish_metrics(instance: &Invalidator) {
    instance.publish_metrics();
    instance
        .registry
        .all()
        .iter()
        .for_each(|cache| cache.publish_metrics());
}
