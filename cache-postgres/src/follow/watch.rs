//! Looks for what the stream does not tell.

use std::{collections::HashMap, time::Duration};

use cache_core::Error;
use tokio::time::{Instant, sleep};

use super::publisher::publish;
use crate::{
    link::{Generation, Setup},
    server::{Line, failed},
};

/// Gives a row for each table. A table's version changes with `TRUNCATE`, `SET UNLOGGED` and the like,
/// which are not always streamed. The last column is true if no earlier leader can have missed that.
const VERSIONS: &str = "SELECT c.oid::int8, c.xmin::text, age(c.xmin) > age(s.catalog_xmin) \
    FROM pg_class c, pg_replication_slots s WHERE c.oid = ANY ($1::int8[]::oid[]) AND s.slot_name = $2";

/// Whether the slot is still ours, and whether it holds back more WAL than the server may have room for.
const SLOT: &str = "SELECT coalesce(active_pid::text = $2, false), \
    current_setting('max_slot_wal_keep_size') = '-1' AND pg_current_wal_lsn() - restart_lsn \
        > 2 * pg_size_bytes(current_setting('max_wal_size')) \
    FROM pg_replication_slots WHERE slot_name = $1";

pub(super) struct Watch<'a> {
    setup: &'a Setup,
    generation: &'a Generation,
    line: Line,
    /// The id of the server's process that streams to us.
    process: Option<String>,
    /// Those of the tables, at the last look.
    versions: Option<HashMap<u32, String>>,
}

impl<'a> Watch<'a> {
    pub fn new(
        setup: &'a Setup,
        generation: &'a Generation,
        line: Line,
        process: Option<String>,
    ) -> Self {
        Self {
            setup,
            generation,
            line,
            process,
            versions: None,
        }
    }

    pub async fn until_schema_changes(&mut self) -> Result<(), Error> {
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
    pub async fn look(&mut self) -> Result<bool, Error> {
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
