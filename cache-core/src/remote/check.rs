//! Whether the entries that L2 returned have been invalidated.
//!
//! An entry lists names, with the stamp of their versions and the log's position at that time.
//! There are two ways to check them. The log *vouches* for them if this instance has followed it
//! since that position and heard of none, which takes no request. Otherwise their versions are read.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use futures_util::future::join_all;

use super::cache::Remote;
use crate::{
    base::clock::Time,
    dependencies::Node,
    l1::Entry,
    l2::{
        self, Address, Budget, Check, Client, Operation, Position, Snapshot, Target,
        format::{NameList, Stored},
    },
};

/// The replies to one read of L2.
pub(super) struct Replies<'a> {
    pub check: Check,
    pub sent: Time,
    pub addresses: &'a [Arc<Address>],
    /// `None`, or missing at the end, where the read failed.
    pub seen: Vec<Option<Snapshot>>,
}

pub(super) enum Validity {
    Valid(Entry),
    /// Or absent, or unreadable.
    Invalid,
    /// The log can't vouch for it, and its versions were not read.
    NeedsVersions,
}

/// One list of dependencies. The entries of a batch have the same.
struct Dependencies<'a> {
    list: NameList<'a>,
    names: Vec<Target>,
    node: Arc<Node>,
    /// `None` until the versions have been read.
    is_valid: Option<bool>,
    entries: usize,
}

impl Replies<'_> {
    /// One for each of `seen`.
    pub async fn validate(
        &self,
        cache: &Remote,
        client: &Client,
        budget: &mut Budget,
    ) -> Vec<Validity> {
        let mut lists: Vec<Dependencies<'_>> = Vec::new();
        let mut entries = Vec::with_capacity(self.seen.len());
        for (address, seen) in self.addresses.iter().zip(&self.seen) {
            let opened = seen
                .as_ref()
                .and_then(|seen| Some((l2::entry::open(&cache.l1.config, address, seen)?, seen)));
            entries.push(opened.ok_or(Validity::Invalid).and_then(|(stored, seen)| {
                self.check_own_names(cache, &stored, seen)?;
                let place = stored
                    .dependencies
                    .map(|list| place_of(list, seen.log_end, cache, &mut lists));
                Ok((
                    stored,
                    seen,
                    place
                        .map(|place| place.ok_or(Validity::Invalid))
                        .transpose()?,
                ))
            }));
        }
        if lists.iter().any(|list| list.is_valid.is_none()) {
            Box::pin(read_versions(&mut lists, cache, client, budget)).await;
        }
        lists
            .iter()
            .for_each(|list| list.node.share_among(list.entries));
        let known_good = match self.check {
            Check::Nothing => self.sent.min(cache.invalidator.trust.last_heard()),
            _ => self.sent,
        };
        let decode = |(stored, seen, place): (Stored<'_>, &Snapshot, Option<usize>)| {
            let list = place.map(|place| &lists[place]);
            // The node is marked if an invalidation arrived meanwhile.
            let is_valid = |list: &Dependencies<'_>| {
                list.is_valid == Some(true) && list.node.is_valid(&cache.invalidator.trust)
            };
            list.is_none_or(is_valid).then_some(())?;
            let (value, life) = l2::entry::decode(
                &cache.l1.config,
                &cache.l1.counters,
                &stored,
                seen,
                self.sent,
                client.settings.max_value_size,
            )?;
            Some(Entry {
                value,
                life,
                known_good,
                node: list.map(|list| list.node.clone()),
            })
        };
        let validities = entries.into_iter().map(|entry| match entry {
            Ok(entry) => decode(entry).map_or(Validity::Invalid, Validity::Valid),
            Err(validity) => validity,
        });
        validities.collect()
    }

    fn check_own_names(
        &self,
        cache: &Remote,
        stored: &Stored<'_>,
        seen: &Snapshot,
    ) -> Result<(), Validity> {
        if self.check != Check::Nothing {
            return (seen.stamp == Some(stored.own.stamp))
                .then_some(())
                .ok_or(Validity::Invalid);
        }
        let names = stored
            .own
            .names()
            .filter(|_| seen.history == stored.header.history);
        let names = names.ok_or(Validity::Invalid)?;
        match cache
            .invalidator
            .dependencies
            .history
            .is_any_logged_after(&names, stored.own.position)
        {
            Some(false) => Ok(()),
            Some(true) => Err(Validity::Invalid),
            None => Err(Validity::NeedsVersions),
        }
    }
}

/// Finds `list` in `lists`, or adds it with what the log says of it.
fn place_of<'a>(
    list: NameList<'a>,
    log_end: Option<Position>,
    cache: &Remote,
    lists: &mut Vec<Dependencies<'a>>,
) -> Option<usize> {
    if let Some(place) = lists.iter().rposition(|known| known.list == list) {
        lists[place].entries += 1;
        return Some(place);
    }
    cache.has_dependencies.store(true, Relaxed);
    let (names, node) = (list.names()?, Node::group());
    // In this order: from here on an invalidation marks the node, and one from before is in the
    // outbox or has moved on from there to the history.
    names
        .iter()
        .for_each(|name| node.depend_on(&cache.invalidator.dependencies.node(name)));
    let has_heard_all = log_end.is_some_and(|end| cache.invalidator.follower.has_reached(end));
    let is_valid = match cache.invalidator.outbox.has_any(&names) {
        true => Some(false),
        false => {
            let is_invalidated = cache
                .invalidator
                .dependencies
                .history
                .is_any_logged_after(&names, list.position);
            is_invalidated
                .filter(|is_invalidated| *is_invalidated || has_heard_all)
                .map(|is_invalidated| !is_invalidated)
        }
    };
    lists.push(Dependencies {
        list,
        names,
        node,
        is_valid,
        entries: 1,
    });
    Some(lists.len() - 1)
}

async fn read_versions(
    lists: &mut [Dependencies<'_>],
    cache: &Remote,
    client: &Client,
    budget: &mut Budget,
) {
    let open: Vec<_> = lists
        .iter_mut()
        .filter(|list| list.is_valid.is_none())
        .collect();
    let request = |limit| {
        join_all(
            open.iter()
                .map(|list| client.l2.stamp(&list.names, None, limit))
                .collect::<Vec<_>>(),
        )
    };
    let replies = client
        .ask(Operation::new("read", budget, &cache.l1.counters), request)
        .await;
    for (list, reply) in open.into_iter().zip(replies) {
        list.is_valid = reply.map(|stamped| stamped.stamp == Some(list.list.stamp));
    }
}
