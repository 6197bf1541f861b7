//! The database and the record of what happened. Both are plain files, which the cache never sees
//! and which outlive a process that is killed.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{Seek, Write},
    ops::Range,
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::{gauges::Gauge, postgres::Query};

/// The same clock in every process.
pub fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap()
}

/// A row, as a load or a write saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Version {
    pub row: u32,
    pub number: u64,
}

/// Each row is a file, and its version is the file's length. So a commit is one atomic append.
pub struct Db(pub PathBuf);

impl Db {
    pub fn read(&self, row: u32) -> Version {
        let number = fs::metadata(self.path(row)).map_or(0, |file| file.len());
        Version { row, number }
    }

    pub fn commit(&self, row: u32) -> Version {
        let mut file = append_to(&self.path(row));
        file.write_all(b".").unwrap();
        let number = file.stream_position().unwrap();
        Version { row, number }
    }

    fn path(&self, row: u32) -> PathBuf {
        self.0.join(format!("row-{row}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Function {
    Price,
    Stock,
    Remote,
    Soft,
    Batch,
    Label,
    Blocking,
    Search,
    Page,
    Front,
    Rate,
    Quote,
    Sql(Query),
    /// A write to PostgreSQL, which must return as a read must.
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    Ordinary,
    Consistent,
    /// Under `refresh`, or while the instance was disabled.
    Uncached,
}

/// How a write reached PostgreSQL.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Via {
    Db,
    Outside,
    /// A change of schema, which streams no rows.
    Migration,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Read {
    pub function: Function,
    pub mode: Mode,
    pub began: Duration,
    /// When the body that made the value ended.
    pub loaded: Duration,
    pub asked: Vec<u32>,
    pub got: Vec<Version>,
}

/// Each time is taken after the fact, so a late one can only make the check more lenient.
#[derive(Serialize, Deserialize)]
pub enum Event {
    Read(Read),
    /// A call has been under way for this time, and may never return.
    Waiting {
        function: Function,
        time: Range<Duration>,
    },
    Measured(Vec<(Gauge, u64)>),
    /// `has_intent` says that the write was under `#[invalidates]` or `write_through`.
    Committed {
        write: Version,
        at: Duration,
        has_intent: bool,
    },
    /// The invalidation must hold in the writer's process.
    Invalidated {
        write: Version,
        at: Duration,
    },
    /// What the process has counted so far, which shows that each feature had work to do.
    Counted(BTreeMap<String, u64>),
    /// Redis has it.
    Acknowledged {
        write: Version,
        at: Duration,
    },
    /// A commit to PostgreSQL, from when its write began until it returned.
    Written {
        write: Version,
        time: Range<Duration>,
        via: Via,
    },
    /// A read of PostgreSQL, or a write to it, returned an error.
    Failed {
        function: Function,
        time: Range<Duration>,
        error: String,
    },
}

/// One process's events, a line each.
pub struct Record(File);

impl Record {
    pub fn create(dir: &Path, process: usize) -> Self {
        Self(append_to(&Self::path(dir, process)))
    }

    pub fn add(&self, event: Event) {
        let line = serde_json::to_string(&event).unwrap() + "\n";
        (&self.0).write_all(line.as_bytes()).unwrap();
    }

    /// Leaves out a last line that a kill has cut short.
    pub fn read(dir: &Path, process: usize) -> Vec<Event> {
        let text = fs::read_to_string(Self::path(dir, process)).unwrap_or_default();
        let lines = text
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        lines
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    fn path(dir: &Path, process: usize) -> PathBuf {
        dir.join(format!("events-{process}"))
    }
}

fn append_to(path: &Path) -> File {
    File::options()
        .create(true)
        .append(true)
        .open(path)
        .unwrap()
}
