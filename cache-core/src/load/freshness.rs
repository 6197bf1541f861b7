//! What to do with a value that one of the tiers has. Both tiers ask here.

use super::{backoff::Attempt, cache::AnyCache};
use crate::{base::clock::Time, config::Life, stats::Outcome};

/// Work to do behind a call that was served.
pub(crate) enum Job {
    Refresh(Attempt),
    Audit,
}

pub(crate) enum Freshness {
    Fresh(Option<Job>),
    Stale(Option<Job>),
    /// It can't be served, unless a load fails. While loads keep failing, one caller at a time
    /// holds the attempt.
    Load(Option<Attempt>),
}

impl Freshness {
    pub fn of(cache: &AnyCache, hash: u64, life: &Life, now: Time) -> Self {
        let (options, random) = (&cache.config.options, &cache.random);
        let attempt = || cache.backoff.attempt(hash, now, options.stuck_at(now));
        let audit =
            || (options.audit > 0.0 && random.fraction() < options.audit).then_some(Job::Audit);

        if now < life.fresh_until {
            let refresh = options
                .refreshes_early(life, now, random)
                .then(attempt)
                .flatten();
            Self::Fresh(refresh.map(Job::Refresh).or_else(audit))
        } else if life.lasts(options.stale, now) {
            Self::Stale(attempt().map(Job::Refresh).or_else(audit))
        } else {
            Self::of_stand_in(cache, hash, life, now)
        }
    }

    /// For a value that is too old to be served, or may have missed an invalidation. It is served
    /// only in the pauses between failing loads.
    pub fn of_stand_in(cache: &AnyCache, hash: u64, life: &Life, now: Time) -> Self {
        let options = &cache.config.options;
        if !options.may_stand_in(life, now) || !cache.backoff.is_failing(hash, now) {
            return Self::Load(None);
        }
        let attempt = cache.backoff.attempt(hash, now, options.stuck_at(now));
        attempt.map_or(Self::Stale(None), |attempt| Self::Load(Some(attempt)))
    }

    /// How the call counts and what is left to do, if the value is served.
    /// `fresh` is what a fresh value counts as.
    pub fn served(self, fresh: Outcome) -> Result<(Outcome, Option<Job>), Option<Attempt>> {
        match self {
            Self::Fresh(job) => Ok((fresh, job)),
            Self::Stale(job) => Ok((Outcome::StaleHit, job)),
            Self::Load(attempt) => Err(attempt),
        }
    }
}
