//! Guarantee 2 and `max_loads`: when a load may start, and when a call may wait.

use cache_core::l2::LEASE_LIFE;

use super::{HEALTHY_LAG, Rule, Run, Verdict, invalidations::may_be_audit};
use crate::{
    history::{Call, Load, Moment, Way},
    plan::{TIME_BUDGET, Tiers, Weather},
};

/// How long a lease remembers a failed load.
const FAILURE_MEMORY: u64 = LEASE_LIFE.as_millis() as u64 + HEALTHY_LAG;
/// A release that overtook its claim is sent again within this time.
const LOST_RELEASE: u64 = 500 + 2 * HEALTHY_LAG;
const DEAD_HOLDER: u64 = 3000;
const MOST_LOADS_IN_A_CALL: usize = 4;

impl Run<'_> {
    pub fn one_load_per_key(&self, second: &Load) -> Verdict {
        let (options, is_stormy) = (self.options(second.function), self.plan.is_stormy());
        // An audit loads on purpose.
        if self.may_be_audit(second) {
            return Ok(());
        }
        for first in self
            .loads_of(second.function)
            .take_while(|first| first.began < second.began)
        {
            let in_l2 = self.meet_in_l2(self.call_of(first), self.call_of(second));
            let is_in_l1 = options.l1_keeps() && first.node == second.node;
            let is_in_l2 = in_l2 && !self.may_miss_l2(first);
            let is_kept = (is_in_l2 || is_in_l1) && !is_stormy && !options.early_refresh;
            for &key in second.keys.iter().filter(|key| first.keys.contains(key)) {
                let is_running = second.began < self.end_of(first);
                let is_fresh = first.answer(key).is_some_and(|answer| {
                    is_kept
                        && second.began.ms + HEALTHY_LAG
                            < first.ended.ms + self.sure_spans(first, answer).0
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

    /// Whether both calls are sure to reach the same entry in L2.
    pub fn meet_in_l2(&self, one: &Call, other: &Call) -> bool {
        matches!(self.plan.weather, Weather::Calm { .. })
            && self.options(one.function).tiers != Tiers::L1
            && one.spelling == other.spelling
    }

    pub fn may_be_audit(&self, load: &Load) -> bool {
        may_be_audit(self.plan, self.call_of(load), load)
    }

    /// Whether the load's values went on to the tiers. A store ends with its caller, unless the
    /// function detaches.
    pub fn was_offered(&self, load: &Load) -> bool {
        let call = self.call_of(load);
        let was_cut_short = call.answers.is_none()
            && (load.ended..Moment::NEVER).contains(&call.ended)
            && !self.options(load.function).detach;
        let crashed = self.history.nodes[load.node].crashed;
        !was_cut_short && load.ended.ms + HEALTHY_LAG < crashed.ms && !self.may_be_audit(load)
    }

    /// Whether anything happened that lets `second` load the key again.
    fn is_excused(&self, first: &Load, second: &Load, key: u16) -> bool {
        let (function, options) = (second.function, self.options(second.function));
        let (asked, until) = (self.asked_at(first), second.began);
        let since = asked.min(self.asked_at(second)).ms;

        // Of loads that overlap, the first to finish stores.
        let was_overtaken = || {
            self.loads_of(function).any(|third| {
                let is_brief = |answer| {
                    third.ended.ms + self.sure_spans(third, answer).0 <= until.ms + TIME_BUDGET
                };
                // The second call may not find its value in L2, and L1 may lose it.
                let is_elsewhere = self.call_of(third).spelling != self.call_of(first).spelling
                    || !options.l1_keeps()
                        && !self.meet_in_l2(self.call_of(third), self.call_of(second));
                (third.node == first.node || options.tiers != Tiers::L1 && !self.plan.is_stormy())
                    && (asked..first.ended.min(until)).contains(&third.ended)
                    && third
                        .answer(key)
                        .is_some_and(|answer| is_brief(answer) || is_elsewhere)
            })
        };
        !self.is_ordinary(self.call_of(first), key)
            || !self.is_ordinary(self.call_of(second), key)
            || self.may_be_audit(first)
            || first.ended < until && !self.was_offered(first)
            || self.may_be_dropped(function, key, since, until.ms)
            || was_overtaken()
            || self.may_overtake(second, key)
            || self.lost_its_lease(first, key)
            || self.was_trouble(function, key, since, until)
    }

    /// A load here whose sources were invalidated may hold the lease, so the next ignores all locks.
    fn may_overtake(&self, next: &Load, key: u16) -> bool {
        self.loads_of(next.function).any(|load| {
            let (since, sources) = (self.asked_at(load).ms, self.sources.touched(load));
            load.node == next.node
                && load.keys.contains(&key)
                && load.began < next.began
                && self.asked_at(next).ms <= load.ended.ms + HEALTHY_LAG
                && self.may_be_invalidated(sources, since, next.began.ms)
        })
    }

    /// A refresh takes the key's lease, even if it fails.
    pub fn lost_its_lease(&self, load: &Load, key: u16) -> bool {
        self.history.calls.iter().any(|call| {
            (call.way, call.function) == (Way::Refresh, load.function)
                && call.keys.contains(&key)
                && call.began.ms <= load.ended.ms + HEALTHY_LAG
                && self.asked_at(load).ms <= call.ended.ms + FAILURE_MEMORY
        })
    }

    /// Whether a load of the key has lately failed, stored nothing or been taken over.
    pub fn was_trouble(&self, function: usize, key: u16, since: u64, until: Moment) -> bool {
        let options = self.options(function);
        let is_shared = |load: &&Load| {
            let call = self.call_of(load);
            load.keys.contains(&key) && call.way != Way::Refresh && !call.is_uncached
        };
        self.loads_of(function).filter(is_shared).any(|load| {
            let stored_nothing = load.answer(key).is_some_and(|answer| {
                self.sure_spans(load, answer).1 == 0 || self.may_miss_l2(load)
            });
            let timed_out = options.timeout.is_some() && load.was_dropped();
            // A batch may have held the key through an earlier load. A lease precedes its load.
            let held_since = match options.batch {
                Some(_) => self.asked_at(load).ms,
                None => load.began.ms.saturating_sub(HEALTHY_LAG),
            };
            let is_overdue = held_since + options.stuck_after() <= load.ended.min(until).ms;
            let has_failed = load.has_failed() || stored_nothing || timed_out;
            since <= load.ended.ms + FAILURE_MEMORY
                && (is_overdue || has_failed && load.ended < until)
        })
    }

    pub fn max_loads(&self, last: &Load) -> Verdict {
        let options = self.options(last.function);
        let Some(most) = options.max_loads else {
            return Ok(());
        };
        let running = self.loads_of(last.function).filter(|load| {
            // The permit was taken before the lease.
            let permit_ends = (load.began.ms + options.takeover_after).saturating_sub(TIME_BUDGET);
            load.node == last.node
                && (load.began..load.ended).contains(&last.began)
                && last.began.ms < permit_ends
                && !load.is_in_writer
                && !self.may_have_a_pass(load)
        });
        let running: Vec<_> = running.collect();
        if running.len() <= most {
            return Ok(());
        }
        Rule::MaxLoads.broken(format!("these ran at once: {running:?}"))
    }

    /// Whether a load of the same function made the load, or may have waited for it in the queue.
    /// The functions here are in no other circles.
    fn may_have_a_pass(&self, load: &Load) -> bool {
        let own = self.call_of(load);
        let is_wanted = |key| own.keys.contains(key) || load.keys.contains(key);
        self.history.calls.iter().any(|call| {
            (call.within).is_some_and(|outer| self.history.loads[outer].function == load.function)
                && (call.node, call.function) == (load.node, load.function)
                && call.keys.iter().any(is_wanted)
                && call.began < load.began
                && own.began < call.ended
        })
    }

    /// However often its key is invalidated, a call sits through no more than a few loads of it.
    pub fn no_starvation(&self, call: &Call) -> Verdict {
        let options = self.options(call.function);
        if self.plan.is_stormy() || options.max_loads.is_some() || options.batch.is_some() {
            return Ok(());
        }
        // Loads that are shorter than a poll of the lease may pass unseen.
        let mut whole: Vec<_> = (self.loads_of(call.function))
            .filter(|load| {
                load.keys == call.keys
                    && load.answer(call.keys[0]).is_some()
                    && self.is_ordinary(self.call_of(load), call.keys[0])
                    && !self.may_be_audit(load)
                    && load.began.ms + HEALTHY_LAG < load.ended.ms
            })
            .collect();
        whole.sort_by_key(|load| load.ended);
        // One slow load may be outlasted by any number of others.
        let is_slow = |load: &Load| load.began.ms + 2 * self.plan.load_time < load.ended.ms;
        let overlaps = |load: &Load| load.began < call.ended && call.began < load.ended;
        if (self.loads_of(call.function)).any(|load| overlaps(load) && is_slow(load)) {
            return Ok(());
        }
        let mut in_a_row = 0;
        let mut last_end = call.began;
        for load in whole {
            if last_end < load.began && load.ended < call.ended {
                in_a_row += 1;
                last_end = load.ended;
            }
        }
        if in_a_row <= MOST_LOADS_IN_A_CALL || call.ended == Moment::NEVER {
            return Ok(());
        }
        Rule::Progress.broken(format!("{call:?} sat through {in_a_row} loads"))
    }

    /// A call waits only while a load that it may need is running.
    pub fn progress(&self, call: &Call) -> Verdict {
        let options = self.options(call.function);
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
        // A window starts again each time that the call which opened it leaves.
        let leavers = self.history.calls.iter().filter(|other| {
            other.function == call.function
                && (call.began..call.ended).contains(&other.ended)
                && !matches!(other.answers, Some(Ok(_)))
        });
        let longest = longest
            + options
                .window
                .map_or(0, |wait| wait * (1 + leavers.count() as u64));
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
