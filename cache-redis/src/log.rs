//! Writes the log of invalidations, which is one stream for the namespace.

use cache_core::{
    Error,
    l2::{MAX_TARGETS, Position, Replies, Target},
};
use futures_util::future::join_all;

use crate::{
    keys::Key,
    merge::Merge,
    namespace::Namespace,
    net::{Deadline, Fault, Kind, Request},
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
        match publish(namespace, self.origin, &lists.concat(), deadline).await {
            // Redis may be refusing just one of them.
            Err(_) if lists.len() > 1 && namespace.router.is_available() => {
                let singly = lists
                    .iter()
                    .map(|targets| publish(namespace, self.origin, targets, deadline));
                join_all(singly.collect::<Vec<_>>()).await
            }
            end => vec![end; lists.len()],
        }
    }
}

pub async fn publish(
    namespace: &Namespace,
    origin: u64,
    targets: &[Target],
    deadline: Deadline,
) -> Result<Position, Error> {
    check_count(targets)?;
    let mut keys = vec![namespace.keys.log()];
    keys.extend(
        targets
            .iter()
            .map(|target| namespace.keys.version(Version::of(target))),
    );
    let append = Append {
        namespace,
        origin,
        targets,
        deadline,
    };
    match append.run(&keys).await {
        Err(fault) if fault.kind == Kind::Misrouted && !targets.is_empty() => {
            Ok(Box::pin(append.run_singly(&keys)).await?)
        }
        end => Ok(end?),
    }
}

/// A call of `log.lua`, with all but its keys.
struct Append<'a> {
    namespace: &'a Namespace,
    origin: u64,
    targets: &'a [Target],
    deadline: Deadline,
}

impl Append<'_> {
    /// `keys` are the log, and then the versions to delete.
    async fn run(&self, keys: &[Key<'_>]) -> Result<Position, Fault> {
        let messages: Vec<_> = self.targets.iter().map(describe).collect();
        let mut request = Request::script(&scripts::LOG, keys);
        request.arg(self.origin).arg(messages);
        let reply = self.namespace.send_one(request, self.deadline).await?;
        let epoch = reply.lineage.epoch;
        Ok(reply.parse::<StreamId>()?.position(epoch))
    }

    /// While a slot moves, Redis refuses a command with several keys unless one server has them all.
    /// So this deletes each version by itself, and then appends the messages.
    ///
    /// That is as good as one step while the slot keeps moving, since no version can be created then.
    /// But the move may end in between:
    /// 1. A version is deleted here.
    /// 2. The move ends. Another instance creates the version, and stores a value that it built
    ///    from an old entry in its L1.
    /// 3. The message is appended, and the new version stays.
    ///
    /// So the whole script is tried once more. Either it is refused again, or it deletes that version.
    async fn run_singly(&self, keys: &[Key<'_>]) -> Result<Position, Fault> {
        let (log, versions) = keys.split_at(1);
        let deletions = versions
            .iter()
            .map(|version| Request::on("DEL", version, None::<u8>));
        let deleted = self.namespace.router.send(deletions, self.deadline).await;
        // Also after a failure, so that other instances drop their copies while this is retried.
        let end = self.run(log).await?;
        for answer in deleted {
            answer?;
        }
        match self.run(keys).await {
            Err(fault) if fault.kind == Kind::Misrouted => Ok(end),
            whole => whole,
        }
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
