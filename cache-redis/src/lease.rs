//! What holders do with their leases. The logic is in `end_lease.lua` and `renew.lua`.

use std::sync::atomic::Ordering::Relaxed;

use cache_core::l2::{LEASE_LIFE, LeaseAction, LeaseUpdate, Replies};

use crate::{
    namespace::Namespace,
    net::{Deadline, Fault, Priority, Request, parse},
    scripts::{self, millis},
};

/// A script with this many takes about a millisecond.
const RENEWALS_PER_SCRIPT: usize = 250;

/// Renewals that stand side by side share a script, where one may span slots.
pub async fn update(
    namespace: &Namespace,
    updates: &[LeaseUpdate],
    deadline: Deadline,
) -> Replies<bool> {
    let is_renewal = |update: &LeaseUpdate| matches!(update.action, LeaseAction::Renew { .. });
    let most = if namespace.may_span_slots.load(Relaxed) {
        RENEWALS_PER_SCRIPT
    } else {
        1
    };
    let runs = updates.chunk_by(|a, b| is_renewal(a) && is_renewal(b));
    let groups: Vec<_> = runs.flat_map(|run| run.chunks(most)).collect();
    let requests = groups.iter().map(|group| request(namespace, group));
    let answers = namespace.router.send(requests, deadline).await;

    let mut replies = Vec::with_capacity(updates.len());
    for (group, answer) in groups.iter().zip(answers) {
        let fault = match answer.and_then(|answer| parse::<Vec<bool>>(answer.value)) {
            Ok(held) if held.len() == group.len() => {
                replies.extend(held.into_iter().map(Ok));
                continue;
            }
            Ok(_) => Fault::unexpected_reply(),
            Err(fault) => fault,
        };
        replies.resize(replies.len() + group.len(), Err(fault.into()));
    }
    replies
}

/// For some renewals, or one update of another kind.
fn request(namespace: &Namespace, updates: &[LeaseUpdate]) -> Request {
    let LeaseUpdate {
        address,
        token,
        action,
    } = &updates[0];
    let name = match action {
        LeaseAction::Renew { .. } => return renew_request(namespace, updates),
        LeaseAction::Store { .. } => "store",
        LeaseAction::Remove => "remove",
        LeaseAction::Fail => "fail",
        LeaseAction::Release => "release",
    };
    let keys = namespace.keys.entry_and_lease(&address.id);
    let mut request = Request::script(&scripts::END_LEASE, &keys);
    request.arg((token, millis(LEASE_LIFE), name));
    if let LeaseAction::Store {
        entry,
        expires_after,
    } = action
    {
        let sizes = &namespace.router.context.sizes;
        sizes.learn(sizes.hint(&address.function), 1, entry.len());
        request.arg(millis(*expires_after)).arg(entry);
    }
    request.with_priority(Priority::Finishing)
}

fn renew_request(namespace: &Namespace, updates: &[LeaseUpdate]) -> Request {
    let keys: Vec<_> = updates
        .iter()
        .map(|update| namespace.keys.lease(&update.address.id))
        .collect();
    let mut request = Request::script(&scripts::RENEW, &keys);
    request.arg(millis(LEASE_LIFE));
    for update in updates {
        if let LeaseAction::Renew { lock } = update.action {
            request.arg(update.token).arg(millis(lock));
        }
    }
    request.with_priority(Priority::Renewing)
}
