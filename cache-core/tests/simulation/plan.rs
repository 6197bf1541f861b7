//! What a seed decides before the run starts. Times are in milliseconds.

use std::time::Duration;

use fastrand::Rng;

use crate::batch;

pub const TIME_BUDGET: u64 = 250;
/// Longer than any run, so that a takeover can't hide a deadlock.
pub const NEVER: u64 = 3_600_000;
/// When the invalidation of a write that may still commit is repeated.
pub const REPEATS: [u64; 3] = [1000, 5000, 30_000];
/// How many tags there are that only `tag` gives.
pub const LABELS: u16 = 2;
/// L1 splits into shards at 2,048 entries.
pub const CROWDED_CAPACITY: u16 = 2100;

pub fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weather {
    /// One instance, with no second tier.
    Alone,
    /// The second tier is healthy, and this far away at most.
    Calm { delay: u64 },
    /// It delays, loses, evicts, trims and rolls back, and instances are cut off from it.
    Stormy,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tiers {
    L1,
    L2,
    Both,
}

/// One function's options.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Which of the functions in [`batch`] this is.
    pub batch: Option<usize>,
    /// Whether equal keys may serialise differently.
    pub has_spellings: bool,
    pub tiers: Tiers,
    pub ttl: u64,
    pub jitter: u64,
    pub stale: u64,
    pub stale_if_error: u64,
    pub negative_ttl: u64,
    pub early_refresh: bool,
    pub has_max_age: bool,
    pub l1_ttl: Option<u64>,
    pub max_lag: Option<u64>,
    pub capacity: Option<u64>,
    pub max_loads: Option<usize>,
    pub takeover_after: u64,
    pub audit: f64,
    pub shares_errors: bool,
    pub timeout: Option<u64>,
    pub soft_timeout: Option<u64>,
    pub detach: bool,
    pub error_ttl: Option<u64>,
    pub window: Option<u64>,
}

impl Options {
    pub const PLAIN: Self = Self {
        batch: None,
        has_spellings: false,
        tiers: Tiers::Both,
        ttl: 60_000,
        jitter: 0,
        stale: 0,
        stale_if_error: 0,
        negative_ttl: 500,
        early_refresh: false,
        has_max_age: false,
        l1_ttl: None,
        max_lag: None,
        capacity: None,
        max_loads: None,
        takeover_after: NEVER,
        audit: 0.0,
        shares_errors: false,
        timeout: None,
        soft_timeout: None,
        detach: false,
        error_ttl: None,
        window: None,
    };

    fn random(rng: &mut Rng) -> Self {
        let tiers = pick(rng, &[Tiers::L1, Tiers::L2, Tiers::Both, Tiers::Both]);
        let plain = Self {
            tiers,
            has_spellings: rng.u8(..5) == 0,
            ..Self::PLAIN
        };
        // A value that lasts shows a lost invalidation best.
        if rng.u8(..4) == 0 {
            return plain;
        }
        let stale_if_error = pick(rng, &[0, 0, 600, 5000]);
        Self {
            ttl: pick(rng, &[30, 300, 1000, 60_000]),
            jitter: pick(rng, &[0, 0, 200]),
            stale: pick(rng, &[0, 0, 300, 5000]),
            stale_if_error,
            negative_ttl: pick(rng, &[0, 100, 2000]),
            early_refresh: rng.u8(..4) == 0,
            has_max_age: rng.u8(..4) == 0,
            l1_ttl: pick(rng, &[None, None, Some(100)]).filter(|_| tiers == Tiers::Both),
            max_lag: pick(rng, &[None, None, Some(300)]).filter(|_| tiers != Tiers::L2),
            capacity: pick(rng, &[None, None, Some(2)]).filter(|_| tiers != Tiers::L2),
            max_loads: pick(rng, &[None, None, Some(1), Some(2)]),
            takeover_after: pick(rng, &[NEVER, NEVER, 700]),
            audit: pick(rng, &[0.0, 0.0, 0.0, 0.0, 0.3]),
            shares_errors: rng.bool(),
            timeout: pick(rng, &[None, None, None, None, Some(30), Some(150)]),
            soft_timeout: pick(rng, &[None, Some(20)]).filter(|_| stale_if_error > 0),
            detach: rng.u8(..4) == 0,
            error_ttl: pick(rng, &[None, None, None, Some(400)]),
            ..plain
        }
    }

    /// Whether a value may be reloaded while it is still served.
    pub fn refreshes(&self) -> bool {
        self.stale > 0 || self.early_refresh || self.soft_timeout.is_some()
    }
}

/// Each kind of trouble is absent from some runs, so that it can't excuse another.
#[derive(Clone, Debug)]
pub struct Plan {
    pub seed: u64,
    pub weather: Weather,
    pub is_sharded: bool,
    /// Whether the first function's L1 is filled with other keys, until it splits and evicts.
    pub is_crowded: bool,
    /// Whether the run goes on until the last repeat of an invalidation is due.
    pub lingers: bool,
    pub nodes: usize,
    pub keys: u16,
    pub max_lag: u64,
    pub functions: Vec<Options>,
    /// The longest pause between two operations.
    pub pause: u64,
    /// The longest ordinary load.
    pub load_time: u64,
    // The rest are chances: of an operation, of a call, of a load, or of a key in a load.
    pub invalidation: f64,
    pub write_through: f64,
    pub writer: f64,
    pub cancellation: f64,
    pub crash: f64,
    pub switch: f64,
    pub consistent: f64,
    pub refresh: f64,
    pub nesting: f64,
    pub late_tag: f64,
    pub slowness: f64,
    pub failure: f64,
    pub absence: f64,
    pub late_cap: f64,
    /// The share of the writers that are a scope around other operations.
    pub transaction: f64,
}

impl Plan {
    pub fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let weather = match rng.u8(..8) {
            0 => Weather::Alone,
            1..4 => Weather::Calm {
                delay: pick(rng, &[0, 1, 5]),
            },
            _ => Weather::Stormy,
        };
        let mut functions: Vec<_> = (0..rng.usize(1..=2))
            .map(|_| Options::random(rng))
            .collect();
        if rng.u8(..3) == 0 {
            let at = rng.usize(..=functions.len());
            functions.insert(at, pick(rng, &batch::OPTIONS));
        }
        let is_crowded = rng.u8(..50) == 0;
        if is_crowded {
            functions[0] = Options {
                tiers: Tiers::L1,
                capacity: Some(CROWDED_CAPACITY.into()),
                ..Options::PLAIN
            };
        }
        Self {
            seed,
            weather,
            is_sharded: rng.u8(..4) == 0,
            is_crowded,
            lingers: rng.u8(..30) == 0,
            nodes: if weather == Weather::Alone {
                1
            } else {
                rng.usize(2..=3)
            },
            keys: rng.u16(1..=4),
            max_lag: pick(rng, &[600, 1500]),
            functions,
            pause: pick(rng, &[10, 40, 150]),
            load_time: pick(rng, &[3, 40, 200]),
            invalidation: pick(rng, &[0.0, 0.03, 0.1, 0.25]),
            write_through: pick(rng, &[0.0, 0.0, 0.03, 0.2]),
            writer: pick(rng, &[0.0, 0.0, 0.03, 0.1]),
            cancellation: pick(rng, &[0.0, 0.05, 0.3]),
            crash: pick(rng, &[0.0, 0.0, 0.02]),
            switch: pick(rng, &[0.0, 0.0, 0.0, 0.05]) * f64::from(!is_crowded),
            consistent: pick(rng, &[0.0, 0.0, 0.3]),
            refresh: pick(rng, &[0.0, 0.0, 0.0, 0.1]),
            nesting: pick(rng, &[0.0, 0.2, 0.5]),
            late_tag: pick(rng, &[0.0, 0.0, 0.4]),
            slowness: pick(rng, &[0.0, 0.0, 0.05]),
            failure: pick(rng, &[0.0, 0.0, 0.1, 0.5]),
            absence: pick(rng, &[0.0, 0.0, 0.2]),
            late_cap: pick(rng, &[0.0, 0.0, 0.0, 0.3]),
            transaction: pick(rng, &[0.0, 0.5, 1.0]),
        }
    }

    pub fn is_stormy(&self) -> bool {
        self.weather == Weather::Stormy
    }
}
