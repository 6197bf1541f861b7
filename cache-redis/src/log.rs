//! Writes the log of invalidations, which is one stream for the namespace.

use std::iter;

use cache_core::{
    Error,
    l2::{Position, Target},
};

use crate::{
    namespace::Namespace,
    net::{Deadline, Request},
    scripts,
    stamp::check_count,
    stream::StreamId,
    versions::Version,
};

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
