//! The caps that each value has from its body, and from the calls that the body made.

use super::{
    HEALTHY_LAG, Run,
    written::{is_body_unknown, may_body_be_unknown},
};
use crate::{
    history::{Call, Load, Moment, Value, Way},
    plan::{Tiers, Weather},
};

/// A history does not always show which load gave a `None`, or whether a value stood in. So the
/// millisecond of a cap is known to lie between two bounds.
#[derive(Clone, Copy)]
pub struct Limits {
    earliest_cap: u64,
    pub latest_cap: u64,
    /// It may be built from a written value that has to stay in its process.
    may_be_local: bool,
}

impl Limits {
    pub const NONE: Self = Self {
        earliest_cap: Moment::NEVER.ms,
        latest_cap: Moment::NEVER.ms,
        may_be_local: false,
    };

    fn cap(&mut self, at: u64) {
        self.may_cap(at);
        self.latest_cap = self.latest_cap.min(at);
    }

    fn may_cap(&mut self, at: u64) {
        self.earliest_cap = self.earliest_cap.min(at);
    }
}

impl Run<'_> {
    pub fn work_out_limits(&mut self) {
        let history = self.history;
        let mut by_end = Vec::from_iter(&history.loads);
        by_end.sort_by_key(|load| load.ended);
        for load in by_end {
            if matches!(load.answers, Some(Ok(_))) {
                self.limits[load.id] = self.limits_of(load);
            }
        }
    }

    /// How long the load's answer is sure to be fresh, and how long its caps are sure to let it last.
    pub fn sure_spans(&self, load: &Load, answer: Option<Value>) -> (u64, u64) {
        let (fresh, whole) = self.options(load.function).spans(answer);
        let cap = self.limits[load.id].earliest_cap;
        let left = cap.saturating_sub(load.ended.ms);
        (fresh.min(left), whole.min(left))
    }

    /// Whether the load's values may be kept out of a second tier that the function uses.
    pub fn may_miss_l2(&self, load: &Load) -> bool {
        self.limits[load.id].may_be_local
            && self.plan.weather != Weather::Alone
            && self.options(load.function).tiers != Tiers::L1
    }

    fn limits_of(&self, load: &Load) -> Limits {
        let mut limits = Limits::NONE;
        let brief = load.ended.ms + self.options(load.function).negative_ttl;
        if let Some(max_age) = load.max_age {
            limits.cap(load.ended.ms + max_age);
        }
        if may_body_be_unknown(self.history, load) {
            limits.may_cap(brief);
            limits.may_be_local = true;
        }
        if is_body_unknown(self.plan, self.history, load) {
            limits.cap(brief);
        }
        let is_tracked = |call: &&Call| call.within == Some(load.id) && !call.is_untracked;
        for call in self.history.calls.iter().filter(is_tracked) {
            match &call.answers {
                Some(Ok(answers)) => {
                    for (&key, &answer) in call.keys.iter().zip(answers) {
                        self.inherit(&mut limits, call, key, answer, brief);
                    }
                }
                None if call.way == Way::Peek => {}
                None | Some(Err(_)) => {
                    limits.cap(brief);
                    self.inherit_from_failed_batch(&mut limits, call);
                }
            }
        }
        limits
    }

    /// `brief` is the cap of the outer value if the answer stood in.
    fn inherit(
        &self,
        limits: &mut Limits,
        call: &Call,
        key: u16,
        answer: Option<Value>,
        brief: u64,
    ) {
        let options = self.options(call.function);
        let mut latest = None;
        for giver in self.at_hand(call, key) {
            if giver.answer(key) != Some(answer) {
                continue;
            }
            let mut cap = self.may_inherit(limits, call, giver, answer);
            let fresh_until = giver.ended.ms + self.sure_spans(giver, answer).0;
            let may_be_old = fresh_until <= call.ended.ms + self.l2_error();
            if options.stale_if_error > 0 && (may_be_old || self.met_trouble(call, key)) {
                limits.may_cap(brief);
            }
            let ordinary_life = options.ttl + options.jitter + options.stale;
            let served_until = giver.ended.ms + ordinary_life.max(self.longest_store(giver));
            if answer.is_some() && served_until + 1 < call.began.ms {
                cap = cap.min(brief);
            }
            latest = latest.max(Some(cap));
        }
        // An answer that no load can have given breaks another rule.
        limits.cap(latest.unwrap_or(Moment::NEVER.ms));
    }

    /// A batch that fails may have had the values of some of its keys by then.
    fn inherit_from_failed_batch(&self, limits: &mut Limits, call: &Call) {
        if self.options(call.function).batch.is_none() {
            return;
        }
        for &key in &call.keys {
            for giver in self.at_hand(call, key) {
                self.may_inherit(limits, call, giver, giver.answer(key).flatten());
            }
        }
    }

    /// Notes that the call may have got this answer. Returns the latest that its cap can be.
    fn may_inherit(
        &self,
        limits: &mut Limits,
        call: &Call,
        giver: &Load,
        answer: Option<Value>,
    ) -> u64 {
        let mut inner = self.limits[giver.id];
        if let Some(value) = answer
            && self.options(call.function).has_max_age
        {
            inner.cap(giver.ended.ms + value.max_age);
        }
        limits.may_cap(inner.earliest_cap.saturating_sub(self.l2_error()));
        limits.may_be_local |= inner.may_be_local;
        inner.latest_cap
    }

    /// The loads and writes whose answer for the key was still alive at some time in the call.
    fn at_hand<'a>(&'a self, call: &'a Call, key: u16) -> impl Iterator<Item = &'a Load> {
        self.history.loads.iter().filter(move |load| {
            let is_alive = |answer| {
                let whole = self.options(load.function).spans(answer).1;
                call.began.ms <= load.ended.ms + whole.max(self.longest_store(load)) + 1
            };
            load.function == call.function
                && load.ended < call.ended
                && load.answer(key).is_some_and(is_alive)
        })
    }

    /// A value from the second tier counts as older than it is, by the time of the round trips.
    fn l2_error(&self) -> u64 {
        match self.plan.weather {
            Weather::Alone | Weather::Calm { delay: 0 } => 1,
            _ => HEALTHY_LAG,
        }
    }
}
