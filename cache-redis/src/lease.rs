//! Claims, updates and deletes leases.

use std::iter;

use cache_core::l2::{Claim, Claimed, LEASE_LIFE, LeaseAction, LeaseUpdate, Replies};

use crate::{
    net::{Deadline, Fault, Reply, Request},
    scripts::{self, Script, millis},
    store::Namespace,
    versions::{MISSING, Versions, digest, format_token, new_token, parse_token, stamp},
};

// What `claim.lua` returns, other than a count of failures.
const GRANTED: i64 = -1;
const CHANGED: i64 = -2;
const OTHER_VERSIONS: i64 = -3;

impl Namespace {
    /// A lease and its versions may be on different shards, so no script sees both. To save a round
    /// trip, the lease is asked for under a guess at the versions while they are being created. A
    /// guess never replaces a lease: of several cold instances, all but one guess wrong.
    pub async fn claim(&self, claims: &[Claim<'_>], deadline: Deadline) -> Replies<Claimed> {
        let versions = Versions::of(claims.iter().map(|claim| claim.address));
        let proposed: Vec<_> = versions.iter().map(|_| new_token()).collect();
        let guess = |claim: &Claim<'_>| {
            let mut guess = versions.pick(claim.address, &proposed);
            let seen = guess.iter_mut().zip(&claim.seen.versions);
            seen.filter(|(_, seen)| **seen != MISSING)
                .for_each(|(token, seen)| *token = *seen);
            guess
        };
        let guesses: Vec<_> = claims.iter().map(guess).collect();

        let leases = claims
            .iter()
            .zip(&guesses)
            .map(|(claim, guess)| self.lease_request(claim, guess, "guess"));
        let requests =
            iter::once(self.versions_request(claims, &versions, &proposed)).chain(leases);
        let mut replies = self.router.send(requests, deadline).await;
        let (tokens, versions_history) = match parse_versions(replies.remove(0), proposed.len()) {
            Ok(confirmed) => confirmed,
            Err(fault) => return vec![Err(fault.into()); claims.len()],
        };
        let tokens: Vec<_> = claims
            .iter()
            .map(|claim| versions.pick(claim.address, &tokens))
            .collect();

        // A Cluster reads an entry and its versions at different moments, so an entry that was
        // seen without the current versions may have been stored under them.
        for (index, claim) in claims.iter().enumerate() {
            if guesses[index] != tokens[index]
                && !claim.seize
                && !claim.seen.entry.is_empty()
                && let Ok(reply) = &mut replies[index]
            {
                reply.value = redis::Value::Int(CHANGED);
            }
        }

        let is_unsettled = |&index: &usize| match replies[index].as_ref().map(|reply| &reply.value)
        {
            Err(_) | Ok(redis::Value::Int(CHANGED)) => false,
            Ok(redis::Value::Int(OTHER_VERSIONS)) => true,
            Ok(_) => guesses[index] != tokens[index],
        };
        let unsettled: Vec<_> = (0..claims.len()).filter(is_unsettled).collect();
        let requests = unsettled
            .iter()
            .map(|&index| self.lease_request(&claims[index], &tokens[index], "replace"));
        for (&index, reply) in unsettled
            .iter()
            .zip(self.router.send(requests, deadline).await)
        {
            replies[index] = reply;
        }

        let answers = replies.into_iter().zip(&tokens).map(|(reply, tokens)| {
            let reply = reply?;
            let stamp = stamp(tokens, reply.history, versions_history);
            Ok(match reply.parse()? {
                GRANTED => Claimed::Granted { stamp },
                CHANGED => Claimed::Changed,
                failures => Claimed::Busy {
                    failures: failures.try_into().unwrap_or(u32::MAX),
                },
            })
        });
        answers.collect()
    }

    pub async fn update_leases(
        &self,
        updates: &[LeaseUpdate],
        deadline: Deadline,
    ) -> Replies<bool> {
        let requests = updates.iter().map(|settle| {
            let mut request = self.entry_script(&scripts::SETTLE, &settle.address.id);
            request.arg(settle.token).arg(millis(LEASE_LIFE));
            match &settle.action {
                LeaseAction::Store {
                    entry,
                    expires_after,
                } => request.arg("store").arg(millis(*expires_after)).arg(entry),
                LeaseAction::Remove => request.arg("remove"),
                LeaseAction::Fail => request.arg("fail"),
                LeaseAction::Release => request.arg("release"),
                LeaseAction::Renew { lock } => request.arg("renew").arg(millis(*lock)),
            };
            request
        });
        parse_each(self.router.send(requests, deadline).await)
    }

    pub async fn delete(&self, ids: &[String], deadline: Deadline) -> Replies<()> {
        let requests = ids.iter().map(|id| {
            let entry = self.keys.entry(id);
            let mut request = Request::new(entry.slot, redis::cmd("DEL"));
            request.arg(entry).arg(self.keys.lease(id));
            request
        });
        parse_each(self.router.send(requests, deadline).await)
    }

    fn versions_request(
        &self,
        claims: &[Claim<'_>],
        versions: &Versions<'_>,
        proposed: &[u64],
    ) -> Request {
        let keys: Vec<_> = versions
            .iter()
            .map(|version| self.keys.version(version))
            .collect();
        let life = claims
            .iter()
            .map(|claim| claim.keep_versions)
            .max()
            .unwrap_or_default();
        let mut request = Request::script(&scripts::VERSIONS, &keys);
        for &token in proposed {
            request.arg(format_token(token));
        }
        request.arg(millis(life) + 1);
        request
    }

    fn lease_request(&self, claim: &Claim<'_>, tokens: &[u64], mode: &str) -> Request {
        let seen = &claim.seen.entry;
        let mut request = self.entry_script(&scripts::CLAIM, &claim.address.id);
        request
            .arg(if claim.seize { "seize" } else { mode })
            .arg(claim.token)
            .arg(digest(tokens));
        request
            .arg(seen.get(..Claim::HEAD).unwrap_or(seen))
            .arg(Claim::HEAD);
        request
            .arg(millis(claim.lock))
            .arg(claim.max_failures)
            .arg(millis(LEASE_LIFE));
        request
    }

    fn entry_script(&self, script: &'static Script, id: &str) -> Request {
        Request::script(script, &[self.keys.entry(id), self.keys.lease(id)])
    }
}

fn parse_each<T: redis::FromRedisValue>(replies: Vec<Result<Reply, Fault>>) -> Replies<T> {
    let replies = replies.into_iter();
    replies.map(|reply| Ok(reply?.parse()?)).collect()
}

/// The tokens, and the history of their server.
fn parse_versions(reply: Result<Reply, Fault>, len: usize) -> Result<(Vec<u64>, u64), Fault> {
    let reply = reply?;
    let tokens = reply
        .value
        .as_sequence()
        .filter(|tokens| tokens.len() == len);
    let tokens = tokens.ok_or_else(Fault::unexpected_reply)?;
    Ok((tokens.iter().map(parse_token).collect(), reply.history))
}
