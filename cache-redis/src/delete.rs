//! Deletes entries with their leases.

use cache_core::l2::{MAX_TARGETS, Replies};
use futures_util::future::join_all;

use crate::{
    merge::Merge,
    namespace::Namespace,
    net::{Deadline, Fault, Kind, Request},
};

/// A deletion on a single server, where one command takes many keys.
#[derive(Clone, Copy, PartialEq)]
pub struct Delete;

impl Merge for Delete {
    type Item = String;
    type Output = ();
    const MOST: usize = 250;

    fn send(
        self,
        namespace: &Namespace,
        ids: &[String],
        deadline: Deadline,
    ) -> impl Future<Output = Replies<()>> {
        delete(namespace, ids, deadline)
    }
}

pub async fn delete(namespace: &Namespace, ids: &[String], deadline: Deadline) -> Replies<()> {
    let is_cluster = namespace.router.is_cluster();
    let most = if is_cluster { 1 } else { MAX_TARGETS };
    let requests = ids.chunks(most).map(|ids| {
        let mut request = Request::new(namespace.keys.entry(&ids[0]).slot, redis::cmd("DEL"));
        for id in ids {
            request.arg(&namespace.keys.entry_and_lease(id)[..]);
        }
        request
    });
    let answers = namespace.router.send(requests, deadline).await;

    let mut replies = Vec::with_capacity(ids.len());
    let mut moving = Vec::new();
    for (ids, answer) in ids.chunks(most).zip(answers) {
        let reply = match answer {
            Ok(_) => Ok(()),
            Err(fault) => {
                if is_cluster && fault.kind == Kind::Misrouted {
                    moving.push(replies.len());
                }
                Err(fault.into())
            }
        };
        replies.resize(replies.len() + ids.len(), reply);
    }
    if !moving.is_empty() {
        let again = moving
            .iter()
            .map(|&index| delete_singly(namespace, &ids[index], deadline));
        let again = join_all(again.collect::<Vec<_>>()).await;
        for (index, reply) in moving.into_iter().zip(again) {
            replies[index] = reply.map_err(Into::into);
        }
    }
    replies
}

/// While a slot moves, Redis refuses a command with two keys unless one server has both.
///
/// The lease goes first. The other way round:
/// 1. The entry is deleted.
/// 2. The move ends, and a holder stores what it loaded before the write.
/// 3. The lease is deleted, too late.
async fn delete_singly(namespace: &Namespace, id: &str, deadline: Deadline) -> Result<(), Fault> {
    let [entry, lease] = namespace
        .keys
        .entry_and_lease(id)
        .map(|key| Request::on("DEL", &key, None::<u8>));
    let fenced = namespace.query::<()>(lease, deadline).await;
    // Also after a failure, so that the old value is not served while this is retried.
    namespace.query::<()>(entry, deadline).await?;
    fenced
}
