//! The soak with PostgreSQL as the database. No write invalidates anything: the feed has to.
//!
//! Each write gives its row the next number of one sequence, so a row's numbers only grow. A read
//! that got a lower number than a commit's has missed that commit.

mod database;
mod faults;
mod migrations;
mod queries;
mod schema;
mod status;
mod worker;

use std::time::Duration;

pub use database::Database;
pub use faults::{Deck, settle};
pub use queries::{LONGEST_LIFE, Query};
pub use schema::Table;
use serde::{Deserialize, Serialize};
pub use worker::run as run_worker;

use crate::{check::MAX_LAG, servers::Layout, soak::WORKERS};

/// How the instances follow the database.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Feed {
    /// Through Redis, from one temporary slot.
    Temporary,
    /// Through Redis, from one permanent slot, which `max_slot_wal_keep_size` bounds.
    Permanent,
    /// Without Redis, each from a slot of its own.
    Alone,
}

impl Feed {
    pub const ALL: [Self; 3] = [Self::Temporary, Self::Permanent, Self::Alone];

    pub fn usual_layout(self) -> Layout {
        match self {
            Self::Temporary | Self::Alone => Layout::Server,
            Self::Permanent => Layout::Sentinel,
        }
    }

    pub fn max_lag(self) -> Duration {
        match self {
            Self::Temporary | Self::Permanent => MAX_LAG,
            // Only Redis's builder can change the default.
            Self::Alone => Duration::from_secs(5),
        }
    }

    fn slots(self) -> usize {
        match self {
            Self::Temporary | Self::Permanent => 1,
            Self::Alone => WORKERS,
        }
    }
}

/// How one worker reaches the database.
#[derive(Serialize, Deserialize)]
pub struct Access {
    feed: Feed,
    worker: usize,
    pool_url: String,
    replication_url: String,
}
