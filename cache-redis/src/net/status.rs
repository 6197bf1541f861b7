//! What is known of one primary: who it is, and whether it is worth asking.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use redis::Value;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use super::{
    context::Context,
    endpoint::Endpoint,
    fault::{Fault, Kind},
    identity::Identity,
};

/// Refused commands are logged again only after this long without one.
const QUIET: Duration = Duration::from_secs(60);

pub struct Status {
    pub endpoint: Endpoint,
    pub(super) context: Arc<Context>,
    state: Mutex<State>,
    /// Changes when the connections that carry requests must be replaced.
    pub(super) resets: watch::Sender<()>,
    pub(super) wake_monitor: Notify,
}

#[derive(Default)]
struct State {
    /// Why requests fail at once, until the monitor gets an answer.
    outage: Option<Fault>,
    down_since: Option<Instant>,
    /// When the server last sent something, on any connection.
    last_answer: Option<Instant>,
    identity: Option<Identity>,
    generation: u64,
    /// Without a replication id, any lost connection may hide a restart. Requests then fail until
    /// the log's follower has found its place again, and cleared as many doubts as were raised.
    doubts_raised: u64,
    doubts_cleared: u64,
    last_refusal: Option<Instant>,
    is_refusing: bool,
    /// Of the latest heartbeats.
    round_trips: [Duration; 3],
}

impl Status {
    pub(super) fn new(endpoint: Endpoint, context: &Arc<Context>) -> Arc<Self> {
        let status = Self {
            endpoint,
            context: Arc::clone(context),
            state: Mutex::default(),
            resets: watch::Sender::new(()),
            wake_monitor: Notify::new(),
        };
        status.raise_doubt();
        status.into()
    }

    pub fn identity(&self) -> Option<Identity> {
        self.state.lock().identity
    }

    /// Grows when the address turns out to lead to another server. Older connections are then void.
    pub(super) fn generation(&self) -> u64 {
        self.state.lock().generation
    }

    /// Notes what a primary said on a connection that was made in `generation`, unless that is
    /// void. Returns the generation that the connection now belongs to.
    ///
    /// Without the generation, an old server could come back:
    /// 1. A connection to the old server gets its identity, and its task is not polled.
    /// 2. Another connection finds the new server at the same address.
    /// 3. The first task reports the old server as news.
    pub(super) fn learn(&self, identity: Identity, generation: u64) -> Option<u64> {
        let mut state = self.state.lock();
        if state.identity == Some(identity) && identity.id != 0 {
            return Some(state.generation);
        }
        if state.generation != generation {
            return None;
        }
        let known = state.identity.replace(identity);
        drop(state);

        let is_blind = identity.blindness.is_some();
        let was_blind = self.context.is_blind.swap(is_blind, Relaxed);
        if !was_blind && let Some(cause) = identity.blindness {
            tracing::warn!(server = %self.endpoint, %cause, "the cache may not notice a rollback of Redis");
        }
        if known.is_some_and(|known| known.id == identity.id) {
            return Some(generation);
        }
        self.context.wake_lineage.notify_one();
        match known {
            Some(_) => Some(self.start_over()),
            None => Some(generation),
        }
    }

    /// Voids every connection. Returns the new generation.
    pub(super) fn start_over(&self) -> u64 {
        let mut state = self.state.lock();
        state.generation += 1;
        self.context.failed_over.store(true, Relaxed);
        self.context.wake_follower.notify_one();
        self.resets.send_replace(());
        state.generation
    }

    /// Turns an error reply into a fault, and acts on what it says about the server.
    pub fn check(&self, reply: Value) -> Result<Value, Fault> {
        let Value::ServerError(error) = &reply else {
            return Ok(reply);
        };
        let fault = Fault::of_reply(error);
        if fault.is_outage() {
            self.fail(&fault);
        } else if fault.kind == Kind::Misrouted {
            self.context.rediscover.notify_one();
        } else {
            self.note_refusal(&fault);
        }
        Err(fault)
    }

    pub fn note_refusal(&self, fault: &Fault) {
        let mut state = self.state.lock();
        let last = state.last_refusal.replace(Instant::now());
        state.is_refusing = true;
        drop(state);
        if last.is_none_or(|last| last.elapsed() > QUIET) {
            tracing::warn!(server = %self.endpoint, cause = %fault, "Redis refuses some of the cache's commands");
        }
    }

    pub fn is_refusing(&self) -> bool {
        self.state.lock().is_refusing
    }

    /// Counts the server as accepting commands, unless it has refused one since `since`.
    pub fn end_refusal(&self, since: Instant) {
        let mut state = self.state.lock();
        state.is_refusing = state.last_refusal.is_some_and(|last| last >= since);
    }

    pub(super) fn fail(&self, fault: &Fault) {
        self.raise_doubt();
        let mut state = self.state.lock();
        let earlier = state.outage.replace(fault.clone());
        state.down_since.get_or_insert_with(Instant::now);
        drop(state);
        self.resets.send_replace(());
        if earlier.is_none() {
            tracing::warn!(server = %self.endpoint, cause = %fault, "Redis is down, and the cache goes on without it");
            self.wake_monitor.notify_one();
            self.context.rediscover.notify_one();
        } else if fault.kind == Kind::Denied
            && earlier.is_some_and(|earlier| earlier.kind != Kind::Denied)
        {
            tracing::warn!(server = %self.endpoint, cause = %fault, "Redis does not let the cache in");
        }
    }

    pub(super) fn is_down(&self) -> bool {
        self.state.lock().outage.is_some()
    }

    pub(super) fn recover(&self) {
        let mut state = self.state.lock();
        state.outage = None;
        state.down_since = None;
        drop(state);
        self.context.wake_lineage.notify_one();
        tracing::info!(server = %self.endpoint, "Redis is back");
    }

    pub fn availability(&self) -> Result<(), Fault> {
        let state = self.state.lock();
        match &state.outage {
            Some(fault) => Err(fault.clone()),
            None if state.doubts_raised > state.doubts_cleared => Err(Fault::new(
                Kind::Down,
                "the connection to Redis was lost, and is being checked",
            )),
            None => Ok(()),
        }
    }

    pub(super) fn down_for(&self) -> Duration {
        self.state
            .lock()
            .down_since
            .map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub(super) fn note_answer(&self, at: Instant) {
        let mut state = self.state.lock();
        state.last_answer = state.last_answer.max(Some(at));
    }

    /// Whether a wait that began at `start` and is over shows that the server is down. It is not
    /// if it was answering others towards the end, unless it is too slow for all of them.
    pub(super) fn is_to_blame(&self, start: Instant, end: Instant) -> bool {
        let halfway = start + (end - start) / 2;
        let last_answer = self.state.lock().last_answer;
        let has_answered_others = last_answer.is_some_and(|answer| answer >= halfway);
        !has_answered_others || self.latency() >= self.context.budget
    }

    pub(super) fn note_round_trip(&self, time: Duration) {
        let times = &mut self.state.lock().round_trips;
        times.rotate_left(1);
        times[0] = time;
    }

    /// How long the server takes to answer. One late heartbeat may be this process's own fault.
    pub(super) fn latency(&self) -> Duration {
        let times = self.state.lock().round_trips;
        times.into_iter().min().unwrap_or_default()
    }

    pub(super) fn raise_doubt(&self) {
        if self.context.is_blind() {
            self.state.lock().doubts_raised += 1;
            self.context.wake_follower.notify_one();
        }
    }

    /// The count of doubts ever raised, if some are not cleared.
    pub fn doubts(&self) -> Option<u64> {
        let state = self.state.lock();
        (state.doubts_raised > state.doubts_cleared).then_some(state.doubts_raised)
    }

    pub fn clear_doubts(&self, count: u64) {
        self.state.lock().doubts_cleared = count;
    }
}
