//! The calls that lead flights, and what each run of a body reads.

use std::{
    collections::HashSet,
    iter, mem,
    sync::{
        Arc, Weak,
        atomic::{
            AtomicBool, AtomicU64,
            Ordering::{Relaxed, SeqCst},
        },
    },
};

use foldhash::fast::FixedState;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::graph::{Dependencies, Node};
use crate::{base::clock::Time, l2::Target};

/// A value that is built from an older one keeps that one's node alive, and so on without end.
/// From this depth, a load depends on the names themselves.
const DEEPEST: u8 = 48;

/// A call, as the one that leads some flights.
pub(crate) struct Leader {
    /// The load that made the call.
    pub parent: Option<Arc<Load>>,
    /// Whether this call, or one around it, loads a batch.
    pub within_batch: bool,
    /// Whether it has a thread to itself, and so goes on even while a runtime is blocked.
    pub is_blocking: bool,
    /// When the call last showed progress.
    active_at: AtomicU64,
    /// Set once a running load waits for this call, which then must not queue behind `max_loads`.
    is_needed: AtomicBool,
    needed: Notify,
}

impl Leader {
    pub fn new(
        parent: Option<Arc<Load>>,
        batched: bool,
        is_blocking: bool,
        now: Time,
    ) -> Arc<Self> {
        Arc::new(Self {
            within_batch: batched || parent.as_ref().is_some_and(|load| load.leader.within_batch),
            parent,
            is_blocking,
            active_at: AtomicU64::new(now.0),
            is_needed: AtomicBool::new(false),
            needed: Notify::new(),
        })
    }

    pub fn is_nested_in(&self, other: &Arc<Self>) -> bool {
        iter::successors(self.parent.as_ref(), |load| load.leader.parent.as_ref())
            .any(|load| Arc::ptr_eq(&load.leader, other))
    }

    pub fn need(&self) {
        self.is_needed.store(true, SeqCst);
        self.needed.notify_one();
    }

    pub async fn until_needed(&self) {
        if !self.is_needed.load(SeqCst) {
            self.needed.notified().await;
        }
    }

    pub fn show_progress(&self, now: Time) {
        self.active_at.store(now.0, Relaxed);
    }

    pub fn active_at(&self) -> Time {
        Time(self.active_at.load(Relaxed))
    }
}

/// One run of a function's body. The calls that the body makes find it in their context.
pub(crate) struct Load {
    pub leader: Arc<Leader>,
    /// The place in order at which it began. With a lease, that is when the lease was asked for.
    pub began: u64,
    dependencies: Arc<Dependencies>,
    /// The key that a write replaces. The write may read it without depending on it.
    own_name: Option<Target>,
    state: Mutex<State>,
}

struct State {
    /// What the body has read, if that is more than the origin.
    node: Option<Arc<Node>>,
    /// The addresses of its sources.
    seen: HashSet<usize, FixedState>,
    /// The loads that the body is waiting for.
    nested: Vec<Weak<Load>>,
    is_running: bool,
}

impl Load {
    pub fn new(
        leader: Arc<Leader>,
        began: u64,
        dependencies: Arc<Dependencies>,
        own_name: Option<Target>,
    ) -> Arc<Self> {
        dependencies.history.loads.fetch_add(1, SeqCst);
        let state = State {
            node: None,
            seen: HashSet::default(),
            nested: Vec::new(),
            is_running: true,
        };
        Arc::new(Self {
            leader,
            began,
            dependencies,
            own_name,
            state: Mutex::new(state),
        })
    }

    pub fn is_running(&self) -> bool {
        self.state.lock().is_running
    }

    /// Call it before looking at anything that has the name.
    pub fn depend_on_name(&self, dependencies: &Dependencies, name: &Target) {
        if self.own_name.as_ref() != Some(name) {
            self.state.lock().add(&dependencies.node(name));
        }
    }

    pub fn depend_on(&self, source: &Arc<Node>) {
        let mut state = self.state.lock();
        if source.depth() < DEEPEST {
            return state.add(source);
        }
        let any_name = || vec![self.dependencies.node_of_any_name()];
        source
            .name_nodes()
            .unwrap_or_else(any_name)
            .iter()
            .for_each(|name| state.add(name));
        if !source.is_valid(&self.dependencies.trust) {
            state.mark(self.began);
        }
    }

    /// Adds a tag that may have been invalidated already, since the load began.
    pub fn tag(&self, tag: &Target) {
        let mut state = self.state.lock();
        // An invalidation enters the history and then marks the node, so one of the two shows it.
        state.add(&self.dependencies.node(tag));
        if !self.dependencies.history.is_clean_since(tag, self.began) {
            state.mark(self.began);
        }
    }

    /// Notes a load that this one will depend on once it ends.
    pub fn await_nested(&self, load: &Arc<Self>) {
        let nested = &mut self.state.lock().nested;
        if nested.len() == nested.capacity() {
            nested.retain(|load| load.strong_count() > 0);
            nested.reserve(nested.len());
        }
        nested.push(Arc::downgrade(load));
    }

    /// Whether nothing that it has read so far has been invalidated.
    pub fn is_clean(&self) -> bool {
        let state = self.state.lock();
        let nested: Vec<_> = state.nested.iter().filter_map(Weak::upgrade).collect();
        let node = state.node.clone();
        drop(state);
        node.is_none_or(|node| node.is_valid(&self.dependencies.trust))
            && nested.iter().all(|load| load.is_clean())
    }

    /// Returns what it has read. What spawned tasks read from now on is no part of the value.
    pub fn end(&self) -> Option<Arc<Node>> {
        let mut state = self.state.lock();
        if mem::take(&mut state.is_running) {
            self.dependencies.history.loads.fetch_sub(1, SeqCst);
        }
        drop((mem::take(&mut state.seen), mem::take(&mut state.nested)));
        state.node.clone()
    }
}

impl State {
    fn add(&mut self, source: &Arc<Node>) {
        if self.is_running && self.seen.insert(Arc::as_ptr(source).addr()) {
            self.node.get_or_insert_with(Node::group).depend_on(source);
        }
    }

    fn mark(&self, order: u64) {
        if let Some(node) = self.node.as_ref().filter(|_| self.is_running) {
            node.mark(order);
        }
    }
}
