//! Asks for leases. The logic is in `claim.lua`.

use cache_core::l2::{Claim, ClaimReply, LEASE_LIFE, MAX_TARGETS, Replies};
use redis::Value;

use crate::{
    namespace::{Namespace, Reply},
    net::{Deadline, Fault, Priority, Request, parse},
    read::TRAILER,
    scripts::{self, millis},
    stamp::{self, Tokens},
    versions::{MISSING, VersionSet, digest, new_token, own_versions},
};

/// How the script is to take the versions that it is given.
#[derive(Clone, Copy)]
enum Mode {
    /// There are none. It grants nothing, and only says whether the claimant must go on waiting.
    Poll,
    /// They may be wrong, so they replace no lease: of several cold instances, all but one guess wrong.
    Guess,
    Current,
}

/// What the script returns.
#[derive(Clone, Copy, PartialEq)]
enum ScriptReply {
    Granted,
    Changed,
    /// It takes the current versions to decide.
    Undecided,
    Busy {
        failures: u32,
        holder: u64,
    },
}

/// An outcome, and the digest of the lineage of the entry's server.
type Decision = Result<(ScriptReply, u64), Fault>;

pub async fn claim(
    namespace: &Namespace,
    claims: &[Claim<'_>],
    deadline: Deadline,
) -> Replies<ClaimReply> {
    let mut replies = vec![None; claims.len()];
    if claims.iter().all(|claim| claim.is_poll && !claim.seize) {
        let polls = claims
            .iter()
            .map(|claim| request(namespace, claim, &[], Mode::Poll));
        for (reply, polled) in replies
            .iter_mut()
            .zip(namespace.send(polls, deadline).await)
        {
            *reply = match decision(polled) {
                Ok((ScriptReply::Busy { failures, holder }, _)) => {
                    Some(Ok(ClaimReply::Busy { failures, holder }))
                }
                Ok((ScriptReply::Changed, _)) => Some(Ok(ClaimReply::Changed)),
                Ok(_) => None,
                Err(fault) => Some(Err(fault.into())),
            };
        }
    }
    let mut open = Vec::with_capacity(claims.len());
    for (claim, reply) in claims.iter().zip(&replies) {
        if reply.is_none() {
            open.push(claim);
        }
    }
    if !open.is_empty() {
        let answers = claim_under_versions(namespace, &open, deadline).await;
        let places = replies.iter_mut().filter(|reply| reply.is_none());
        for (place, answer) in places.zip(answers) {
            *place = Some(answer);
        }
    }
    replies.into_iter().flatten().collect()
}

/// A lease and its versions may be on different shards, so no script sees both. To save a round
/// trip, the lease is asked for under a guess at the versions while they are being created.
async fn claim_under_versions(
    namespace: &Namespace,
    claims: &[&Claim<'_>],
    deadline: Deadline,
) -> Replies<ClaimReply> {
    let versions: VersionSet<'_> = claims
        .iter()
        .flat_map(|claim| own_versions(claim.address))
        .collect();
    let listed: Vec<_> = versions.iter().collect();
    let proposed: Vec<_> = listed.iter().map(|_| new_token()).collect();
    let life = claims
        .iter()
        .map(|claim| claim.keep_versions)
        .max()
        .unwrap_or_default();

    let mut requests = Vec::with_capacity(claims.len() + 1);
    for (versions, tokens) in listed.chunks(MAX_TARGETS).zip(proposed.chunks(MAX_TARGETS)) {
        let creation = stamp::request(namespace, versions, tokens, life);
        requests.push(creation.with_priority(Priority::Starting));
    }
    let creations = requests.len();
    let mut guesses = Vec::with_capacity(claims.len());
    for claim in claims {
        let guess = guess(
            namespace,
            claim,
            versions.pick(own_versions(claim.address), &proposed),
        );
        requests.push(request(namespace, claim, &guess, Mode::Guess));
        guesses.push(guess);
    }
    let mut replies = namespace.send(requests.into_iter(), deadline).await;
    let current = match Tokens::parse(replies.drain(..creations), listed.len()) {
        Ok(current) => current,
        Err(fault) => return vec![Err(fault.into()); claims.len()],
    };
    for (&version, &token) in listed.iter().zip(&current.tokens) {
        namespace.recent_tokens.set(version, token);
    }

    let tokens_of = |claim: &Claim<'_>| versions.pick(own_versions(claim.address), &current.tokens);
    let tokens: Vec<_> = claims.iter().map(|claim| tokens_of(claim)).collect();
    let mut decisions: Vec<_> = replies.into_iter().map(decision).collect();
    let mut undecided = Vec::new();
    for (index, decision) in decisions.iter_mut().enumerate() {
        let Ok((outcome, _)) = decision else { continue };
        if guesses[index] != tokens[index] {
            *outcome = after_wrong_guess(claims[index], *outcome);
        }
        if *outcome == ScriptReply::Undecided {
            undecided.push(index);
        }
    }
    let again = undecided
        .iter()
        .map(|&index| request(namespace, claims[index], &tokens[index], Mode::Current));
    for (&index, reply) in undecided.iter().zip(namespace.send(again, deadline).await) {
        decisions[index] = decision(reply);
    }

    let answers = decisions
        .into_iter()
        .zip(&tokens)
        .map(|(decision, tokens)| match decision? {
            (ScriptReply::Granted, lineage) => Ok(ClaimReply::Granted {
                stamp: current.lineage.stamp(tokens),
                lineage,
                log_end: current.log_end,
            }),
            (ScriptReply::Changed, _) => Ok(ClaimReply::Changed),
            (ScriptReply::Busy { failures, holder }, _) => {
                Ok(ClaimReply::Busy { failures, holder })
            }
            (ScriptReply::Undecided, _) => Err(Fault::unexpected_reply().into()),
        });
    answers.collect()
}

/// The tokens that the read saw, or else those that were met lately. `tokens` has those that a
/// missing version is about to get.
fn guess(namespace: &Namespace, claim: &Claim<'_>, mut tokens: Vec<u64>) -> Vec<u64> {
    for (index, version) in own_versions(claim.address).enumerate() {
        let known = match claim.seen.versions.get(index) {
            Some(&seen) => seen,
            None => namespace.recent_tokens.get(version).unwrap_or(MISSING),
        };
        if known != MISSING {
            tokens[index] = known;
        }
    }
    tokens
}

/// A Cluster reads an entry and its versions at different moments:
/// 1. The read finds a version missing.
/// 2. Another instance creates it, loads and stores.
/// 3. The read finds that entry, and takes it for invalid.
///
/// So an entry that was seen under other versions than the current ones is read again.
fn after_wrong_guess(claim: &Claim<'_>, outcome: ScriptReply) -> ScriptReply {
    let was_misjudged =
        !claim.seize && !claim.seen.versions.is_empty() && !claim.seen.entry.is_empty();
    if was_misjudged || outcome == ScriptReply::Changed {
        ScriptReply::Changed
    } else {
        ScriptReply::Undecided
    }
}

fn request(namespace: &Namespace, claim: &Claim<'_>, tokens: &[u64], mode: Mode) -> Request {
    let mode = match mode {
        _ if claim.seize => "seize",
        Mode::Poll => "poll",
        Mode::Guess => "guess",
        Mode::Current => "current",
    };
    let seen = &claim.seen.entry;
    let head = seen.get(..Claim::HEAD).unwrap_or(seen);
    let keys = namespace.keys.entry_and_lease(&claim.address.id);
    let mut request = Request::script(&scripts::CLAIM, &keys);
    request.arg(mode).arg(claim.token).arg(digest(tokens));
    request.arg(head).arg(Claim::HEAD).arg(TRAILER);
    request
        .arg(millis(claim.lock))
        .arg(claim.max_failures)
        .arg(millis(LEASE_LIFE));
    request.with_priority(Priority::Starting)
}

fn decision(reply: Result<Reply, Fault>) -> Decision {
    let reply = reply?;
    let outcome = match reply.value {
        Value::Int(-1) => ScriptReply::Granted,
        Value::Int(-2) => ScriptReply::Changed,
        Value::Int(-3) => ScriptReply::Undecided,
        busy => {
            let (failures, holder) = parse::<(i64, String)>(busy)?;
            ScriptReply::Busy {
                failures: failures.try_into().unwrap_or(u32::MAX),
                holder: holder.parse().unwrap_or_default(),
            }
        }
    };
    Ok((outcome, reply.lineage.digest()))
}
