//! Invalidations that Redis has not acknowledged, or might yet lose in a failover.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    base::clock::{Time, next_in_order},
    l2::{Address, Target},
};

/// Past this many, invalidations collapse into one of the namespace.
const MOST_PENDING: usize = 10_000;
const MOST_UNCONFIRMED: usize = 100_000;

/// An acknowledged invalidation is kept through good heartbeats for at least this long, which
/// covers the time it takes to learn of a failover.
const CONFIRMED_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Outbox {
    state: Mutex<State>,
    len: AtomicUsize,
    shrunk: Notify,
    pub(super) abandoned: Notify,
}

#[derive(Default)]
struct State {
    waiting: BTreeMap<Target, Waiting>,
    /// The newer and the older generation.
    unconfirmed: [BTreeSet<Target>; 2],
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
    pub fn len(&self) -> usize {
        self.len.load(SeqCst)
    }

    /// Whether L2 may still hold what this instance has invalidated at `address`.
    pub fn covers(&self, address: &Address) -> bool {
        if self.len() == 0 {
            return false;
        }
        let whole = [
            Target::Namespace,
            Target::Function(address.function.to_string()),
        ];
        let tags = address.tags.iter().cloned().map(Target::Tag);
        let mut targets = whole
            .into_iter()
            .chain([Target::Key(address.id.clone())])
            .chain(tags);
        let state = self.state.lock();
        targets.any(|target| state.waiting.contains_key(&target))
    }

    pub(super) fn add(&self, targets: &[Target]) {
        let mut state = self.state.lock();
        let order = next_in_order();
        for target in targets {
            let new = Waiting {
                first: order,
                last: order,
                is_abandoned: false,
            };
            state.waiting.entry(target.clone()).or_insert(new).last = order;
        }
        if state.waiting.len() > MOST_PENDING {
            let first = state
                .waiting
                .values()
                .map(|waiting| waiting.first)
                .min()
                .unwrap_or(order);
            state.waiting = [(
                Target::Namespace,
                Waiting {
                    first,
                    last: order,
                    is_abandoned: true,
                },
            )]
            .into();
            self.abandoned.notify_one();
        }
        self.len.store(state.waiting.len(), SeqCst);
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
            state.unconfirmed[0].insert(target.clone());
        }
        if state.unconfirmed[0].len() > MOST_UNCONFIRMED {
            state.unconfirmed[0] = [Target::Namespace].into();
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

    pub(super) fn take_unconfirmed(&self) -> Vec<Target> {
        mem::take(&mut self.state.lock().unconfirmed)
            .into_iter()
            .flatten()
            .collect()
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
