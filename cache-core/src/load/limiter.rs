//! `max_loads`: callers queue in order, and background work takes only room that nobody wants.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use futures_util::{FutureExt, future::Shared};
use parking_lot::Mutex;
use tokio::{
    runtime::RuntimeFlavor,
    sync::{OwnedSemaphorePermit, Semaphore, oneshot},
};

use crate::{
    base::{clock::Clock, runtime},
    config::Options,
    stats::Counters,
};

pub(crate) struct Limiter {
    permits: Arc<Semaphore>,
    clock: Clock,
    counters: Arc<Counters>,
    /// Each tells one running background load to stop.
    background: Mutex<VecDeque<oneshot::Sender<()>>>,
}

/// Dropping it frees the room.
pub(crate) struct Permit {
    _held: oneshot::Sender<()>,
}

/// Room for a background load, which must stop when `wanted` resolves.
pub(crate) struct SparePermit {
    _permit: Permit,
    pub wanted: Shared<oneshot::Receiver<()>>,
}

impl Permit {
    /// A task takes and holds the room on the caller's behalf, so that it is given up once
    /// its load is stuck, even if the caller is never polled again.
    fn hold(
        clock: &Clock,
        options: &Options,
        room: impl Future<Output = Option<OwnedSemaphorePermit>> + Send + 'static,
    ) -> Self {
        let (held, released) = oneshot::channel();
        let mut runtime = runtime::current();
        if runtime.runtime_flavor() == RuntimeFlavor::CurrentThread {
            // Its tasks stand still whenever nobody blocks on it.
            runtime = clock.runtime();
        }
        let (clock, options) = (clock.clone(), options.clone());
        runtime.spawn(async move {
            tokio::select! {
                biased;
                _ = released => {}
                () = async {
                    let _room = room.await;
                    clock.sleep_until(options.stuck_at(clock.now())).await;
                } => {}
            }
        });
        Self { _held: held }
    }
}

impl Limiter {
    pub fn new(max_loads: usize, clock: Clock, counters: Arc<Counters>) -> Arc<Self> {
        Arc::new(Self {
            permits: Arc::new(Semaphore::new(max_loads.min(Semaphore::MAX_PERMITS))),
            clock,
            counters,
            background: Mutex::default(),
        })
    }

    pub async fn acquire(self: &Arc<Self>, options: &Options) -> Permit {
        let (grant, granted) = oneshot::channel();
        let limiter = self.clone();
        let permit = Permit::hold(&self.clock, options, async move {
            let room = limiter.wait().await;
            _ = grant.send(());
            room
        });
        // An error means that the runtime is shutting down.
        _ = granted.await;
        permit
    }

    async fn wait(&self) -> Option<OwnedSemaphorePermit> {
        struct Queued<'a>(&'a AtomicU64);
        impl Drop for Queued<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, SeqCst);
            }
        }

        let _queued = {
            let mut background = self.background.lock();
            if let Ok(permit) = self.permits.clone().try_acquire_owned() {
                return Some(permit);
            }
            while background
                .pop_back()
                .is_some_and(|stop| stop.send(()).is_err())
            {}
            self.counters.queued.fetch_add(1, SeqCst);
            Queued(&self.counters.queued)
        };
        self.permits.clone().acquire_owned().await.ok()
    }

    pub fn spare(&self, options: &Options) -> Option<SparePermit> {
        let mut background = self.background.lock();
        if self.counters.queued.load(SeqCst) > 0 {
            return None;
        }
        let room = self.permits.clone().try_acquire_owned().ok()?;
        let (stop, wanted) = oneshot::channel();
        background.retain(|stop| !stop.is_closed());
        background.push_back(stop);
        Some(SparePermit {
            _permit: Permit::hold(&self.clock, options, async { Some(room) }),
            wanted: wanted.shared(),
        })
    }
}
