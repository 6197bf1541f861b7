//! The faults of a run with PostgreSQL. After each, the instances must recover.

use std::{thread::sleep, time::Duration};

use rustix::process::Signal;
use testkit::Proxy;

use super::{Database, Feed, status::Status};
use crate::{
    check::{Harm, SLACK},
    gauges::Gauge,
    record::now,
    shop::IDS,
    soak::{Soak, WORKERS},
    watch::millis,
};

type Cause = fn(&mut Soak) -> Harm;

const FAULTS: [(&str, Cause); 22] = [
    ("holder killed", kill_holder),
    ("holder frozen", freeze_holder),
    ("all killed", |soak| {
        kill_all(soak, |database| database.write_rows(IDS / 2))
    }),
    ("all killed for a migration", |soak| {
        kill_all(soak, Database::rewrite_column)
    }),
    ("replication link cut", |soak| {
        disturb_replication(soak, Proxy::cut)
    }),
    ("replication link silent", |soak| {
        disturb_replication(soak, Proxy::swallow)
    }),
    ("pool link cut", |soak| disturb_pool(soak, Proxy::cut)),
    ("pool link silent", |soak| {
        disturb_pool(soak, Proxy::swallow)
    }),
    ("PostgreSQL restarted", restart),
    ("PostgreSQL crashed", crash),
    ("failover", |soak| fail_over(soak, false)),
    ("failover that loses commits", |soak| fail_over(soak, true)),
    ("failover from a live primary", depose),
    ("synchronous standby away", stall_commits),
    ("migration of an index", |soak| {
        migrate(soak, Database::toggle_index)
    }),
    ("migration of a column", |soak| {
        migrate(soak, Database::rewrite_column)
    }),
    ("migration of a view", replace_view),
    ("migration to a new partition", |soak| {
        migrate(soak, |database| database.swap_partition(true))
    }),
    ("migration of a detached partition", |soak| {
        migrate(soak, |database| database.swap_partition(false))
    }),
    ("migration of the publication", republish),
    ("table truncated", |soak| migrate(soak, Database::truncate)),
    ("large transaction", |soak| {
        migrate(soak, Database::write_many_rows)
    }),
];
/// Redis has several kinds of fault, so it is in the deck this often.
const REDIS_FAULTS: usize = 5;

/// The faults in a random order. Each comes once before any comes again.
pub struct Deck {
    all: Vec<Card>,
    left: Vec<Card>,
}

#[derive(Clone, Copy)]
enum Card {
    Redis,
    Other(&'static str, Cause),
}

impl Deck {
    /// Takes the faults whose name has one of the words, or all if there are no words.
    pub fn new(feed: Feed, words: &[String]) -> Self {
        let is_wanted =
            |name: &str| words.is_empty() || words.iter().any(|word| name.contains(word));
        let mut all = Vec::new();
        for (name, cause) in FAULTS {
            if is_wanted(name) {
                all.push(Card::Other(name, cause));
            }
        }
        if feed != Feed::Alone && is_wanted("Redis") {
            all.extend([Card::Redis; REDIS_FAULTS]);
        }
        assert!(!all.is_empty(), "no fault has one of {words:?} in its name");
        Self {
            all,
            left: Vec::new(),
        }
    }

    /// Causes the next fault, and waits until the instances have recovered from it.
    pub fn play(&mut self, soak: &mut Soak) {
        if self.left.is_empty() {
            self.left = self.all.clone();
            soak.rng.shuffle(&mut self.left);
        }
        let began = now();
        let (name, harm) = match self.left.pop().unwrap() {
            // Any link to Redis may be the one that carries the feed.
            Card::Redis => (soak.disturb_redis().0, Harm::Feed),
            Card::Other(name, cause) => (name, cause(soak)),
        };
        soak.note(name, harm, began);
        let time = recover(soak);
        println!("  {name}: old values were served again after {time:.1?}");
        soak.wait_for_replicas();
        soak.pause(0..3000);
        soak.measure();
    }
}

/// Waits until the workers have started, and have a working feed.
pub fn settle(soak: &mut Soak) {
    recover(soak);
    soak.note("start", Harm::Feed, Duration::ZERO);
}

/// Until `max_lag` has passed, an old value may be served without a feed. So it takes at least that.
fn recover(soak: &mut Soak) -> Duration {
    let began = now();
    let proof_from = began + soak.max_lag() + SLACK;
    let give_up = began + millis(Gauge::RecoveryMillis.bound() + 100);
    let has_recovered = |worker| {
        let status = Status::read(soak.dir.path(), worker);
        !status.is_silent && status.last_old_hit > proof_from
    };
    while !(0..WORKERS).all(has_recovered) && now() < give_up {
        sleep(millis(50));
    }
    let time = now() - began;
    soak.measured
        .push((Gauge::RecoveryMillis, time.as_millis() as u64));
    time
}

fn database(soak: &mut Soak) -> &mut Database {
    soak.postgres.as_mut().unwrap()
}

/// A worker that holds a slot, or any worker if none does.
fn holder(soak: &mut Soak) -> usize {
    let mut workers: Vec<_> = (0..WORKERS).collect();
    soak.rng.shuffle(&mut workers);
    let holds = |worker: &&usize| Status::read(soak.dir.path(), **worker).holds_the_slot;
    *workers.iter().find(holds).unwrap_or(&workers[0])
}

fn kill_holder(soak: &mut Soak) -> Harm {
    let holder = holder(soak);
    soak.kill(holder);
    Harm::Feed
}

/// It keeps its connections, and so its slot. It wakes with an L1 that is older than `max_lag`.
fn freeze_holder(soak: &mut Soak) -> Harm {
    let holder = holder(soak);
    soak.signal(holder, Signal::STOP);
    sleep(soak.max_lag());
    soak.pause(500..2500);
    soak.signal(holder, Signal::CONT);
    Harm::Feed
}

/// Redis keeps its values while nobody follows the database.
fn kill_all(soak: &mut Soak, change: fn(&Database)) -> Harm {
    soak.stop();
    change(database(soak));
    soak.pause(0..3000);
    soak.start_workers();
    Harm::Feed
}

fn disturb_replication(soak: &mut Soak, cause: fn(&Proxy)) -> Harm {
    let holder = holder(soak);
    cause(&database(soak).replication_links[holder]);
    soak.endure();
    database(soak).replication_links[holder].heal();
    Harm::Feed
}

fn disturb_pool(soak: &mut Soak, cause: fn(&Proxy)) -> Harm {
    let worker = if soak.rng.bool() {
        holder(soak)
    } else {
        soak.rng.usize(..WORKERS)
    };
    cause(&database(soak).pool_links[worker]);
    soak.endure();
    let link = &database(soak).pool_links[worker];
    link.heal();
    // sqlx would wait for ever on a connection that has lost bytes.
    link.drop_connections();
    Harm::Database
}

fn restart(soak: &mut Soak) -> Harm {
    database(soak).server.stop();
    soak.endure();
    database(soak).server.restart();
    Harm::Database
}

fn crash(soak: &mut Soak) -> Harm {
    database(soak).server.kill();
    database(soak).links().for_each(Proxy::cut);
    soak.endure();
    let database = database(soak);
    database.server.restart();
    database.supersede_lost_commits();
    database.links().for_each(Proxy::heal);
    Harm::Database
}

fn fail_over(soak: &mut Soak, loses_commits: bool) -> Harm {
    let standby = database(soak).server.standby("standby");
    if loses_commits {
        standby.set("primary_conninfo", "");
        // The new primary's WAL then stays behind the feed's last position for a long time.
        let fill = "INSERT INTO filler SELECT generate_series(1, 100000)";
        database(soak).server.run(fill);
        soak.pause(1000..2000);
    }
    database(soak).server.kill();
    soak.pause(0..1000);
    database(soak).promote(standby);
    Harm::Database
}

/// The pools move to the new primary, while the replication connection stays with the old one.
fn depose(soak: &mut Soak) -> Harm {
    let database = database(soak);
    let standby = database.server.standby("standby");
    database.pool_links.iter().for_each(Proxy::cut);
    let _old = database.promote(standby);
    sleep(soak.max_lag());
    soak.pause(1000..3000);
    Harm::Database
}

/// Commits are streamed at once, but they neither return nor show until the wait ends.
fn stall_commits(soak: &mut Soak) -> Harm {
    database(soak)
        .server
        .set("synchronous_standby_names", "absent");
    soak.pause(500..4000);
    database(soak).server.set("synchronous_standby_names", "");
    Harm::Feed
}

fn migrate(soak: &mut Soak, change: fn(&Database)) -> Harm {
    change(database(soak));
    Harm::Feed
}

fn replace_view(soak: &mut Soak) -> Harm {
    database(soak).replace_view();
    Harm::Feed
}

fn republish(soak: &mut Soak) -> Harm {
    let began = now();
    database(soak)
        .server
        .run("ALTER PUBLICATION cache DROP TABLE drafts");
    soak.note("table unpublished", Harm::Feed, began);
    // Sometimes it is back before any instance has looked.
    if soak.rng.bool() {
        sleep(2 * soak.max_lag());
    }
    soak.pause(0..300);
    database(soak)
        .server
        .run("ALTER PUBLICATION cache ADD TABLE drafts");
    Harm::Feed
}
