//! Holds a history against the guarantees.

mod answers;
mod invalidations;
mod limits;
mod loads;
mod origins;
mod scopes;
mod sources;
mod written;

use std::{fmt, iter};

use cache_core::l2::MAX_QUEUE_TIME;

use self::{
    invalidations::{Binding, Effect},
    limits::Limits,
    sources::{Names, Sources},
};
use crate::{
    history::{Call, History, Load, Moment, Value, Way},
    plan::{Options, Plan, TIME_BUDGET, Tiers},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// An answer is what a load of that function and key gave.
    Provenance,
    InvalidationWins,
    OneLoadPerKey,
    BoundedAge,
    /// A value ends with the caps of all that it was built from.
    InheritedCap,
    /// A written value is kept only as far as the function's body is known.
    WrittenValue,
    MaxLoads,
    /// No call waits for nothing.
    Progress,
    /// A call gets no error while an old value may be served.
    StandIn,
    Timeout,
    SoftTimeout,
    Detach,
    ErrorTtl,
    Window,
    Refresh,
    Observe,
    /// A disabled instance shares nothing, and nor does a writer's scope.
    Uncached,
}

pub struct Violation {
    pub rule: Rule,
    evidence: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is broken: {}", self.rule, self.evidence)
    }
}

type Verdict = Result<(), Violation>;

impl Rule {
    fn broken(self, evidence: String) -> Verdict {
        Err(Violation {
            rule: self,
            evidence,
        })
    }
}

/// What a healthy second tier may take to pass something on, in milliseconds.
const HEALTHY_LAG: u64 = 60;

struct Run<'a> {
    plan: &'a Plan,
    history: &'a History,
    /// Each function's, without the writes.
    loads: Vec<Vec<&'a Load>>,
    /// For each load, when the first call that it may be for began.
    asked: Vec<Moment>,
    sources: Sources,
    /// For each load.
    limits: Vec<Limits>,
    bindings: Vec<Binding>,
    effects: Vec<Effect>,
}

pub fn all(plan: &Plan, history: &History) -> Verdict {
    if history.stuck > 0 {
        return Rule::Progress.broken(format!("{} operations never ended", history.stuck));
    }
    let bindings = invalidations::bindings(plan, history);
    let loads_of = |function| {
        let is_load = |load: &&Load| load.function == function && load.call.is_some();
        history.loads.iter().filter(is_load).collect()
    };
    let mut run = Run {
        plan,
        history,
        loads: (0..plan.functions.len()).map(loads_of).collect(),
        asked: history
            .loads
            .iter()
            .map(|load| asked_at(plan, history, load))
            .collect(),
        sources: Sources::new(plan, history),
        effects: invalidations::effects(plan, history, &bindings),
        bindings,
        limits: vec![Limits::NONE; history.loads.len()],
    };
    run.work_out_limits();
    for rule in [
        Run::answers,
        Run::progress,
        Run::no_starvation,
        Run::timeout,
        Run::old_value_stands_in,
        Run::loads_for_itself,
        Run::observed,
    ] {
        // A task that a dead node had spawned may still begin a call, or end one.
        let is_alive = |call: &&Call| {
            let last = if call.answers.is_some() {
                call.ended
            } else {
                call.began
            };
            last < history.nodes[call.node].crashed
        };
        (history.calls.iter().filter(is_alive)).try_for_each(|call| rule(&run, call))?;
    }
    for rule in [
        Run::max_loads,
        Run::one_load_per_key,
        Run::outlives_its_call,
        Run::error_ttl,
        Run::window,
    ] {
        let is_no_write = |load: &&Load| load.call.is_some();
        (history.loads.iter().filter(is_no_write)).try_for_each(|load| rule(&run, load))?;
    }
    Ok(())
}

fn asked_at(plan: &Plan, history: &History, load: &Load) -> Moment {
    let own = load
        .call
        .map_or(load.began, |call| history.calls[call].began);
    if plan.functions[load.function].window.is_none() {
        return own;
    }
    let may_be_guest = |call: &&Call| {
        (call.node, call.function) == (load.node, load.function)
            && own < call.ended
            && call.keys.iter().any(|key| load.keys.contains(key))
    };
    let guests = history.calls.iter().filter(may_be_guest);
    guests.fold(own, |first, call| first.min(call.began))
}

impl Run<'_> {
    fn options(&self, function: usize) -> &Options {
        &self.plan.functions[function]
    }

    /// For a load that is no write.
    fn call_of(&self, load: &Load) -> &Call {
        &self.history.calls[load.call.expect("it is no write")]
    }

    fn loads_of(&self, function: usize) -> impl Iterator<Item = &Load> {
        self.loads[function].iter().copied()
    }

    /// A crashed node's loads end with it.
    fn end_of(&self, load: &Load) -> Moment {
        load.ended.min(self.history.nodes[load.node].crashed)
    }

    fn asked_at(&self, load: &Load) -> Moment {
        self.asked[load.id]
    }

    /// How long the load's callers may have to wait for its store.
    fn longest_store(&self, load: &Load) -> u64 {
        let is_refresh = load.call.is_some() && self.call_of(load).way == Way::Refresh;
        let waits_for_the_log = is_refresh || self.sources.touched(load) != Names::default();
        match waits_for_the_log && self.plan.is_stormy() {
            // That wait goes on for as long as the follower makes progress.
            true => MAX_QUEUE_TIME.as_millis() as u64,
            false => TIME_BUDGET,
        }
    }

    /// The loads that a call is made inside of, innermost first.
    fn around<'a>(&'a self, call: &Call) -> impl Iterator<Item = &'a Load> + use<'a> {
        let outer = |call: &Call| Some(&self.history.loads[call.within?]);
        iter::successors(outer(call), move |load| {
            outer(&self.history.calls[load.call?])
        })
    }

    /// Whether the call is made inside a load of the same key, and so is not cached.
    fn is_reentrant(&self, call: &Call, key: u16) -> bool {
        self.around(call)
            .any(|outer| outer.function == call.function && outer.keys.contains(&key))
    }

    fn is_in_consistent(&self, call: &Call) -> bool {
        let mut outer_calls = self.around(call).filter_map(|load| load.call);
        call.consistent.is_some()
            || outer_calls.any(|outer| self.history.calls[outer].consistent.is_some())
    }

    /// Whether the call is sure to use the tiers, and to wait for the key's load if there is one.
    fn is_ordinary(&self, call: &Call, key: u16) -> bool {
        let is_batch = |outer: &Load| self.options(outer.function).batch.is_some();
        !(call.is_uncached
            || call.way == Way::Refresh
            || self.plan.is_stormy() && self.is_in_consistent(call)
            || self.is_reentrant(call, key)
            || self.around(call).any(is_batch))
    }
}

impl Options {
    /// From this age, a load no longer keeps others from its key.
    fn stuck_after(&self) -> u64 {
        let after_timeouts = self.timeout.map_or(u64::MAX, |timeout| 2 * timeout);
        self.takeover_after.min(after_timeouts)
    }

    /// How long an answer is sure to be fresh, and may be served at most, by the options alone.
    fn spans(&self, answer: Option<Value>) -> (u64, u64) {
        let Some(Value { max_age, .. }) = answer else {
            return (self.negative_ttl, self.negative_ttl);
        };
        let whole = self.ttl + self.jitter + self.stale.max(self.stale_if_error);
        (self.ttl.min(max_age), whole.min(max_age))
    }

    /// Whether L1 keeps an entry for all its life. The short `max_lag` that some functions have can
    /// pass between two heartbeats.
    fn l1_keeps(&self) -> bool {
        let limit = self.capacity.or(self.l1_ttl).or(self.max_lag);
        self.tiers != Tiers::L2 && limit.is_none()
    }
}
