//! Tells a Cluster from a single server, and reads its slots.

use std::sync::atomic::Ordering::Relaxed;

use redis::Value;
use tokio::time::{Instant, timeout};

use super::{
    context::Context,
    endpoint::Endpoint,
    fault::{Fault, Kind, fail_on_outage},
    identity::hello_field,
    layout::Shards,
    misdial,
    peer::Peer,
    request::parse,
};
use crate::keys::SLOTS;

/// The servers that can be asked: the URL's, then every node that a Cluster last named.
pub struct Seeds {
    endpoints: Vec<Endpoint>,
    turn: usize,
    peer: Peer,
    /// When the URL's address was last dialled.
    dialled: Instant,
}

impl Seeds {
    pub fn new(seed: Endpoint) -> Self {
        Self {
            endpoints: vec![seed],
            turn: 0,
            peer: Peer::default(),
            dialled: Instant::now(),
        }
    }

    /// In times of trouble it asks the next server, since the last may be cut off from the rest.
    pub async fn look_up(&mut self, context: &Context, is_troubled: bool) -> Result<Shards, Fault> {
        if !is_troubled && let Some(shards) = self.redial(context).await {
            return Ok(shards);
        }
        self.turn += usize::from(is_troubled);
        let mut found = self.ask(context).await;
        for _ in 1..self.endpoints.len() {
            if found.is_ok() {
                break;
            }
            self.turn += 1;
            found = self.ask(context).await;
        }
        found
    }

    /// The slots of another Cluster, if the URL's address now leads to one.
    async fn redial(&mut self, context: &Context) -> Option<Shards> {
        if self.endpoints.len() == 1 || self.dialled.elapsed() < context.redial_interval() {
            return None;
        }
        self.dialled = Instant::now();
        let mut fresh = Self::new(self.endpoints[0].clone());
        let asked = timeout(
            context.background_timeout().min(context.redial_interval()),
            fresh.ask(context),
        )
        .await;
        let shards = asked.ok()?.ok().filter(|shards| shards.is_cluster)?;
        // A Cluster that has only grown or failed over still lists a known node.
        let primaries = shards.ranges.iter().map(|(_, primary)| primary);
        if primaries
            .chain(&fresh.endpoints[1..])
            .any(|node| self.endpoints.contains(node))
        {
            return None;
        }
        tracing::warn!("the address of Redis leads to another Cluster, so the cache moves over");
        context.cut_over.store(true, Relaxed);
        *self = fresh;
        Some(shards)
    }

    async fn ask(&mut self, context: &Context) -> Result<Shards, Fault> {
        let asked = self.endpoints[self.turn % self.endpoints.len()].clone();
        let mut commands = redis::pipe();
        commands.cmd("HELLO").cmd("CLUSTER").arg("SLOTS");
        let replies = self.peer.query(&asked, &commands, context);
        let replies = match self.endpoints.len() {
            1 => misdial::explain(&asked, replies).await?,
            _ => replies.await?,
        };
        let [hello, slots] = replies.try_into().map_err(|_| Fault::unexpected_reply())?;
        fail_on_outage(&slots)?;
        if !matches!(slots, Value::ServerError(_)) {
            return self.read_slots(&asked, slots);
        }
        match hello_field(hello, "mode").as_deref() {
            Some("cluster") => Err(Fault::new(
                Kind::Forbidden,
                "the Redis user may not run CLUSTER SLOTS",
            )),
            Some("sentinel") => Err(Fault::new(
                Kind::Denied,
                "the server is a Sentinel: use redis+sentinel://hosts/service",
            )),
            // Moving over to it would part this instance from those that stay with the Cluster.
            _ if self.endpoints.len() > 1 => Err(Fault::new(
                Kind::Down,
                "a former node of the Cluster is now a single server",
            )),
            _ => Ok(Shards::single(asked)),
        }
    }

    fn read_slots(&mut self, asked: &Endpoint, slots: Value) -> Result<Shards, Fault> {
        let mut known = vec![self.endpoints[0].clone()];
        let mut ranges = Vec::new();
        for range in parse::<Vec<Vec<Value>>>(slots)? {
            let [Value::Int(first), Value::Int(last), servers @ ..] = &range[..] else {
                return Err(Fault::unexpected_reply());
            };
            let slot = |number: i64| number.clamp(0, SLOTS.into()) as u16;
            // The primary comes first.
            for (rank, server) in servers.iter().enumerate() {
                let Some(server) = endpoint(asked, server) else {
                    continue;
                };
                if rank == 0 {
                    ranges.push((slot(*first)..slot(last.saturating_add(1)), server.clone()));
                }
                if !known.contains(&server) {
                    known.push(server);
                }
            }
        }
        if ranges.is_empty() {
            return Err(Fault::new(Kind::Down, "the Cluster serves no slots"));
        }
        self.endpoints = known;
        Ok(Shards {
            is_cluster: true,
            ranges,
        })
    }
}

fn endpoint(asked: &Endpoint, server: &Value) -> Option<Endpoint> {
    let [host, Value::Int(port), ..] = server.as_sequence()? else {
        return None;
    };
    let host: Option<String> = parse(host.clone()).ok()?;
    Some(asked.sibling(&host.unwrap_or_default(), (*port).try_into().ok()?))
}

/// The server named by the details of a `MOVED` or `ASK`: `<slot> <host>:<port>`.
pub fn redirection(asked: &Endpoint, details: &str) -> Option<Endpoint> {
    let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
    Some(asked.sibling(host, port.parse().ok()?))
}
