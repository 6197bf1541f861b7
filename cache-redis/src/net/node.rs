//! One primary: its connections, and whether it is worth asking.

use std::{
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use cache_core::l2::{background, current_runtime};
use parking_lot::Mutex;
use redis::{Pipeline, Value};
use tokio::{
    runtime,
    sync::Notify,
    time::{sleep, timeout},
};

use super::{
    Deadline, Fault, HEARTBEAT, Peer, Shared, UNKNOWN_HISTORY, backoff,
    connection::{Endpoint, add_probe, take_probe},
    fault::Kind,
    link::Link,
};

/// Refused commands are logged again only after this long without one.
const QUIET: Duration = Duration::from_secs(60);

pub struct Node {
    pub(super) endpoint: Endpoint,
    shared: Arc<Shared>,
    state: Mutex<State>,
    wake_monitor: Arc<Notify>,
}

#[derive(Default)]
struct State {
    /// Why requests fail at once, until the monitor gets an answer.
    outage: Option<Fault>,
    history: Option<u64>,
    /// Each runtime has its own connection: a hop to another thread would double a hit's cost.
    links: Vec<(runtime::Id, Link)>,
    /// Without a history, any lost connection may hide a restart. Requests then fail until the
    /// log's follower has found its place again, and cleared as many doubts as were raised.
    doubts_raised: u64,
    doubts_cleared: u64,
    last_refusal: Option<Instant>,
}

impl Node {
    pub(super) fn start(endpoint: Endpoint, shared: &Arc<Shared>) -> Arc<Self> {
        let node = Arc::new(Self {
            endpoint,
            shared: Arc::clone(shared),
            state: Mutex::default(),
            wake_monitor: Arc::default(),
        });
        node.raise_doubt();
        background().spawn(monitor(
            Arc::downgrade(&node),
            Arc::clone(&node.wake_monitor),
        ));
        node
    }

    /// Returns a reply for each command, and the server's history.
    pub(super) async fn send(
        &self,
        commands: &Pipeline,
        is_repeatable: bool,
        deadline: Deadline,
    ) -> Result<(Vec<Value>, u64), Fault> {
        let link = self.link()?;
        let attempts = async {
            match self.send_on(link, commands).await {
                Err(fault) if fault.kind == Kind::Dropped && is_repeatable => {
                    let repeated = self.send_on(self.link()?, commands).await;
                    repeated.inspect_err(|fault| self.blame(fault))
                }
                result => result,
            }
        };
        deadline.bound(attempts).await.unwrap_or_else(|_| {
            let fault = deadline.missed();
            if self.shared.is_ample(deadline) {
                self.blame(&fault);
            }
            Err(fault)
        })
    }

    async fn send_on(
        &self,
        mut link: Link,
        commands: &Pipeline,
    ) -> Result<(Vec<Value>, u64), Fault> {
        let opened = link.opened().await;
        let opened =
            opened.ok_or_else(|| Fault::new(Kind::Refused, "the runtime is shutting down"))?;
        let mut connection = opened.inspect_err(|fault| self.blame(fault))?;
        let replies = connection.send(commands).await.inspect_err(|_| {
            self.state.lock().links.retain(|(_, other)| *other != link);
            self.raise_doubt();
        })?;
        Ok((replies, connection.history))
    }

    fn link(&self) -> Result<Link, Fault> {
        let runtime = current_runtime();
        let mut state = self.state.lock();
        state.availability()?;
        if let Some((_, link)) = state
            .links
            .iter()
            .find(|(id, link)| *id == runtime.id() && link.is_open())
        {
            return Ok(link.clone());
        }
        let (link, keeper) = Link::new(self.endpoint.clone(), self.shared.patience());
        state.links.push((runtime.id(), link.clone()));
        drop(state);
        runtime.spawn(keeper);
        Ok(link)
    }

    /// Runs `N` commands that may block for a heartbeat, even during an outage. `Ok` has their
    /// replies and the history, and means that the server was a primary after it ran them.
    pub async fn ask<const N: usize>(
        &self,
        peer: &mut Peer,
        commands: Pipeline,
    ) -> Result<([Value; N], u64), Fault> {
        let asked = self
            .probe(peer, commands, HEARTBEAT + self.shared.patience())
            .await;
        let (replies, history) = asked.inspect_err(|_| self.wake_monitor.notify_one())?;
        Ok((
            replies.try_into().map_err(|_| Fault::unexpected_reply())?,
            history,
        ))
    }

    async fn probe(
        &self,
        peer: &mut Peer,
        mut commands: Pipeline,
        limit: Duration,
    ) -> Result<(Vec<Value>, u64), Fault> {
        add_probe(&mut commands);
        let patience = self.shared.patience();
        let mut asked = peer.ask(&self.endpoint, &commands, patience, limit).await;
        if asked
            .as_ref()
            .is_err_and(|fault| fault.kind == Kind::Dropped)
        {
            self.raise_doubt();
            asked = peer.ask(&self.endpoint, &commands, patience, limit).await;
        }
        let mut replies = asked?;
        // A new connection resolves the name again, which may lead to the new primary.
        let history = take_probe(&mut replies).inspect_err(|_| *peer = Peer::default())?;
        self.learn(history);
        Ok((replies, history))
    }

    fn learn(&self, history: u64) {
        let is_blind = history == UNKNOWN_HISTORY;
        if self.shared.is_blind.swap(is_blind, Relaxed) != is_blind && is_blind {
            tracing::warn!(server = %self.endpoint, "Redis refuses INFO, so the cache may not notice a rollback");
        }
        let mut state = self.state.lock();
        state.links.retain(|(_, link)| {
            link.is_open() && link.history().is_none_or(|known| known == history)
        });
        if state
            .history
            .replace(history)
            .is_some_and(|known| known != history)
        {
            drop(state);
            self.shared.failed_over.store(true, Relaxed);
            tracing::info!(server = %self.endpoint, "Redis has a new replication id, so its older entries are misses");
        }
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
            self.shared.rediscover.notify_one();
        } else {
            let last = self.state.lock().last_refusal.replace(Instant::now());
            if last.is_none_or(|last| last.elapsed() > QUIET) {
                tracing::warn!(server = %self.endpoint, cause = %fault, "Redis refuses some of the cache's commands");
            }
        }
        Err(fault)
    }

    /// A caller that overslept leaves the verdict to the monitor, which has a runtime of its own.
    fn blame(&self, fault: &Fault) {
        if fault.kind != Kind::Overslept {
            self.fail(fault);
        }
    }

    fn fail(&self, fault: &Fault) {
        self.raise_doubt();
        let mut state = self.state.lock();
        // One that is still connecting stays: to a distant server, that takes more than one budget.
        state
            .links
            .retain(|(_, link)| link.is_open() && link.history().is_none());
        if state.outage.replace(fault.clone()).is_none() {
            drop(state);
            tracing::warn!(server = %self.endpoint, cause = %fault, "Redis is down, and the cache goes on without it");
            self.wake_monitor.notify_one();
            self.shared.rediscover.notify_one();
        }
    }

    fn recover(&self) {
        self.state.lock().outage = None;
        tracing::info!(server = %self.endpoint, "Redis is back");
    }

    pub(super) fn is_available(&self) -> bool {
        self.state.lock().availability().is_ok()
    }

    fn raise_doubt(&self) {
        if self.shared.is_blind.load(Relaxed) {
            self.state.lock().doubts_raised += 1;
        }
    }

    /// The count of doubts ever raised, if some are not cleared.
    pub(super) fn doubts(&self) -> Option<u64> {
        let state = self.state.lock();
        (state.doubts_raised > state.doubts_cleared).then_some(state.doubts_raised)
    }

    pub fn clear_doubts(&self, count: u64) {
        self.state.lock().doubts_cleared = count;
    }
}

impl State {
    fn availability(&self) -> Result<(), Fault> {
        match &self.outage {
            Some(fault) => Err(fault.clone()),
            None if self.doubts_raised > self.doubts_cleared => Err(Fault::new(
                Kind::Down,
                "the connection to Redis was lost, and is being checked",
            )),
            None => Ok(()),
        }
    }
}

/// Sends heartbeats for as long as the node exists.
async fn monitor(node: Weak<Node>, wake: Arc<Notify>) {
    let (mut peer, mut pauses) = (Peer::default(), backoff());
    while let Some(node) = node.upgrade() {
        // An answer says nothing about an outage that began after the question.
        let was_down = node.state.lock().outage.is_some();
        if was_down {
            // Also after a good heartbeat: a server may refuse only new connections.
            sleep(pauses.next().unwrap_or(HEARTBEAT)).await;
        }
        match node
            .probe(&mut peer, redis::pipe(), node.shared.budget)
            .await
        {
            Ok(_) if was_down => node.recover(),
            Ok(_) => pauses = backoff(),
            Err(fault) => {
                node.fail(&fault);
                continue;
            }
        }
        drop(node);
        let _ = timeout(HEARTBEAT, wake.notified()).await;
    }
}
