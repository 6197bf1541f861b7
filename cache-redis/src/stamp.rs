//! Reads or creates versions together with the log's end. The logic is in `versions.lua`.

use std::{iter, time::Duration};

use cache_core::{
    Error,
    l2::{MAX_TARGETS, Position, Stamped, Target},
};
use redis::Value;

use crate::{
    namespace::{Namespace, Reply},
    net::{Deadline, Fault, Priority, Request},
    scripts::{self, millis},
    stream::StreamId,
    versions::{MISSING, Version, digest, format_token, new_token, parse_token},
};

/// The tokens of some versions, in order. The position's epoch is the history of their server.
pub struct Tokens {
    pub tokens: Vec<u64>,
    pub log_end: Position,
}

impl Namespace {
    pub async fn stamp(
        &self,
        targets: &[Target],
        keep: Option<Duration>,
        deadline: Deadline,
    ) -> Result<Stamped, Error> {
        check_count(targets)?;
        let versions: Vec<_> = targets.iter().map(Version::of).collect();
        let proposed: Vec<_> = keep
            .iter()
            .flat_map(|_| targets)
            .map(|_| new_token())
            .collect();
        let request = self.versions_request(&versions, keep.map(|life| (&proposed[..], life)));
        let reply = self
            .send_one(request.with_priority(Priority::Finishing), deadline)
            .await;
        let Tokens { tokens, log_end } = Tokens::parse([reply], targets.len())?;
        let stamp = (!tokens.contains(&MISSING)).then(|| digest(&[digest(&tokens), log_end.epoch]));
        Ok(Stamped { stamp, log_end })
    }

    /// `create` has a token for each version that may be missing, and the least life of them all.
    pub fn versions_request(
        &self,
        versions: &[Version<'_>],
        create: Option<(&[u64], Duration)>,
    ) -> Request {
        let keys = versions.iter().map(|&version| self.keys.version(version));
        let keys: Vec<_> = iter::once(self.keys.log()).chain(keys).collect();
        let mut request = Request::script(&scripts::VERSIONS, &keys);
        if let Some((tokens, life)) = create {
            request
                .arg(tokens.iter().copied().map(format_token).collect::<String>())
                .arg(millis(life) + 1)
                .arg(self.keys.version(Version::Namespace));
        }
        request
    }
}

impl Tokens {
    /// Joins the replies to requests for `len` versions in all.
    pub fn parse(
        replies: impl IntoIterator<Item = Result<Reply, Fault>>,
        len: usize,
    ) -> Result<Self, Fault> {
        let (mut tokens, mut log_end) = (Vec::with_capacity(len), None::<Position>);
        for reply in replies {
            let reply = reply?;
            let history = reply.history;
            let (end, found): (StreamId, Vec<Value>) = reply.parse()?;
            tokens.extend(found.iter().map(parse_token));
            let end = end.position(history);
            let known = log_end.get_or_insert(end);
            if known.epoch != history {
                return Err(Fault::unexpected_reply());
            }
            known.index = known.index.max(end.index);
        }
        let log_end = log_end.filter(|_| tokens.len() == len);
        let log_end = log_end.ok_or_else(Fault::unexpected_reply)?;
        Ok(Self { tokens, log_end })
    }
}

pub fn check_count(targets: &[Target]) -> Result<(), Error> {
    if targets.len() > MAX_TARGETS {
        return Err(Error::invalid(format_args!(
            "one request takes at most {MAX_TARGETS} targets"
        )));
    }
    Ok(())
}
