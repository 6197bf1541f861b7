//! A database that needs no server.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use anyhow::Result;
use rusqlite::{Connection, Params, Row};
use tokio::task::spawn_blocking;

/// SQLite in memory, on one connection, so queries take turns. It counts them.
#[derive(Clone)]
pub struct Db {
    connection: Arc<Mutex<Connection>>,
    queries: Arc<AtomicUsize>,
}

impl Db {
    /// Makes a database and runs `script` in it.
    pub fn with(script: &str) -> Result<Self> {
        let connection = Connection::open_in_memory()?;
        connection.execute_batch(script)?;
        Ok(Self {
            connection: Arc::new(Mutex::new(connection)),
            queries: Arc::default(),
        })
    }

    /// Runs a query, and gives each row as a tuple.
    pub async fn query<T>(
        &self,
        sql: &'static str,
        params: impl Params + Send + 'static,
    ) -> Result<Vec<T>>
    where
        T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error> + Send + 'static,
    {
        self.queries.fetch_add(1, Relaxed);
        self.run(|db| {
            let mut statement = db.prepare(sql)?;
            statement.query_map(params, |row| row.try_into())?.collect()
        })
        .await
    }

    /// Runs a write, and commits it.
    pub async fn execute(
        &self,
        sql: &'static str,
        params: impl Params + Send + 'static,
    ) -> Result<()> {
        self.run(|db| db.execute(sql, params).map(drop)).await
    }

    /// How often [`query`](Self::query) was called.
    pub fn queries(&self) -> usize {
        self.queries.load(Relaxed)
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let connection = self.connection.clone();
        Ok(spawn_blocking(move || work(&connection.lock().unwrap())).await??)
    }
}
