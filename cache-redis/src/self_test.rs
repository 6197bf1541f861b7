//! Runs each command that the cache needs on keys of no importance, to learn what a server refuses.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use cache_core::Error;
use redis::{Pipeline, ServerError, Value};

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
    "SET A 1 PXAT 1",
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
    pub is_for_invalidations: bool,
    /// The cache can't work on this server until it is set up differently.
    pub is_fatal: bool,
}

impl Refusal {
    /// An error that is not about the command in particular is returned as a fault.
    fn new(
        line: &'static str,
        is_for_invalidations: bool,
        error: &ServerError,
    ) -> Result<Self, Fault> {
        let fault = Fault::of_reply(error);
        if !fault.is_refusal() {
            return Err(fault);
        }
        let command = line.split(' ').next().unwrap_or_default();
        let is_too_old = line.contains("PXAT") && error.details() == Some("syntax error");
        let message = if is_too_old {
            "the server is older than Redis 6.2, so SET has no PXAT".into()
        } else {
            format!("{command} fails: {fault}")
        };
        Ok(Self {
            #[cfg(feature = "cli")]
            command,
            fault: Fault::new(fault.kind, message),
            is_for_invalidations,
            is_fatal: is_too_old || is_for_invalidations && fault.kind != Kind::Unwritable,
        })
    }

    /// For one that is fatal.
    pub fn into_error(self) -> Error {
        let work = if self.is_for_invalidations {
            "carry invalidations"
        } else {
            "store entries"
        };
        Error::invalid(format_args!(
            "this Redis can't {work}, since {}",
            self.fault
        ))
    }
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
        let keys = &self.keys;
        let token = format_token(new_token());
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
            if let Value::ServerError(error) = reply {
                let is_for_invalidations = index < FOR_INVALIDATIONS.len();
                refusals.push(Refusal::new(line, is_for_invalidations, &error)?);
            }
        }
        Ok(refusals)
    }
}
