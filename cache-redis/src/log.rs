//! The log of invalidations: one stream for the namespace.

use std::{
    iter,
    time::{Duration, UNIX_EPOCH},
};

use cache_core::{
    Error,
    l2::{Continuity, LogPage, Message, Position, Target},
};
use redis::Value;
use tokio::sync::Mutex;

use crate::{
    net::{Deadline, Fault, HEARTBEAT, Node, Peer, Request, UNKNOWN_HISTORY, parse},
    scripts::{self, millis},
    stamp::check_count,
    store::Namespace,
    versions::Version,
};

const PAGE: usize = 1000;

/// A stream entry: its id, then names and values in turn.
pub type Record = (StreamId, Vec<Vec<u8>>);

/// Milliseconds since 1970, and a sequence number within them.
#[derive(Clone, Copy)]
pub struct StreamId(pub u64, pub u64);

impl redis::FromRedisValue for StreamId {
    fn from_redis_value(value: Value) -> Result<Self, redis::ParsingError> {
        let text = String::from_redis_value(value)?;
        let id = text
            .split_once('-')
            .and_then(|(ms, sequence)| Some(Self(ms.parse().ok()?, sequence.parse().ok()?)));
        id.ok_or_else(|| "not a stream id".into())
    }
}

impl redis::ToRedisArgs for StreamId {
    fn write_redis_args<W: ?Sized + redis::RedisWrite>(&self, out: &mut W) {
        out.write_arg_fmt(format_args!("{}-{}", self.0, self.1));
    }
}

impl StreamId {
    fn at(position: Position) -> Self {
        Self((position.index >> 64) as u64, position.index as u64)
    }

    pub fn position(self, epoch: u64) -> Position {
        Position {
            epoch,
            index: u128::from(self.0) << 64 | u128::from(self.1),
        }
    }
}

impl Namespace {
    pub async fn publish(
        &self,
        origin: u64,
        targets: &[Target],
        deadline: Deadline,
    ) -> Result<Position, Error> {
        check_count(targets)?;
        let versions = targets
            .iter()
            .map(|target| self.keys.version(Version::of(target)));
        let keys: Vec<_> = iter::once(self.keys.log()).chain(versions).collect();
        let messages: Vec<_> = targets.iter().map(describe).collect();
        let mut request = Request::script(&scripts::LOG, &keys);
        request.arg(origin).arg(messages);
        let reply = self.router.send_one(request, deadline).await?;
        let epoch = reply.history;
        Ok(reply.parse::<StreamId>()?.position(epoch))
    }
}

/// Reads the log on a connection of its own, which it can block.
#[derive(Default)]
pub struct Follower {
    peer: Mutex<Peer>,
}

impl Follower {
    pub async fn follow(
        &self,
        namespace: &Namespace,
        after: Option<Position>,
    ) -> Result<LogPage, Fault> {
        let mut peer = self.peer.lock().await;
        let router = &namespace.router;
        let slot = namespace.keys.log().slot;
        let node = router.node(slot)?;
        let doubts = router.doubts();

        let mut page = None;
        if let Some(after) = after {
            page = read_on(namespace, &node, &mut peer, after, doubts.is_empty()).await?;
        }
        let mut page = match page {
            Some(page) => page,
            None => skip_to_end(namespace, &node, &mut peer, after.is_some()).await?,
        };
        router.vouch_for(&node, slot)?;
        if page.continuity == Continuity::Unbroken {
            doubts
                .into_iter()
                .for_each(|(node, count)| node.clear_doubts(count));
        }
        page.failed_over = router.take_failover();
        Ok(page)
    }
}

/// `None` if the position is lost.
async fn read_on(
    namespace: &Namespace,
    node: &Node,
    peer: &mut Peer,
    after: Position,
    may_wait: bool,
) -> Result<Option<LogPage>, Fault> {
    let (log, cursor) = (namespace.keys.log(), StreamId::at(after));
    let mut commands = redis::pipe();
    commands
        .cmd("XREAD")
        .arg("COUNT")
        .arg(PAGE)
        .arg(may_wait.then_some(("BLOCK", millis(HEARTBEAT))));
    commands.arg("STREAMS").arg(&log).arg(cursor);
    // XREAD also succeeds on a log that was trimmed or deleted.
    commands.cmd("XRANGE").arg(&log).arg(cursor).arg(cursor);
    let ([read, found], epoch) = node.ask(peer, commands).await?;

    if matches!(&found, Value::ServerError(error) if error.code() == "WRONGTYPE") {
        return Ok(None);
    }
    if parse::<Vec<Record>>(node.check(found)?)?.is_empty() || epoch != after.epoch {
        return Ok(None);
    }
    let streams: Vec<(Value, Vec<Record>)> = parse(node.check(read)?)?;
    let records = streams
        .into_iter()
        .next()
        .map_or_else(Vec::new, |(_, records)| records);
    Ok(Some(LogPage {
        position: records.last().map_or(after, |(id, _)| id.position(epoch)),
        caught_up: records.len() < PAGE,
        messages: records.into_iter().map(message).collect(),
        continuity: Continuity::Unbroken,
        failed_over: false,
    }))
}

async fn skip_to_end(
    namespace: &Namespace,
    node: &Node,
    peer: &mut Peer,
    was_lost: bool,
) -> Result<LogPage, Fault> {
    let mut commands = redis::pipe();
    commands
        .cmd("EVAL")
        .arg(scripts::LOG.source)
        .arg(1)
        .arg(namespace.keys.log());
    let ([end], epoch) = node.ask(peer, commands).await?;
    let is_suspect = was_lost && epoch == UNKNOWN_HISTORY;
    Ok(LogPage {
        position: parse::<StreamId>(node.check(end)?)?.position(epoch),
        caught_up: true,
        messages: Vec::new(),
        continuity: if is_suspect {
            Continuity::Suspect
        } else {
            Continuity::Gap
        },
        failed_over: false,
    })
}

fn message((id, fields): Record) -> Message {
    let fields: Result<Vec<_>, _> = fields.iter().map(|field| str::from_utf8(field)).collect();
    let (kind, name, origin) = match fields.as_deref() {
        Ok(&[kind, name]) => (kind, name, None),
        Ok(&[kind, name, "origin", origin]) => (kind, name, origin.parse().ok()),
        _ => ("", "", None),
    };
    let target = target(kind, name);
    let at = UNIX_EPOCH
        .checked_add(Duration::from_millis(id.0))
        .unwrap_or(UNIX_EPOCH);
    Message { origin, target, at }
}

/// A target's kind and name, as the log has them.
pub fn describe(target: &Target) -> (&'static str, &str) {
    match target {
        Target::Key(id) => ("key", id),
        Target::Tag(tag) => ("tag", tag),
        Target::Function(name) => ("function", name),
        Target::Namespace => ("namespace", ""),
    }
}

/// The reverse of [`describe`]. An unknown kind covers everything.
pub fn target(kind: &str, name: &str) -> Target {
    match kind {
        "key" => Target::Key(name.into()),
        "tag" => Target::Tag(name.into()),
        "function" => Target::Function(name.into()),
        _ => Target::Namespace,
    }
}
