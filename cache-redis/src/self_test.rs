//! Runs each command that the cache needs on keys of no importance, to learn what a server refuses.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use redis::{Pipeline, Value};

use crate::{
    namespace::Namespace,
    net::{Fault, Kind, Node, Peer},
    scripts,
    versions::{format_token, new_token},
};

/// `A` and `B` stand for the two keys. Without the first list, invalidations would be lost.
const FOR_INVALIDATIONS: &[&str] = &[
    "TIME",
    "DEL A B",
    "XADD A * tag t",
    "XTRIM A MAXLEN 1",
    "XRANGE A - +",
    "XREVRANGE A + - COUNT 1",
    "XREAD COUNT 1 STREAMS A 0",
    "EVAL SOURCE 2 A B 0 tag t",
    "EVALSHA HASH 2 A B 0 tag t",
];
const FOR_ENTRIES: &[&str] = &[
    "PEXPIRE A 10000",
    "DEL A B",
    "SET A 1 PX 10000",
    "GET A",
    "MGET A",
    "GETRANGE A 0 1",
    "EXISTS A",
    "PTTL A",
    "HSET B f 1",
    "HGET B f",
    "HMGET B f",
    "HGETALL B",
    "HLEN B",
    "HINCRBY B f 1",
    "HDEL B f",
    "DEL A B",
];

pub struct Refusal {
    #[cfg(feature = "cli")]
    pub command: &'static str,
    /// It names the command.
    pub fault: Fault,
    /// The server can't carry invalidations until it is set up differently.
    pub is_fatal: bool,
}

impl Namespace {
    /// Returns the worst refusal.
    pub async fn self_test(
        &self,
        node: &Arc<Node>,
        peer: &mut Peer,
    ) -> Result<Option<Refusal>, Fault> {
        let refusals = self.refusals(node, peer).await?;
        Ok(refusals.into_iter().min_by_key(|refusal| !refusal.is_fatal))
    }

    /// It also finds out how the server groups keys.
    pub async fn refusals(&self, node: &Arc<Node>, peer: &mut Peer) -> Result<Vec<Refusal>, Fault> {
        let (keys, token) = (&self.keys, format_token(new_token()));
        let is_here = |id: &String| {
            self.router
                .node(keys.entry(id).slot)
                .is_ok_and(|owner| Arc::ptr_eq(&owner, node))
        };
        let id = (0..100_000)
            .map(|n| format!("self-test {token} {n}"))
            .find(is_here);
        let id = id.ok_or_else(|| Fault::new(Kind::Misrouted, "the server has no slots"))?;

        let lines = || FOR_INVALIDATIONS.iter().chain(FOR_ENTRIES);
        let mut commands = Pipeline::new();
        for line in lines() {
            let mut command = redis::Cmd::new();
            for word in line.split(' ') {
                match word {
                    "A" => command.arg(keys.entry(&id)),
                    "B" => command.arg(keys.lease(&id)),
                    "SOURCE" => command.arg(scripts::LOG.source),
                    "HASH" => command.arg(&scripts::LOG.hash),
                    word => command.arg(word),
                };
            }
            commands.add_command(command);
        }
        for pair in [
            [keys.log(), keys.with_braces()],
            [keys.entry("a"), keys.entry("b")],
        ] {
            commands.cmd("EVAL").arg(("return 1", 2, &pair[..]));
        }
        let (mut replies, _) = node.ask(peer, commands).await?;

        let spans_slots = replies.pop() == Some(Value::Int(1));
        self.may_span_slots
            .store(spans_slots && !self.router.is_cluster(), Relaxed);
        if matches!(replies.pop(), Some(Value::ServerError(error)) if error.code() == "CROSSSLOT") {
            keys.escape_braces();
        }

        let mut refusals = Vec::new();
        for (index, (line, reply)) in lines().zip(replies).enumerate() {
            let Value::ServerError(error) = reply else {
                continue;
            };
            let fault = Fault::of_reply(&error);
            if !fault.is_refusal() {
                return Err(fault);
            }
            let command = line.split(' ').next().unwrap_or_default();
            refusals.push(Refusal {
                #[cfg(feature = "cli")]
                command,
                is_fatal: index < FOR_INVALIDATIONS.len() && fault.kind != Kind::Unwritable,
                fault: Fault::new(fault.kind, format_args!("{command} fails: {fault}")),
            });
        }
        Ok(refusals)
    }
}
