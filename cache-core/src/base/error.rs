use std::{fmt, sync::Arc};

/// Why an operation other than a read failed. Reads fail only with the function's own error.
///
/// The message never holds a password, a key or a value. A write-behind sink's own error might, so
/// it is only given as the [`source`](std::error::Error::source).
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

    /// For implementations of [`L2`](crate::l2::L2): a setting or an argument is wrong.
    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(Kind::Invalid, message)
    }

    /// For implementations of [`L2`](crate::l2::L2): the store did not acknowledge.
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
