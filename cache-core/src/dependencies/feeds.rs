//! What an instance knows of its feeds: how far each has come, and so which values to trust.
//!
//! A feed is a stream of invalidations that an origin makes by itself. Its *position* is a number
//! that grows with each change at the origin. A feed announces a position once it has sent the
//! invalidations of all changes up to there.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use parking_lot::RwLock;
use tokio::sync::Notify;

use crate::{base::clock::Time, l2::Target};

/// Feeds travel in the log under names of functions, which older builds pass over. No function's
/// own name has a bracket, since that is escaped.
const PREFIX: &str = "(feed)";

/// The most positions that one feed is expected to reach.
const MOST_EXPECTED: usize = 1024;

/// What every value from the feed with this name depends on.
pub(crate) fn feed_target(name: &str) -> Target {
    Target::Function(format!("{PREFIX}{name}"))
}

pub(crate) fn is_feed(target: &Target) -> bool {
    matches!(target, Target::Function(name) if name.starts_with(PREFIX))
}

pub(crate) fn progress_message(name: &str, position: u64) -> Target {
    feed_target(&format!("{name}@{position}"))
}

/// The feed and the position that a message of the log announces, if it is such a message.
pub fn progress_in(message: &Target) -> Option<(Target, u64)> {
    let Target::Function(text) = message else {
        return None;
    };
    let (name, position) = text.strip_prefix(PREFIX)?.rsplit_once('@')?;
    Some((feed_target(name), position.parse().ok()?))
}

/// A moment on one instance.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    pub(crate) order: u64,
    pub(crate) time: Time,
}

/// Which feeds a value relies on, and since when.
#[derive(Clone, Copy)]
pub(crate) struct Reliance {
    /// Has the [bit](FeedState::bit) of each feed.
    pub feeds: u16,
    /// When the oldest part of the value was read from a feed's origin.
    pub since: Time,
}

/// Unlike a `watch` channel these wake in a fixed order, so that seeded tests repeat.
#[derive(Default)]
pub(crate) struct Signals {
    /// The feed was heard or closed.
    pub moved: Notify,
    /// Someone waits for the feed.
    pub wanted: Notify,
    /// The feed was reset or closed.
    pub broken: Notify,
}

pub(crate) struct FeedState {
    /// Its address tells this feed from others.
    signals: Arc<Signals>,
    target: Target,
    /// Past 16 feeds, some share a bit. That can only make values less trusted.
    pub bit: u16,
    pub position: u64,
    /// Where the origin was at each of these marks, for those that the feed has yet to reach.
    expected: VecDeque<(u64, Mark)>,
    /// Every change from before this mark is in force.
    pub heard: Mark,
    /// Until the feed is heard past this mark, no value from before it may be served.
    barrier: Mark,
    /// Until the feed is heard past this place in order, waiting for it is in vain.
    late_since: u64,
    pub is_closed: bool,
}

impl FeedState {
    pub fn is_late(&self) -> bool {
        self.is_closed || self.late_since > self.heard.order
    }

    /// Notes that a wait which began at this place in order has run out of time.
    pub fn note_late(&mut self, order: u64) {
        if !self.is_late() {
            self.late_since = order;
        }
    }

    pub fn raise_barrier(&mut self, mark: Mark) {
        if mark.order > self.barrier.order {
            self.barrier = mark;
        }
    }

    fn is_behind(&self) -> bool {
        self.barrier.order > self.heard.order
    }

    /// Notes that the origin was at `position` at some moment after `mark`.
    pub fn expect(&mut self, position: u64, mark: Mark) {
        self.expected.truncate(MOST_EXPECTED - 1);
        self.expected.push_back((position, mark));
        self.advance(0);
    }

    fn advance(&mut self, position: u64) {
        self.position = self.position.max(position);
        while let Some(&(needed, mark)) = self.expected.front()
            && needed <= self.position
        {
            self.heard = mark;
            self.expected.pop_front();
            self.signals.moved.notify_waiters();
        }
    }

    pub fn close(&mut self) {
        self.is_closed = true;
        self.expected.clear();
        self.position = 0;
        self.signals.moved.notify_waiters();
        self.signals.broken.notify_one();
    }
}

pub(crate) struct Feeds {
    /// The earliest time at which a feed was last heard, or zero while one is behind its barrier.
    /// Every hit reads it.
    heard_at: AtomicU64,
    /// Boxed, to keep its lock off the cache line that hits read.
    all: Box<RwLock<Vec<FeedState>>>,
}

impl Default for Feeds {
    fn default() -> Self {
        Self {
            heard_at: AtomicU64::new(Time::NEVER.0),
            all: Box::default(),
        }
    }
}

impl Feeds {
    #[inline]
    pub fn heard_at(&self) -> Time {
        Time(self.heard_at.load(SeqCst))
    }

    /// Adds a feed. Until it is first heard, only what is loaded from `now` on may be served.
    pub fn open(&self, target: Target, now: Mark) -> Arc<Signals> {
        let signals = Arc::<Signals>::default();
        self.change_all(|all| {
            let used = all.iter().fold(0, |bits, feed| bits | feed.bit);
            let mut bit = 1 << (u16::trailing_ones(used) % u16::BITS);
            if let Some(namesake) = all.iter().find(|feed| feed.target == target) {
                bit = namesake.bit;
            }
            all.push(FeedState {
                signals: signals.clone(),
                target,
                bit,
                position: 0,
                expected: VecDeque::new(),
                heard: Mark { order: 0, ..now },
                barrier: now,
                late_since: 0,
                is_closed: false,
            });
        });
        signals
    }

    pub fn remove(&self, feed: &Arc<Signals>) {
        self.change_all(|all| all.retain(|other| !Arc::ptr_eq(&other.signals, feed)));
    }

    pub fn close_all(&self) {
        self.change_all(|all| {
            for feed in all {
                feed.close();
            }
        });
    }

    /// `None` once the feed is closed.
    pub fn read<T>(&self, feed: &Arc<Signals>, read: impl FnOnce(&FeedState) -> T) -> Option<T> {
        let all = self.all.read();
        let state = all.iter().find(|one| Arc::ptr_eq(&one.signals, feed))?;
        (!state.is_closed).then(|| read(state))
    }

    /// Returns `false` if the feed has been removed.
    pub fn change(&self, feed: &Arc<Signals>, change: impl FnOnce(&mut FeedState)) -> bool {
        self.change_all(|all| {
            let state = all.iter_mut().find(|one| Arc::ptr_eq(&one.signals, feed));
            state.map(change).is_some()
        })
    }

    pub fn list(&self) -> Vec<Arc<Signals>> {
        let all = self.all.read();
        all.iter().map(|feed| feed.signals.clone()).collect()
    }

    /// `None` unless such a feed is open here.
    pub fn bit_of(&self, target: &Target) -> Option<u16> {
        let all = self.all.read();
        let is_it = |feed: &&FeedState| feed.target == *target && !feed.is_closed;
        Some(all.iter().find(is_it)?.bit)
    }

    pub fn advance(&self, target: &Target, position: u64) {
        self.change_all(|all| {
            for feed in all {
                if feed.target == *target && !feed.is_closed {
                    feed.advance(position);
                }
            }
        });
    }

    /// Notes that all of a feed's values were invalidated.
    pub fn note_reset(&self, target: &Target) {
        for feed in self.all.read().iter() {
            if feed.target == *target {
                feed.signals.broken.notify_one();
            }
        }
    }

    /// When the feed that has been silent longest was last heard, or else opened.
    pub fn least_heard(&self) -> Option<Time> {
        self.all.read().iter().map(|feed| feed.heard.time).min()
    }

    /// Until when a value is known to have been right.
    pub fn known_good(&self, value: Reliance) -> Time {
        let mut heard_at = Time::NEVER;
        for feed in self.all.read().iter() {
            if feed.bit & value.feeds != 0 {
                heard_at = heard_at.min(feed.heard.time);
            }
        }
        heard_at.max(value.since)
    }

    pub fn is_any_behind(&self) -> bool {
        self.heard_at() == Time(0)
    }

    /// Whether a value may be from before a write that has returned on this instance.
    pub fn is_barred(&self, value: Reliance) -> bool {
        let all = self.all.read();
        all.iter().any(|feed| {
            feed.bit & value.feeds != 0 && feed.is_behind() && value.since <= feed.barrier.time
        })
    }

    fn change_all<T>(&self, change: impl FnOnce(&mut Vec<FeedState>) -> T) -> T {
        let mut all = self.all.write();
        let output = change(&mut all);
        let mut heard_at = Time::NEVER;
        for feed in all.iter() {
            heard_at = heard_at.min(feed.heard.time);
            if feed.is_behind() {
                heard_at = Time(0);
            }
        }
        self.heard_at.store(heard_at.0, SeqCst);
        output
    }
}
