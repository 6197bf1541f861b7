//! A replication connection. It runs SQL until it is started, and then streams a slot.

use std::{path::PathBuf, time::Duration};

use cache_core::Error;
use futures_util::FutureExt;
use percent_encoding::percent_decode_str;
use pgwire_replication::{
    Lsn, PgWireError, ReplicationClient, ReplicationConfig, ReplicationEvent, SslMode,
};
use sqlx::{
    ConnectOptions,
    postgres::{PgConnectOptions, PgSslMode},
};

use super::line::{TIME_LIMIT, failed, within};

/// Few, since a row can be large.
const BUFFERED_MESSAGES: usize = 256;

/// What to connect to.
pub(crate) struct Target<'a> {
    pub options: &'a PgConnectOptions,
    pub publication: &'a str,
    pub slot: &'a str,
    /// The server frees the slot of an instance that has been silent for this long.
    pub timeout: Duration,
}

/// Dropping it closes the connection, even in the middle of a statement.
pub(crate) struct Replication(ReplicationClient);

impl Replication {
    /// A slot that waits for a transaction holds back WAL too, so it is made anew after this long.
    pub const LONGEST_WAIT: Duration = Duration::from_secs(300);

    pub async fn connect(target: &Target<'_>) -> Result<Self, Error> {
        let client = ReplicationClient::connect_gated(config(target)?).await;
        let mut connection = Self(client.map_err(failed)?);
        let wait = Self::LONGEST_WAIT.as_millis();
        let timeout = target.timeout.as_millis().min(3_600_000);
        // The first setting counts only once the stream has started.
        let idle = timeout + TIME_LIMIT.as_millis();
        let settings = format!(
            "SET wal_sender_timeout = {timeout}; SET lock_timeout = {wait}; SET statement_timeout = 0; \
            SET idle_session_timeout = {idle}"
        );
        within(connection.0.simple_query(&settings)).await?;
        // It ends that wait if we hang up. Not every platform has it.
        let check = "SET client_connection_check_interval = 1000";
        _ = within(connection.0.simple_query(check)).await;
        Ok(connection)
    }

    /// The first value of the first row, as text. The caller sets any time limit.
    pub async fn value(&mut self, sql: &str) -> Result<Option<String>, PgWireError> {
        let rows = self.0.simple_query(sql).await?;
        let value = rows.into_iter().flatten().next().flatten();
        Ok(value.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// Shows the server that we are alive, for as long as it is polled.
    pub async fn keep_alive(&mut self) -> Error {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if let Err(error) = within(self.value("SELECT")).await {
                return error;
            }
        }
    }

    pub async fn start(&mut self) -> Result<(), Error> {
        within(self.0.start()).await?;
        within(self.0.wait_started()).await
    }

    /// The error is [invalid](Error::is_invalid) if it would come again at the same place, as for a
    /// row that is too large or has no form in UTF-8.
    pub async fn next(&mut self) -> Result<ReplicationEvent, Error> {
        let is_passing = |message: &str| {
            ["08", "53", "57"]
                .iter()
                .any(|class| has_state(message, class))
        };
        match self.0.recv().await {
            Ok(event) => event.ok_or_else(|| failed("the stream has ended")),
            Err(PgWireError::Server(message)) if !is_passing(&message) => {
                Err(Error::invalid(message))
            }
            Err(error @ PgWireError::MessageTooLarge { .. }) => Err(Error::invalid(error)),
            Err(error) => Err(failed(error)),
        }
    }

    /// `None` unless the next event has arrived.
    pub async fn next_if_there(&mut self) -> Option<Result<ReplicationEvent, Error>> {
        if let Some(event) = self.next().now_or_never() {
            return Some(event);
        }
        // The task that reads the socket is on this thread.
        tokio::task::yield_now().await;
        self.next().now_or_never()
    }

    /// Lets the server forget all up to `position`.
    pub fn acknowledge(&self, position: u64) {
        self.0.update_applied_lsn(Lsn::from_u64(position));
    }
}

impl Drop for Replication {
    fn drop(&mut self) {
        self.0.abort();
    }
}

fn config(target: &Target<'_>) -> Result<ReplicationConfig, Error> {
    let options = target.options;
    // Only the URL shows the password and the certificates. It can't hold every host and user.
    let url = options.clone().host("host").username("user").to_url_lossy();
    let parameter = |name: &str| {
        let (_, value) = url.query_pairs().find(|(key, _)| key == name)?;
        Some(value.into_owned())
    };
    let file = |name: &str| match parameter(name) {
        None => Ok(None),
        Some(value) => match value.strip_prefix("file: ") {
            Some(path) => Ok(Some(PathBuf::from(path))),
            None => Err(Error::invalid(format_args!(
                "the replication connection needs `{name}` as a file; give it in `replication_url`"
            ))),
        },
    };

    let host = match options.get_socket() {
        Some(folder) => folder.display().to_string(),
        None => options.get_host().trim_matches(['[', ']']).to_owned(),
    };
    let user = options.get_username();
    let password = percent_decode_str(url.password().unwrap_or_default()).decode_utf8_lossy();
    let database = options.get_database().unwrap_or(user);
    let publication = format!("\"{}\"", target.publication.replace('"', "\"\""));
    let mut config =
        ReplicationConfig::new(host, user, password, database, target.slot, publication)
            .with_port(options.get_port())
            .with_application_name("cache-postgres feed")
            .with_status_interval(Duration::from_millis(100))
            .with_buffer_size(BUFFERED_MESSAGES);
    if !config.is_unix_socket() {
        config.tls.mode = match options.get_ssl_mode() {
            PgSslMode::Disable => SslMode::Disable,
            PgSslMode::Allow | PgSslMode::Prefer if !cfg!(feature = "tls") => SslMode::Disable,
            PgSslMode::Allow | PgSslMode::Prefer => SslMode::Prefer,
            _ if !cfg!(feature = "tls") => return Err(needs_tls()),
            PgSslMode::Require => SslMode::Require,
            PgSslMode::VerifyCa => SslMode::VerifyCa,
            PgSslMode::VerifyFull => SslMode::VerifyFull,
        };
        config.tls.ca_pem_path = file("sslrootcert")?;
        config.tls.client_cert_pem_path = file("sslcert")?;
        config.tls.client_key_pem_path = file("sslkey")?;
    }
    if let Some(address) = parameter("hostaddr") {
        config.tls.sni_hostname = Some(std::mem::replace(&mut config.host, address));
    }
    Ok(config)
}

/// Whether an error's SQLSTATE begins so. The replication crate gives it only as a part of the message.
pub(crate) fn has_state(message: &str, start: &str) -> bool {
    message.contains(&format!("(SQLSTATE {start}"))
}

pub(crate) fn needs_tls() -> Error {
    Error::invalid(
        "connections to PostgreSQL are encrypted, so turn on the feature `tls` of cache-postgres",
    )
}
