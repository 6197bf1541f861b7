//! Finds out each server's history, and records it in Redis so that all instances agree.
//!
//! The record is one hash. For each server id it has `<history> <run id>`. In a Cluster, its field
//! `log` has `<epoch> <history of the server with the log> <shards>`.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::{
    history::UNKNOWN_SHARDS,
    namespace::Namespace,
    net::{Deadline, Fault, Kind, Node, Replication, Request, server_id},
    scripts,
    versions::new_token,
};

const LOG_FIELD: &str = "log";
/// How often the old primary is looked for among the new one's replicas.
const WITNESS_POLL: Duration = Duration::from_millis(20);
const LONGEST_WITNESS_WAIT: Duration = Duration::from_secs(3);

impl Namespace {
    /// Brings this instance's knowledge and the record in line with each other.
    pub async fn resolve_histories(&self) {
        let resolved = self.try_to_resolve().await;
        self.histories.update(|known| known.fault = resolved.err());
    }

    async fn try_to_resolve(&self) -> Result<(), Fault> {
        let nodes = self.router.all_nodes();
        let servers: Vec<_> = nodes
            .iter()
            .filter_map(|node| Some((node, id_of(node)?)))
            .collect();
        if servers.is_empty() {
            return Ok(());
        }
        let fields = servers.iter().map(|(_, id)| id.to_string());
        let mut records = self
            .read_records(fields.chain([LOG_FIELD.into()]).collect())
            .await?;
        let log_record = records.pop().unwrap_or_default();
        let each = servers.iter().zip(records);
        let resolved =
            join_all(each.map(|(&(node, id), record)| self.resolve_server(node, id, record))).await;

        let primaries = self.router.primaries();
        let history = |node: &Node| self.histories.get(id_of(node)?, false);
        self.histories
            .set_shards(primaries.iter().map(|node| history(node)).collect());
        if self.router.is_cluster() {
            let is_awaited = primaries
                .iter()
                .any(|node| history(node).is_none() && node.status.availability().is_ok());
            self.resolve_epoch(log_record, is_awaited).await?;
        }
        // A shard that is down fails its own requests.
        let is_up = |node: &Node| node.status.availability().is_ok();
        servers
            .iter()
            .zip(resolved)
            .filter(|((node, _), _)| is_up(node))
            .try_for_each(|(_, resolved)| resolved)
    }

    async fn resolve_server(&self, node: &Node, id: u64, record: String) -> Result<(), Fault> {
        let known = self
            .histories
            .inspect(|known| known.servers.get(&id).cloned());
        let resolved = match parse_server(&record) {
            Some(recorded) => recorded,
            None => {
                let (history, run_id) = match known.clone() {
                    Some(known) => known,
                    None => self.trace(node, id).await?,
                };
                let new = format!("{history} {run_id}");
                let recorded = self
                    .write_record(&id.to_string(), &record, &new, false)
                    .await?;
                // Without a record, only the default is the same for all instances.
                parse_server(&recorded).or(known).unwrap_or((id, run_id))
            }
        };
        self.histories
            .update(|known| known.servers.insert(id, resolved));
        Ok(())
    }

    /// The history and the run id of a server that has no record.
    async fn trace(&self, node: &Node, id: u64) -> Result<(u64, String), Fault> {
        node.status.availability()?;
        let new = match node.replication(None).await {
            Ok(new) if new.is_primary && server_id(&new.replid) == id => new,
            Err(fault) if fault.is_outage() && fault.kind != Kind::Denied => return Err(fault),
            // Nothing can be shown, so the server starts a history of its own.
            _ => return Ok((id, "unknown".into())),
        };
        let Some((old_replid, _)) = &new.previous else {
            return Ok((id, new.run_id));
        };
        let record = self
            .read_records(vec![server_id(old_replid).to_string()])
            .await?;
        let Some((history, old_run_id)) = record.first().and_then(|record| parse_server(record))
        else {
            return Ok((id, new.run_id));
        };
        let wait = self
            .router
            .context
            .background_timeout()
            .min(LONGEST_WITNESS_WAIT);
        let is_lossless = old_run_id != new.run_id
            && timeout(wait, has_witness(node, &new, &old_run_id)).await == Ok(true);
        if is_lossless {
            tracing::info!(
                "Redis has a new primary that has every write of the old one, so entries stay"
            );
        } else {
            tracing::info!(
                "Redis has a new primary that may have lost writes, so its older entries are misses"
            );
        }
        Ok((if is_lossless { history } else { id }, new.run_id))
    }

    /// `is_awaited` says that the history of some primary is about to be known.
    async fn resolve_epoch(&self, record: String, is_awaited: bool) -> Result<(), Fault> {
        let owner = id_of(&*self.router.node(self.keys.log().slot)?);
        let server = self
            .histories
            .inspect(|known| known.new_log_holder)
            .or(owner);
        let holder = server.and_then(|server| self.histories.get(server, false));
        let (Some(server), Some(holder)) = (server, holder) else {
            let is_gone = |id| {
                self.router
                    .all_nodes()
                    .iter()
                    .all(|node| id_of(node) != Some(id))
            };
            self.histories
                .update(|known| known.new_log_holder.take_if(|id| is_gone(*id)));
            return Ok(());
        };
        let (known, shards) = (self.histories.get(server, true), self.histories.shards());
        let epoch = match parse_log(&record) {
            Some([epoch, recorded, old_shards]) if recorded == holder => {
                if shards != old_shards && shards != UNKNOWN_SHARDS {
                    // If this fails, the next move of the log costs a round of misses.
                    let new = format!("{epoch} {holder} {shards}");
                    let _ = self.write_record(LOG_FIELD, &record, &new, true).await;
                }
                epoch
            }
            _ if is_awaited => return Ok(()),
            recorded => {
                let epoch = match recorded {
                    Some([epoch, _, old_shards]) if self.histories.is_among(holder, old_shards) => {
                        epoch
                    }
                    Some(_) => new_token(),
                    None => known.unwrap_or_else(new_token),
                };
                let new = format!("{epoch} {holder} {shards}");
                match parse_log(&self.write_record(LOG_FIELD, &record, &new, false).await?) {
                    Some([epoch, recorded, _]) if recorded == holder => epoch,
                    // Another instance wrote first, about another server.
                    Some(_) => return Ok(()),
                    None => known.unwrap_or(holder),
                }
            }
        };
        self.histories.update(|known| {
            known.new_log_holder.take_if(|id| *id == server);
            let earlier = known.epoch.take().filter(|(earlier, _)| *earlier == epoch);
            let other =
                earlier.and_then(|(_, holders)| holders.into_iter().find(|other| *other != holder));
            known.epoch = Some((epoch, [holder].into_iter().chain(other).collect()));
        });
        Ok(())
    }

    /// A missing field is empty, and so are all if Redis refuses to tell.
    async fn read_records(&self, fields: Vec<String>) -> Result<Vec<String>, Fault> {
        let request = Request::on("HMGET", &self.keys.histories(), &fields);
        let records: Option<Vec<Option<Vec<u8>>>> = self.unless_refused(request).await?;
        let mut records = records.unwrap_or_default();
        records.resize(fields.len(), None);
        let text =
            |record: Option<_>| String::from_utf8(record.unwrap_or_default()).unwrap_or_default();
        Ok(records.into_iter().map(text).collect())
    }

    /// Replaces `old`, and returns what the field then holds. That is empty if Redis refuses.
    ///
    /// With `at_rest`, it fails while the slot is moving: a key that never exists makes a Cluster
    /// refuse it. The keys that have moved so far may be on a server that has since lost writes.
    async fn write_record(
        &self,
        field: &str,
        old: &str,
        new: &str,
        at_rest: bool,
    ) -> Result<String, Fault> {
        let keys = [self.keys.histories(), self.keys.absent()];
        let mut request = Request::script(&scripts::HISTORY, &keys[..1 + usize::from(at_rest)]);
        request.arg((field, old, new));
        Ok(self.unless_refused(request).await?.unwrap_or_default())
    }

    async fn unless_refused<T: redis::FromRedisValue>(
        &self,
        request: Request,
    ) -> Result<Option<T>, Fault> {
        let deadline = Deadline::after(self.router.context.background_timeout());
        match self.query(request, deadline).await {
            Err(fault) if fault.is_refusal() => Ok(None),
            reply => reply.map(Some),
        }
    }
}

/// Whether the process that was the old primary now follows `new`, and left the old replication id
/// at the same offset. If it had written more, it would have had to copy everything anew, which
/// clears its previous id. A restart from a snapshot also sets a previous id, but has no such witness.
async fn has_witness(node: &Node, new: &Replication, old_run_id: &str) -> bool {
    loop {
        let replicas = node
            .replication(None)
            .await
            .map(|now| now.replicas)
            .unwrap_or_default();
        let replicas = join_all(
            replicas
                .iter()
                .map(|replica| node.replication(Some(replica))),
        )
        .await;
        let old = replicas
            .into_iter()
            .flatten()
            .find(|replica| replica.run_id == old_run_id);
        if let Some(old) = old.filter(|old| old.replid == new.replid) {
            // What a writable replica was told to delete does not move its offset.
            return old.is_read_only && old.previous == new.previous;
        }
        sleep(WITNESS_POLL).await;
    }
}

fn id_of(node: &Node) -> Option<u64> {
    let identity = node.status.identity()?;
    identity.blindness.is_none().then_some(identity.id)
}

fn parse_server(record: &str) -> Option<(u64, String)> {
    let (history, run_id) = record.split_once(' ')?;
    Some((history.parse().ok()?, run_id.into()))
}

fn parse_log(record: &str) -> Option<[u64; 3]> {
    let numbers: Result<Vec<_>, _> = record.split(' ').map(str::parse).collect();
    numbers.ok()?.try_into().ok()
}
