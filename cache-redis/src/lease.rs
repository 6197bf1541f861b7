//! Claims, updates and deletes leases.

use std::{iter, sync::atomic::Ordering::Relaxed};

use cache_core::l2::{Claim, Claimed, LEASE_LIFE, LeaseAction, LeaseUpdate, MAX_TARGETS, Replies};

use crate::{
    merge::Merge,
    namespace::Namespace,
    net::{Deadline, Fault, Priority, Request, parse},
    scripts::{self, Script, millis},
    stamp::Tokens,
    versions::{MISSING, Versions, digest, new_token, stamp},
};

/// A script with this many takes about a millisecond.
const RENEWALS_PER_SCRIPT: usize = 250;

// What `claim.lua` returns, unless the lease is busy.
const GRANTED: i64 = -1;
const CHANGED: i64 = -2;
const OTHER_VERSIONS: i64 = -3;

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
        namespace.delete(ids, deadline)
    }
}

impl Namespace {
    /// A lease and its versions may be on different shards, so no script sees both. To save a round
    /// trip, the lease is asked for under a guess at the versions while they are being created. A
    /// guess never replaces a lease: of several cold instances, all but one guess wrong.
    pub async fn claim(&self, claims: &[Claim<'_>], deadline: Deadline) -> Replies<Claimed> {
        let versions = Versions::of(claims.iter().map(|claim| claim.address));
        let listed: Vec<_> = versions.iter().collect();
        let proposed: Vec<_> = listed.iter().map(|_| new_token()).collect();
        let recent = listed.iter().zip(&proposed);
        let recent: Vec<_> = recent
            .map(|(&version, &new)| self.recent_tokens.get(version).unwrap_or(new))
            .collect();
        let guess = |claim: &Claim<'_>| {
            if claim.seen.versions.is_empty() {
                return versions.pick(claim.address, &recent);
            }
            let mut guess = versions.pick(claim.address, &proposed);
            let seen = guess.iter_mut().zip(&claim.seen.versions);
            seen.filter(|(_, seen)| **seen != MISSING)
                .for_each(|(token, seen)| *token = *seen);
            guess
        };
        let guesses: Vec<_> = claims.iter().map(guess).collect();

        let life = claims
            .iter()
            .map(|claim| claim.keep_versions)
            .max()
            .unwrap_or_default();
        let parts = listed.chunks(MAX_TARGETS).zip(proposed.chunks(MAX_TARGETS));
        let creations = parts.map(|(versions, tokens)| {
            self.versions_request(versions, Some((tokens, life)))
                .with_priority(Priority::Starting)
        });
        let created = creations.len();
        let leases = claims
            .iter()
            .zip(&guesses)
            .map(|(claim, guess)| self.lease_request(claim, guess, "guess"));
        let mut replies = self.send(creations.chain(leases), deadline).await;
        let Tokens { tokens, log_end } = match Tokens::parse(replies.drain(..created), listed.len())
        {
            Ok(confirmed) => confirmed,
            Err(fault) => return vec![Err(fault.into()); claims.len()],
        };
        for (&version, &token) in listed.iter().zip(&tokens) {
            self.recent_tokens.set(version, token);
        }
        let tokens: Vec<_> = claims
            .iter()
            .map(|claim| versions.pick(claim.address, &tokens))
            .collect();

        // A Cluster reads an entry and its versions at different moments, so an entry that was
        // seen without the current versions may have been stored under them.
        for (index, claim) in claims.iter().enumerate() {
            if guesses[index] != tokens[index]
                && !claim.seize
                && !claim.seen.versions.is_empty()
                && !claim.seen.entry.is_empty()
                && let Ok(reply) = &mut replies[index]
            {
                reply.value = redis::Value::Int(CHANGED);
            }
        }

        let is_unresolved = |&index: &usize| match replies[index].as_ref().map(|reply| &reply.value)
        {
            Err(_) | Ok(redis::Value::Int(CHANGED)) => false,
            Ok(redis::Value::Int(OTHER_VERSIONS)) => true,
            Ok(_) => guesses[index] != tokens[index],
        };
        let unresolved: Vec<_> = (0..claims.len()).filter(is_unresolved).collect();
        let requests = unresolved
            .iter()
            .map(|&index| self.lease_request(&claims[index], &tokens[index], "replace"));
        for (&index, reply) in unresolved.iter().zip(self.send(requests, deadline).await) {
            replies[index] = reply;
        }

        let answers = replies.into_iter().zip(&tokens).map(|(reply, tokens)| {
            let reply = reply?;
            let history = reply.history;
            let stamp = stamp(tokens, history, log_end.epoch);
            Ok(match reply.value {
                redis::Value::Int(GRANTED) => Claimed::Granted {
                    stamp,
                    history,
                    log_end,
                },
                redis::Value::Int(CHANGED) => Claimed::Changed,
                busy => {
                    let (failures, holder) = parse::<(i64, String)>(busy)?;
                    Claimed::Busy {
                        failures: failures.try_into().unwrap_or(u32::MAX),
                        holder: holder.parse().unwrap_or_default(),
                    }
                }
            })
        });
        answers.collect()
    }

    /// Renewals that stand side by side share a script, where one may span slots.
    pub async fn update_leases(
        &self,
        updates: &[LeaseUpdate],
        deadline: Deadline,
    ) -> Replies<bool> {
        let is_renewal = |update: &LeaseUpdate| matches!(update.action, LeaseAction::Renew { .. });
        let most = if self.may_span_slots.load(Relaxed) {
            RENEWALS_PER_SCRIPT
        } else {
            1
        };
        let runs = updates.chunk_by(|a, b| is_renewal(a) && is_renewal(b));
        let groups: Vec<_> = runs.flat_map(|run| run.chunks(most)).collect();
        let requests = groups.iter().map(|group| self.update_request(group));
        let answers = self.router.send(requests, deadline).await;

        let mut replies = Vec::with_capacity(updates.len());
        for (group, answer) in groups.iter().zip(answers) {
            let held = answer.and_then(|answer| parse::<Vec<bool>>(answer.value));
            let reply = |index: usize| match &held {
                Ok(held) => held
                    .get(index)
                    .copied()
                    .ok_or_else(|| Fault::unexpected_reply().into()),
                Err(fault) => Err(fault.clone().into()),
            };
            replies.extend((0..group.len()).map(reply));
        }
        replies
    }

    /// For some renewals, or one update of another kind.
    fn update_request(&self, updates: &[LeaseUpdate]) -> Request {
        let LeaseUpdate {
            address,
            token,
            action,
        } = &updates[0];
        let name = match action {
            LeaseAction::Renew { .. } => return self.renew_request(updates),
            LeaseAction::Store { .. } => "store",
            LeaseAction::Remove => "remove",
            LeaseAction::Fail => "fail",
            LeaseAction::Release => "release",
        };
        let mut request = self.entry_script(&scripts::END_LEASE, &address.id);
        request.arg((token, millis(LEASE_LIFE), name));
        if let LeaseAction::Store {
            entry,
            expires_after,
        } = action
        {
            let sizes = &self.router.context.sizes;
            sizes.learn(sizes.hint(&address.function), 1, entry.len());
            let trailer = self.trailer(self.keys.entry(&address.id).slot);
            request.arg(millis(*expires_after)).arg(entry).arg(trailer);
        }
        request.with_priority(Priority::Finishing)
    }

    fn renew_request(&self, updates: &[LeaseUpdate]) -> Request {
        let keys: Vec<_> = updates
            .iter()
            .map(|update| self.keys.lease(&update.address.id))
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

    pub async fn delete(&self, ids: &[String], deadline: Deadline) -> Replies<()> {
        let groups = ids.chunks(if self.router.is_cluster() {
            1
        } else {
            MAX_TARGETS
        });
        let requests = groups.clone().map(|ids| {
            let mut request = Request::new(self.keys.entry(&ids[0]).slot, redis::cmd("DEL"));
            for id in ids {
                request.arg(self.keys.entry(id)).arg(self.keys.lease(id));
            }
            request
        });
        let answers = self.router.send(requests, deadline).await;
        let replies = answers.into_iter().map(|answer| Ok(answer.map(drop)?));
        let each = groups
            .zip(replies)
            .flat_map(|(ids, reply)| iter::repeat_n(reply, ids.len()));
        each.collect()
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
            .arg(Claim::HEAD)
            .arg(self.trailer_len());
        request
            .arg(millis(claim.lock))
            .arg(claim.max_failures)
            .arg(millis(LEASE_LIFE));
        request.with_priority(Priority::Starting)
    }

    fn entry_script(&self, script: &'static Script, id: &str) -> Request {
        Request::script(script, &[self.keys.entry(id), self.keys.lease(id)])
    }
}
