//! Holds a history against the guarantees.

mod answers;
mod loads;

use std::{fmt, iter};

use crate::{
    history::{Call, History, Load, Moment, Scope, Value},
    plan::{Options, Plan},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// An answer is what a load of that function and key gave.
    Provenance,
    InvalidationWins,
    OneLoadPerKey,
    BoundedAge,
    MaxLoads,
    /// No call waits for nothing.
    Progress,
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
}

pub fn all(plan: &Plan, history: &History) -> Verdict {
    if history.stuck > 0 {
        return Rule::Progress.broken(format!("{} operations never ended", history.stuck));
    }
    let run = Run { plan, history };
    history
        .calls
        .iter()
        .try_for_each(|call| run.answers(call))?;
    history
        .calls
        .iter()
        .try_for_each(|call| run.progress(call))?;
    history
        .loads
        .iter()
        .try_for_each(|load| run.max_loads(load))?;
    history
        .loads
        .iter()
        .try_for_each(|load| run.one_load_per_key(load))
}

impl Run<'_> {
    fn call_of(&self, load: &Load) -> Option<&Call> {
        Some(&self.history.calls[load.call?])
    }

    fn loads_of(&self, function: usize) -> impl Iterator<Item = &Load> {
        let is_load = move |load: &&Load| load.function == function && load.call.is_some();
        self.history.loads.iter().filter(is_load)
    }

    /// A crashed node's loads end with it.
    fn end_of(&self, load: &Load) -> Moment {
        load.ended.min(self.history.nodes[load.node].crashed)
    }

    /// The loads that a call is made inside of, innermost first.
    fn around<'a>(&'a self, call: &Call) -> impl Iterator<Item = &'a Load> + use<'a> {
        let outer = |call: &Call| Some(&self.history.loads[call.within?]);
        iter::successors(outer(call), move |load| outer(self.call_of(load)?))
    }

    /// Whether `scope` covers the key, or anything that a load of it has called before `until`.
    fn may_reach(&self, scope: Scope, function: usize, key: u8, until: Moment) -> bool {
        let (mut entries, mut next) = (vec![(function, key)], 0);
        while let Some(&(function, key)) = entries.get(next) {
            for call in self.history.calls.iter().filter(|call| call.began < until) {
                let outer = call.within.map(|load| &self.history.loads[load]);
                if outer.is_some_and(|load| load.function == function && load.keys.contains(&key)) {
                    let inner = call.keys.iter().map(|&key| (call.function, key));
                    let new: Vec<_> = inner.filter(|inner| !entries.contains(inner)).collect();
                    entries.extend(new);
                }
            }
            next += 1;
        }
        entries
            .iter()
            .any(|&(function, key)| scope.covers(function, key))
    }

    /// Whether the call is made inside a load of the same key, and so is not cached.
    fn is_reentrant(&self, call: &Call, key: u8) -> bool {
        self.around(call)
            .any(|outer| outer.function == call.function && outer.keys.contains(&key))
    }
}

impl Options {
    /// How long an answer is sure to be fresh, and how long it may be served at most.
    fn spans(&self, answer: Option<Value>) -> (u64, u64) {
        let Some(Value { max_age, .. }) = answer else {
            return (self.negative_ttl, self.negative_ttl);
        };
        let whole = self.ttl + self.jitter + self.stale.max(self.stale_if_error);
        (self.ttl.min(max_age), whole.min(max_age))
    }
}
