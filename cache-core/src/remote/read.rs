//! Reads entries from L2.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::{
    cache::{Remote, Seen},
    check::{Candidate, ReadTerms, Verdict, check, is_confirmed},
};
use crate::{
    base::clock::Time,
    dependencies::{Node, Reliance, is_feed},
    l1::Entry,
    l2::{
        self, Address, Budget, Client, EntryNames, Operation, Snapshot, Target,
        format::{NameList, Stored},
    },
};

/// What L2 has at one address.
pub(crate) struct Found {
    /// It is valid, and may be of any age.
    pub entry: Option<Entry>,
    pub seen: Seen,
}

/// An entry on its way through the check.
struct Opened<'a> {
    address: &'a Arc<Address>,
    seen: &'a Snapshot,
    stored: Stored<'a>,
    /// `None` if it has no dependencies.
    sources: Option<Arc<Watchlist<'a>>>,
    verdict: Verdict,
}

/// What an entry was built from. The entries of a batch share it.
struct Watchlist<'a> {
    list: NameList<'a>,
    codes: &'a [[u8; 8]],
    names: Arc<[Target]>,
    /// An invalidation of any of the names marks it.
    node: Arc<Node>,
}

impl Remote {
    /// One for each address, or `None` where L2 did not answer. With `must_be_current`, an entry
    /// reflects every invalidation that has returned on any instance.
    pub async fn read(
        &self,
        addresses: &[Arc<Address>],
        must_be_current: bool,
        budget: &mut Budget,
    ) -> Vec<Option<Found>> {
        let Some(client) = self.client() else {
            return addresses.iter().map(|_| None).collect();
        };
        let sent = self.clock.now();
        let has_dependencies = self.has_dependencies.load(Relaxed);
        // The log and all versions are on one shard, which must not take part in every read.
        let is_sharded = client.l2.is_sharded();
        let may_lag = is_sharded && !must_be_current && !has_dependencies && self.trusts_log(sent);
        let asks_log = has_dependencies || is_sharded && !may_lag;
        let operation = Operation::new("read", budget, &self.l1.counters);
        let replies = client
            .ask(operation, |limit| {
                client.l2.read(addresses, asks_log, limit)
            })
            .await;
        let mut snapshots: Vec<_> = replies.collect();
        snapshots.resize(addresses.len(), None);

        let terms = ReadTerms {
            is_sharded,
            may_lag,
        };
        let mut opened = self.open_all(addresses, &snapshots, terms);
        if opened.iter().flatten().any(Opened::is_unknown) {
            Box::pin(self.confirm(client, &mut opened, budget)).await;
        }

        let mut known_good = sent;
        if may_lag {
            known_good = sent.min(self.invalidator.trust.last_heard());
        }
        // `None` for an entry that L2 did not confirm in time.
        let mut entries = Vec::with_capacity(addresses.len());
        for opened in opened {
            entries.push(match opened {
                Some(opened) if opened.is_unknown() => None,
                Some(opened) => Some(self.decode(client, &opened, sent, known_good)),
                None => Some(None),
            });
        }
        let found = entries.into_iter().zip(snapshots).map(|(entry, seen)| {
            Some(Found {
                entry: entry?,
                seen: Seen::of(seen?),
            })
        });
        found.collect()
    }

    /// Whether this cache would trust an L1 entry of any age.
    fn trusts_log(&self, now: Time) -> bool {
        self.l1.config.options.use_l1
            && self.invalidator.follower.is_following()
            && self.l1.is_within_lag(Time(0), now)
    }

    /// Opens and checks each entry. `None` where there is none that this build can read.
    fn open_all<'a>(
        &self,
        addresses: &'a [Arc<Address>],
        snapshots: &'a [Option<Snapshot>],
        terms: ReadTerms,
    ) -> Vec<Option<Opened<'a>>> {
        let mut watched = Vec::new();
        let mut opened = Vec::with_capacity(addresses.len());
        for (address, seen) in addresses.iter().zip(snapshots) {
            opened.push(match seen {
                Some(seen) => self.open(address, seen, terms, &mut watched),
                None => None,
            });
        }
        for sources in watched {
            sources.node.share_among(Arc::strong_count(&sources) - 1);
        }
        opened
    }

    fn open<'a>(
        &self,
        address: &'a Arc<Address>,
        seen: &'a Snapshot,
        terms: ReadTerms,
        watched: &mut Vec<Arc<Watchlist<'a>>>,
    ) -> Option<Opened<'a>> {
        let settings = &self.client()?.settings;
        let stored = l2::entry::open(&self.l1.config, address, seen, settings)?;
        let mut sources = None;
        if !stored.dependencies.is_empty() {
            sources = Some(self.watch(&stored, watched)?);
        }
        let candidate = Candidate {
            address,
            dependencies: sources.as_ref().map_or(&[], |sources| &sources.names),
            header: &stored.header,
            seen,
        };
        let verdict = check(&candidate, terms, &self.invalidator);
        Some(Opened {
            address,
            seen,
            stored,
            sources,
            verdict,
        })
    }

    /// Finds the entry's sources among those that are `known`, or adds them with a node. `None` if
    /// it was built by code that this build may not have, or needs a feed that is not open here.
    fn watch<'a>(
        &self,
        stored: &Stored<'a>,
        known: &mut Vec<Arc<Watchlist<'a>>>,
    ) -> Option<Arc<Watchlist<'a>>> {
        let list = stored.dependencies;
        let is_same =
            |other: &&Arc<Watchlist<'a>>| other.list == list && other.codes == stored.codes;
        if let Some(sources) = known.iter().rfind(is_same) {
            return Some(sources.clone());
        }
        self.has_dependencies.store(true, Relaxed);
        let codes = Vec::from_iter(stored.codes.iter().copied().map(u64::from_le_bytes));
        if !self.invalidator.registry.has_all(&codes) {
            return None;
        }
        let names: Arc<[Target]> = list.names()?.into();
        let node = Node::group();
        for name in names.iter() {
            node.depend_on(&self.invalidator.dependencies.node(name));
            if is_feed(name) {
                // The entry does not say when its oldest part was read.
                node.rely(Reliance {
                    feeds: self.invalidator.trust.feeds.bit_of(name)?,
                    since: Time(0),
                });
            }
        }
        if !codes.is_empty() {
            node.depend_on(&Node::of_code(codes));
        }
        let sources = Arc::new(Watchlist {
            list,
            codes: stored.codes,
            names,
            node,
        });
        known.push(sources.clone());
        Some(sources)
    }

    /// Asks L2 about the entries that the log could not judge.
    async fn confirm(
        &self,
        client: &Client,
        opened: &mut [Option<Opened<'_>>],
        budget: &mut Budget,
    ) {
        let mut unknown: Vec<_> = opened.iter_mut().flatten().collect();
        unknown.retain(|entry| entry.is_unknown());
        let names: Vec<_> = unknown.iter().map(|entry| entry.names()).collect();
        let operation = Operation::new("read", budget, &self.l1.counters);
        let replies = client
            .ask(operation, |limit| client.l2.confirm(&names, limit))
            .await;
        for (entry, reply) in unknown.into_iter().zip(replies) {
            if let Some(now) = reply {
                entry.verdict = Verdict::of(is_confirmed(&entry.stored.header, now));
            }
        }
    }

    /// `None` unless the entry is valid, and its value is what was written.
    fn decode(
        &self,
        client: &Client,
        opened: &Opened<'_>,
        sent: Time,
        known_good: Time,
    ) -> Option<Entry> {
        if opened.verdict != Verdict::Valid {
            return None;
        }
        let node = opened.sources.as_ref().map(|sources| sources.node.clone());
        if let Some(node) = &node
            && !node.is_valid(&self.invalidator.trust)
        {
            return None;
        }
        let (value, life) = l2::entry::decode(
            &self.l1.config,
            &self.l1.counters,
            &opened.stored,
            opened.seen,
            sent,
            client.settings.max_value_size,
        )?;
        Some(Entry {
            value,
            life,
            known_good,
            node,
        })
    }
}

impl Opened<'_> {
    fn is_unknown(&self) -> bool {
        self.verdict == Verdict::Unknown
    }

    fn names(&self) -> EntryNames {
        let dependencies = self.sources.as_ref().map(|sources| sources.names.clone());
        EntryNames {
            address: self.address.clone(),
            dependencies: dependencies.unwrap_or_default(),
        }
    }
}
