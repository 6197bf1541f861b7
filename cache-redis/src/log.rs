//! Writes the log of invalidations, which is one stream for the namespace.

use std::iter;

use cache_core::{
    Error,
    l2::{MAX_TARGETS, Position, Replies, Target},
};
use futures_util::future::join_all;

use crate::{
    merge::Merge,
    namespace::Namespace,
    net::{Deadline, Request},
    scripts,
    stamp::check_count,
    stream::StreamId,
    versions::Version,
};

/// The announcement of a few targets.
#[derive(Clone, Copy, PartialEq)]
pub struct Publish {
    pub origin: u64,
}

impl Publish {
    pub const FEW: usize = 4;
}

impl Merge for Publish {
    type Item = Vec<Target>;
    type Output = Position;
    const MOST: usize = MAX_TARGETS / Self::FEW;

    async fn send(
        self,
        namespace: &Namespace,
        lists: &[Vec<Target>],
        deadline: Deadline,
    ) -> Replies<Position> {
        match namespace
            .publish(self.origin, &lists.concat(), deadline)
            .await
        {
            // Redis may be refusing just one of them.
            Err(_) if lists.len() > 1 && namespace.router.is_available() => {
                let singly = lists
                    .iter()
                    .map(|targets| namespace.publish(self.origin, targets, deadline));
                join_all(singly.collect::<Vec<_>>()).await
            }
            end => vec![end; lists.len()],
        }
    }
}

impl Namespace {
    pub async fn publish(
        &self,
        origin: u64,
        targets: &[Target],
        deadline: Deadline,
    ) -> Result<Position, Error> {
        check_count(targets)?;
        let versions = targets
            .iter()
            .map(|target| self.keys.version(Version::of(target)));
        let keys: Vec<_> = iter::once(self.keys.log()).chain(versions).collect();
        let messages: Vec<_> = targets.iter().map(describe).collect();
        let mut request = Request::script(&scripts::LOG, &keys);
        request.arg(origin).arg(messages);
        let reply = self.send_one(request, deadline).await?;
        let epoch = reply.history;
        Ok(reply.parse::<StreamId>()?.position(epoch))
    }
}

/// A target's kind and name, as the log has them.
pub fn describe(target: &Target) -> (&'static str, &str) {
    match target {
        Target::Key(id) => ("key", id),
        Target::Tag(tag) => ("tag", tag),
        Target::Function(name) => ("function", name),
        Target::Namespace => ("namespace", ""),
    }
}

/// The reverse of [`describe`]. An unknown kind covers everything.
pub fn target(kind: &str, name: &str) -> Target {
    match kind {
        "key" => Target::Key(name.into()),
        "tag" => Target::Tag(name.into()),
        "function" => Target::Function(name.into()),
        _ => Target::Namespace,
    }
}
