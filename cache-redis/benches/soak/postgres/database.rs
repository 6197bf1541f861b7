//! The server, each worker's links to it, and the writes that the parent process makes.

use std::{mem, ops::Range};

use testkit::{Postgres, Proxy};

use super::{Access, Feed, Table, schema};
use crate::{
    gauges::Gauge,
    record::{Event, Record, Version, Via, now},
    shop::IDS,
    soak::WORKERS,
};

pub struct Database {
    pub feed: Feed,
    pub server: Postgres,
    pub pool_links: [Proxy; WORKERS],
    pub replication_links: [Proxy; WORKERS],
    record: Record,
}

impl Database {
    pub fn start(feed: Feed, record: Record) -> Self {
        let server = match feed {
            Feed::Permanent => Postgres::with("max_slot_wal_keep_size = 1GB\n"),
            Feed::Temporary | Feed::Alone => Postgres::start(),
        };
        server.run(&schema::create());
        let links = || [(); WORKERS].map(|()| Proxy::to(server.port()));
        Self {
            feed,
            pool_links: links(),
            replication_links: links(),
            server,
            record,
        }
    }

    pub fn access(&self, worker: usize) -> Access {
        let url = |link: &Proxy| format!("postgres://shop@127.0.0.1:{}/postgres", link.port());
        Access {
            feed: self.feed,
            worker,
            pool_url: url(&self.pool_links[worker]),
            replication_url: url(&self.replication_links[worker]),
        }
    }

    pub fn links(&self) -> impl Iterator<Item = &Proxy> {
        self.pool_links.iter().chain(&self.replication_links)
    }

    /// Runs `sql`, which must give a new number to each of these rows.
    pub fn change(&self, table: Table, ids: Range<u32>, via: Via, sql: &str) {
        let began = now();
        // The new numbers are all higher, so a read of a lower one has missed the change.
        let number = self
            .server
            .query("SELECT nextval('versions')")
            .parse()
            .unwrap();
        self.server.run(sql);
        let time = began..now();
        for id in ids {
            let row = table.row(id);
            self.record.add(Event::Written {
                write: Version { row, number },
                time: time.clone(),
                via,
            });
        }
    }

    /// Writes the rows below this id, in every table.
    pub fn write_rows(&self, end: u32) {
        for table in Table::ALL {
            self.change(
                table,
                0..end,
                Via::Outside,
                &table.write(&format!("id < {end}")),
            );
        }
    }

    /// Call it after a crash or a failover, before the workers can reach the server again.
    ///
    /// Both may lose commits that had returned, and that values were built from. So every row gets
    /// a number above all that were ever given out. Then no read has to see a lost commit, and a
    /// value that holds one is out of date like any other.
    pub fn supersede_lost_commits(&self) {
        self.server
            .run(&format!("SELECT setval('versions', {})", now().as_micros()));
        self.write_rows(IDS);
    }

    /// Promotes the standby, sends new connections to it, and returns the old primary.
    pub fn promote(&mut self, standby: Postgres) -> Postgres {
        let old = mem::replace(&mut self.server, standby);
        self.server.promote();
        self.supersede_lost_commits();
        for link in self.links() {
            link.point_at(self.server.port());
            link.heal();
        }
        old
    }

    pub fn gauges(&self) -> Vec<(Gauge, u64)> {
        let count = |sql: &str| self.server.query(sql).parse().unwrap();
        let is_temporary = self.feed != Feed::Permanent;
        let slots = self.feed.slots();
        let stray_slots = format!(
            "SELECT count(*) - least({slots}, count(*) FILTER (WHERE active AND temporary = {is_temporary}))
             FROM pg_replication_slots"
        );
        let slot_mib = "SELECT coalesce(max(pg_current_wal_lsn() - restart_lsn), 0)::bigint >> 20 FROM pg_replication_slots";
        let connections =
            "SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE 'cache-postgres%'";
        vec![
            (Gauge::StraySlots, count(&stray_slots)),
            (Gauge::SlotMib, count(slot_mib)),
            (Gauge::Connections, count(connections)),
        ]
    }
}
