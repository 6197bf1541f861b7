//! Invalidations that Redis has not acknowledged, or might yet lose in a failover.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    base::clock::{Time, next_in_order},
    l2::{Address, Target},
    stats::InstanceCounters,
};

/// Past this many, invalidations collapse into one of the namespace, to bound memory.
const MOST_IN_OUTAGE: usize = 10_000;
pub(super) const MOST_QUEUED: usize = 2_000_000;

/// An acknowledged invalidation is kept through good heartbeats for at least this long, which
/// covers the time it takes to learn of a failover.
const CONFIRMED_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct Outbox {
    state: Mutex<State>,
    len: AtomicUsize,
    shrunk: Notify,
    pub(super) abandoned: Notify,
    counters: Arc<InstanceCounters>,
}

#[derive(Default)]
struct State {
    waiting: BTreeMap<Target, Waiting>,
    /// Acknowledged, in a newer and an older generation.
    unconfirmed: [Vec<Target>; 2],
    last_turn: Option<Time>,
}

#[derive(Clone, Copy)]
struct Waiting {
    /// The places in order of the first and last time that the target was asked for.
    first: u64,
    last: u64,
    /// Its caller no longer sends it, so it is the retrying task's.
    is_abandoned: bool,
}

impl Outbox {
    pub fn new(counters: Arc<InstanceCounters>) -> Self {
        Self {
            state: Mutex::default(),
            len: AtomicUsize::new(0),
            shrunk: Notify::new(),
            abandoned: Notify::new(),
            counters,
        }
    }

    pub fn len(&self) -> usize {
        self.len.load(SeqCst)
    }

    /// Whether L2 may still hold what this instance has invalidated at `address`.
    pub fn covers(&self, address: &Address) -> bool {
        if self.len() == 0 {
            return false;
        }
        let mut names = vec![
            Target::Function(address.function.to_string()),
            Target::Key(address.id.clone()),
        ];
        names.extend(address.tags.iter().cloned().map(Target::Tag));
        self.has_any(&names)
    }

    /// Whether an invalidation of any of `names`, or of everything, waits here.
    pub fn has_any(&self, names: &[Target]) -> bool {
        let has_any = |waiting: &BTreeMap<_, _>| {
            names
                .iter()
                .chain([&Target::Namespace])
                .any(|name| waiting.contains_key(name))
        };
        self.len() > 0 && has_any(&self.state.lock().waiting)
    }

    pub(super) fn add(&self, targets: &[Target], is_outage: bool) {
        let mut state = self.state.lock();
        let order = next_in_order();
        let new = Waiting {
            first: order,
            last: order,
            is_abandoned: false,
        };
        for target in targets {
            state.waiting.entry(target.clone()).or_insert(new).last = order;
        }
        let collapses = state.waiting.len()
            > if is_outage {
                MOST_IN_OUTAGE
            } else {
                MOST_QUEUED
            };
        if collapses {
            let first = state.waiting.values().map(|waiting| waiting.first).min();
            let all = Waiting {
                first: first.unwrap_or(order),
                last: order,
                is_abandoned: true,
            };
            state.waiting = [(Target::Namespace, all)].into();
            self.abandoned.notify_one();
        }
        self.len.store(state.waiting.len(), SeqCst);
        drop(state);
        if collapses {
            self.counters
                .collapsed("too many invalidations wait for Redis");
        }
    }

    /// Redis has `targets`, from a request that began at `sent` in order.
    pub(super) fn acknowledge(&self, targets: &[Target], sent: u64) {
        let mut state = self.state.lock();
        for target in targets {
            match state.waiting.get_mut(target) {
                Some(waiting) if waiting.last < sent => _ = state.waiting.remove(target),
                Some(waiting) => waiting.first = waiting.first.max(sent.min(waiting.last)),
                None => {}
            }
        }
        state.unconfirmed[0].extend_from_slice(targets);
        if state.unconfirmed[0].len() > MOST_QUEUED {
            state.unconfirmed[0] = vec![Target::Namespace];
        }
        self.len.store(state.waiting.len(), SeqCst);
        self.shrunk.notify_waiters();
    }

    pub(super) fn abandon(&self, targets: &[Target]) {
        let mut state = self.state.lock();
        for target in targets {
            if let Some(waiting) = state.waiting.get_mut(target) {
                waiting.is_abandoned = true;
            }
        }
        self.abandoned.notify_one();
    }

    pub(super) fn list_abandoned(&self) -> Vec<Target> {
        let state = self.state.lock();
        let abandoned = state
            .waiting
            .iter()
            .filter(|(_, waiting)| waiting.is_abandoned);
        abandoned.map(|(target, _)| target.clone()).collect()
    }

    pub(super) fn is_retrying(&self) -> bool {
        self.state
            .lock()
            .waiting
            .values()
            .any(|waiting| waiting.is_abandoned)
    }

    /// Notes a good heartbeat that was sent at `sent`.
    pub(super) fn confirm(&self, sent: Time) {
        let mut state = self.state.lock();
        if state
            .last_turn
            .is_none_or(|turn| sent >= turn + CONFIRMED_AFTER)
        {
            state.last_turn = Some(sent);
            state.unconfirmed[1] = mem::take(&mut state.unconfirmed[0]);
        }
    }

    pub(super) fn take_unconfirmed(&self) -> BTreeSet<Target> {
        let unconfirmed = mem::take(&mut self.state.lock().unconfirmed);
        unconfirmed.into_iter().flatten().collect()
    }

    pub async fn flush(&self) {
        let order = next_in_order();
        loop {
            let shrunk = self.shrunk.notified();
            if self
                .state
                .lock()
                .waiting
                .values()
                .all(|waiting| waiting.first > order)
            {
                return;
            }
            shrunk.await;
        }
    }
}
