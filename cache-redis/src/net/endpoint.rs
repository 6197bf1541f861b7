//! Where a server is, and how to get in.

use std::{
    fmt, io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use redis::{ConnectionAddr, RedisConnectionInfo};
use tokio::{
    net::{TcpStream, lookup_host},
    time::timeout,
};

use super::{
    fault::{Fault, Kind},
    lookup::Lookup,
    socket::Socket,
};

/// How long one address of a name is tried alone, before the next joins in.
const HEAD_START: Duration = Duration::from_millis(25);

/// A user and a password. An empty user is the default one.
pub type Credentials = (String, String);

/// Certificates and keys, in PEM.
#[derive(Clone, Default)]
pub struct Certificates {
    pub ca: Option<Vec<u8>>,
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

#[derive(Clone)]
pub struct Endpoint {
    pub(super) address: ConnectionAddr,
    /// If the address has a name.
    resolver: Option<Arc<Lookup<Vec<SocketAddr>>>>,
    /// The URL's user, password and database.
    pub(super) login: RedisConnectionInfo,
    pub(super) credentials: Option<Arc<Lookup<Credentials>>>,
    #[cfg(feature = "tls")]
    pub(super) tls: Option<super::tls::Tls>,
}

impl Endpoint {
    pub(super) fn new(address: ConnectionAddr, login: RedisConnectionInfo) -> Self {
        Self {
            resolver: resolver(&address),
            address,
            login,
            credentials: None,
            #[cfg(feature = "tls")]
            tls: None,
        }
    }

    /// Another server of the same deployment. An empty host stands for this one's.
    pub fn sibling(&self, host: &str, port: u16) -> Self {
        let host = match (host, &self.address) {
            ("", ConnectionAddr::Tcp(own, _)) => own,
            ("", _) => "localhost",
            _ => host,
        };
        let address = ConnectionAddr::Tcp(host.into(), port);
        if address == self.address {
            return self.clone();
        }
        Self {
            resolver: resolver(&address),
            address,
            ..self.clone()
        }
    }

    pub fn is_tls(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.tls.is_some();
        #[cfg(not(feature = "tls"))]
        false
    }

    pub fn is_ip(&self) -> bool {
        matches!(self.address, ConnectionAddr::Tcp(..)) && self.resolver.is_none()
    }

    /// Connects and logs in. The caller limits the time, and reports [`Endpoint::connect_timeout`].
    pub(super) async fn connect(&self) -> Result<Socket, Fault> {
        match &self.address {
            ConnectionAddr::Tcp(host, port) => {
                let (addresses, login) = tokio::join!(self.resolve(host, *port), self.login());
                self.race(host, &addresses?, &login?).await
            }
            #[cfg(unix)]
            ConnectionAddr::Unix(path) => {
                let login = self.login().await?;
                match tokio::net::UnixStream::connect(path).await {
                    Ok(stream) => Socket::over(stream, &login).await,
                    Err(error) => Err(Fault::unreachable(&error)),
                }
            }
            _ => Err(Fault::unreachable(&io::ErrorKind::Unsupported.into())),
        }
    }

    pub(super) fn connect_timeout(&self) -> Fault {
        let message = match (&self.resolver, &self.credentials) {
            (None, None) => "Redis did not accept a connection in time",
            (Some(_), None) => "Redis or DNS did not answer in time",
            (None, Some(_)) => "Redis or the provider of its credentials did not answer in time",
            _ => "Redis, DNS or the provider of credentials did not answer in time",
        };
        Fault::new(Kind::Down, message)
    }

    async fn resolve(&self, host: &str, port: u16) -> Result<Vec<SocketAddr>, Fault> {
        if let Some(resolver) = &self.resolver {
            return resolver.get().await.map_err(|cause| {
                let message = format_args!("can't look up the name of Redis: {cause}");
                Fault::new(Kind::Down, message)
            });
        }
        let ip = host.parse().into_iter();
        Ok(ip.map(|ip| SocketAddr::new(ip, port)).collect())
    }

    async fn login(&self) -> Result<RedisConnectionInfo, Fault> {
        let login = self.login.clone();
        let Some(credentials) = &self.credentials else {
            return Ok(login);
        };
        match credentials.get().await {
            Ok((user, password)) if user.is_empty() => Ok(login.set_password(password)),
            Ok((user, password)) => Ok(login.set_username(user).set_password(password)),
            Err(cause) => Err(Fault::new(
                Kind::Down,
                format_args!("the provider of Redis credentials failed: {cause}"),
            )),
        }
    }

    /// The first address at which a server answers decides, even if the answer is a refusal.
    async fn race(
        &self,
        host: &str,
        addresses: &[SocketAddr],
        login: &RedisConnectionInfo,
    ) -> Result<Socket, Fault> {
        let attempt = async |address: SocketAddr| {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            let has_rivals = addresses.len() > 1;
            io::Result::Ok(self.start(host, stream, login, has_rivals).await)
        };
        let mut untried = addresses.iter();
        let mut attempts = FuturesUnordered::new();
        let mut hang_up = None;
        let mut last_error = io::ErrorKind::AddrNotAvailable.into();
        loop {
            let ended = match untried.next() {
                Some(&address) => {
                    attempts.push(attempt(address));
                    timeout(HEAD_START, attempts.next()).await
                }
                None => Ok(attempts.next().await),
            };
            match ended {
                Ok(Some(Ok(Err(fault)))) if fault.kind == Kind::Dropped => hang_up = Some(fault),
                Ok(Some(Ok(answered))) => return answered,
                Ok(Some(Err(error))) => last_error = error,
                Ok(None) => return Err(hang_up.unwrap_or_else(|| Fault::unreachable(&last_error))),
                Err(_) => {}
            }
        }
    }

    async fn start(
        &self,
        host: &str,
        stream: TcpStream,
        login: &RedisConnectionInfo,
        has_rivals: bool,
    ) -> Result<Socket, Fault> {
        #[cfg(feature = "tls")]
        let mut socket = match &self.tls {
            Some(tls) => Socket::over(tls.connect(host, stream).await?, login).await?,
            None => Socket::over(stream, login).await?,
        };
        #[cfg(not(feature = "tls"))]
        let (mut socket, _) = (Socket::over(stream, login).await?, host);
        if has_rivals {
            // A proxy or a frozen server accepts a connection, and may never answer.
            socket.exchange(redis::pipe().cmd("PING")).await?;
        }
        Ok(socket)
    }
}

fn resolver(address: &ConnectionAddr) -> Option<Arc<Lookup<Vec<SocketAddr>>>> {
    let ConnectionAddr::Tcp(host, port) = address else {
        return None;
    };
    if host.parse::<IpAddr>().is_ok() {
        return None;
    }
    let name = (host.clone(), *port);
    Some(Lookup::new(Arc::new(move || {
        let found = lookup_host(name.clone());
        Box::pin(async move { Ok(found.await?.collect()) })
    })))
}

impl PartialEq for Endpoint {
    fn eq(&self, other: &Self) -> bool {
        self.address == other.address
    }
}

/// Shows the address alone.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use testkit::{Port, Proxy, Server, eventually};
    use tokio::{net::TcpSocket, time::sleep};

    use super::*;

    /// The time that a connection has by default.
    const LIMIT: Duration = Duration::from_secs(1);

    /// A name that leads to these loopback ports, after a delay.
    fn name_of(ports: &[u16], delay: Duration) -> Endpoint {
        let on_loopback = |&port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let addresses: Vec<_> = ports.iter().map(on_loopback).collect();
        let address = ConnectionAddr::Tcp("localhost".into(), ports[0]);
        let mut endpoint = Endpoint::new(address, RedisConnectionInfo::default());
        endpoint.resolver = Some(Lookup::new(Arc::new(move || {
            let addresses = addresses.clone();
            Box::pin(async move {
                sleep(delay).await;
                Ok(addresses)
            })
        })));
        endpoint
    }

    async fn comes_to_answer(endpoint: &Endpoint) {
        let ping = async || {
            let mut socket = endpoint.connect().await?;
            socket.exchange(redis::pipe().cmd("PING")).await
        };
        eventually("the server answers", async || {
            matches!(timeout(LIMIT, ping()).await, Ok(Ok(_)))
        })
        .await;
    }

    #[tokio::test]
    async fn a_name_works_whose_first_addresses_are_closed_or_silent() {
        let closed = Port::reserve();
        let frozen = Server::start();
        frozen.freeze();
        // With its backlog full, a listener does not even complete a handshake.
        let full = TcpSocket::new_v4().unwrap();
        full.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let full = full.listen(1).unwrap();
        let full_address = full.local_addr().unwrap();
        let mut backlog = Vec::new();
        while let Ok(Ok(stream)) = timeout(LIMIT, TcpStream::connect(full_address)).await {
            backlog.push(stream);
        }
        let server = Server::start();
        let hanging_up = Proxy::to(server.port());
        hanging_up.cut();

        for first in [
            closed.number(),
            hanging_up.port(),
            frozen.port(),
            full_address.port(),
        ] {
            comes_to_answer(&name_of(&[first, server.port()], Duration::ZERO)).await;
        }
    }

    #[tokio::test]
    async fn a_name_works_whose_every_lookup_is_slow() {
        let server = Server::start();
        let endpoint = name_of(&[server.port()], 3 * LIMIT);
        comes_to_answer(&endpoint).await;
        comes_to_answer(&endpoint).await;
    }
}
