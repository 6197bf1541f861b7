//! The Lua scripts. None has a shebang, with which a full server would refuse to start it.

use std::{sync::LazyLock, time::Duration};

pub struct Script {
    pub source: &'static str,
    pub hash: String,
}

macro_rules! scripts {
    ($($name:ident = $($file:literal)+;)+) => {
        $(pub static $name: LazyLock<Script> = LazyLock::new(|| {
            let source = concat!($(include_str!(concat!("lua/", $file, ".lua"))),+);
            Script { source, hash: redis::Script::new(source).get_hash().into() }
        });)+

        pub static ALL: &[&LazyLock<Script>] = &[$(&$name),+];
    };
}

scripts! {
    VERSIONS = "log_end" "versions";
    CLAIM = "clock" "claim";
    RENEW = "clock" "renew";
    END_LEASE = "end_lease";
    EPOCH = "epoch";
    LOG = "log_end" "log";
    INTENTS = "clock" "intents";
    JOURNAL = "clock" "journal";
}

/// Whole milliseconds, few enough for Lua to add to the time and print exactly.
pub fn millis(duration: Duration) -> u64 {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    duration.min(CENTURY).as_millis() as u64
}
