//! One connection of our own, which is opened when it is needed.
//!
//! The user's pool won't do. It may be exhausted, and a load may hold its last connection.

use std::{fmt::Display, time::Duration};

use cache_core::Error;
use sqlx::{
    ConnectOptions, Connection, FromRow, PgConnection, PgPool, Postgres,
    postgres::{PgArguments, PgRow},
    query::QueryAs,
};
use tokio::sync::{Mutex, MutexGuard};

/// After this long, a connection counts as broken.
pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(5);

pub(crate) struct Line {
    /// Its options are read anew for each connection, since passwords rotate.
    pool: PgPool,
    idle: Mutex<Option<PgConnection>>,
}

/// Dropping it closes the connection, which may be in any state after an error or a cancellation.
pub(crate) struct Taken<'a> {
    pub connection: PgConnection,
    place: MutexGuard<'a, Option<PgConnection>>,
}

impl Line {
    pub fn new(pool: &PgPool) -> Self {
        Self {
            pool: pool.clone(),
            idle: Mutex::new(None),
        }
    }

    pub async fn take(&self) -> sqlx::Result<Taken<'_>> {
        let mut place = self.idle.lock().await;
        let connection = match place.take() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        Ok(Taken { connection, place })
    }

    pub async fn rows<T>(
        &self,
        query: QueryAs<'_, Postgres, T, PgArguments>,
    ) -> Result<Vec<T>, Error>
    where
        T: for<'r> FromRow<'r, PgRow> + Send + Unpin,
    {
        within(async {
            let mut taken = self.take().await?;
            let rows = if may_lose_statements(&taken.connection) {
                let mut transaction = taken.connection.begin().await?;
                let rows = query.fetch_all(&mut *transaction).await?;
                transaction.commit().await?;
                rows
            } else {
                query.fetch_all(&mut taken.connection).await?
            };
            taken.give_back();
            Ok::<_, sqlx::Error>(rows)
        })
        .await
    }

    pub async fn row<T>(&self, query: QueryAs<'_, Postgres, T, PgArguments>) -> Result<T, Error>
    where
        T: for<'r> FromRow<'r, PgRow> + Send + Unpin,
    {
        let row = self.rows(query).await?.pop();
        row.ok_or_else(|| failed(sqlx::Error::RowNotFound))
    }

    /// Puts a new connection in place of the old, since the address may lead elsewhere by now.
    pub async fn renew(&self) {
        if let Ok(new) = within(self.connect()).await {
            let old = self.idle.lock().await.replace(new);
            close(old).await;
        }
    }

    /// Closes the connection, unless it is in use.
    pub async fn hang_up(&self) {
        let idle = self.idle.try_lock().ok().and_then(|mut idle| idle.take());
        close(idle).await;
    }

    async fn connect(&self) -> sqlx::Result<PgConnection> {
        let options = (*self.pool.connect_options()).clone();
        let options = options.application_name("cache-postgres");
        options.disable_statement_logging().connect().await
    }
}

/// Without its cache, sqlx prepares a statement without a name, and runs it in a second request.
/// Outside a transaction, a pooler may send that to another backend, which runs another's statement.
pub(crate) fn may_lose_statements(connection: &PgConnection) -> bool {
    connection.cached_statements_size() == 0
}

async fn close(connection: Option<PgConnection>) {
    if let Some(connection) = connection {
        _ = within(connection.close()).await;
    }
}

impl Taken<'_> {
    pub fn give_back(mut self) {
        *self.place = Some(self.connection);
    }
}

/// Gives `request` the [`TIME_LIMIT`].
pub(crate) async fn within<T, E: Display>(
    request: impl Future<Output = Result<T, E>>,
) -> Result<T, Error> {
    match tokio::time::timeout(TIME_LIMIT, request).await {
        Ok(reply) => reply.map_err(failed),
        Err(_) => Err(failed("no answer in time")),
    }
}

pub(crate) fn failed(cause: impl Display) -> Error {
    Error::unavailable(format_args!("PostgreSQL: {cause}"))
}
