//! An instance's source of chance.

use std::sync::Arc;

use parking_lot::Mutex;

/// Seeded in tests.
#[derive(Clone, Default)]
pub(crate) struct Random(Option<Arc<Mutex<fastrand::Rng>>>);

impl Random {
    pub fn seeded(seed: u64) -> Self {
        Self(Some(Arc::new(fastrand::Rng::with_seed(seed).into())))
    }

    pub fn fraction(&self) -> f64 {
        match &self.0 {
            Some(seeded) => seeded.lock().f64(),
            None => fastrand::f64(),
        }
    }

    /// Not zero. It must differ between hosts, so it draws on the system's entropy.
    pub fn token(&self) -> u64 {
        use std::hash::{BuildHasher, RandomState};
        let token = match &self.0 {
            Some(seeded) => seeded.lock().u64(..),
            None => RandomState::new().hash_one(()),
        };
        token.max(1)
    }
}
