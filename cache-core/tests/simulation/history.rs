//! All that the callers and the origin saw of one run. Records refer to each other by index.

use std::fmt;

use cache_core::Observed;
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
    pub key: u16,
    pub max_age: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// The error of the load with this index.
    Load(usize),
    Timeout,
}

impl From<cache_core::Error> for Failure {
    fn from(error: cache_core::Error) -> Self {
        assert!(error.is_timeout(), "{error}");
        Self::Timeout
    }
}

/// An answer for each key, in order.
pub type Answers = Result<Vec<Option<Value>>, Failure>;

/// One life of a process.
#[derive(Clone, Debug, PartialEq)]
pub struct Life {
    pub began: Moment,
    pub crashed: Moment,
    /// When its link to the second tier was first disturbed.
    pub first_fault: Moment,
    pub is_disabled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    /// Its load can go on behind it.
    Owning,
    /// All its loads run in its place.
    Borrowing,
    Peek,
    /// Inside `refresh`.
    Refresh,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub node: usize,
    pub function: usize,
    pub keys: Vec<u16>,
    pub spelling: u8,
    pub way: Way,
    /// The load that made this call.
    pub within: Option<usize>,
    pub is_untracked: bool,
    /// Whether it is in a writer's scope, or its node was disabled when it began.
    pub is_uncached: bool,
    /// When the `consistent` around it was first polled.
    pub consistent: Option<Moment>,
    pub began: Moment,
    pub ended: Moment,
    /// `None` if it was cancelled, panicked, or was a `peek` that found nothing.
    pub answers: Option<Answers>,
    pub observed: Option<Observed>,
}

/// A run of a function's body, or the write of a write-through from its commit on.
#[derive(Clone, Debug, PartialEq)]
pub struct Load {
    pub id: usize,
    pub node: usize,
    pub function: usize,
    pub keys: Vec<u16>,
    /// The call that it ran for or behind. A write has none.
    pub call: Option<usize>,
    /// What it gave to `tag`.
    pub tags: Vec<Tag>,
    /// What it gave to `max_age`.
    pub max_age: Option<u64>,
    pub is_in_writer: bool,
    pub began: Moment,
    pub ended: Moment,
    /// `None` if it was dropped. A panic counts as an error.
    pub answers: Option<Answers>,
    pub has_panicked: bool,
}

impl Load {
    pub fn answer(&self, key: u16) -> Option<Option<Value>> {
        let place = self.keys.iter().position(|&mine| mine == key)?;
        Some(self.answers.as_ref()?.as_ref().ok()?[place])
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.answers, Some(Err(_)))
    }

    pub fn was_dropped(&self) -> bool {
        self.answers.is_none() && self.ended < Moment::NEVER
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tag {
    /// That of one key, in every function.
    Row(u16),
    /// Every entry has it.
    Table,
    /// No entry has it from the start.
    Label(u16),
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Row(key) => write!(f, "row:{key}"),
            Self::Table => f.write_str("table"),
            Self::Label(label) => write!(f, "label:{label}"),
        }
    }
}

/// What an invalidation names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Key { function: usize, key: u16 },
    Function(usize),
    Tag(Tag),
}

/// An invalidation, a repeat of one, or a write or a refresh in its role as one.
#[derive(Clone, Debug, PartialEq)]
pub struct Invalidation {
    pub node: usize,
    pub scopes: Vec<Scope>,
    pub began: Moment,
    /// The commit. What was loaded before this is out of date.
    pub cutoff: Moment,
    /// When it has to be in force on its own node.
    pub in_force: Moment,
    /// When the second tier was known to have it.
    pub acknowledged: Moment,
    pub intent: Intent,
    pub is_write_through: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Intent {
    None,
    /// The writer has not come past asking for it.
    Asked,
    Noted,
    /// It is a repeat, which was scheduled at this millisecond and is noted behind its writer.
    OfRepeat(u64),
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
