//! Guarantee 2 and `max_loads`: when a load may start, and when a call may wait.

use cache_core::l2::LEASE_LIFE;

use super::{HEALTHY_LAG, Rule, Run, Verdict};
use crate::{
    history::{Call, Load, Moment, Scope},
    plan::{TIME_BUDGET, Tiers, Weather},
};

/// How long a lease remembers a failed load.
const FAILURE_MEMORY: u64 = LEASE_LIFE.as_millis() as u64 + HEALTHY_LAG;
/// A release that overtook its claim is sent again within this time.
const LOST_RELEASE: u64 = 500 + 2 * HEALTHY_LAG;
const DEAD_HOLDER: u64 = 3000;

impl Run<'_> {
    pub fn one_load_per_key(&self, second: &Load) -> Verdict {
        let options = &self.plan.functions[second.function];
        let is_stormy = self.plan.weather == Weather::Stormy;
        // An audit loads on purpose. A caller who can't reach L2 does not wait for a refresh.
        if second.call.is_none() || options.audit > 0.0 || is_stormy && options.refreshes() {
            return Ok(());
        }
        let in_l2 = matches!(self.plan.weather, Weather::Calm { .. }) && options.tiers != Tiers::L1;
        // The short `max_lag` that some functions have can pass between two heartbeats.
        let l1_limit = options.capacity.or(options.l1_ttl).or(options.max_lag);
        let in_l1 = options.tiers != Tiers::L2 && l1_limit.is_none();
        let is_kept = (in_l2 || in_l1) && !is_stormy && !options.early_refresh;

        for first in self
            .loads_of(second.function)
            .take_while(|first| first.began < second.began)
        {
            for &key in second.keys.iter().filter(|key| first.keys.contains(key)) {
                let is_running = second.began < self.end_of(first);
                let is_fresh = first.answer(key).is_some_and(|answer| {
                    is_kept
                        && second.began.ms + HEALTHY_LAG < first.ended.ms + options.spans(answer).0
                });
                if (in_l2 || first.node == second.node)
                    && (is_running || is_fresh)
                    && !self.is_excused(first, second, key)
                {
                    return Rule::OneLoadPerKey.broken(format!("{second:?} repeats {first:?}"));
                }
            }
        }
        Ok(())
    }

    /// Whether anything happened that lets `second` load the key again.
    fn is_excused(&self, first: &Load, second: &Load, key: u8) -> bool {
        let (history, function) = (self.history, second.function);
        let options = &self.plan.functions[function];
        let is_stormy = self.plan.weather == Weather::Stormy;
        let calls = [first, second].map(|load| self.call_of(load).expect("it is no write"));
        let (since, until) = (calls[0].began.min(calls[1].began).ms, second.began);

        let was_invalidated = history.invalidations.iter().any(|invalidation| {
            let heard = invalidation.last_sent() + HEALTHY_LAG;
            invalidation.began < until
                && (is_stormy || since <= heard)
                && self.may_reach(invalidation.scope, function, key, until)
        });
        // An audit that finds another value invalidates the key.
        let was_audited = (0..function).any(|inner| {
            self.plan.functions[inner].audit > 0.0
                && self.may_reach(Scope::Function(inner), function, key, until)
        });
        let was_gap = history.first_gap.is_some_and(|gap| gap < until);
        let first_was_not_stored = first.ended < until
            && (history.nodes[first.node].crashed < until
                || calls[0].ended < until && calls[0].answers.is_none());

        // Of loads that overlap, the first to finish stores.
        let was_overtaken = self.loads_of(function).any(|third| {
            (third.node == first.node || options.tiers != Tiers::L1 && !is_stormy)
                && third.answer(key).is_some()
                && (calls[0].began..first.ended.min(until)).contains(&third.ended)
                && third.ended.ms + options.spans(third.answer(key).flatten()).0
                    <= until.ms + TIME_BUDGET
        });

        let mut of_key = self
            .loads_of(function)
            .filter(|load| load.keys.contains(&key));
        let was_trouble = of_key.any(|load| {
            let stored_nothing = load
                .answer(key)
                .is_some_and(|answer| options.spans(answer).1 == 0);
            let call = self.call_of(load).expect("it is no write");
            // A batch may have held the key through an earlier load. A lease precedes its load.
            let held_since = match options.batch {
                Some(_) => call.began.ms,
                None => load.began.ms.saturating_sub(HEALTHY_LAG),
            };
            let is_overdue = held_since + options.takeover_after <= load.ended.min(until).ms;
            let is_recent = since <= load.ended.ms + FAILURE_MEMORY;
            is_recent && (is_overdue || (load.has_failed() || stored_nothing) && load.ended < until)
        });
        let may_not_wait = calls.iter().any(|call| {
            let is_batch = |outer: &Load| self.plan.functions[outer.function].batch.is_some();
            let may_be_behind_the_log = is_stormy && call.within.is_some();
            may_be_behind_the_log || self.is_reentrant(call, key) || self.around(call).any(is_batch)
        });
        was_invalidated
            || was_audited
            || was_gap
            || first_was_not_stored
            || was_overtaken
            || was_trouble
            || may_not_wait
    }

    pub fn max_loads(&self, last: &Load) -> Verdict {
        let options = &self.plan.functions[last.function];
        let Some(most) = options.max_loads else {
            return Ok(());
        };
        let running = self.loads_of(last.function).filter(|load| {
            // The permit was taken before the lease.
            let permit_ends = (load.began.ms + options.takeover_after).saturating_sub(TIME_BUDGET);
            load.node == last.node
                && (load.began..load.ended).contains(&last.began)
                && last.began.ms < permit_ends
                && !self.is_for_a_nested_call(load)
        });
        let running: Vec<_> = running.collect();
        if running.len() <= most {
            return Ok(());
        }
        Rule::MaxLoads.broken(format!("these ran at once: {running:?}"))
    }

    /// Whether a nested call made the load, or may have waited for it in the queue.
    fn is_for_a_nested_call(&self, load: &Load) -> bool {
        let own = self.call_of(load).expect("it is no write");
        self.history.calls.iter().any(|call| {
            call.within.is_some()
                && (call.node, call.function) == (load.node, load.function)
                && call.keys.iter().any(|key| own.keys.contains(key))
                && call.began < load.began
                && own.began < call.ended
        })
    }

    /// A call waits only while a load that it may need is running.
    pub fn progress(&self, call: &Call) -> Verdict {
        let options = &self.plan.functions[call.function];
        let has_crash =
            self.history.nodes.iter().any(|life| {
                life.crashed < call.ended && call.began.ms < life.crashed.ms + DEAD_HOLDER
            });
        let longest = match self.plan.weather {
            Weather::Alone => 1,
            Weather::Calm { .. } if has_crash => DEAD_HOLDER,
            Weather::Calm { .. } => LOST_RELEASE,
            // Any number of releases can be lost in a row.
            Weather::Stormy => return Ok(()),
        };
        let shares_a_queue = options.max_loads.is_some() || options.batch.is_some();
        let left = call.ended.min(self.history.nodes[call.node].crashed);
        let needed = self
            .loads_of(call.function)
            .filter(|load| load.began < left && (shares_a_queue || load.keys == call.keys));
        let busy = needed.map(|load| (load.began.ms, self.end_of(load).ms));
        let mut idle_since = call.began.ms;
        for (began, ended) in busy.chain([(left.ms, 0)]) {
            if left < Moment::NEVER && idle_since + longest < began {
                let evidence = format!("{call:?} waited for nothing from {idle_since} to {began}");
                return Rule::Progress.broken(evidence);
            }
            idle_since = idle_since.max(ended);
        }
        Ok(())
    }
}
