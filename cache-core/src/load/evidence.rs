//! What a function's values have shown of its body. `write_through` does not run the body, so this
//! is all that it knows.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// In the order in which one overrules another.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Body {
    /// No value has been seen yet, or only `None`.
    Unknown,
    /// Each value has had only what the function's options give it.
    Plain,
    /// The body adds tags, dependencies or a cap, which may differ from value to value.
    AddsLimits,
}

pub(super) struct Evidence(AtomicU8);

impl Evidence {
    pub fn new(body: Body) -> Self {
        Self(AtomicU8::new(body as u8))
    }

    pub fn body(&self) -> Body {
        [Body::Unknown, Body::Plain, Body::AddsLimits][usize::from(self.0.load(Relaxed))]
    }

    /// A `None` with no limits shows nothing, since a body that finds no row has little to tag.
    pub fn note(&self, has_limits: bool, is_negative: bool) {
        let shown = if has_limits {
            Body::AddsLimits
        } else if is_negative {
            Body::Unknown
        } else {
            Body::Plain
        };
        if shown as u8 > self.0.load(Relaxed) {
            self.0.fetch_max(shown as u8, Relaxed);
        }
    }
}
