//! Reads the log, on a connection of its own which it can block.

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, UNIX_EPOCH},
};

use cache_core::l2::{Continuity, LogPage, Message, Position};
use redis::{Cmd, Value};
use tokio::{sync::Mutex, time::sleep};

use crate::{
    log::target,
    namespace::Namespace,
    net::{Deadline, Fault, Kind, Node, Peer, parse},
    scripts::{self, millis},
    stream::{Record, StreamId},
};

const PAGE: usize = 1000;
/// A log that has moved to another server is looked for this often before that counts as a failure.
const SEARCHES: usize = 20;
const SEARCH_PAUSE: Duration = Duration::from_millis(25);

#[derive(Default)]
pub struct Follower {
    /// To the log's primary, and to the one that is importing the log's slot.
    peers: Mutex<[Peer; 2]>,
}

impl Follower {
    pub async fn follow(
        &self,
        namespace: &Namespace,
        after: Option<Position>,
    ) -> Result<LogPage, Fault> {
        let (peers, router) = (&mut *self.peers.lock().await, &namespace.router);
        let mut page = tokio::select! {
            biased;
            () = router.context.wake_follower.notified() => None,
            page = Reader::new(namespace, peers).page(after, true) => Some(page),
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
            page = Some(Reader::new(namespace, peers).page(after, false).await);
        }
        page.unwrap_or_else(|| Err(Fault::silence()))
    }
}

/// One attempt to read a page.
struct Reader<'a> {
    namespace: &'a Namespace,
    peers: &'a mut [Peer; 2],
    /// The server that answered has no replication id.
    is_blind: bool,
}

impl<'a> Reader<'a> {
    fn new(namespace: &'a Namespace, peers: &'a mut [Peer; 2]) -> Self {
        Self {
            namespace,
            peers,
            is_blind: false,
        }
    }

    async fn page(mut self, after: Option<Position>, may_wait: bool) -> Result<LogPage, Fault> {
        let (router, slot) = (&self.namespace.router, self.namespace.keys.log().slot);
        let has_cut_over = router.context.cut_over.load(Relaxed);
        let node = router.node(slot)?;
        let doubts: Vec<_> = (router.all_nodes().into_iter())
            .filter_map(|node| Some((node.status.doubts()?, node)))
            .collect();

        let mut page = None;
        if let Some(after) = after.filter(|_| !has_cut_over) {
            page = self
                .read_on(&node, after, may_wait && doubts.is_empty())
                .await?;
        }
        let mut page = match page {
            Some(page) => page,
            None => self.skip_to_end(&node).await?,
        };
        router.vouch_for(&node, slot)?;

        if page.continuity == Continuity::Unbroken {
            doubts
                .into_iter()
                .for_each(|(count, node)| node.status.clear_doubts(count));
        } else if after.is_some() && (self.is_blind || has_cut_over) {
            // After a cutover, the new server lacks what the old one acknowledged meanwhile.
            page.continuity = Continuity::Suspect;
        }
        router.context.cut_over.fetch_and(!has_cut_over, Relaxed);
        let was_replaced = router.context.failed_over.swap(false, Relaxed);
        page.failed_over = self.namespace.histories.take_loss()
            || after.is_some_and(|after| after.epoch != page.position.epoch)
            || was_replaced && self.is_blind;
        Ok(page)
    }

    /// `None` if the position is lost.
    async fn read_on(
        &mut self,
        node: &Node,
        after: Position,
        may_wait: bool,
    ) -> Result<Option<LogPage>, Fault> {
        let (log, cursor) = (self.namespace.keys.log(), StreamId::at(after));
        let wait = may_wait.then_some(("BLOCK", millis(self.namespace.router.context.heartbeat)));
        let (mut read, mut find) = (redis::cmd("XREAD"), redis::cmd("XRANGE"));
        read.arg(("COUNT", PAGE, wait, "STREAMS", &log, cursor));
        // XREAD also succeeds on a log that was trimmed or deleted.
        find.arg((&log, cursor, cursor));
        let ([read, found], epoch) = self.ask(node, [read, find]).await?;

        if matches!(&found, Value::ServerError(error) if error.code() == "WRONGTYPE") {
            return Ok(None);
        }
        if parse::<Vec<Record>>(node.status.check(found)?)?.is_empty() || epoch != after.epoch {
            return Ok(None);
        }
        let streams: Vec<(Value, Vec<Record>)> = parse(node.status.check(read)?)?;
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

    async fn skip_to_end(&mut self, node: &Node) -> Result<LogPage, Fault> {
        let mut command = redis::cmd("EVAL");
        command.arg((scripts::LOG.source, 1, self.namespace.keys.log()));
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
        let (namespace, [primary, importing]) = (self.namespace, &mut *self.peers);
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
        // A server that no longer has the log has no epoch for it either.
        if let Some(Value::ServerError(error)) = replies.last()
            && error.code() == "MOVED"
        {
            node.status.check(Value::ServerError(error.clone()))?;
        }
        self.is_blind = identity.blindness.is_some();
        let deadline = Deadline::after(4 * namespace.router.context.background_timeout());
        let epoch = namespace
            .history(identity.id, namespace.keys.log().slot, deadline)
            .await?;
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
