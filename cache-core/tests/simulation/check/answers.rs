//! Guarantees 1 and 3: what a call may be given.

use super::{
    HEALTHY_LAG, Rule, Run, Verdict,
    invalidations::Binding,
    sources::{Source, givers},
};
use crate::{
    history::{Call, Failure, Load, Value},
    plan::{TIME_BUDGET, Tiers},
};

/// Passes if any of the ways in which an answer may have come about does.
fn any(mut verdicts: impl Iterator<Item = Verdict>, call: &Call) -> Verdict {
    let Some(first) = verdicts.next() else {
        return Rule::Provenance.broken(format!("no load gave {call:?} its answer"));
    };
    first.or_else(|broken| verdicts.find(Result::is_ok).unwrap_or(Err(broken)))
}

impl Run<'_> {
    pub fn answers(&self, call: &Call) -> Verdict {
        match &call.answers {
            None | Some(Err(Failure::Timeout)) => Ok(()),
            Some(Ok(answers)) => (call.keys.iter().zip(answers)).try_for_each(|(&key, &answer)| {
                let check = |load| {
                    self.invalidation_wins(call, load, key)?;
                    self.bounded_age(call, load, answer)?;
                    self.is_written_rightly(call, load)?;
                    self.not_replaced(call, load, key)?;
                    self.is_shared_rightly(call, load)
                };
                any(givers(self.history, call, key, answer).map(check), call)
            }),
            Some(Err(Failure::Load(load))) => self.error(call, &self.history.loads[*load]),
        }
    }

    /// An error may say what a row was like, so an invalidation ends it as it does a value.
    fn error(&self, call: &Call, load: &Load) -> Verdict {
        let lasts = self.options(call.function).error_ttl;
        let is_current = match lasts {
            Some(ttl) => call.began.ms < load.ended.ms + ttl,
            None => call.began < load.ended,
        };
        if (load.node, load.function) != (call.node, call.function) || !is_current {
            let rule = lasts.map_or(Rule::Provenance, |_| Rule::ErrorTtl);
            return rule.broken(format!("{call:?} got the error of {load:?}"));
        }
        self.is_shared_rightly(call, load)?;
        if !load.keys.iter().all(|key| call.keys.contains(key)) {
            return Rule::Window.broken(format!("{call:?} failed for another's key in {load:?}"));
        }
        any(
            (load.keys.iter()).map(|&key| self.invalidation_wins(call, load, key)),
            call,
        )
    }

    fn bounded_age(&self, call: &Call, load: &Load, answer: Option<Value>) -> Verdict {
        let options = self.options(call.function);
        // A load's own callers get its value once it is stored, however short its life.
        let storing = if load.node == call.node {
            self.longest_store(load)
        } else {
            0
        };
        // A batch gathers some values, and then waits for the others.
        let served = if options.batch.is_some() {
            call.began
        } else {
            call.ended
        };
        if served.ms > load.ended.ms + options.spans(answer).1.max(storing) + 1 {
            return Rule::BoundedAge.broken(format!("{call:?} got a value of {load:?}"));
        }
        let cap = self.limits[load.id].latest_cap;
        if served.ms > cap.max(load.ended.ms + storing) + 1 {
            let evidence = format!("{call:?} got a value of {load:?}, capped at {cap} ms");
            return Rule::InheritedCap.broken(evidence);
        }
        Ok(())
    }

    /// A successful load replaces the old entry, or removes it.
    fn not_replaced(&self, call: &Call, old: &Load, key: u16) -> Verdict {
        let options = self.options(call.function);
        // A store can miss L2 in a storm, and each spelling has an entry of its own there.
        if self.plan.is_stormy() || options.has_spellings && options.tiers != Tiers::L1 {
            return Ok(());
        }
        let newer = self.loads_of(call.function).find(|new| {
            let its_call = self.call_of(new);
            new.node == call.node
                && old.ended.ms + HEALTHY_LAG < self.asked_at(new).ms
                && new.ended.ms + HEALTHY_LAG < call.began.ms
                && new.answer(key).is_some()
                && self.was_offered(new)
                && !self.lost_its_lease(new, key)
                && self.is_ordinary(its_call, key)
                && !self.may_be_dropped(call.function, key, self.asked_at(new).ms, call.began.ms)
        });
        newer.map_or(Ok(()), |new| {
            Rule::BoundedAge.broken(format!("{call:?} got a value of {old:?} after {new:?}"))
        })
    }

    fn invalidation_wins(&self, call: &Call, load: &Load, key: u16) -> Verdict {
        for source in self.sources.of(load, key) {
            let ignored = self.bindings.iter().find(|binding| {
                binding.names.meets(source.name)
                    && (source.read..call.began).contains(&binding.invalidation.cutoff)
                    && source.read != binding.invalidation.cutoff
                    && self.binds(binding, call, load, key, source)
            });
            if let Some(Binding { invalidation, .. }) = ignored {
                return Rule::InvalidationWins.broken(format!(
                    "{call:?} got an answer of {load:?}, built from {source:?}, after {invalidation:?}"
                ));
            }
        }
        Ok(())
    }

    /// Whether the call's node had to know of the invalidation.
    fn binds(&self, binding: &Binding, call: &Call, load: &Load, key: u16, source: Source) -> bool {
        let (history, options) = (self.history, self.options(call.function));
        if binding.invalidation.node == call.node {
            return binding.invalidation.in_force < call.began;
        }
        if !binding.was_sent_before(call.began) {
            return false;
        }
        if call
            .consistent
            .is_some_and(|polled| binding.was_sent_before(polled))
        {
            return true;
        }
        let is_healthy = !self.plan.is_stormy() || history.recovered < call.began;
        if is_healthy && binding.due + HEALTHY_LAG < call.began.ms {
            return true;
        }
        let is_from_here = load.node == call.node;
        if !load.has_failed() && self.has_only_l2_to_go_by(binding, call, load, key) {
            return true;
        }

        // From here on, it is a matter of how far behind the log the node may be.
        let is_stormy = self.plan.is_stormy();
        let may_stand_in = is_stormy && options.stale_if_error > 0 && self.met_trouble(call, key);
        let may_lag = source.may_lag || is_stormy && self.is_vouched_for(call);
        let precedes_outer_load = call.within.is_some_and(|outer| {
            let outer = &history.loads[outer];
            outer.call.is_some()
                // A node that can't hear the log treats an inner call like any other.
                && call.ended < history.nodes[call.node].first_fault
                && history.first_gap.is_none_or(|gap| call.ended < gap)
                && call.ended < outer.ended
                && binding.was_sent_before(self.call_of(outer).began)
        });
        let known_good = binding
            .due
            .max(if is_from_here { load.ended.ms } else { 0 });
        let lasts = match load.has_failed() {
            true => options.error_ttl.unwrap_or(0),
            false => 0,
        };
        let max_lag = options.max_lag.unwrap_or(self.plan.max_lag).max(lasts);
        !may_stand_in && (precedes_outer_load && !may_lag || known_good + max_lag < call.began.ms)
    }

    /// Whether the value can't have come from L1, or from a flight that L2 did not fence.
    fn has_only_l2_to_go_by(&self, binding: &Binding, call: &Call, load: &Load, key: u16) -> bool {
        let is_from_here = load.node == call.node;
        let had_asked = |earlier: &Call| {
            (earlier.node, earlier.function) == (call.node, call.function)
                && earlier.keys.contains(&key)
                && !binding.was_sent_before(earlier.began)
        };
        match self.options(call.function).tiers {
            Tiers::L1 => false,
            Tiers::L2 => {
                let was_in_flight =
                    is_from_here && call.began.ms <= load.ended.ms + self.longest_store(load);
                !(was_in_flight && self.plan.is_stormy())
            }
            Tiers::Both => {
                !is_from_here
                    && !self.is_vouched_for(call)
                    && !self.history.calls.iter().any(had_asked)
            }
        }
    }

    /// On a Cluster, the log as far as it is heard may vouch for what the call reads from L2.
    fn is_vouched_for(&self, call: &Call) -> bool {
        self.plan.is_sharded && self.options(call.function).tiers == Tiers::Both
    }

    /// Whether a load of the key has failed here, or the call has waited too long for one.
    pub fn met_trouble(&self, call: &Call, key: u16) -> bool {
        let options = self.options(call.function);
        let patience = options.soft_timeout.or(options.timeout);
        let is_late = |other: &Call| {
            (other.node, other.function) == (call.node, call.function)
                && other.keys.contains(&key)
                // A call that returns early leaves a refresh, which may be stuck in L2.
                && call.began.ms <= other.ended.ms + TIME_BUDGET
                && patience.is_some_and(|wait| other.began.ms + wait <= call.ended.ms)
        };
        self.history.calls.iter().any(is_late)
            || self.loads_of(call.function).any(|other| {
                let is_slow = options.soft_timeout.is_some() && call.began < other.ended;
                other.node == call.node
                    && other.keys.contains(&key)
                    && other.began < call.ended
                    && (is_slow || other.ended < call.ended && other.answer(key).is_none())
            })
    }
}
