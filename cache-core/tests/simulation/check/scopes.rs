//! `refresh`, `observe` and `set_enabled`. A refresh also counts as an invalidation.

use std::ptr;

use super::{HEALTHY_LAG, Rule, Run, Verdict, sources::givers};
use crate::{
    history::{Call, Failure, Load, Value, Way},
    plan::Weather,
};

impl Run<'_> {
    pub fn is_own(&self, call: &Call, load: &Load) -> bool {
        load.call.is_some() && ptr::eq(self.call_of(load), call)
    }

    /// What an uncached call loads goes to its own caller alone, and so does the error of a refresh.
    pub fn is_shared_rightly(&self, call: &Call, load: &Load) -> Verdict {
        let rule = match load.call.map(|_| self.call_of(load)) {
            _ if self.is_own(call, load) => return Ok(()),
            Some(loader) if loader.is_uncached => Rule::Uncached,
            Some(loader) if loader.way == Way::Refresh && load.has_failed() => Rule::Refresh,
            _ => return Ok(()),
        };
        rule.broken(format!("{call:?} got an answer of {load:?}"))
    }

    /// A refresh, and an uncached call, gets what its own run of the body gave.
    pub fn loads_for_itself(&self, call: &Call) -> Verdict {
        let rule = match call.way {
            _ if call.is_uncached => Rule::Uncached,
            Way::Refresh => Rule::Refresh,
            _ => return Ok(()),
        };
        let is_own = match &call.answers {
            None | Some(Err(Failure::Timeout)) => true,
            Some(Err(Failure::Load(load))) => self.is_own(call, &self.history.loads[*load]),
            Some(Ok(answers)) => (call.keys.iter().zip(answers)).all(|(&key, &answer)| {
                givers(self.history, call, key, answer).any(|load| self.is_own(call, load))
            }),
        };
        match is_own {
            true => Ok(()),
            false => rule.broken(format!("{call:?} did not run its body")),
        }
    }

    pub fn observed(&self, call: &Call) -> Verdict {
        let (Some(observed), Some(Ok(answers))) = (call.observed, &call.answers) else {
            return Ok(());
        };
        // A value may reach L2 while the read is on its way there.
        let slack = match self.plan.weather {
            Weather::Alone => 0,
            Weather::Calm { .. } => HEALTHY_LAG,
            Weather::Stormy => return Ok(()),
        };
        let loaded = |value: &Value| self.history.loads[value.load].ended.ms;
        let times: Vec<_> = answers.iter().flatten().map(loaded).collect();
        let has_waited = times.iter().any(|at| call.began.ms + slack < *at)
            || (self.loads_of(call.function))
                .any(|load| self.is_own(call, load) && load.began < call.ended);

        let (age, oldest) = (observed.age().as_millis() as u64, times.iter().min());
        let is_too_young = oldest.is_some_and(|at| at + age + slack < call.began.ms);
        let is_too_old = times.len() == answers.len()
            && oldest.is_some_and(|at| call.ended.ms + slack < at + age);
        let is_wrong = match observed.is_hit() {
            true => has_waited,
            false => !self.may_have_waited(call, slack),
        };
        match is_wrong || is_too_young || is_too_old {
            true => Rule::Observe.broken(format!("{call:?} was not observed rightly")),
            false => Ok(()),
        }
    }

    /// Whether a load ran during the call, or a flight was given up before it came to one.
    fn may_have_waited(&self, call: &Call, slack: u64) -> bool {
        let options = self.options(call.function);
        let patience = options.soft_timeout.or(options.timeout);
        let ran = |load: &Load| {
            load.function == call.function
                && load.began < call.ended
                && call.began.ms <= load.ended.ms + slack
        };
        let gave_up = |other: &Call| {
            let is_late = patience.is_some_and(|wait| other.began.ms + wait <= call.ended.ms);
            let has_left = other.ended < call.ended && !matches!(other.answers, Some(Ok(_)));
            (other.node, other.function) == (call.node, call.function)
                && call.began < other.ended
                && (is_late || has_left)
        };
        // An entry that is past `max_lag` comes back with the next heartbeat, as the call queues.
        let may_queue = options.max_loads.is_some() && options.max_lag.is_some();
        may_queue || self.history.loads.iter().any(ran) || self.history.calls.iter().any(gave_up)
    }
}
