//! The work of the instance that holds the slot: publishing the stream, and watching the schema.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use cache_core::Error;
use futures_util::FutureExt;
use pgwire_replication::ReplicationEvent as Event;
use tokio::time::{Instant, sleep, timeout_at};

use super::{changes::Changes, positions::NUDGE_PREFIX, slot, stream, visibility::until_visible};
use crate::{
    link::{Fleet, Generation, Link, Setup},
    server::{Line, Replication, failed, within},
};

/// Transactions that have arrived already join a batch until it has this many tags and commits.
const BATCH: usize = 500;
/// The least time between two announcements that have no tags. Writes to other tables cause them.
const QUIET_PAUSE: Duration = Duration::from_millis(2);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// Gives a row for each table. A table's version changes with `TRUNCATE`, `SET UNLOGGED` and the like,
/// which are not always streamed. The last column is true if no earlier leader can have missed that.
const VERSIONS: &str = "SELECT c.oid::int8, c.xmin::text, age(c.xmin) > age(s.catalog_xmin) \
    FROM pg_class c, pg_replication_slots s WHERE c.oid = ANY ($1::int8[]::oid[]) AND s.slot_name = $2";

/// Whether the slot is still ours, and whether it holds back more WAL than the server may have room for.
const SLOT: &str = "SELECT coalesce(active_pid::text = $2, false), \
    current_setting('max_slot_wal_keep_size') = '-1' AND pg_current_wal_lsn() - restart_lsn \
        > 2 * pg_size_bytes(current_setting('max_wal_size')) \
    FROM pg_replication_slots WHERE slot_name = $1";

/// Leads until the schema changes, which is `Ok`, or until anything fails.
pub(super) async fn lead(link: &Link, generation: &Generation) -> Result<(), Error> {
    let setup = &link.setup;
    let stream_line = Line::new(&setup.pool);
    let schema_line = Line::new(&setup.pool);
    setup.check_server().await?;
    if !setup.has_schema_of(generation, &schema_line).await? {
        return Ok(());
    }
    if generation.fleet == Fleet::Alone && !setup.is_test {
        slot::check_room(&schema_line).await?;
    }
    let mut replication = slot::connect(setup, generation).await?;
    let process = within(replication.value("SELECT pg_backend_pid()")).await?;
    slot::prepare(&mut replication, generation, &stream_line).await?;
    replication.start().await?;

    let mut watch = Watch {
        setup,
        generation,
        line: schema_line,
        process,
        versions: None,
    };
    if !watch.look().await? {
        return Ok(());
    }
    let _leading = Leading::begin(&link.is_leading);
    tokio::select! {
        ended = watch.until_schema_changes() => ended,
        Err(error) = publish_stream(replication, setup, generation, &stream_line) => Err(error),
    }
}

struct Leading<'a>(&'a AtomicBool);

impl<'a> Leading<'a> {
    fn begin(flag: &'a AtomicBool) -> Self {
        tracing::info!("this instance follows PostgreSQL's changes");
        flag.store(true, SeqCst);
        Self(flag)
    }
}

impl Drop for Leading<'_> {
    fn drop(&mut self) {
        self.0.store(false, SeqCst);
    }
}

/// The transactions that go out together.
struct Batch<'a> {
    changes: Changes<'a>,
    xids: Vec<u32>,
    /// Every commit up to here is in this batch, or in an earlier one.
    position: u64,
    is_in_transaction: bool,
    /// An instance has asked for an announcement.
    is_nudged: bool,
}

impl Batch<'_> {
    fn add(&mut self, event: Event) -> Result<(), Error> {
        match event {
            Event::Begin { xid, .. } => {
                self.is_in_transaction = true;
                self.xids.push(xid);
            }
            Event::XLogData { data, .. } => {
                let message = stream::decode(&data);
                let message = message.ok_or_else(|| failed("the stream has an unknown message"))?;
                self.changes.add(&message);
            }
            Event::Commit { end_lsn, .. } => {
                self.is_in_transaction = false;
                self.position = self.position.max(end_lsn.as_u64());
            }
            Event::KeepAlive { wal_end, .. } if !self.is_in_transaction => {
                self.position = self.position.max(wal_end.as_u64());
            }
            Event::Message { prefix, .. } => self.is_nudged |= prefix == NUDGE_PREFIX,
            Event::KeepAlive { .. } | Event::StoppedAt { .. } => {}
        }
        Ok(())
    }
}

async fn publish_stream(
    mut replication: Replication,
    setup: &Setup,
    generation: &Generation,
    line: &Line,
) -> Result<Infallible, Error> {
    let mut batch = Batch {
        changes: Changes::new(&generation.catalog),
        xids: Vec::new(),
        position: 0,
        is_in_transaction: false,
        is_nudged: false,
    };
    let mut announced = 0;
    let mut next_quiet = Instant::now();
    // The position is announced at each beat in any case, for instances that have just begun.
    let mut next_beat = Instant::now() + setup.beat();
    loop {
        let due = if batch.position > announced {
            next_quiet
        } else {
            next_beat
        };
        let event = if batch.is_in_transaction {
            Some(replication.next().await)
        } else if batch.changes.len() + batch.xids.len() >= BATCH {
            None
        } else if batch.changes.len() > 0 || batch.is_nudged || Instant::now() >= due {
            // Without a wait. Mere keepalives must not put the announcement off for ever.
            let event = replication.next().now_or_never();
            match event {
                Some(Ok(keepalive @ Event::KeepAlive { .. })) => {
                    batch.add(keepalive)?;
                    None
                }
                other => other,
            }
        } else {
            timeout_at(due, replication.next()).await.ok()
        };
        if let Some(event) = event {
            batch.add(event?)?;
            continue;
        }

        let tags = batch.changes.take_tags();
        until_visible(line, &batch.xids).await?;
        publish(setup, generation, &tags, batch.position).await?;
        // Only now. With a permanent slot, the next leader begins after what was acknowledged.
        replication.acknowledge(batch.position);
        announced = batch.position;
        batch.xids.clear();
        batch.is_nudged = false;
        next_beat = Instant::now() + setup.beat();
        if tags.is_empty() {
            next_quiet = Instant::now() + QUIET_PAUSE;
        }
    }
}

/// Outlasts a short fault of Redis. After a long one, an instance that reaches Redis should lead.
async fn publish(
    setup: &Setup,
    generation: &Generation,
    tags: &[String],
    position: u64,
) -> Result<(), Error> {
    let deadline = Instant::now() + setup.max_lag() / 2;
    loop {
        match generation.feed.publish(tags, position).await {
            Err(_) if Instant::now() < deadline => sleep(RETRY_PAUSE).await,
            published => return published,
        }
    }
}

/// Looks for what the stream does not tell.
struct Watch<'a> {
    setup: &'a Setup,
    generation: &'a Generation,
    line: Line,
    /// The id of the server's process that streams to us.
    process: Option<String>,
    /// Those of the tables, at the last look.
    versions: Option<HashMap<u32, String>>,
}

impl Watch<'_> {
    async fn until_schema_changes(&mut self) -> Result<(), Error> {
        let mut took = Duration::ZERO;
        loop {
            // With thousands of tables, a look is work for the server.
            let pause = (took * 20).min(self.setup.max_lag() / 2);
            sleep(pause.max(self.setup.beat())).await;
            let began = Instant::now();
            if !self.look().await? {
                return Ok(());
            }
            took = began.elapsed();
        }
    }

    /// Returns whether the schema is still the generation's.
    async fn look(&mut self) -> Result<bool, Error> {
        let Generation { slot, catalog, .. } = self.generation;
        let ids = Vec::from_iter(catalog.by_id.keys().copied().map(i64::from));
        let query = sqlx::query_as(VERSIONS).bind(ids).bind(slot);
        let rows: Vec<(i64, String, Option<bool>)> = self.line.rows(query).await?;
        if !self
            .setup
            .has_schema_of(self.generation, &self.line)
            .await?
        {
            return Ok(false);
        }
        let mut versions = HashMap::new();
        let mut tags = Vec::new();
        for (id, version, is_older_than_slot) in rows {
            let id = id as u32;
            let is_same = match &self.versions {
                Some(before) => before.get(&id) == Some(&version),
                None => is_older_than_slot == Some(true),
            };
            if !is_same {
                tags.extend(catalog.by_id[&id].all_tags().map(str::to_owned));
            }
            versions.insert(id, version);
        }
        self.versions = Some(versions);
        if !tags.is_empty() {
            publish(self.setup, self.generation, &tags, 0).await?;
        }

        let query = sqlx::query_as(SLOT).bind(slot).bind(&self.process);
        match self.line.rows::<(bool, Option<bool>)>(query).await?[..] {
            [(true, Some(false))] => Ok(true),
            [(true, _)] => Err(failed("the slot held back more than twice max_wal_size")),
            _ => Err(failed("the server has ended the stream")),
        }
    }
}
