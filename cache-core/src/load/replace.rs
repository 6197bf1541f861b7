//! `write_through` and `refresh`: a new value takes the old one's place on every instance.

use std::{mem, sync::Arc};

use super::{cache::AnyCache, read::Read, store::Store};
use crate::{
    base::key::AnyKey,
    dependencies::Node,
    invalidate::{HeldIntent, Invalidation},
    l2::{Budget, Target},
    remote::{Claimed, Seen, Wanted},
};

/// Keys whose old values must go. Those that are left when it is dropped are invalidated.
pub(super) struct Replacement {
    cache: Arc<AnyCache>,
    keys: Vec<AnyKey>,
    /// Whether the write may yet commit, since it has not returned a value.
    is_in_doubt: bool,
    /// Has another instance invalidate if this one dies during a write.
    intent: Option<HeldIntent>,
}

impl Read {
    /// Notes the write's intent and claims its lease, in one round trip.
    pub(super) async fn prepare_write(&mut self) {
        let (invalidator, keys) = (self.cache.invalidator.clone(), [self.slots[0].key.clone()]);
        let invalidation = Invalidation::of_keys(&self.cache.l1, keys);
        let (intent, ()) =
            tokio::join!(biased; invalidator.hold_intent(&invalidation), self.claim_leases());
        if let Some(replacement) = &mut self.replacement {
            replacement.intent = intent;
        }
    }
}

impl Replacement {
    pub fn new(cache: &Arc<AnyCache>, keys: Vec<AnyKey>) -> Self {
        Self {
            cache: cache.clone(),
            keys,
            is_in_doubt: false,
            intent: None,
        }
    }

    pub fn of_write(cache: &Arc<AnyCache>, key: AnyKey) -> Self {
        Self {
            cache: cache.clone(),
            keys: vec![key],
            is_in_doubt: true,
            intent: None,
        }
    }

    /// Stores the new values, and invalidates each key for which something raced with that.
    pub fn store(mut self, mut store: Store) -> impl Future<Output = Budget> {
        self.is_in_doubt = false;
        if store.loads.iter().any(|load| load.lease.is_some()) {
            // L2 has answered in time, so the steps after the write have a budget of their own.
            store.budget = Budget::default();
        }
        async move {
            retire_other_spellings(&mut store).await;
            store.store_in_l2().await;
            let replaced = keep_and_announce(&mut store).await;
            self.keys.retain(|key| !replaced.contains(key));
            if !self.keys.is_empty() {
                let invalidation = self.take_invalidation();
                // A failure stays in the outbox, and is no failure of the write.
                _ = self
                    .cache
                    .invalidator
                    .invalidate(invalidation)
                    .send_within(store.budget)
                    .await;
            }
            store.budget
        }
    }

    fn take_invalidation(&mut self) -> Invalidation {
        Invalidation::of_keys(&self.cache.l1, mem::take(&mut self.keys))
    }
}

impl Drop for Replacement {
    fn drop(&mut self) {
        if !self.keys.is_empty() {
            let (invalidation, invalidator) = (self.take_invalidation(), &self.cache.invalidator);
            match self.is_in_doubt {
                true => invalidator.invalidate_in_doubt(invalidation).send_behind(),
                false => invalidator.invalidate(invalidation).send_behind(),
            }
        }
    }
}

/// Equal keys that serialise differently share a tag, which the new entry has too. So that tag is
/// invalidated first, and the lease is taken afterwards. A writer that raced with this one has sent
/// its own invalidation by then and marked the flight, or else it will be marked by ours.
async fn retire_other_spellings(store: &mut Store) {
    let cache = store.cache.clone();
    let (mut invalidation, mut locations) = (Invalidation::default(), Vec::new());
    for load in &mut store.loads {
        let key = &load.guard.flight.key;
        let Some(tag) = cache.config.names.spelling_tag(key) else {
            return;
        };
        let location = cache.locate(key);
        load.entry.take_if(|_| !location.is_recoverable);
        invalidation.add_replaced(cache.config.names.id(key));
        invalidation.add_tag(tag);
        locations.push(location);
    }
    let outgoing = cache.invalidator.invalidate_once(invalidation);
    for (load, location) in store.loads.iter_mut().zip(&locations) {
        let Some(entry) = &mut load.entry else {
            continue;
        };
        let (node, tag) = (
            Node::group(),
            location.spelling_tag.as_ref().map(|tag| cache.node(tag)),
        );
        entry
            .node
            .iter()
            .chain(&tag)
            .for_each(|source| node.depend_on(source));
        entry.node = Some(node);
    }
    let is_sent = outgoing.send_within(store.budget).await.is_ok();
    if !is_sent {
        return;
    }
    let nothing = Seen::default();
    let addresses = locations
        .iter()
        .filter_map(|location| location.address.as_ref());
    let wanted: Vec<_> = addresses
        .map(|address| Wanted {
            address,
            seen: &nothing,
            max_failures: 0,
            seize: true,
        })
        .collect();
    if wanted.is_empty() {
        return;
    }
    let mut replies = cache
        .remote
        .claim(&wanted, &mut store.budget)
        .await
        .into_iter();
    for (load, location) in store.loads.iter_mut().zip(&locations) {
        load.lease = location
            .address
            .as_ref()
            .and_then(|_| match replies.next()? {
                Claimed::Granted(lease) => Some(lease),
                _ => None,
            });
    }
    store
        .loads
        .retain(|load| cache.l1.is_current(&load.guard.flight));
}

/// Puts the values in L1, and has everything else with the old ones drop them. Returns the keys
/// for which that is done, or in the outbox.
async fn keep_and_announce(store: &mut Store) -> nohash_hasher::IntSet<AnyKey> {
    let cache = store.cache.clone();
    let (mut in_l2, mut announcement) = (Vec::new(), Vec::new());
    let (mut replaced, mut elsewhere) = (nohash_hasher::IntSet::default(), None::<Invalidation>);
    for load in mem::take(&mut store.loads) {
        if load.entry.is_none() || load.accepted == Some(false) || !store.keep(&load) {
            continue;
        }
        let key = load.guard.flight.key.clone();
        let id = cache.config.names.id(&key);
        if load.accepted.is_some() {
            announcement.push(Target::Key(id));
            in_l2.push(key);
        } else {
            // L2 may have the old value, if only from another build, and others will reload.
            elsewhere.get_or_insert_default().add_replaced(id);
            replaced.insert(key);
        }
    }
    let outgoing = elsewhere.map(|invalidation| cache.invalidator.invalidate(invalidation));
    if !in_l2.is_empty()
        && cache
            .invalidator
            .announce(&announcement, &mut store.budget)
            .await
            .is_ok()
    {
        replaced.extend(in_l2);
    }
    if let Some(outgoing) = outgoing {
        _ = outgoing.send_within(store.budget).await;
    }
    replaced
}
