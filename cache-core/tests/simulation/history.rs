//! All that the callers and the origin saw of one run. Records refer to each other by index.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Ordered by `step`, as many things happen within one millisecond.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    pub step: u64,
    pub ms: u64,
}

impl Moment {
    /// The end of what has not ended.
    pub const NEVER: Self = Self {
        step: u64::MAX,
        ms: u64::MAX / 2,
    };
}

impl fmt::Debug for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NEVER => f.write_str("never"),
            Self { step, ms } => write!(f, "{ms}ms#{step}"),
        }
    }
}

/// What the functions return: where it came from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Value {
    pub load: usize,
    pub key: u8,
    pub max_age: u64,
}

/// The error of the load with this index.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Failure(pub usize);

/// An answer for each key, in order.
pub type Answers = Result<Vec<Option<Value>>, Failure>;

/// One life of a process.
#[derive(Clone, Debug, PartialEq)]
pub struct Life {
    pub began: Moment,
    pub crashed: Moment,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub node: usize,
    pub function: usize,
    pub keys: Vec<u8>,
    /// The load that made this call.
    pub within: Option<usize>,
    pub began: Moment,
    pub ended: Moment,
    /// `None` if it was cancelled, panicked, or was a `peek` that found nothing.
    pub answers: Option<Answers>,
}

/// A run of a function's body, or the write of a write-through from its commit on.
#[derive(Clone, Debug, PartialEq)]
pub struct Load {
    pub node: usize,
    pub function: usize,
    pub keys: Vec<u8>,
    /// The call that it ran for or behind. A write has none.
    pub call: Option<usize>,
    pub began: Moment,
    pub ended: Moment,
    /// `None` if it was dropped. A panic counts as an error.
    pub answers: Option<Answers>,
}

impl Load {
    pub fn answer(&self, key: u8) -> Option<Option<Value>> {
        let place = self.keys.iter().position(|&mine| mine == key)?;
        Some(self.answers.as_ref()?.as_ref().ok()?[place])
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.answers, Some(Err(_)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Key {
        function: usize,
        key: u8,
    },
    Function(usize),
    /// The tag of one key, in every function.
    Row(u8),
    /// The tag that every entry has.
    Table,
}

impl Scope {
    pub fn covers(self, function: usize, key: u8) -> bool {
        match self {
            Self::Key { .. } => self == Self::Key { function, key },
            Self::Function(mine) => mine == function,
            Self::Row(mine) => mine == key,
            Self::Table => true,
        }
    }
}

/// An invalidation, or a write-through in its role as one.
#[derive(Clone, Debug, PartialEq)]
pub struct Invalidation {
    pub node: usize,
    pub scope: Scope,
    pub began: Moment,
    /// What was loaded before this is out of date.
    pub cutoff: Moment,
    /// When it has to be in force on its own node.
    pub in_force: Moment,
    /// When it returned `Ok`, or else a `flush` after it returned.
    pub acknowledged: Moment,
    /// It is of a write that failed or was cancelled, and so is repeated for 30 s.
    pub is_in_doubt: bool,
}

impl Invalidation {
    /// When it, or its last repeat, has reached the second tier.
    pub fn last_sent(&self) -> u64 {
        self.acknowledged.ms + if self.is_in_doubt { 30_000 } else { 0 }
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct History {
    pub nodes: Vec<Life>,
    pub calls: Vec<Call>,
    pub loads: Vec<Load>,
    pub invalidations: Vec<Invalidation>,
    /// Faults of the second tier, for the reader of a failure.
    pub faults: Vec<(Moment, String)>,
    /// When the log first lost something.
    pub first_gap: Option<Moment>,
    /// From here on the second tier is healthy, and has been for a while.
    pub recovered: Moment,
    /// How many operations never ended.
    pub stuck: usize,
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn lines<T: fmt::Debug>(items: &[T], at: fn(&T) -> Moment) -> Vec<(Moment, String)> {
            let line = |(index, item)| (at(item), format!("{index} {item:?}"));
            items.iter().enumerate().map(line).collect()
        }
        let mut all = self.faults.clone();
        all.extend(lines(&self.nodes, |life| life.began));
        all.extend(lines(&self.calls, |call| call.began));
        all.extend(lines(&self.loads, |load| load.began));
        all.extend(lines(&self.invalidations, |invalidation| {
            invalidation.began
        }));
        all.sort();
        all.iter()
            .try_for_each(|(at, line)| writeln!(f, "{at:?}\t{line}"))
    }
}
