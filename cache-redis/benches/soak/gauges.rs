//! What must stay bounded, in a process, in Redis and in PostgreSQL.

use std::process::{self, Command};

use serde::{Deserialize, Serialize};
use testkit::Server;

use crate::shop::MAX_LOADS;

const MIB: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Gauge {
    /// The most bodies of one function with `max_loads` that ran at once.
    Loads,
    /// How much a process's resident memory has grown since it started its work.
    ProcessMib,
    Tasks,
    Intents,
    /// Those that a survivor has not cleared, long after the last writer died.
    IntentsLeft,
    Keys,
    /// Those without an expiry, other than the few that `docs/redis.md` lists.
    LastingKeys,
    LogMessages,
    RedisMib,
    /// Replication slots that nobody holds, that are of the wrong kind, or that are too many.
    StraySlots,
    /// The WAL that a slot holds back.
    SlotMib,
    /// Those that the instances opened to PostgreSQL besides their pools.
    Connections,
    /// From the end of a fault until every instance serves values older than `max_lag` again.
    RecoveryMillis,
}

impl Gauge {
    /// None depends on how long the run is. New keys, tags and writes keep coming, so whatever
    /// they leave behind passes its bound in the end.
    pub fn bound(self) -> u64 {
        match self {
            Self::Loads => MAX_LOADS as u64,
            // A full history of invalidations takes about a quarter of this.
            Self::ProcessMib => 48,
            Self::Tasks => 2000,
            // Up to 250 for the writes of the last half second, and up to 200 for repeats.
            Self::Intents => 700,
            Self::IntentsLeft | Self::LastingKeys => 0,
            Self::Keys => 20_000,
            // About 100,000, since far fewer come in 10 s.
            Self::LogMessages => 120_000,
            Self::RedisMib => 48,
            Self::StraySlots => 0,
            Self::SlotMib => 128,
            Self::Connections => 15,
            Self::RecoveryMillis => 15_000,
        }
    }
}

pub fn resident_mib() -> u64 {
    let pid = process::id().to_string();
    let ps = Command::new("ps").args(["-o", "rss=", "-p", &pid]).output();
    let kib = String::from_utf8(ps.expect("can't run ps").stdout).unwrap();
    kib.trim().parse::<u64>().unwrap() * 1024 / MIB
}

pub fn intents(primaries: &[&Server]) -> u64 {
    let writes = length(primaries, "HLEN", "soak:{soak}:intents:targets");
    let repeats = length(primaries, "HLEN", "soak:{soak}:repeats:targets");
    writes + repeats
}

pub fn of_redis(primaries: &[&Server]) -> Vec<(Gauge, u64)> {
    let mut keys = 0;
    let mut lasting_keys = 0;
    let mut bytes = 0;
    for server in primaries {
        keys += server.query::<u64>(&["DBSIZE"]);
        lasting_keys += count_lasting_keys(server);
        bytes += server.info("used_memory").unwrap().parse::<u64>().unwrap();
    }
    vec![
        (Gauge::Intents, intents(primaries)),
        (Gauge::Keys, keys),
        (Gauge::LastingKeys, lasting_keys),
        (
            Gauge::LogMessages,
            length(primaries, "XLEN", "soak:{soak}:log"),
        ),
        (Gauge::RedisMib, bytes / MIB),
    ]
}

/// In a Cluster, all but the key's owner refuse.
fn length(primaries: &[&Server], command: &str, key: &str) -> u64 {
    let ask = |server: &&Server| server.try_query(&[command, key]).ok();
    primaries
        .iter()
        .find_map(ask)
        .expect("no server has the key's slot")
}

fn count_lasting_keys(server: &Server) -> u64 {
    const LISTED: [&str; 5] = ["version", "log", "histories", "intents:", "repeats:"];
    let mut lives = redis::pipe();
    for key in server.query::<Vec<String>>(&["KEYS", "*"]) {
        let name = key.strip_prefix("soak:{soak}:").unwrap_or_default();
        if !LISTED.iter().any(|listed| name.starts_with(listed)) {
            lives.cmd("PTTL").arg(&key);
        }
    }
    if lives.is_empty() {
        return 0;
    }
    // A node of a Cluster refuses the keys of a slot that it has given away.
    let lives: Vec<redis::Value> = lives
        .ignore_errors()
        .query(&mut server.connect().unwrap())
        .unwrap();
    lives
        .iter()
        .filter(|&life| *life == redis::Value::Int(-1))
        .count() as u64
}
