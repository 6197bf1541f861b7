//! Sends each request to the primary of its slot. A single server is one shard with every slot.

use std::{
    future,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use cache_core::l2::background;
use parking_lot::RwLock;
use redis::{ServerError, Value};
use tokio::{sync::oneshot, time::Instant};

use super::{
    cluster,
    context::Context,
    deadline::{Deadline, TIMER_SLACK, bound},
    discovery,
    endpoint::Endpoint,
    fault::{Fault, Kind},
    layout::Layout,
    node::Node,
    queue::{Job, Outcome},
    request::{Answer, Request},
    url::Deployment,
};

/// A request may be redirected, and then find its script missing. Further attempts come after
/// pauses that double, while the nodes of a Cluster disagree about a slot. `TRYAGAIN` is not
/// repeated: it lasts as long as the move of a slot, which has no bound.
const PROMPT_ATTEMPTS: u32 = 3;
const ATTEMPTS: u32 = 10;
/// It is not worth finding out whose fault a shorter wait was.
const NEGLIGIBLE: Duration = Duration::from_millis(2);

const BRIEF: Duration = Duration::from_secs(2);

pub struct Router {
    layout: Arc<RwLock<Layout>>,
    pub context: Arc<Context>,
}

/// One request's way through its attempts.
struct Route {
    /// Its place among those sent together.
    index: usize,
    /// Where it goes, if not to the primary that the layout names.
    node: Option<Arc<Node>>,
    was_dropped: bool,
}

impl Router {
    /// Also returns why the first look for the servers failed, if it did.
    pub async fn start(deployment: Deployment, context: Context) -> (Self, Option<Fault>) {
        let layout = Arc::default();
        let context = Arc::new(context);
        let (first, found) = oneshot::channel();
        background().spawn(discovery::run(
            deployment,
            Arc::downgrade(&layout),
            Arc::clone(&context),
            first,
        ));
        (Self { layout, context }, found.await.ok().flatten())
    }

    /// Answers each request, in order. All are sent side by side.
    pub async fn send(
        &self,
        requests: impl Iterator<Item = Request>,
        deadline: Deadline,
    ) -> Vec<Result<Answer, Fault>> {
        let first = |(index, request)| {
            (
                Route {
                    index,
                    node: None,
                    was_dropped: false,
                },
                request,
            )
        };
        let mut sent = self.submit(requests.enumerate().map(first), deadline, Duration::ZERO);
        let mut answers: Vec<_> = sent.iter().map(|_| None).collect();
        let mut paused = Duration::ZERO;
        for attempt in 1..=ATTEMPTS {
            let pause = attempt
                .checked_sub(PROMPT_ATTEMPTS)
                .map(|late| Duration::from_millis(1 << late));
            let may_retry = attempt < ATTEMPTS
                && pause.is_none_or(|pause| self.time_left(deadline, paused) > pause);
            let mut again = Vec::new();
            for (mut route, outcome) in sent {
                let Ok((mut request, answer)) = outcome.await else {
                    continue;
                };
                if may_retry && self.reroute(&mut route, &mut request, &answer) {
                    again.push((route, request));
                } else {
                    answers[route.index] = Some(route.check(answer));
                }
            }
            if again.is_empty() {
                break;
            }
            if let Some(pause) = pause {
                let _ = bound(pause, future::pending::<()>()).await;
                paused += pause;
            }
            sent = self.submit(again.into_iter(), deadline, paused);
        }
        let shut_down = || Err(Fault::new(Kind::Unsent, "the runtime is shutting down"));
        answers
            .into_iter()
            .map(|answer| answer.unwrap_or_else(shut_down))
            .collect()
    }

    pub async fn send_one(&self, request: Request, deadline: Deadline) -> Result<Answer, Fault> {
        self.send([request].into_iter(), deadline).await.remove(0)
    }

    /// Gives each node its requests at once, so that they leave together.
    fn submit(
        &self,
        requests: impl Iterator<Item = (Route, Request)>,
        deadline: Deadline,
        paused: Duration,
    ) -> Vec<(Route, oneshot::Receiver<Outcome>)> {
        let limit = self.time_left(deadline, paused);
        let limit = limit - (limit / 10).min(TIMER_SLACK);
        let mut by_node: Vec<(Arc<Node>, Vec<Job>)> = Vec::new();
        let submit = |(mut route, request): (Route, Request)| {
            let node = route
                .node
                .take()
                .map_or_else(|| self.node(request.slot), Ok);
            let (outcome, receiver) = oneshot::channel();
            let job = Job {
                request,
                started: deadline.started,
                limit,
                outcome,
            };
            match node {
                Err(fault) => job.end(Err(fault)),
                Ok(node) => {
                    match by_node
                        .iter_mut()
                        .find(|(other, _)| Arc::ptr_eq(other, &node))
                    {
                        Some((_, jobs)) => jobs.push(job),
                        None => by_node.push((Arc::clone(&node), vec![job])),
                    }
                    route.node = Some(node);
                }
            }
            (route, receiver)
        };
        let sent = requests.map(submit).collect();
        for (node, jobs) in by_node {
            node.submit(jobs);
        }
        sent
    }

    /// Prepares another attempt, if the answer says that one may work and is safe.
    fn reroute(
        &self,
        route: &mut Route,
        request: &mut Request,
        answer: &Result<Answer, Fault>,
    ) -> bool {
        match answer {
            Ok(Answer {
                value: Value::ServerError(error),
                ..
            }) => self.redirect(route, request, error),
            Err(fault) if fault.kind == Kind::Unsent => true,
            Err(fault) if fault.kind == Kind::Dropped && request.is_repeatable => {
                let was_dropped = std::mem::replace(&mut route.was_dropped, true);
                if was_dropped && let Some(node) = &route.node {
                    node.status.fail(fault);
                }
                !was_dropped
            }
            _ => false,
        }
    }

    /// Whether the error says that the command did not run, and how it could.
    fn redirect(&self, route: &mut Route, request: &mut Request, error: &ServerError) -> bool {
        let Some(node) = &route.node else {
            return false;
        };
        match error.code() {
            "NOSCRIPT" => request.include_source(),
            // The credentials of the connection have expired.
            "NOAUTH" if !route.was_dropped => {
                route.was_dropped = true;
                node.status.resets.send_replace(());
                true
            }
            code @ ("MOVED" | "ASK") => {
                let Some(other) = self.redirection(&node.status.endpoint, error) else {
                    return false;
                };
                route.node = Some(other);
                request.is_asking = code == "ASK";
                true
            }
            _ => false,
        }
    }

    fn redirection(&self, from: &Endpoint, error: &ServerError) -> Option<Arc<Node>> {
        let endpoint = cluster::redirection(from, error.details()?)?;
        self.context.rediscover.notify_one();
        Some(self.layout.write().node_at(endpoint, &self.context))
    }

    /// The node that is importing a slot, if `reply` is an `ASK` from `node`.
    pub fn importer(&self, node: &Node, reply: &Value) -> Option<Arc<Node>> {
        match reply {
            Value::ServerError(error) if error.code() == "ASK" => {
                self.redirection(&node.status.endpoint, error)
            }
            _ => None,
        }
    }

    fn time_left(&self, deadline: Deadline, paused: Duration) -> Duration {
        let spent = self.server_time(deadline.started.elapsed()).max(paused);
        deadline.limit.saturating_sub(spent)
    }

    /// How much of the last `waited` was spent on Redis, rather than on this instance's backlog.
    pub fn server_time(&self, waited: Duration) -> Duration {
        if waited <= NEGLIGIBLE {
            return waited;
        }
        let Some(start) = Instant::now().checked_sub(waited) else {
            return waited;
        };
        let layout = self.layout.read();
        let latencies = layout.nodes.iter().map(|node| node.status.latency());
        waited.min(latencies.fold(self.context.silence_since(start), Duration::max))
    }

    pub fn node(&self, slot: u16) -> Result<Arc<Node>, Fault> {
        self.layout.read().node(slot).cloned()
    }

    pub fn any_slot_of(&self, node: &Arc<Node>) -> Option<u16> {
        self.layout.read().any_slot_of(node)
    }

    /// The primaries that have slots.
    pub fn primaries(&self) -> Vec<Arc<Node>> {
        self.layout.read().nodes.clone()
    }

    /// Those, and the nodes that only redirections have named.
    pub fn all_nodes(&self) -> Vec<Arc<Node>> {
        self.layout.read().all_nodes().cloned().collect()
    }

    /// Tells shards apart. Only a Cluster needs the slot worked out.
    pub fn shard(&self, slot: impl FnOnce() -> u16) -> Option<usize> {
        if !self.is_cluster() {
            return None;
        }
        self.layout.read().shard(slot())
    }

    /// Fails unless the latest look-up succeeded, and named `node` as the primary of `slot`.
    pub fn vouch_for(&self, node: &Arc<Node>, slot: u16) -> Result<(), Fault> {
        let layout = self.layout.read();
        match &layout.fault {
            Some(fault) => Err(fault.clone()),
            None if Arc::ptr_eq(layout.node(slot)?, node) => Ok(()),
            None => Err(Fault::new(Kind::Misrouted, "Redis has a new primary")),
        }
    }

    pub fn is_cluster(&self) -> bool {
        self.context.is_cluster.load(Relaxed)
    }

    pub fn is_available(&self) -> bool {
        self.layout.read().is_available()
    }

    /// As [`Router::is_available`], but a brief outage does not count.
    pub fn is_reachable(&self) -> bool {
        let layout = self.layout.read();
        !layout.nodes.is_empty()
            && layout
                .nodes
                .iter()
                .all(|node| node.status.down_for() < BRIEF)
    }

    pub fn is_healthy(&self) -> bool {
        let layout = self.layout.read();
        layout.is_available() && !layout.nodes.iter().any(|node| node.status.is_refusing())
    }
}

impl Route {
    fn check(&self, answer: Result<Answer, Fault>) -> Result<Answer, Fault> {
        let mut answer = answer?;
        if let Some(node) = &self.node {
            answer.value = node.status.check(answer.value)?;
        }
        Ok(answer)
    }
}
