//! Single connections, and what a server says about itself.

use std::{collections::HashMap, fmt, time::Duration};

use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, InfoDict, Pipeline, Value,
    aio::MultiplexedConnection,
};
use xxhash_rust::xxh3::xxh3_64;

use super::{Deadline, Fault, fault::Kind, parse};
use crate::scripts;

/// The history of a server that refuses `INFO`.
pub const UNKNOWN_HISTORY: u64 = 0;

/// Where a server is, and how to log in.
#[derive(Clone)]
pub struct Endpoint(pub ConnectionInfo);

impl Endpoint {
    /// Another server of the same deployment. An empty host stands for this one's.
    pub fn sibling(&self, host: &str, port: u16) -> Self {
        let mut address = self.0.addr().clone();
        match &mut address {
            ConnectionAddr::Tcp(own_host, own_port)
            | ConnectionAddr::TcpTls {
                host: own_host,
                port: own_port,
                ..
            } => {
                *own_port = port;
                if !host.is_empty() {
                    *own_host = host.into();
                }
            }
            _ => {
                address = ConnectionAddr::Tcp(
                    if host.is_empty() { "localhost" } else { host }.into(),
                    port,
                )
            }
        }
        Self(self.0.clone().set_addr(address))
    }

    async fn connect(&self) -> Result<MultiplexedConnection, Fault> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        let config = config.set_pipeline_buffer_size(1024);
        let client = Client::open(self.0.clone()).map_err(Fault::of_connection)?;
        let connected = client
            .get_multiplexed_async_connection_with_config(&config)
            .await;
        connected.map_err(Fault::of_connection)
    }
}

impl PartialEq for Endpoint {
    fn eq(&self, other: &Self) -> bool {
        self.0.addr() == other.0.addr()
    }
}

/// Shows the address alone.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.addr().fmt(f)
    }
}

/// A connection to a primary, for many callers at once.
#[derive(Clone)]
pub struct Connection {
    inner: MultiplexedConnection,
    pub history: u64,
}

impl Connection {
    pub async fn open(endpoint: &Endpoint) -> Result<Self, Fault> {
        let mut inner = endpoint.connect().await?;
        let mut commands = redis::pipe();
        for script in scripts::ALL {
            // If this is refused, a script's first use costs one more round trip.
            commands.cmd("SCRIPT").arg("LOAD").arg(script.source);
        }
        add_probe(&mut commands);
        let history = take_probe(&mut exchange(&mut inner, &commands).await?)?;
        Ok(Self { inner, history })
    }

    pub async fn send(&mut self, commands: &Pipeline) -> Result<Vec<Value>, Fault> {
        exchange(&mut self.inner, commands).await
    }
}

/// One task's own connection, made on demand and given up at any fault.
#[derive(Default)]
pub struct Peer(Option<(Endpoint, MultiplexedConnection)>);

impl Peer {
    /// Allows `patience` for connecting, and then `limit` for the replies.
    pub(super) async fn ask(
        &mut self,
        endpoint: &Endpoint,
        commands: &Pipeline,
        patience: Duration,
        limit: Duration,
    ) -> Result<Vec<Value>, Fault> {
        let mut open = match self.0.take().filter(|(connected, _)| connected == endpoint) {
            Some(open) => open,
            None => (
                endpoint.clone(),
                within(patience, endpoint.connect()).await?,
            ),
        };
        let replies = within(limit, exchange(&mut open.1, commands)).await?;
        self.0 = Some(open);
        Ok(replies)
    }
}

pub async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    let deadline = Deadline::after(limit);
    let ended = deadline.bound(work).await;
    ended.unwrap_or_else(|_| Err(deadline.missed()))
}

/// One reply for each command, errors among them.
async fn exchange(
    connection: &mut MultiplexedConnection,
    commands: &Pipeline,
) -> Result<Vec<Value>, Fault> {
    connection
        .send_packed_commands(commands, 0, commands.len())
        .await
        .map_err(Fault::of_request)
}

/// Asks whether the server is a working primary, and for its history.
pub fn add_probe(commands: &mut Pipeline) {
    commands
        .cmd("PING")
        .cmd("INFO")
        .arg("replication")
        .cmd("HELLO");
}

/// Removes the replies to [`add_probe`], and returns the history.
pub fn take_probe(replies: &mut Vec<Value>) -> Result<u64, Fault> {
    let (Some(hello), Some(info), Some(ping)) = (replies.pop(), replies.pop(), replies.pop())
    else {
        return Err(Fault::unexpected_reply());
    };
    fail_on_outage(&ping)?;
    let info = parse::<InfoDict>(info).ok();
    let field = |name| info.as_ref()?.get::<String>(name);
    if field("role")
        .or_else(|| hello_field(hello, "role"))
        .is_some_and(|role| role != "master")
    {
        return Err(Fault::new(Kind::Down, "Redis is a replica, not a primary"));
    }
    Ok(field("master_replid").map_or(UNKNOWN_HISTORY, |id| xxh3_64(id.as_bytes())))
}

pub fn fail_on_outage(reply: &Value) -> Result<(), Fault> {
    match reply {
        Value::ServerError(error) => Some(Fault::of_reply(error))
            .filter(Fault::is_outage)
            .map_or(Ok(()), Err),
        _ => Ok(()),
    }
}

/// `HELLO` tells a little of what `INFO` does, and no ACL can refuse it.
pub fn hello_field(hello: Value, name: &str) -> Option<String> {
    parse(parse::<HashMap<String, Value>>(hello).ok()?.remove(name)?).ok()
}
