//! Guarantees 1 and 3: what a call may be given.

use super::{HEALTHY_LAG, Rule, Run, Verdict};
use crate::{
    history::{Call, Failure, Invalidation, Load, Value},
    plan::{TIME_BUDGET, Tiers, Weather},
};

impl Run<'_> {
    pub fn answers(&self, call: &Call) -> Verdict {
        match &call.answers {
            None => Ok(()),
            Some(Ok(answers)) => (call.keys.iter().zip(answers))
                .try_for_each(|(&key, &answer)| self.answer(call, key, answer)),
            Some(Err(Failure(load))) => {
                let load = &self.history.loads[*load];
                let is_shared = load.node == call.node && load.function == call.function;
                if is_shared && load.ended > call.began {
                    return Ok(());
                }
                Rule::Provenance.broken(format!("{call:?} got the error of {load:?}"))
            }
        }
    }

    /// A `None` does not say which load it came from, so any that passes will do.
    fn answer(&self, call: &Call, key: u8, answer: Option<Value>) -> Verdict {
        let mut verdict = None;
        for load in &self.history.loads {
            if load.function == call.function
                && load.ended < call.ended
                && load.answer(key) == Some(answer)
            {
                let checked = (self.invalidation_wins(call, load, key))
                    .and_then(|()| self.bounded_age(call, load, answer))
                    .and_then(|()| self.not_replaced(call, load, key));
                match checked {
                    Ok(()) => return Ok(()),
                    broken => verdict = Some(broken),
                }
            }
        }
        verdict
            .unwrap_or_else(|| Rule::Provenance.broken(format!("no load gave {call:?} its {key}")))
    }

    fn bounded_age(&self, call: &Call, load: &Load, answer: Option<Value>) -> Verdict {
        let options = &self.plan.functions[call.function];
        // A load's own callers get its value once it is stored, however short its life.
        let storing = if load.node == call.node {
            TIME_BUDGET
        } else {
            0
        };
        // A batch gathers some values, and then waits for the others.
        let served = if options.batch.is_some() {
            call.began
        } else {
            call.ended
        };
        if served.ms <= load.ended.ms + options.spans(answer).1.max(storing) + 1 {
            return Ok(());
        }
        Rule::BoundedAge.broken(format!("{call:?} got a value of {load:?}"))
    }

    /// A successful load replaces the old entry, or removes it.
    fn not_replaced(&self, call: &Call, old: &Load, key: u8) -> Verdict {
        // An audit stores nothing, and a store can miss L2 in a storm.
        if self.plan.functions[call.function].audit > 0.0 || self.plan.weather == Weather::Stormy {
            return Ok(());
        }
        let was_invalidated = |loader: &Call| {
            self.history.invalidations.iter().any(|invalidation| {
                invalidation.began < call.began
                    && loader.began.ms <= invalidation.last_sent() + HEALTHY_LAG
                    && self.may_reach(invalidation.scope, call.function, key, call.began)
            })
        };
        let newer = self.loads_of(call.function).find(|new| {
            let its_call = self.call_of(new).expect("it is no write");
            new.node == call.node
                && old.ended.ms + HEALTHY_LAG < its_call.began.ms
                && new.ended.ms + HEALTHY_LAG < call.began.ms
                && new.answer(key).is_some()
                && its_call.answers.is_some()
                && !self.is_reentrant(its_call, key)
                && !was_invalidated(its_call)
        });
        newer.map_or(Ok(()), |new| {
            Rule::BoundedAge.broken(format!("{call:?} got a value of {old:?} after {new:?}"))
        })
    }

    fn invalidation_wins(&self, call: &Call, load: &Load, key: u8) -> Verdict {
        let ignored = self.history.invalidations.iter().find(|invalidation| {
            invalidation.scope.covers(call.function, key)
                && load.began < invalidation.cutoff
                && invalidation.cutoff < call.began
                && self.binds(invalidation, call, load, key)
        });
        ignored.map_or(Ok(()), |invalidation| {
            let evidence = format!("{call:?} got a value of {load:?} after {invalidation:?}");
            Rule::InvalidationWins.broken(evidence)
        })
    }

    /// Whether the call's node had to know of the invalidation.
    fn binds(&self, invalidation: &Invalidation, call: &Call, load: &Load, key: u8) -> bool {
        let (history, acknowledged) = (self.history, invalidation.acknowledged);
        if invalidation.node == call.node {
            return invalidation.in_force < call.began;
        }
        let options = &self.plan.functions[call.function];
        let may_keep = options.tiers != Tiers::L2 || options.refreshes();
        let may_have_the_value = |earlier: &Call| {
            (earlier.node, earlier.function) == (call.node, call.function)
                && earlier.keys.contains(&key)
                && earlier.began < acknowledged
                && (may_keep || call.began < earlier.ended)
        };
        let has_only_l2_to_go_by = acknowledged < call.began
            && (load.node != call.node || !may_keep)
            && !history.calls.iter().any(may_have_the_value);
        let outer_call = call
            .within
            .and_then(|outer| self.call_of(&history.loads[outer]));
        let precedes_outer_load = outer_call.is_some_and(|outer| acknowledged < outer.began);
        let is_healthy = self.plan.weather != Weather::Stormy || history.recovered < call.began;
        let heard_by = if is_healthy {
            acknowledged.ms + HEALTHY_LAG
        } else {
            let loaded_here = if load.node == call.node {
                load.ended.ms
            } else {
                0
            };
            acknowledged.ms.max(loaded_here) + options.max_lag.unwrap_or(self.plan.max_lag)
        };
        // While the origin fails too, a value stands in unless its invalidation was heard.
        let may_stand_in = !is_healthy
            && options.stale_if_error > 0
            && self.loads_of(call.function).any(|other| {
                other.node == call.node
                    && other.keys.contains(&key)
                    && other.ended < call.ended
                    && other.answer(key).is_none()
            });
        has_only_l2_to_go_by || !may_stand_in && (precedes_outer_load || heard_by < call.began.ms)
    }
}
