//! A buffer's metrics.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use metrics::Unit;
use parking_lot::Mutex;

use super::place::Place;
use crate::stats::{Published, Series};

#[derive(Default)]
pub(super) struct Tally {
    /// By [`Place`].
    backlogs: [AtomicUsize; 2],
    failures: AtomicU64,
    published: Mutex<Published>,
}

const SERIES: [Series<Tally>; 2] = [
    Series::gauge(
        "cache_write_behind_backlog",
        Unit::Count,
        "Updates that wait for the sink",
        |tally| Some(tally.backlog() as f64),
    ),
    Series::counter(
        "cache_write_behind_errors_total",
        "Deliveries that failed",
        |tally| tally.failures.load(Relaxed),
    ),
];

impl Tally {
    pub fn set_backlog(&self, place: Place, updates: usize) {
        self.backlogs[place as usize].store(updates, Relaxed);
    }

    pub fn count_failure(&self) {
        self.failures.fetch_add(1, Relaxed);
    }

    pub fn publish(&self, buffer: &str) {
        let owner = ("buffer", &buffer.into());
        self.published.lock().update(&SERIES, self, Some(owner));
    }

    fn backlog(&self) -> usize {
        self.backlogs.iter().map(|part| part.load(Relaxed)).sum()
    }
}
