//! What one run of a body has read. The calls that the body makes find this in their context.

use std::{
    collections::HashSet,
    iter, mem,
    sync::{Arc, OnceLock, Weak, atomic::Ordering::SeqCst},
    time::Duration,
};

use foldhash::fast::FixedState;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{
    feeds::Reliance,
    graph::{Dependencies, Node},
};
use crate::{base::clock::Time, l2::Target};

/// A value that is built from an older one keeps that one's node alive, and so on without end.
/// From this depth, a load depends on the names themselves.
const DEEPEST: u8 = 48;

/// Where a call is made.
#[derive(Clone, Default)]
pub(crate) struct Nesting {
    /// The load whose body made the call.
    pub parent: Option<Arc<Tracker>>,
    /// Whether the parent's value depends on the call's.
    pub is_tracked: bool,
    /// Whether this call, or one around it, reads a batch.
    pub within_batch: bool,
}

impl Nesting {
    /// The load whose value will depend on the call's.
    pub fn dependent(&self) -> Option<&Arc<Tracker>> {
        if self.is_tracked {
            self.parent.as_ref()
        } else {
            None
        }
    }

    /// Whether the call is made inside `load`, at any depth.
    pub fn is_inside(&self, load: &Arc<Tracker>) -> bool {
        iter::successors(self.parent.as_ref(), |outer| outer.nesting.parent.as_ref())
            .any(|outer| Arc::ptr_eq(outer, load))
    }
}

pub(crate) struct Tracker {
    /// The number of the function whose body runs.
    pub function: u64,
    /// That of the call which runs the body.
    pub nesting: Nesting,
    /// The place in order at which it began. With a lease, that is when the lease was asked for.
    pub began: u64,
    /// The key that a write replaces. The write may read it without depending on it.
    own_name: Option<Target>,
    dependencies: Arc<Dependencies>,
    pass: OnceLock<Arc<Semaphore>>,
    state: Mutex<State>,
}

struct State {
    /// What the body has read, if that is more than the origin.
    node: Option<Arc<Node>>,
    /// The addresses of its sources.
    seen: HashSet<usize, FixedState>,
    /// The loads that the body is waiting for.
    nested: Vec<Weak<Tracker>>,
    limits: Limits,
    is_running: bool,
}

/// What a run of a body has learnt of how long its value may last.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// What the body asked for. It counts from the body's end.
    pub max_age: Duration,
    /// The earliest cap of a value that it read.
    pub expires_by: Time,
    /// A source is trusted only until then, unless the log is heard again.
    pub trusted_until: Time,
    /// Calls that failed, gave a stand-in, were dropped or are still running.
    pub unanswered: usize,
    /// It read something that only its own caller may see.
    pub is_private: bool,
}

impl Tracker {
    pub fn new(
        function: u64,
        nesting: Nesting,
        began: u64,
        own_name: Option<Target>,
        dependencies: Arc<Dependencies>,
    ) -> Arc<Self> {
        dependencies.history.loads.fetch_add(1, SeqCst);
        let state = State {
            node: None,
            seen: HashSet::default(),
            nested: Vec::new(),
            limits: Limits {
                max_age: Duration::MAX,
                expires_by: Time::NEVER,
                trusted_until: Time::NEVER,
                unanswered: 0,
                is_private: false,
            },
            is_running: true,
        };
        let tracker = Arc::new(Self {
            function,
            nesting,
            began,
            own_name,
            dependencies,
            pass: OnceLock::new(),
            state: Mutex::new(state),
        });
        if let Some(dependent) = tracker.nesting.dependent() {
            dependent.await_nested(&tracker);
        }
        tracker
    }

    /// Lets one inner load at a time run in this load's place under `max_loads`.
    pub fn pass(&self) -> Arc<Semaphore> {
        let pass = self.pass.get_or_init(|| Arc::new(Semaphore::new(1)));
        pass.clone()
    }

    pub fn limit(&self, change: impl FnOnce(&mut Limits)) {
        change(&mut self.state.lock().limits);
    }

    pub fn limits(&self) -> Limits {
        self.state.lock().limits
    }

    pub fn is_running(&self) -> bool {
        self.state.lock().is_running
    }

    pub fn belongs_to(&self, dependencies: &Arc<Dependencies>) -> bool {
        Arc::ptr_eq(&self.dependencies, dependencies)
    }

    pub fn rely(&self, reliance: Reliance) {
        if let Some(node) = self.state.lock().node_if_running() {
            node.rely(reliance);
        }
    }

    /// Has its value count as invalidated since the load began.
    pub fn invalidate(&self) {
        self.state.lock().mark(self.began);
    }

    /// Call it before looking at anything that has the name.
    pub fn depend_on_name(&self, dependencies: &Dependencies, name: &Target) {
        if self.own_name.as_ref() != Some(name) {
            self.state.lock().add(&dependencies.node(name));
        }
    }

    pub fn depend_on_code(&self, code: &Arc<Node>) {
        self.state.lock().add(code);
    }

    pub fn depend_on(&self, source: &Arc<Node>) {
        let mut state = self.state.lock();
        if source.depth() < DEEPEST {
            return state.add(source);
        }
        let any_name = || vec![self.dependencies.node_of_any_name()];
        for name in source.leaves().unwrap_or_else(any_name) {
            state.add(&name);
        }
        if !source.is_valid(&self.dependencies.trust) {
            state.mark(self.began);
        }
        drop(state);
        if let Some(reliance) = source.reliance() {
            self.rely(reliance);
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
    fn await_nested(&self, load: &Arc<Self>) {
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
        state.seen = HashSet::default();
        state.nested = Vec::new();
        state.node.clone()
    }
}

impl State {
    fn node_if_running(&mut self) -> Option<&Arc<Node>> {
        if !self.is_running {
            return None;
        }
        Some(self.node.get_or_insert_with(Node::group))
    }

    fn add(&mut self, source: &Arc<Node>) {
        if self.is_running && self.seen.insert(Arc::as_ptr(source).addr()) {
            self.node.get_or_insert_with(Node::group).depend_on(source);
        }
    }

    fn mark(&mut self, order: u64) {
        if let Some(node) = self.node_if_running() {
            node.mark(order);
        }
    }
}
