//! Whether an entry from L2 has been invalidated.
//!
//! An entry has a list of names, the stamp of their versions, and the log's position at which they
//! were all valid. What the log says of those names since then comes first, and takes no request.
//! Where the log can't tell, the store has to confirm that the entry is as it was stored.

use crate::{
    invalidate::Invalidator,
    l2::{Address, Confirmed, Snapshot, Target, format::Header},
};

/// An entry that was read, and is whole.
pub(super) struct Candidate<'a> {
    pub address: &'a Address,
    pub dependencies: &'a [Target],
    pub header: &'a Header,
    pub seen: &'a Snapshot,
}

/// How the entry was read.
#[derive(Clone, Copy)]
pub(super) struct ReadTerms {
    pub is_sharded: bool,
    /// The caller accepts what an L1 hit would give: the log as far as it has been heard.
    pub may_lag: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Valid,
    Invalid,
    /// It takes [`is_confirmed`] to tell.
    Unknown,
}

/// The caller must be ready for an invalidation that arrives from now on: a flight hears those of
/// the entry's own names, and a node those of its dependencies.
pub(super) fn check(entry: &Candidate<'_>, terms: ReadTerms, invalidator: &Invalidator) -> Verdict {
    let Candidate { header, seen, .. } = entry;
    let is_same_lineage = seen.lineage == header.lineage;
    let has_same_stamp = is_same_lineage && seen.stamp == Some(header.stamp);
    if !terms.is_sharded && entry.dependencies.is_empty() {
        // All its versions came with it, from the same server.
        return Verdict::of(has_same_stamp);
    }

    // In this order. A message enters the history before the follower moves on, and an invalidation
    // from here enters the history before it leaves the outbox.
    let follower = &invalidator.follower;
    let has_heard_all = seen.log_end.is_some_and(|end| follower.has_reached(end));
    if invalidator.outbox.has_any(entry.dependencies) {
        return Verdict::Invalid;
    }
    let history = &invalidator.dependencies.history;
    let own = entry.address.names();
    let names = own.iter().chain(entry.dependencies);
    let is_logged = history.is_any_logged_after(names, header.position);
    if is_logged == Some(true) {
        return Verdict::Invalid;
    }

    // On a sharded store, an entry can outlast the deletion of its key:
    // 1. The entry is moved to another server, and the move of its slot is abandoned.
    // 2. The key is invalidated. The deletion finds nothing, and the log gets a message.
    // 3. The move is repaired, which brings the entry back.
    // `write_through` logs the same message just after it has stored, so the message alone does
    // not condemn the entry.
    let mut is_log_clean = is_logged == Some(false);
    if is_log_clean && terms.is_sharded {
        let key = Target::Key(entry.address.id.clone());
        is_log_clean = history.is_any_logged_after([&key], header.position) == Some(false);
    }

    let may_lag = terms.may_lag && entry.dependencies.is_empty();
    let is_recent_enough = has_heard_all || has_same_stamp || may_lag;
    if is_log_clean && is_recent_enough {
        Verdict::Valid
    } else if is_same_lineage {
        Verdict::Unknown
    } else {
        Verdict::Invalid
    }
}

/// Whether no version has been deleted, and nothing that was deleted can have come back.
pub(super) fn is_confirmed(header: &Header, now: Confirmed) -> bool {
    now.stamp == Some(header.stamp) && now.lineage == header.lineage
}

impl Verdict {
    pub fn of(is_valid: bool) -> Self {
        if is_valid { Self::Valid } else { Self::Invalid }
    }
}
