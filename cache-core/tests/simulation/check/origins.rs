//! The options for slow and failing origins.

use super::{HEALTHY_LAG, Rule, Run, Verdict};
use crate::{
    history::{Call, Failure, Load, Moment, Way},
    plan::{TIME_BUDGET, Weather},
};

impl Run<'_> {
    /// A call ends by its `timeout`, and no call gets that error earlier unless `error_ttl` shares it.
    pub fn timeout(&self, call: &Call) -> Verdict {
        let options = self.options(call.function);
        let left = call.ended.min(self.history.nodes[call.node].crashed);
        let Some(timeout) = options.timeout.filter(|_| left < Moment::NEVER) else {
            return Ok(());
        };
        // A refresh that has its value goes on to replace the old one.
        let is_replacing = |load: &&Load| {
            call.way == Way::Refresh
                && self.is_own(call, load)
                && matches!(load.answers, Some(Ok(_)))
        };
        let replacing = self
            .loads_of(call.function)
            .find(is_replacing)
            .map_or(0, |load| self.longest_store(load));
        let took = left.ms - call.began.ms;
        let is_shared = |load: &Load| {
            load.node == call.node
                && load.was_dropped()
                && load.ended < call.ended
                && call.keys.iter().any(|key| load.keys.contains(key))
                && options
                    .error_ttl
                    .is_some_and(|ttl| call.began.ms < load.ended.ms + ttl)
        };
        let is_early = call.ended.ms < call.began.ms + timeout
            && call.answers == Some(Err(Failure::Timeout))
            && !self.loads_of(call.function).any(is_shared);
        if is_early || took > timeout + replacing {
            return Rule::Timeout.broken(format!("{call:?} took {took} ms"));
        }
        Ok(())
    }

    /// While a value is sure to be at hand, a call gets no error, and waits `soft_timeout` at most.
    pub fn old_value_stands_in(&self, call: &Call) -> Verdict {
        let options = self.options(call.function);
        let is_failed = matches!(call.answers, Some(Err(_)));
        // The old value may have to come from L2 first.
        let reading = match self.plan.weather {
            Weather::Calm { delay } if delay > 0 => HEALTHY_LAG,
            _ => 0,
        };
        let took = call.ended.min(self.history.nodes[call.node].crashed).ms - call.began.ms;
        let is_late = call.way == Way::Owning
            && call.ended < Moment::NEVER
            && options
                .soft_timeout
                .is_some_and(|wait| took > wait + reading);
        let had_no_time = options
            .timeout
            .is_some_and(|timeout| timeout <= reading && timeout <= took);
        if !(is_late || is_failed && !had_no_time)
            || !call.keys.iter().all(|&key| self.has_old_value(call, key))
        {
            return Ok(());
        }
        let rule = if is_failed {
            Rule::StandIn
        } else {
            Rule::SoftTimeout
        };
        rule.broken(format!("{call:?} did not get the old value in time"))
    }

    /// Whether the key's last value was stored before the call, and lasts beyond it.
    fn has_old_value(&self, call: &Call, key: u16) -> bool {
        let options = self.options(call.function);
        let mut values = self
            .loads_of(call.function)
            .filter(|load| load.answer(key).is_some() && load.ended < call.ended);
        let Some(last) = values.by_ref().max_by_key(|load| load.ended) else {
            return false;
        };
        let (loader, asked) = (self.call_of(last), self.asked_at(last).ms);
        let is_alone = |other: &Load| {
            other.id == last.id
                || other.answer(key).is_none()
                || other.ended.ms + HEALTHY_LAG < asked
                || call.ended < other.ended
        };
        let (fresh, whole) = self.sure_spans(last, last.answer(key).flatten());
        // A value that was stale when the call began was served then.
        let lasts_until = |window: u64| last.ended.ms + (fresh + window).min(whole);
        let lasts = call.ended.ms + HEALTHY_LAG < lasts_until(options.stale_if_error)
            || call.began.ms + 2 * HEALTHY_LAG < lasts_until(options.stale);
        // An error that lasts is shared without a look at what other instances have loaded since.
        let hides_it = |failed: &Load| {
            failed.node == call.node
                && failed.keys.contains(&key)
                && failed.answer(key).is_none()
                && self.asked_at(failed).ms <= last.ended.ms + HEALTHY_LAG
                && call.began.ms <= failed.ended.ms + options.error_ttl.unwrap_or(0)
        };
        !self.plan.is_stormy()
            && !self.loads_of(call.function).any(hides_it)
            && lasts
            && last.ended.ms + HEALTHY_LAG < call.began.ms
            && (self.meet_in_l2(loader, call) && !self.may_miss_l2(last)
                || last.node == call.node && options.l1_keeps())
            && [loader, call]
                .iter()
                .all(|call| self.is_ordinary(call, key))
            && self.was_offered(last)
            && self.loads_of(call.function).all(is_alone)
            && !self.lost_its_lease(last, key)
            && !self.may_be_dropped(call.function, key, asked, call.ended.ms)
    }

    /// `detach` carries a load past any call, and `soft_timeout` past one that returned early.
    pub fn outlives_its_call(&self, load: &Load) -> Verdict {
        let (options, call) = (self.options(load.function), self.call_of(load));
        let has_timed_out = options
            .timeout
            .is_some_and(|wait| call.began.ms + wait <= call.ended.ms);
        let has_returned_early =
            options.soft_timeout.is_some() && matches!(call.answers, Some(Ok(_))) && !has_timed_out;
        let has_guests =
            options.refreshes() && load.keys.iter().any(|key| !call.keys.contains(key));
        let is_lost = load.was_dropped()
            && call.way == Way::Owning
            && load.began < call.ended
            && load.ended.ms < load.began.ms + options.takeover_after
            && load.ended < self.history.nodes[load.node].crashed
            && load.keys.iter().all(|&key| self.is_ordinary(call, key));
        let rule = match () {
            () if options.detach => Rule::Detach,
            () if has_returned_early => Rule::SoftTimeout,
            () if has_guests => Rule::Window,
            () => return Ok(()),
        };
        match is_lost {
            true => rule.broken(format!("{load:?} was dropped with {call:?}")),
            false => Ok(()),
        }
    }

    /// A call that comes within `error_ttl` of a failure does not load.
    pub fn error_ttl(&self, second: &Load) -> Verdict {
        let (function, options) = (second.function, self.options(second.function));
        let Some(ttl) = options.error_ttl.filter(|_| !self.may_be_audit(second)) else {
            return Ok(());
        };
        let still_stands = |failed: &Load, key: u16| {
            let since = self.asked_at(failed);
            let has_succeeded = |other: &Load| {
                other.answer(key).is_some()
                    && since.ms <= other.ended.ms + TIME_BUDGET
                    && other.ended < second.began
            };
            [failed, second]
                .iter()
                .all(|load| self.is_ordinary(self.call_of(load), key))
                && !self.loads_of(function).any(has_succeeded)
                && !self.may_be_dropped(function, key, since.ms, second.began.ms)
        };
        let failed = self.loads_of(function).find(|failed| {
            failed.node == second.node
                && failed.has_failed()
                && !failed.has_panicked
                && !self.may_be_audit(failed)
                && failed.ended < self.asked_at(second)
                && second.began.ms < failed.ended.ms + ttl
                && (failed.keys.iter()).all(|&key| {
                    // Any of the keys may be the cause, so only a call for all of them is spared.
                    let calls = [failed, second].map(|load| self.call_of(load));
                    calls.iter().all(|call| call.keys.contains(&key))
                        && second.keys.contains(&key)
                        && still_stands(failed, key)
                })
        });
        failed.map_or(Ok(()), |failed| {
            Rule::ErrorTtl.broken(format!("{second:?} ran soon after {failed:?}"))
        })
    }

    /// A window opens only when the last has closed, so two runs begin a whole window apart.
    pub fn window(&self, second: &Load) -> Verdict {
        let (function, options) = (second.function, self.options(second.function));
        // A run may wait for a permit once its window has closed.
        let Some(window) = options.window.filter(|_| options.max_loads.is_none()) else {
            return Ok(());
        };
        // A window closes early for a key that it has already, and a call that keeps failing
        // loads alone.
        let is_merged = |load: &Load| {
            let (call, since) = (self.call_of(load), self.asked_at(load).ms);
            let is_settled = |key: u16| {
                self.is_ordinary(call, key)
                    && !self.may_be_dropped(function, key, since, load.began.ms)
                    && !self.was_trouble(function, key, since, load.began)
            };
            load.began < call.ended && call.keys.iter().chain(&load.keys).copied().all(is_settled)
        };
        let is_in_a_batch = |call: &Call| {
            call.function == function
                && call.within.is_some()
                && call.began < second.began
                && self.asked_at(second) < call.ended
        };
        let first = self.loads_of(function).find(|first| {
            first.node == second.node
                && first.began < second.began
                && second.began.ms < first.began.ms + window
                && is_merged(first)
                && is_merged(second)
                && !self.history.calls.iter().any(is_in_a_batch)
        });
        first.map_or(Ok(()), |first| {
            Rule::Window.broken(format!("{second:?} was not merged with {first:?}"))
        })
    }
}
