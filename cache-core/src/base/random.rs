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
        self.0
            .as_ref()
            .map_or_else(fastrand::f64, |seeded| seeded.lock().f64())
    }

    /// Not zero. It must differ between hosts, so it draws on the system's entropy.
    pub fn token(&self) -> u64 {
        use std::hash::{BuildHasher, RandomState};
        let unique = || RandomState::new().hash_one(());
        self.0
            .as_ref()
            .map_or_else(unique, |seeded| seeded.lock().u64(..))
            .max(1)
    }
}
