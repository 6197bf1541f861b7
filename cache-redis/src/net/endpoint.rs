//! Where a server is, and how to log in.

use std::{error::Error, fmt, path::PathBuf, sync::Arc};

use futures_util::future::BoxFuture;

use super::fault::{Fault, Kind};

/// Gives a user and a password.
pub type Provider = Arc<
    dyn Fn() -> BoxFuture<'static, Result<(String, String), Box<dyn Error + Send + Sync>>>
        + Send
        + Sync,
>;

/// Certificates and keys, in PEM.
#[derive(Clone, Default)]
pub struct Certificates {
    pub ca: Option<Vec<u8>>,
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

#[derive(Clone)]
pub struct Endpoint {
    pub address: Address,
    pub login: Login,
    pub database: i64,
    #[cfg(feature = "tls")]
    pub tls: Option<super::tls::Tls>,
}

#[derive(Clone, PartialEq)]
pub enum Address {
    Tcp(String, u16),
    Unix(PathBuf),
}

#[derive(Clone)]
pub enum Login {
    None,
    /// An empty user is the default one.
    Fixed {
        user: String,
        password: String,
    },
    Provided(Provider),
}

impl Endpoint {
    /// Another server of the same deployment. An empty host stands for this one's.
    pub fn sibling(&self, host: &str, port: u16) -> Self {
        let host = match (host, &self.address) {
            ("", Address::Tcp(own, _)) => own,
            ("", Address::Unix(_)) => "localhost",
            _ => host,
        };
        Self {
            address: Address::Tcp(host.into(), port),
            ..self.clone()
        }
    }

    pub fn is_tls(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.tls.is_some();
        #[cfg(not(feature = "tls"))]
        false
    }

    pub fn connect_timeout(&self) -> Fault {
        let message = match self.login {
            Login::Provided(_) => "Redis or the provider of its credentials did not answer in time",
            _ => "Redis did not accept a connection in time",
        };
        Fault::new(Kind::Down, message)
    }

    pub fn is_ip(&self) -> bool {
        matches!(&self.address, Address::Tcp(host, _) if host.parse::<std::net::IpAddr>().is_ok())
    }
}

impl PartialEq for Endpoint {
    fn eq(&self, other: &Self) -> bool {
        self.address == other.address
    }
}

/// Shows the address alone.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.address {
            Address::Tcp(host, port) => write!(f, "{host}:{port}"),
            Address::Unix(path) => path.display().fmt(f),
        }
    }
}
