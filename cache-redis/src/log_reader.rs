//! Reads the log, on a connection of its own which it can block.

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, UNIX_EPOCH},
};

use cache_core::l2::{Continuity, LogPage, Message, Position, Target};
use redis::{Cmd, Value};
use tokio::{sync::Mutex, time::sleep};

use crate::{
    log::{describe, target},
    namespace::Namespace,
    net::{Deadline, Fault, Kind, Node, Peer, parse},
    scripts::{self, millis},
    stream::{Record, StreamId},
};

const PAGE: usize = 1000;
/// A log that has moved to another server is looked for this often before that counts as a failure.
const SEARCHES: usize = 20;
const SEARCH_PAUSE: Duration = Duration::from_millis(25);

/// A message that covers nothing, in every release: no key has this id.
const MARK: Target = Target::Key(String::new());
/// The sender of a mark.
const NO_ORIGIN: u64 = 0;

#[derive(Default)]
pub struct LogReader {
    /// To the log's primary, and to the one that is importing the log's slot.
    peers: Mutex<[Peer; 2]>,
}

impl LogReader {
    pub async fn follow(
        &self,
        namespace: &Namespace,
        after: Option<Position>,
    ) -> Result<LogPage, Fault> {
        let peers = &mut *self.peers.lock().await;
        let router = &namespace.router;
        let mut page = tokio::select! {
            biased;
            () = router.context.wake_follower.notified() => None,
            page = Attempt::new(namespace, peers).page(after, true) => Some(page),
        };
        let has_moved = |fault: &Fault| {
            fault.kind == Kind::Misrouted || fault.kind == Kind::Demoted && router.is_cluster()
        };
        for _ in 0..SEARCHES {
            match &page {
                Some(Err(fault)) if has_moved(fault) => sleep(SEARCH_PAUSE).await,
                Some(_) => break,
                None => {}
            }
            page = Some(Attempt::new(namespace, peers).page(after, false).await);
        }
        page.unwrap_or_else(|| Err(Fault::silence()))
    }
}

/// What became of the reader's place in the log.
enum Place {
    Kept(LogPage),
    /// The log was trimmed or deleted, or is in another epoch.
    Lost,
    /// An older copy has replaced the log. A reader that was away may find its place in that one,
    /// and never learn of the messages that are gone.
    RolledBack,
}

/// One attempt to read a page.
struct Attempt<'a> {
    namespace: &'a Namespace,
    peers: &'a mut [Peer; 2],
    /// The server that answered has no replication id.
    is_blind: bool,
}

impl<'a> Attempt<'a> {
    fn new(namespace: &'a Namespace, peers: &'a mut [Peer; 2]) -> Self {
        Self {
            namespace,
            peers,
            is_blind: false,
        }
    }

    async fn page(mut self, after: Option<Position>, may_wait: bool) -> Result<LogPage, Fault> {
        let router = &self.namespace.router;
        let slot = self.namespace.keys.log().slot;
        let has_cut_over = router.context.cut_over.load(Relaxed);
        let node = router.node(slot)?;
        let mut doubts = Vec::new();
        for node in router.all_nodes() {
            if let Some(count) = node.status.doubts() {
                doubts.push((node, count));
            }
        }

        let place = match after {
            Some(after) if !has_cut_over => {
                self.read_on(&node, after, may_wait && doubts.is_empty())
                    .await?
            }
            _ => Place::Lost,
        };
        let is_rolled_back = matches!(place, Place::RolledBack);
        let mut page = match place {
            Place::Kept(page) => page,
            Place::Lost | Place::RolledBack => self.skip_to_end(&node).await?,
        };
        router.vouch_for(&node, slot)?;

        if page.continuity == Continuity::Unbroken {
            for (node, count) in doubts {
                node.status.clear_doubts(count);
            }
        } else if after.is_some() && (self.is_blind || has_cut_over || is_rolled_back) {
            // After a cutover, the new server lacks what the old one acknowledged meanwhile.
            page.continuity = Continuity::Suspect;
        }
        if has_cut_over {
            router.context.cut_over.store(false, Relaxed);
        }
        let was_replaced = router.context.failed_over.swap(false, Relaxed);
        page.failed_over = self.namespace.lineages.take_loss()
            || after.is_some_and(|after| after.epoch != page.position.epoch)
            || was_replaced && self.is_blind;
        Ok(page)
    }

    async fn read_on(
        &mut self,
        node: &Node,
        after: Position,
        may_wait: bool,
    ) -> Result<Place, Fault> {
        let log = self.namespace.keys.log();
        let cursor = StreamId::at(after);
        let mut read = redis::cmd("XREAD");
        read.arg(("COUNT", PAGE));
        if may_wait {
            read.arg(("BLOCK", millis(self.namespace.router.context.heartbeat)));
        }
        read.arg(("STREAMS", &log, cursor));
        // XREAD also succeeds on a log that no longer has the cursor.
        let mut find = redis::cmd("XREVRANGE");
        find.arg((&log, cursor, "-", "COUNT", 1));
        let ([read, found], epoch) = self.ask(node, [read, find]).await?;

        if matches!(&found, Value::ServerError(error) if error.code() == "WRONGTYPE") {
            return Ok(Place::Lost);
        }
        match parse::<Vec<Record>>(node.status.check(found)?)?.pop() {
            None => return Ok(Place::Lost),
            Some(_) if epoch != after.epoch => return Ok(Place::Lost),
            Some((id, _)) if id != cursor => return Ok(Place::RolledBack),
            Some(_) => {}
        }
        let mut streams: Vec<(Value, Vec<Record>)> = parse(node.status.check(read)?)?;
        let records = streams.pop().map_or_else(Vec::new, |(_, records)| records);
        let position = records.last().map_or(after, |(id, _)| id.position(epoch));
        let caught_up = records.len() < PAGE;
        let mut messages: Vec<_> = records.into_iter().map(message).collect();
        messages.retain(|message| message.origin != Some(NO_ORIGIN) || message.target != MARK);
        Ok(Place::Kept(LogPage {
            position,
            caught_up,
            messages,
            continuity: Continuity::Unbroken,
            failed_over: false,
        }))
    }

    /// In a Cluster it first appends a mark, so that it starts later than every stored entry.
    /// Otherwise:
    /// 1. An entry is stored at the log's end.
    /// 2. The log is moved to another server, and the move of its slot is abandoned.
    /// 3. The entry's tag is invalidated, in a new log.
    /// 4. The move is repaired, and the old log replaces the new one.
    /// 5. An instance starts at the old log's end, and takes it that nothing has happened since 1.
    async fn skip_to_end(&mut self, node: &Node) -> Result<LogPage, Fault> {
        let mut command = redis::cmd("EVAL");
        command.arg((scripts::LOG.source, 1, self.namespace.keys.log(), NO_ORIGIN));
        if self.namespace.router.is_cluster() {
            command.arg(describe(&MARK));
        }
        let ([end], epoch) = self.ask(node, [command]).await?;
        Ok(LogPage {
            position: parse::<StreamId>(node.status.check(end)?)?.position(epoch),
            caught_up: true,
            messages: Vec::new(),
            continuity: Continuity::Gap,
            failed_over: false,
        })
    }

    /// Runs commands on the log wherever it is. Returns their replies and the log's epoch.
    async fn ask<const N: usize>(
        &mut self,
        node: &Node,
        commands: [Cmd; N],
    ) -> Result<([Value; N], u64), Fault> {
        let namespace = self.namespace;
        let [primary, importing] = &mut *self.peers;
        let mut pipeline = redis::pipe();
        for command in &commands {
            pipeline.add_command(command.clone());
        }
        let (mut replies, mut identity) = node.ask(primary, pipeline).await?;
        match replies
            .last()
            .and_then(|reply| namespace.router.importer(node, reply))
        {
            None => *importing = Peer::default(),
            Some(importer) => {
                let mut pipeline = redis::pipe();
                for command in commands {
                    pipeline.cmd("ASKING").add_command(command);
                }
                (replies, identity) = importer.ask(importing, pipeline).await?;
                replies = replies.into_iter().skip(1).step_by(2).collect();
            }
        }
        self.is_blind = identity.blindness.is_some();
        let deadline = Deadline::after(4 * namespace.router.context.background_timeout());
        let epoch = namespace.lineage(identity.id, deadline).await?.epoch;
        Ok((
            replies.try_into().map_err(|_| Fault::unexpected_reply())?,
            epoch,
        ))
    }
}

pub fn message((id, fields): Record) -> Message {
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
    let index = id.position(0).index;
    Message {
        origin,
        target,
        index,
        at,
    }
}
