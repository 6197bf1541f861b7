//! `max_loads`: callers queue in order, and refreshes and audits take only room that nobody wants.

use std::{
    collections::VecDeque,
    future,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::{FutureExt, future::Shared};
use parking_lot::Mutex;
use tokio::{
    runtime::RuntimeFlavor,
    sync::{OwnedSemaphorePermit, Semaphore, oneshot},
};

use crate::{
    base::{clock::Clock, runtime},
    stats::Counters,
};

pub(super) struct Limiter {
    permits: Arc<Semaphore>,
    clock: Clock,
    counters: Arc<Counters>,
    /// Each tells the load with one spare permit to stop.
    spares: Mutex<VecDeque<oneshot::Sender<()>>>,
}

/// Dropping it frees the room.
pub(super) struct Permit {
    _held: oneshot::Sender<()>,
    /// Only a spare permit has it.
    wanted: Option<Shared<oneshot::Receiver<()>>>,
}

/// Resolves when a caller needs the room of a spare permit.
pub(super) fn until_wanted(permit: Option<&Permit>) -> impl Future<Output = ()> + use<> {
    let wanted = permit.and_then(|permit| permit.wanted.clone());
    async move {
        match wanted {
            Some(wanted) => _ = wanted.await,
            None => future::pending().await,
        }
    }
}

impl Limiter {
    pub fn new(max_loads: usize, clock: Clock, counters: Arc<Counters>) -> Arc<Self> {
        Arc::new(Self {
            permits: Arc::new(Semaphore::new(max_loads.min(Semaphore::MAX_PERMITS))),
            clock,
            counters,
            spares: Mutex::default(),
        })
    }

    /// The permit lasts for `longest` at most. With `stops_jobs`, it may be one that was spare.
    pub async fn acquire(self: &Arc<Self>, longest: Duration, stops_jobs: bool) -> Permit {
        let (grant, granted) = oneshot::channel();
        let limiter = self.clone();
        let permit = self.hold(longest, async move {
            let room = limiter.wait(stops_jobs).await;
            _ = grant.send(());
            room
        });
        // An error means that the runtime is shutting down.
        _ = granted.await;
        permit
    }

    /// Room that nobody wants at the moment, if there is any.
    pub fn spare(&self, longest: Duration) -> Option<Permit> {
        let mut spares = self.spares.lock();
        if self.counters.queued.load(SeqCst) > 0 {
            return None;
        }
        let room = self.permits.clone().try_acquire_owned().ok()?;
        let (stop, wanted) = oneshot::channel();
        spares.retain(|stop| !stop.is_closed());
        spares.push_back(stop);
        let mut permit = self.hold(longest, async { Some(room) });
        permit.wanted = Some(wanted.shared());
        Some(permit)
    }

    /// A task takes and holds the room on the caller's behalf, so that it is given up in time even
    /// if the caller is never polled again.
    fn hold(
        &self,
        longest: Duration,
        room: impl Future<Output = Option<OwnedSemaphorePermit>> + Send + 'static,
    ) -> Permit {
        let (held, released) = oneshot::channel();
        let mut runtime = runtime::current();
        if runtime.runtime_flavor() == RuntimeFlavor::CurrentThread {
            // Its tasks stand still whenever nobody blocks on it.
            runtime = self.clock.runtime();
        }
        let clock = self.clock.clone();
        let hold = async move {
            let _room = room.await;
            clock.sleep(longest).await;
        };
        runtime.spawn(async move {
            tokio::select! {
                biased;
                _ = released => {}
                () = hold => {}
            }
        });
        Permit {
            _held: held,
            wanted: None,
        }
    }

    async fn wait(&self, stops_jobs: bool) -> Option<OwnedSemaphorePermit> {
        struct Queued<'a>(&'a AtomicU64);
        impl Drop for Queued<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, SeqCst);
            }
        }

        let _queued = {
            let mut spares = self.spares.lock();
            if let Ok(permit) = self.permits.clone().try_acquire_owned() {
                return Some(permit);
            }
            while stops_jobs && let Some(stop) = spares.pop_back() {
                if stop.send(()).is_ok() {
                    break;
                }
            }
            self.counters.queued.fetch_add(1, SeqCst);
            Queued(&self.counters.queued)
        };
        self.permits.clone().acquire_owned().await.ok()
    }
}
