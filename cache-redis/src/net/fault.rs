//! What went wrong, in our own words: a server's message may quote a key or a password.

use std::{fmt, io};

use cache_core::Error;
use redis::{ErrorKind, RedisConnectionInfo, RedisError, ServerError, Value};

#[derive(Clone)]
pub struct Fault {
    pub kind: Kind,
    error: Error,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// The connection was closed. A new one may work.
    Dropped,
    /// The server can't serve.
    Down,
    /// The server is a replica.
    Demoted,
    /// The connection was given up before the command was sent.
    Unsent,
    /// The instance has more requests than it can send in time.
    Backlogged,
    /// The server won't let us in.
    Denied,
    /// The user lacks a permission.
    Forbidden,
    /// The command belongs elsewhere.
    Misrouted,
    /// The server is in a state in which it refuses some writes.
    Unwritable,
    /// Only this command failed.
    Refused,
}

/// What to do about a certificate that is not trusted.
pub(super) const TRUST_ADVICE: &str = "give `tls_ca` the certificate of the authority that signed \
    the server's, or the server's own if it is self-signed";

/// Signs that `AUTH` will never take these credentials. Any other error may pass.
const WRONG_LOGIN: &[&str] = &[
    "wrongpass",
    "invalid password",
    "invalid username",
    "without any password configured",
    "no password is set",
    "unknown command",
];

/// Signs in a server's error, and what they mean.
#[rustfmt::skip]
const SIGNS: &[(&[&str], Kind, &str)] = &[
    (&["max number of clients"], Kind::Down, "Redis has too many clients"),
    (&["READONLY"], Kind::Down, "Redis is a read-only replica"),
    (&["UNBLOCKED"], Kind::Misrouted, "Redis has changed its role"),
    (&["LOADING"], Kind::Down, "Redis is loading its data"),
    (&["MASTERDOWN"], Kind::Down, "Redis is a replica without a primary"),
    (&["BUSY", "is busy"], Kind::Down, "Redis is busy with a script"),
    (&["NOAUTH", "Authentication required"], Kind::Denied, "Redis asks for a password, and the URL has none"),
    (&["NOPERM", "no permissions", "ACL failure", "The user executing the script"], Kind::Forbidden,
        "the Redis user's ACL lacks a command or the namespace's keys"),
    (&["MOVED"], Kind::Misrouted, "a Cluster slot has moved"),
    (&["ASK", "TRYAGAIN"], Kind::Misrouted, "a Cluster slot is being moved"),
    (&["CLUSTERDOWN"], Kind::Misrouted, "the Cluster is down"),
    (&["OOM"], Kind::Unwritable, "Redis is out of memory"),
    (&["MISCONF"], Kind::Unwritable, "Redis refuses writes because it can't save to disk"),
    (&["NOREPLICAS"], Kind::Unwritable, "Redis refuses writes because it has too few replicas"),
    (&["CROSSSLOT"], Kind::Refused, "Redis refuses a command with keys in several slots"),
    (&["unknown command", "Unknown Redis command"], Kind::Refused, "Redis does not know a command"),
    (&["WRONGTYPE"], Kind::Refused, "a Redis key of the cache holds another type"),
];

impl Fault {
    pub fn new(kind: Kind, message: impl fmt::Display) -> Self {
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

    pub fn of_reply(error: &ServerError) -> Self {
        // Older servers wrap the error of a script's command in one of their own.
        let text = match error.code() {
            "ERR" => error.details().unwrap_or_default(),
            code => code,
        };
        Self::by_sign(text).unwrap_or_else(|| {
            let message = format_args!("Redis refused a command with {}", error.code());
            Self::new(Kind::Refused, message)
        })
    }

    /// A server that turns a connection away says why before it is asked, and hangs up.
    pub(super) fn of_first_bytes(bytes: &[u8]) -> Option<Self> {
        if bytes.starts_with(b"-DENIED") {
            let message =
                "Redis is in protected mode, and lets in no other host: give it a password";
            return Some(Self::new(Kind::Denied, message));
        }
        if bytes.starts_with(b"-ERR max number of clients") {
            return Some(Self::new(Kind::Down, "Redis has too many clients"));
        }
        None
    }

    /// The failure of an `AUTH` or a `SELECT`.
    pub(super) fn of_login(error: &RedisError, login: &RedisConnectionInfo) -> Self {
        if matches!(error.kind(), ErrorKind::Io | ErrorKind::Parse) {
            return Self::of_connection(error);
        }
        let code = error.code().unwrap_or_default();
        let text = format!("{code} {}", error.detail().unwrap_or_default());
        if let Some(fault) = Self::by_sign(&text)
            && fault.kind != Kind::Refused
        {
            return fault;
        }
        if error.kind() != ErrorKind::AuthenticationFailed {
            return Self::new(Kind::Denied, "Redis refused the URL's database number");
        }
        let text = text.to_ascii_lowercase();
        if !WRONG_LOGIN.iter().any(|sign| text.contains(sign)) {
            let message = format_args!("Redis could not check the login, and answered with {code}");
            return Self::new(Kind::Down, message);
        }
        if login.password() == Some("") {
            let message = "Redis refused a user name that has no password. A password alone \
                needs a colon before it, as in redis://:password@host";
            return Self::new(Kind::Denied, message);
        }
        Self::new(Kind::Denied, "Redis refused the user name or password")
    }

    /// The redis crate has given up a connection. Its own message may quote a reply.
    pub(super) fn of_connection(error: &RedisError) -> Self {
        match error.kind() {
            ErrorKind::Parse => Self::new(
                Kind::Dropped,
                "Redis sent a broken reply, or the server is no Redis",
            ),
            _ => Self::closed(),
        }
    }

    /// The failure of a stream that was open, or of its TLS handshake.
    pub(super) fn of_io(error: &io::Error) -> Self {
        let text = error.to_string();
        if text.contains("UnknownIssuer") || text.contains("CaUsedAsEndEntity") {
            let message = format_args!("TLS with Redis failed: {text}; {TRUST_ADVICE}");
            return Self::new(Kind::Denied, message);
        }
        if is_about_a_certificate(&text) {
            return Self::new(Kind::Denied, format_args!("TLS with Redis failed: {text}"));
        }
        Self::new(Kind::Dropped, format_args!("can't reach Redis: {text}"))
    }

    pub(super) fn unreachable(error: &io::Error) -> Self {
        Self::new(Kind::Down, format_args!("can't reach Redis: {error}"))
    }

    pub(super) fn closed() -> Self {
        Self::new(Kind::Dropped, "Redis closed the connection")
    }

    pub fn silence() -> Self {
        Self::new(Kind::Down, "Redis did not answer in time")
    }

    pub(super) fn demoted() -> Self {
        Self::new(Kind::Demoted, "Redis is a replica, not a primary")
    }

    pub(super) fn unsent() -> Self {
        Self::new(Kind::Unsent, "the connection to Redis is being replaced")
    }

    fn by_sign(text: &str) -> Option<Self> {
        let shows = |signs: &[&str]| signs.iter().any(|sign| text.contains(sign));
        let (_, kind, meaning) = SIGNS.iter().find(|(signs, ..)| shows(signs))?;
        Some(Self::new(*kind, meaning))
    }

    /// Whether no command can be expected to work.
    pub fn is_outage(&self) -> bool {
        matches!(
            self.kind,
            Kind::Dropped | Kind::Down | Kind::Demoted | Kind::Denied
        )
    }

    /// Whether the server ran into this command in particular.
    pub fn is_refusal(&self) -> bool {
        matches!(
            self.kind,
            Kind::Forbidden | Kind::Unwritable | Kind::Refused
        )
    }

    /// Whether a setting is wrong, so that waiting will not help.
    pub fn is_misconfiguration(&self) -> bool {
        matches!(self.kind, Kind::Denied | Kind::Forbidden)
    }
}

pub(super) fn fail_on_outage(reply: &Value) -> Result<(), Fault> {
    if let Value::ServerError(error) = reply {
        let fault = Fault::of_reply(error);
        if fault.is_outage() {
            return Err(fault);
        }
    }
    Ok(())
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
