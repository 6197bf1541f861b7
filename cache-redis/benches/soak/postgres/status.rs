//! What a worker tells the parent while it runs. It steers the faults, and excuses no read.

use std::{fs, path::Path, time::Duration};

use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Status {
    pub holds_the_slot: bool,
    pub is_silent: bool,
    /// When it last got a value that was older than `max_lag`. Only a working feed allows that.
    pub last_old_hit: Duration,
}

impl Status {
    pub fn read(dir: &Path, worker: usize) -> Self {
        match fs::read(dir.join(format!("status-{worker}"))) {
            Ok(bytes) => serde_json::from_slice(&bytes).unwrap(),
            Err(_) => Self::default(),
        }
    }

    pub fn write(&self, dir: &Path, worker: usize) {
        let draft = dir.join(format!("status-{worker}.new"));
        fs::write(&draft, serde_json::to_vec(self).unwrap()).unwrap();
        fs::rename(&draft, draft.with_extension("")).unwrap();
    }
}
