use std::{fmt, io, sync::Arc};

/// Why an operation failed. A read fails only with the function's own error, which the options
/// `timeout` and `error_ttl` make `From` this one, or else from an [`io::Error`] that holds it.
///
/// The message never holds a password, a key or a value, except that `error_ttl` copies the message
/// of the function's own error. A write-behind sink's error is only given as the
/// [`source`](std::error::Error::source).
#[derive(Clone)]
pub struct Error {
    kind: Kind,
    message: Arc<str>,
    source: Option<Arc<Cause>>,
}

pub(crate) type Cause = dyn std::error::Error + Send + Sync;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Invalid,
    Unavailable,
    Full,
    Closed,
    Timeout,
    /// A copy of the error of another caller's load.
    Copied(io::ErrorKind),
}

impl Error {
    pub(crate) fn new(kind: Kind, message: impl fmt::Display) -> Self {
        let message = message.to_string().into();
        Self {
            kind,
            message,
            source: None,
        }
    }

    pub(crate) fn caused_by(self, source: Box<Cause>) -> Self {
        Self {
            source: Some(source.into()),
            ..self
        }
    }

    /// An error with the message of another, and with those of its causes.
    pub(crate) fn copy_of(
        message: &dyn fmt::Display,
        cause: Option<&(dyn std::error::Error + 'static)>,
        kind: Option<io::ErrorKind>,
    ) -> Self {
        let kind = Kind::Copied(kind.unwrap_or(io::ErrorKind::Other));
        // The limit ends a chain of causes that leads back to itself.
        let causes = std::iter::successors(cause, |cause| cause.source()).take(100);
        let causes: Vec<_> = causes.map(|cause| Self::new(kind, cause)).collect();
        let mut source: Option<Arc<Cause>> = None;
        for mut cause in causes.into_iter().rev() {
            cause.source = source;
            source = Some(Arc::new(cause));
        }
        Self {
            source,
            ..Self::new(kind, message)
        }
    }

    /// For `cache-redis`: a setting or an argument is wrong.
    #[doc(hidden)]
    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(Kind::Invalid, message)
    }

    /// For `cache-redis`: the store did not acknowledge.
    #[doc(hidden)]
    pub fn unavailable(message: impl fmt::Display) -> Self {
        Self::new(Kind::Unavailable, message)
    }

    /// A setting or an argument is wrong. Trying again will not help.
    pub fn is_invalid(&self) -> bool {
        self.kind == Kind::Invalid
    }

    /// Redis, or a write-behind sink, did not acknowledge. An invalidation that fails this way
    /// holds in this process already, and is retried until Redis has it.
    pub fn is_unavailable(&self) -> bool {
        self.kind == Kind::Unavailable
    }

    /// A write-behind buffer is at its capacity.
    pub fn is_full(&self) -> bool {
        self.kind == Kind::Full
    }

    /// A write-behind buffer was closed.
    pub fn is_closed(&self) -> bool {
        self.kind == Kind::Closed
    }

    /// A call waited for as long as its function's `timeout` allows.
    pub fn is_timeout(&self) -> bool {
        self.kind == Kind::Timeout
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind {
            Kind::Timeout => io::ErrorKind::TimedOut,
            Kind::Invalid => io::ErrorKind::InvalidInput,
            Kind::Copied(kind) => kind,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

impl From<Error> for String {
    fn from(error: Error) -> Self {
        error.to_string()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Error")
            .field(&self.kind)
            .field(&self.message)
            .finish()
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}
