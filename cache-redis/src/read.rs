//! Reads entries with their versions in one round trip.

use std::{iter, ops::Range, sync::Arc};

use cache_core::l2::{Address, Check, MAX_TARGETS, Position, Replies, Snapshot};
use redis::{Cmd, Value};

use crate::{
    keys::Key,
    merge::Merge,
    namespace::{Namespace, Reply},
    net::{Deadline, Fault, Kind, Priority, Request, SizeHint},
    stream::Record,
    versions::{MISSING, Versions, parse_token, stamp},
};

/// Redis does nothing else while it copies a reply, so one command reads about this many bytes.
const COMMAND_BYTES: usize = 4 << 20;
const COMMAND_ENTRIES: usize = 256;

/// The keys of one `MGET`, and the size and number of the entries among them.
type Group = (Range<usize>, Option<(SizeHint, usize)>);

/// Reads merge within a shard, so that they never wait for another's.
#[derive(Clone, Copy, PartialEq)]
pub struct Read {
    pub shard: Option<usize>,
    pub check: Check,
}

impl Merge for Read {
    type Item = Arc<Address>;
    type Output = Snapshot;
    const MOST: usize = 64;

    fn send(
        self,
        namespace: &Namespace,
        addresses: &[Arc<Address>],
        deadline: Deadline,
    ) -> impl Future<Output = Replies<Snapshot>> {
        namespace.read(addresses, self.check, deadline)
    }
}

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

        let groups = self.group(addresses, &keys);
        let reads = groups
            .iter()
            .map(|(range, entries)| mget(&keys[range.clone()], *entries));
        let last_message = (check == Check::VersionsAndLog).then(|| {
            Request::on("XREVRANGE", &self.keys.log(), ("+", "-", "COUNT", 1))
                .with_priority(Priority::Starting)
        });
        let mut replies = self.send(reads.chain(last_message), deadline).await;
        let log_end = replies
            .drain(groups.len()..)
            .next()
            .and_then(|reply| log_end(reply.ok()?));

        let mut found = Vec::with_capacity(keys.len());
        for ((range, _), reply) in groups.into_iter().zip(replies) {
            match reply {
                // While their slot moves, the keys may be on two servers.
                Err(fault)
                    if fault.kind == Kind::Misrouted && range.len() > 1 && range.start >= count =>
                {
                    let singly = keys[range].chunks(1).map(|key| mget(key, None));
                    let replies = Box::pin(self.send(singly, deadline)).await;
                    replies
                        .into_iter()
                        .for_each(|reply| spread(reply, 1, &mut found));
                }
                reply => spread(reply, range.len(), &mut found),
            }
        }
        let (tokens, versions_history) = match tokens(found.drain(count..)) {
            Ok(tokens) => tokens,
            Err(fault) => return vec![Err(fault.into()); count],
        };

        let snapshots = addresses.iter().zip(found).map(|(address, entry)| {
            let Reply {
                value,
                history,
                server_time,
            } = entry?;
            let mut snapshot = self.open_entry(value, history, server_time);
            snapshot.log_end = log_end;
            if let Some(versions) = &versions {
                snapshot.versions = versions.pick(address, &tokens);
                snapshot.stamp = (!snapshot.versions.contains(&MISSING))
                    .then(|| stamp(&snapshot.versions, snapshot.history, versions_history));
            }
            Ok(snapshot)
        });
        snapshots.collect()
    }

    /// Splits the keys, which are those of `addresses` and then versions, into commands.
    fn group(&self, addresses: &[Arc<Address>], keys: &[Key<'_>]) -> Vec<Group> {
        let (sizes, is_cluster) = (&self.router.context.sizes, self.router.is_cluster());
        let mut groups: Vec<Group> = Vec::with_capacity(2);
        for (index, key) in keys.iter().enumerate() {
            let hint = addresses
                .get(index)
                .map(|address| sizes.hint(&address.function));
            let fits = |(range, entries): &&mut Group| match (hint, entries) {
                _ if is_cluster && keys[range.start].slot != key.slot => false,
                (Some(hint), Some((other, count))) => {
                    hint == *other
                        && *count < COMMAND_ENTRIES
                        && (count + 1) * sizes.guess(hint) <= COMMAND_BYTES
                }
                (_, Some(_)) if is_cluster => false,
                _ => range.len() < MAX_TARGETS,
            };
            match groups.last_mut().filter(fits) {
                Some((range, entries)) => {
                    range.end += 1;
                    entries
                        .iter_mut()
                        .for_each(|(_, count)| *count += usize::from(hint.is_some()));
                }
                None => groups.push((index..index + 1, hint.map(|hint| (hint, 1)))),
            }
        }
        groups
    }
}

fn mget(keys: &[Key<'_>], entries: Option<(SizeHint, usize)>) -> Request {
    let size = "MGET".len() + keys.iter().map(Key::len).sum::<usize>();
    let mut command = Cmd::with_capacity(1 + keys.len(), size);
    command.arg("MGET").arg(keys);
    Request::new(keys[0].slot, command).reading(entries)
}

fn log_end(last_message: Reply) -> Option<Position> {
    let epoch = last_message.history;
    let (id, _) = last_message.parse::<Vec<Record>>().ok()?.pop()?;
    Some(id.position(epoch))
}

/// The tokens of versions, and their one history.
fn tokens(
    replies: impl ExactSizeIterator<Item = Result<Reply, Fault>>,
) -> Result<(Vec<u64>, u64), Fault> {
    let (mut tokens, mut history) = (Vec::with_capacity(replies.len()), None);
    for reply in replies {
        let reply = reply?;
        if *history.get_or_insert(reply.history) != reply.history {
            return Err(Fault::unexpected_reply());
        }
        tokens.push(parse_token(&reply.value));
    }
    Ok((tokens, history.unwrap_or_default()))
}

/// Turns the reply to an `MGET` of `len` keys into one for each key.
fn spread(reply: Result<Reply, Fault>, len: usize, out: &mut Vec<Result<Reply, Fault>>) {
    match reply {
        Ok(Reply {
            value: Value::Array(values),
            history,
            server_time,
        }) if values.len() == len => {
            out.extend(values.into_iter().map(|value| {
                Ok(Reply {
                    value,
                    history,
                    server_time,
                })
            }));
        }
        other => {
            let fault = other.err().unwrap_or_else(Fault::unexpected_reply);
            out.extend(iter::repeat_with(|| Err(fault.clone())).take(len));
        }
    }
}
