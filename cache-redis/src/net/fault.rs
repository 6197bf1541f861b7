//! What went wrong, in our own words: a server's message may quote a key or a password.

use std::fmt;

use cache_core::Error;
use redis::{ErrorKind, RedisError, ServerError};

#[derive(Clone)]
pub struct Fault {
    pub(super) kind: Kind,
    error: Error,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// The connection was closed. A new one may work.
    Dropped,
    /// The server can't serve.
    Down,
    /// Time ran out while the runtime was not looking, so the server may well have answered.
    Overslept,
    /// The server won't let us in.
    Denied,
    /// The user lacks a permission.
    Forbidden,
    /// The command belongs elsewhere.
    Misrouted,
    /// Only this command failed.
    Refused,
}

/// Signs in a server's error, and what they mean. The error of a `SELECT` comes without its code.
#[rustfmt::skip]
const SIGNS: &[(&[&str], Kind, &str)] = &[
    (&["max number of clients"], Kind::Down, "Redis has too many clients"),
    (&["READONLY"], Kind::Down, "Redis is a read-only replica"),
    (&["LOADING"], Kind::Down, "Redis is loading its data"),
    (&["MASTERDOWN"], Kind::Down, "Redis is a replica without a primary"),
    (&["BUSY", "is busy"], Kind::Down, "Redis is busy with a script"),
    (&["NOAUTH", "Authentication required"], Kind::Denied, "Redis asks for a password, and the URL has none"),
    (&["NOPERM", "no permissions", "ACL failure", "The user executing the script"], Kind::Forbidden,
        "the Redis user's ACL lacks a command or the namespace's keys"),
    (&["MOVED"], Kind::Misrouted, "a Cluster slot has moved"),
    (&["ASK", "TRYAGAIN"], Kind::Misrouted, "a Cluster slot is being moved"),
    (&["CLUSTERDOWN"], Kind::Misrouted, "the Cluster is down"),
    (&["OOM"], Kind::Refused, "Redis is out of memory"),
    (&["MISCONF"], Kind::Refused, "Redis refuses writes because it can't save to disk"),
    (&["NOREPLICAS"], Kind::Refused, "Redis refuses writes because it has too few replicas"),
    (&["WRONGTYPE"], Kind::Refused, "a Redis key of the cache holds another type"),
];

impl Fault {
    pub(super) fn new(kind: Kind, message: impl fmt::Display) -> Self {
        Self {
            kind,
            error: Error::unavailable(message),
        }
    }

    pub fn unexpected_reply() -> Self {
        Self::new(
            Kind::Refused,
            "Redis sent a reply that the cache does not understand",
        )
    }

    pub(super) fn of_reply(error: &ServerError) -> Self {
        // Older servers wrap the error of a script's command in one of their own.
        let text = match error.code() {
            "ERR" => error.details().unwrap_or_default(),
            code => code,
        };
        let other = || {
            Self::new(
                Kind::Refused,
                format_args!("Redis refused a command with {}", error.code()),
            )
        };
        Self::by_sign(text).unwrap_or_else(other)
    }

    pub(super) fn of_connection(error: RedisError) -> Self {
        let text = error.to_string();
        match error.kind() {
            ErrorKind::Io if is_about_a_certificate(&text) => {
                Self::new(Kind::Denied, format_args!("TLS with Redis failed: {text}"))
            }
            ErrorKind::Io => Self::new(Kind::Down, format_args!("can't reach Redis: {text}")),
            ErrorKind::InvalidClientConfig => Self::new(Kind::Denied, text),
            ErrorKind::AuthenticationFailed => Self::by_sign(&text).unwrap_or_else(|| {
                Self::new(Kind::Denied, "Redis refused the user name or password")
            }),
            ErrorKind::Server(_) => Self::by_sign(&text).unwrap_or_else(|| {
                Self::new(Kind::Denied, "Redis refused the URL's database number")
            }),
            _ => Self::new(Kind::Down, "the server's reply is not that of a Redis"),
        }
    }

    /// As [`Fault::of_connection`], for a connection that had been made.
    pub(super) fn of_request(error: RedisError) -> Self {
        let is_io = error.is_io_error();
        let fault = Self::of_connection(error);
        if is_io && fault.kind == Kind::Down {
            Self {
                kind: Kind::Dropped,
                ..fault
            }
        } else {
            fault
        }
    }

    fn by_sign(text: &str) -> Option<Self> {
        let shows = |signs: &[&str]| signs.iter().any(|sign| text.contains(sign));
        let (_, kind, meaning) = SIGNS.iter().find(|(signs, ..)| shows(signs))?;
        Some(Self::new(*kind, meaning))
    }

    /// Whether no command can be expected to work.
    pub(super) fn is_outage(&self) -> bool {
        matches!(self.kind, Kind::Dropped | Kind::Down | Kind::Denied)
    }

    /// Whether a setting is wrong, so that waiting will not help.
    pub(super) fn is_misconfiguration(&self) -> bool {
        matches!(self.kind, Kind::Denied | Kind::Forbidden)
    }
}

/// A server that does not know who signed a client's certificate sends one of the last two alerts.
fn is_about_a_certificate(error: &str) -> bool {
    let signs = [
        "certificate",
        "Certificate",
        "UnknownCA",
        "alert: DecryptError",
    ];
    signs.iter().any(|sign| error.contains(sign))
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        fault.error
    }
}
