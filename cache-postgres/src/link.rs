//! One instance's link to one database: what its queries and its tasks share.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use cache_core::{
    Error, Instance,
    feed::{self, Feed},
};
use sha2::Digest;
use sqlx::{PgPool, postgres::PgConnectOptions};
use tokio::sync::watch;

use crate::{
    reads::Statements,
    schema::{Catalog, read_fingerprint},
    server::{self, Line, Replication, Target},
};

/// What does not change with the schema.
pub(crate) struct Setup {
    pub instance: Instance,
    pub pool: PgPool,
    pub publication: Arc<str>,
    /// `None` if the replication connection is made like the pool's.
    pub replication: Option<PgConnectOptions>,
    pub is_test: bool,
    /// For short questions.
    pub line: Line,
    pub analysis_line: Arc<Line>,
}

pub(crate) struct Link {
    pub setup: Setup,
    pub generation: watch::Sender<Arc<Generation>>,
    /// Whether this instance holds the slot.
    pub is_leading: AtomicBool,
    /// One of the pool's connections has led to another server.
    pub may_have_moved: AtomicBool,
}

/// One schema, in one run of the server, for one fleet. It has a feed and a slot of its own.
///
/// Values belong to the generation under which they were loaded. So after a migration, a restart or
/// a failover, no instance takes the old ones, even if all instances were down at the time.
pub(crate) struct Generation {
    pub feed: Feed,
    pub slot: String,
    pub fleet: Fleet,
    pub catalog: Arc<Catalog>,
    pub statements: Statements,
}

/// Who shares a feed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fleet {
    /// There is no Redis.
    Alone,
    /// The instances that have this number from their Redis.
    Shared(u64),
    /// Redis has not answered. The feed is silent until it does.
    Unknown,
}

impl Link {
    pub fn generation(&self) -> Arc<Generation> {
        self.generation.borrow().clone()
    }
}

impl Setup {
    pub fn max_lag(&self) -> Duration {
        feed::max_lag(&self.instance)
    }

    pub fn time_budget(&self) -> Duration {
        feed::time_budget(&self.instance)
    }

    /// How often an instance checks that it has missed nothing.
    pub fn beat(&self) -> Duration {
        (self.max_lag() / 5).clamp(Duration::from_millis(10), Duration::from_secs(1))
    }

    pub async fn fleet(&self) -> Fleet {
        match feed::fleet(&self.instance).await {
            Ok(None) => Fleet::Alone,
            Ok(Some(number)) => Fleet::Shared(number),
            Err(_) => Fleet::Unknown,
        }
    }

    pub async fn new_generation(&self) -> Result<Arc<Generation>, Error> {
        let catalog = Arc::new(Catalog::read(&Line::new(&self.pool), &self.publication).await?);
        let fleet = self.fleet().await;
        let number = match fleet {
            Fleet::Shared(number) => number,
            Fleet::Alone | Fleet::Unknown => fastrand::u64(..),
        };
        let hash = catalog
            .digest()
            .chain_update(number.to_be_bytes())
            .finalize();
        let name = hex::encode(&hash[..10]);
        Ok(Arc::new(Generation {
            feed: feed::open(&self.instance, &name),
            slot: format!("cache_{name}"),
            statements: Statements::new(&catalog, &self.publication, &self.analysis_line),
            fleet,
            catalog,
        }))
    }

    /// Whether the server and its schema are still those of `generation`.
    pub async fn has_schema_of(&self, generation: &Generation, line: &Line) -> Result<bool, Error> {
        Ok(read_fingerprint(line, &self.publication).await? == generation.catalog.fingerprint)
    }

    pub async fn check_server(&self) -> Result<(), Error> {
        let options = self.replication_options();
        server::check(&self.line, &self.publication, options.get_username()).await
    }

    pub async fn replicate(&self, slot: &str) -> Result<Replication, Error> {
        Replication::connect(&Target {
            options: &self.replication_options(),
            publication: &self.publication,
            slot,
            timeout: self.max_lag().max(Duration::from_secs(2)),
        })
        .await
    }

    pub fn replication_options(&self) -> PgConnectOptions {
        let of_pool = || (*self.pool.connect_options()).clone();
        self.replication.clone().unwrap_or_else(of_pool)
    }
}
