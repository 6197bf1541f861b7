//! Reads entries with their versions in one round trip.

use std::{iter, sync::Arc, time::Duration};

use cache_core::l2::{Address, Check, Position, Replies, Snapshot};
use redis::{Cmd, Value};

use crate::{
    keys::Key,
    log::Record,
    net::{Deadline, Fault, Reply, Request},
    store::Namespace,
    versions::{MISSING, Versions, parse_token, stamp},
};

impl Namespace {
    pub async fn read(
        &self,
        addresses: &[Arc<Address>],
        check: Check,
        deadline: Deadline,
    ) -> Replies<Snapshot> {
        let count = addresses.len();
        let versions = (check != Check::Nothing)
            .then(|| Versions::of(addresses.iter().map(|address| &**address)));
        let mut keys = Vec::with_capacity(count + 4);
        keys.extend(addresses.iter().map(|address| self.keys.entry(&address.id)));
        keys.extend(
            versions
                .iter()
                .flat_map(Versions::iter)
                .map(|version| self.keys.version(version)),
        );

        let is_cluster = self.router.is_cluster();
        let together = |a: &Key<'_>, b: &Key<'_>| !is_cluster || a.slot == b.slot;
        let groups = || keys.chunk_by(together);
        // One look at a server's clock serves all its entries, where `PTTL` takes a command for each.
        let with_entries = keys[..count].chunk_by(together);
        let clocks = with_entries.map(|group| Request::new(group[0].slot, redis::cmd("TIME")));
        let requests = groups().map(mget).chain(clocks);
        let last_message = (check == Check::VersionsAndLog).then(|| last_message(self.keys.log()));
        let mut replies = self
            .router
            .send(requests.chain(last_message), deadline)
            .await;
        let log_end = (check == Check::VersionsAndLog)
            .then(|| log_end(replies.pop()?.ok()?))
            .flatten();
        let mut clocks = replies.split_off(groups().count()).into_iter();

        let (mut entries, mut times) = (
            Vec::with_capacity(keys.len()),
            Vec::with_capacity(keys.len()),
        );
        for (group, reply) in groups().zip(replies) {
            let now = clocks.next().and_then(|clock| time_of(&reply, clock));
            times.extend(iter::repeat_n(now, group.len()));
            spread(reply, group.len(), &mut entries);
        }
        let mut tokens = Vec::with_capacity(keys.len() - count);
        let mut versions_history = 0;
        for reply in entries.drain(count..) {
            match reply {
                Ok(reply) => {
                    tokens.push(parse_token(&reply.value));
                    versions_history = reply.history;
                }
                Err(fault) => return vec![Err(fault.into()); count],
            }
        }

        let replies = addresses.iter().zip(entries).zip(times);
        let snapshots = replies.map(|((address, entry), now)| {
            let entry = entry?;
            let history = entry.history;
            let versions = versions
                .as_ref()
                .map_or_else(Vec::new, |versions| versions.pick(address, &tokens));
            let stamp = (!versions.is_empty() && !versions.contains(&MISSING))
                .then(|| stamp(&versions, history, versions_history));
            let (entry, remaining) = unwrap(entry.value, now);
            Ok(Snapshot {
                entry,
                remaining,
                stamp,
                versions,
                history,
                log_end,
            })
        });
        snapshots.collect()
    }
}

fn mget(keys: &[Key<'_>]) -> Request {
    let size = "MGET".len() + keys.iter().map(Key::len).sum::<usize>();
    let mut command = Cmd::with_capacity(1 + keys.len(), size);
    command.arg("MGET").arg(keys);
    Request::new(keys[0].slot, command)
}

fn last_message(log: Key<'_>) -> Request {
    let mut request = Request::new(log.slot, redis::cmd("XREVRANGE"));
    request.arg(log).arg(("+", "-", "COUNT", 1));
    request
}

fn log_end(last_message: Reply) -> Option<Position> {
    let epoch = last_message.history;
    let (id, _) = last_message.parse::<Vec<Record>>().ok()?.pop()?;
    Some(id.position(epoch))
}

/// Milliseconds by the clock of the server that sent `entries`, which a redirection may have changed.
fn time_of(entries: &Result<Reply, Fault>, clock: Result<Reply, Fault>) -> Option<u64> {
    let history = entries.as_ref().ok()?.history;
    let clock = clock.ok().filter(|clock| clock.history == history)?;
    let (seconds, micros): (u64, u64) = clock.parse().ok()?;
    Some(seconds.saturating_mul(1000).saturating_add(micros / 1000))
}

/// The entry and its remaining life. `settle.lua` has put its expiry behind it.
fn unwrap(stored: Value, now: Option<u64>) -> (Vec<u8>, Duration) {
    let Value::BulkString(mut bytes) = stored else {
        return Default::default();
    };
    let Some((entry, expiry)) = bytes.split_last_chunk() else {
        return Default::default();
    };
    let remaining = now.map_or(0, |now| u64::from_le_bytes(*expiry).saturating_sub(now));
    bytes.truncate(entry.len());
    (bytes, Duration::from_millis(remaining))
}

/// Turns the reply to an `MGET` of `len` keys into one for each key.
fn spread(reply: Result<Reply, Fault>, len: usize, out: &mut Vec<Result<Reply, Fault>>) {
    match reply {
        Ok(Reply {
            value: Value::Array(values),
            history,
        }) if values.len() == len => {
            out.extend(values.into_iter().map(|value| Ok(Reply { value, history })));
        }
        other => {
            let fault = other.err().unwrap_or_else(Fault::unexpected_reply);
            out.extend(iter::repeat_with(|| Err(fault.clone())).take(len));
        }
    }
}
