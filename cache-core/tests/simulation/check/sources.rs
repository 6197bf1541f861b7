//! What each value was built from, worked out from the calls that its load made.

use std::ops::BitOr;

use super::written::{is_body_unknown, may_body_be_unknown};
use crate::{
    history::{Call, Failure, History, Load, Moment, Scope, Tag, Value},
    plan::{Plan, Tiers},
};

/// A set of entries and of tags that were given late, with a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Names(u32);

const KEYS: u16 = 4;
const FUNCTIONS: usize = 3;
const ROWS: u16 = 16;
const LABELS: u16 = 20;

impl Names {
    pub const ANY: Self = Self(u32::MAX);

    pub fn entry(function: usize, key: u16) -> Self {
        assert!(function < FUNCTIONS && key < KEYS);
        Self(1 << (function as u16 * KEYS + key))
    }

    fn late(tag: Tag) -> Self {
        match tag {
            Tag::Row(key) => Self(1 << (ROWS + key)),
            Tag::Label(label) => Self(1 << (LABELS + label)),
            Tag::Table => Self(0),
        }
    }

    pub fn covered_by(scopes: &[Scope]) -> Self {
        let row = |key| Self::all((0..FUNCTIONS).map(|function| Self::entry(function, key)));
        Self::all(scopes.iter().map(|scope| match *scope {
            Scope::Key { function, key } => Self::entry(function, key),
            Scope::Function(function) => Self::all((0..KEYS).map(|key| Self::entry(function, key))),
            Scope::Tag(tag @ Tag::Row(key)) => row(key) | Self::late(tag),
            Scope::Tag(Tag::Table) => Self::all((0..KEYS).map(row)),
            Scope::Tag(tag @ Tag::Label(_)) => Self::late(tag),
        }))
    }

    pub fn all(sets: impl IntoIterator<Item = Self>) -> Self {
        sets.into_iter().fold(Self(0), BitOr::bitor)
    }

    fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl BitOr for Names {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Something that a value shows as it was at one moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Source {
    pub name: Names,
    /// When the load that read it from the origin began.
    pub read: Moment,
    /// It came by way of a call that may be given an old value in a storm.
    pub may_lag: bool,
}

/// For each load, what it read besides its own keys.
pub struct Sources {
    /// What is in its values. An invalidation of one of these must reach them.
    certain: Vec<Vec<Source>>,
    /// All that it has touched. An invalidation of anything else must leave its values alone.
    touched: Vec<Names>,
}

impl Sources {
    pub fn new(plan: &Plan, history: &History) -> Self {
        let loads = &history.loads;
        let mut sources = Self {
            certain: vec![Vec::new(); loads.len()],
            touched: (loads.iter())
                .map(|load| Names::all(load.tags.iter().copied().map(Names::late)))
                .collect(),
        };
        let mut by_end: Vec<_> = loads.iter().collect();
        by_end.sort_by_key(|load| load.ended);
        let mut edges = Vec::new();
        for load in by_end {
            let late = load.tags.iter().map(|&tag| Source {
                name: Names::late(tag),
                read: load.began,
                may_lag: false,
            });
            let mut certain: Vec<_> = late.collect();
            if may_body_be_unknown(history, load) {
                sources.touched[load.id] = Names::ANY;
            }
            if is_body_unknown(plan, history, load) {
                certain.push(Source {
                    name: Names::ANY.without(Names::entry(load.function, load.keys[0])),
                    read: load.began,
                    may_lag: false,
                });
            }
            let is_tracked = |call: &&Call| call.within == Some(load.id) && !call.is_untracked;
            for call in history.calls.iter().filter(is_tracked) {
                for source in sources.of_call(plan, history, call) {
                    if !certain.contains(&source) {
                        certain.push(source);
                    }
                }
                let entries = call
                    .keys
                    .iter()
                    .map(|&key| Names::entry(call.function, key));
                sources.touched[load.id] = sources.touched[load.id] | Names::all(entries);
                let inner = loads.iter().filter(|inner| has_touched(plan, call, inner));
                edges.extend(inner.map(|inner| (load.id, inner.id)));
            }
            sources.certain[load.id] = certain;
        }
        let mut before = Vec::new();
        while before != sources.touched {
            before.clone_from(&sources.touched);
            for &(outer, inner) in &edges {
                sources.touched[outer] = sources.touched[outer] | sources.touched[inner];
            }
        }
        sources
    }

    /// What the load's answer for `key` is built from.
    pub fn of(&self, load: &Load, key: u16) -> impl Iterator<Item = Source> + use<'_> {
        let own = Source {
            name: Names::entry(load.function, key),
            read: load.began,
            may_lag: false,
        };
        self.certain[load.id].iter().copied().chain([own])
    }

    /// What may end the load's entries, besides an invalidation of their own keys.
    pub fn touched(&self, load: &Load) -> Names {
        self.touched[load.id]
    }

    fn of_call(&self, plan: &Plan, history: &History, call: &Call) -> Vec<Source> {
        let found = match &call.answers {
            None | Some(Err(Failure::Timeout)) => Vec::new(),
            Some(Err(Failure::Load(load))) => {
                let load = &history.loads[*load];
                let shared = call.keys.iter().filter(|key| load.keys.contains(key));
                self.in_common(shared.map(|&key| (load, key)))
            }
            Some(Ok(answers)) => (call.keys.iter().zip(answers))
                .flat_map(|(&key, &answer)| {
                    self.in_common(givers(history, call, key, answer).map(|load| (load, key)))
                })
                .collect(),
        };
        let options = &plan.functions[call.function];
        let may_lag = plan.is_stormy()
            && (options.stale_if_error > 0 || plan.is_sharded && options.tiers == Tiers::Both);
        let pass_on = |source: Source| Source {
            may_lag: source.may_lag || may_lag,
            ..source
        };
        found.into_iter().map(pass_on).collect()
    }

    /// What an answer is sure to be built from, if it came from any one of these.
    fn in_common<'a>(&self, candidates: impl Iterator<Item = (&'a Load, u16)>) -> Vec<Source> {
        let each = candidates.map(|(load, key)| self.of(load, key).collect::<Vec<_>>());
        let meet = |mut kept: Vec<Source>, others: Vec<Source>| {
            kept.retain_mut(|source| {
                let same = others.iter().filter(|other| other.name == source.name);
                let other = same.min_by_key(|other| other.read);
                other.is_some_and(|other| {
                    source.read = source.read.max(other.read);
                    source.may_lag |= other.may_lag;
                    true
                })
            });
            kept
        };
        each.reduce(meet).unwrap_or_default()
    }
}

/// The loads that may have given the call this answer. A `None` does not say which one did.
pub fn givers<'a>(
    history: &'a History,
    call: &'a Call,
    key: u16,
    answer: Option<Value>,
) -> impl Iterator<Item = &'a Load> {
    history.loads.iter().filter(move |load| {
        load.function == call.function
            && load.ended < call.ended
            && load.answer(key) == Some(answer)
    })
}

/// Whether the call got an answer of the load, ran it, or may have waited for it to fail.
fn has_touched(plan: &Plan, call: &Call, load: &Load) -> bool {
    if load.function != call.function || call.ended < load.began {
        return false;
    }
    let gave = |answers: &Vec<_>| {
        (call.keys.iter().zip(answers)).any(|(&key, &answer)| load.answer(key) == Some(answer))
    };
    let lasts = plan.functions[call.function].error_ttl.unwrap_or(0);
    let was_at_hand = load.node == call.node && call.began.ms <= load.ended.ms + lasts;
    let shares_a_key = call.keys.iter().any(|key| load.keys.contains(key));
    let may_be_merged = plan.functions[call.function].window.is_some();
    was_at_hand && (shares_a_key || may_be_merged)
        || matches!(&call.answers, Some(Ok(answers)) if gave(answers))
}
