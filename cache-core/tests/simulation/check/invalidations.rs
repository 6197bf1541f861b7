//! When an invalidation has to be in force, and when it may take effect.

use std::ops::RangeInclusive;

use super::{HEALTHY_LAG, Run, sources::Names};
use crate::{
    history::{Call, History, Intent, Invalidation, Load, Moment, Scope, Way},
    plan::{Plan, REPEATS, TIME_BUDGET, Tiers, Weather},
};

/// Another instance carries out a dead writer's intent within this time.
const ADOPTION: u64 = 5000;
/// An intent is cleared this soon after its invalidation.
const CLEARING: u64 = 500 + HEALTHY_LAG;
/// Repeats that are due within this time of each other share an intent.
const SHARING: u64 = 500;

/// An invalidation that calls are held against.
pub struct Binding {
    pub invalidation: Invalidation,
    pub names: Names,
    /// The millisecond by which the second tier has to have it.
    pub due: u64,
}

impl Binding {
    pub fn was_sent_before(&self, moment: Moment) -> bool {
        self.invalidation.acknowledged < moment || self.due < moment.ms
    }
}

/// A time in which some entries may be dropped.
pub struct Effect {
    names: Names,
    during: RangeInclusive<u64>,
}

pub fn bindings(plan: &Plan, history: &History) -> Vec<Binding> {
    let refreshes = history.loads.iter().filter_map(|load| {
        let call = &history.calls[load.call?];
        (call.way == Way::Refresh && load.answers.as_ref()?.is_ok())
            .then(|| of_refresh(plan, call, load))
    });
    let bind = |invalidation: Invalidation| Binding {
        names: Names::covered_by(&invalidation.scopes),
        due: due(plan, history, &invalidation).min(invalidation.acknowledged.ms),
        invalidation,
    };
    let all = history.invalidations.iter().cloned().chain(refreshes);
    all.map(bind).collect()
}

/// A refresh that has a value replaces all that was loaded before.
fn of_refresh(plan: &Plan, call: &Call, load: &Load) -> Invalidation {
    let function = load.function;
    let has_returned = call.answers.is_some() && !plan.is_stormy();
    Invalidation {
        node: load.node,
        scopes: (load.keys.iter().map(|&key| Scope::Key { function, key })).collect(),
        began: load.ended,
        cutoff: load.began,
        in_force: call.ended,
        acknowledged: if has_returned {
            call.ended
        } else {
            Moment::NEVER
        },
        intent: Intent::None,
        is_write_through: false,
    }
}

fn due(plan: &Plan, history: &History, invalidation: &Invalidation) -> u64 {
    let (sent, crashed) = (
        invalidation.in_force.ms + HEALTHY_LAG,
        history.nodes[invalidation.node].crashed,
    );
    match plan.weather {
        Weather::Calm { .. } if sent < crashed.ms => sent,
        Weather::Calm { .. } if invalidation.intent == Intent::Noted => {
            adopted(history, crashed.ms)
        }
        Weather::Calm { .. } => match invalidation.intent {
            Intent::OfRepeat(scheduled) if scheduled + CLEARING < crashed.ms => {
                adopted(history, crashed.ms.max(invalidation.began.ms + SHARING))
            }
            _ => Moment::NEVER.ms,
        },
        _ => Moment::NEVER.ms,
    }
}

/// The instance that takes an intent over may die too.
fn adopted(history: &History, silent_from: u64) -> u64 {
    let mut crashes: Vec<_> = history.nodes.iter().map(|life| life.crashed.ms).collect();
    crashes.sort_unstable();
    let extend = |due: u64, crash: u64| match crash <= due + CLEARING {
        true => due.max(crash + ADOPTION),
        false => due,
    };
    crashes.into_iter().fold(silent_from + ADOPTION, extend)
}

pub fn effects(plan: &Plan, history: &History, bindings: &[Binding]) -> Vec<Effect> {
    let mut effects = Vec::new();
    let mut add = |names, first, last: u64| {
        let last = match plan.weather {
            Weather::Alone => last,
            // The sending, and then the hearing.
            Weather::Calm { .. } => last + 2 * HEALTHY_LAG,
            Weather::Stormy => u64::MAX,
        };
        effects.push(Effect {
            names,
            during: first..=last,
        });
    };
    for Binding {
        invalidation,
        names,
        ..
    } in bindings
    {
        let (began, crashed) = (
            invalidation.began.ms,
            history.nodes[invalidation.node].crashed,
        );
        if let Intent::OfRepeat(_) = invalidation.intent
            && crashed.ms <= began + SHARING + CLEARING
        {
            let taken_over = adopted(history, crashed.ms.max(began + SHARING));
            add(*names, began, taken_over + CLEARING);
        }
        let silent_from = match invalidation.intent {
            Intent::None | Intent::OfRepeat(_) => None,
            // Its clearing may overtake it.
            Intent::Asked => Some(began),
            Intent::Noted if plan.is_stormy() => Some(began),
            Intent::Noted => {
                Some(crashed.ms).filter(|at| *at <= invalidation.in_force.ms + CLEARING)
            }
        };
        if let Some(from) = silent_from.filter(|_| plan.weather != Weather::Alone) {
            for delay in [0].into_iter().chain(REPEATS) {
                add(
                    *names,
                    from + delay,
                    adopted(history, from) + CLEARING + delay,
                );
            }
        }
        // A write-through takes the key's lease before it writes. An intent touches nothing.
        let first = match invalidation.intent {
            Intent::Asked | Intent::Noted if !invalidation.is_write_through => {
                invalidation.cutoff.ms
            }
            _ => began,
        };
        if began <= crashed.ms {
            add(*names, first, invalidation.in_force.min(crashed).ms);
        }
    }
    for load in &history.loads {
        let Some(call) = load.call.map(|call| &history.calls[call]) else {
            continue;
        };
        let options = &plan.functions[load.function];
        // Each load gives another value, so an audit invalidates. So does a load that may have
        // missed L2, if an old entry would outlast its value.
        let may_miss_l2 = plan.is_stormy() && options.tiers != Tiers::L1;
        if (may_be_audit(plan, call, load) || may_miss_l2) && load.answer(load.keys[0]).is_some() {
            let entries = load
                .keys
                .iter()
                .map(|&key| Names::entry(load.function, key));
            let stored = load.ended.ms + if may_miss_l2 { TIME_BUDGET } else { 0 };
            add(Names::all(entries), load.ended.ms, stored);
        }
    }
    effects
}

/// An audit runs behind its call, unless that borrows.
pub fn may_be_audit(plan: &Plan, call: &Call, load: &Load) -> bool {
    plan.functions[load.function].audit > 0.0
        && (call.way == Way::Borrowing || call.ended < load.began)
}

impl Run<'_> {
    /// Whether an invalidation of any of `names` may have taken effect between these milliseconds.
    pub fn may_be_invalidated(&self, names: Names, since: u64, until: u64) -> bool {
        let was_gap = self.history.first_gap.is_some_and(|gap| gap.ms <= until);
        was_gap
            || self.effects.iter().any(
                |Effect {
                     names: covered,
                     during,
                 }| {
                    covered.meets(names) && *during.start() <= until && since <= *during.end()
                },
            )
    }

    /// The same for the key's entry, whichever of the loads in that time made it.
    pub fn may_be_dropped(&self, function: usize, key: u16, since: u64, until: u64) -> bool {
        let loads = self.history.loads.iter().filter(|load| {
            load.function == function
                && load.keys.contains(&key)
                && load.began.ms <= until
                && since <= load.ended.ms + HEALTHY_LAG
        });
        let touched = Names::all(loads.map(|load| self.sources.touched(load)));
        self.may_be_invalidated(touched | Names::entry(function, key), since, until)
    }
}
