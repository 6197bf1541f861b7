//! The caches of a node, whose keys have one spelling or several.

use std::hash::{Hash, Hasher};

use cache_core::{Builder, Cache};
use serde::{Deserialize, Serialize};

use crate::{
    batch,
    history::{Failure, Tag, Value},
    plan::{Options, Tiers, millis},
};

pub type Output = Result<Option<Value>, Failure>;

/// A key and its spelling, which is serialised but not compared.
#[derive(Clone, Copy, Eq, Serialize, Deserialize)]
pub struct Spelled(pub u16, pub u8);

impl PartialEq for Spelled {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Hash for Spelled {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.hash(hasher);
    }
}

impl From<Spelled> for u16 {
    fn from(key: Spelled) -> Self {
        key.0
    }
}

pub enum Function {
    Plain(Cache<u16, Output>),
    Spelled(Cache<Spelled, Output>),
}

/// Runs `$body` with the function's cache, and a closure that makes a key in this spelling.
macro_rules! with_cache {
    ($function:expr, $spelling:expr, |$cache:ident, $spell:pat_param| $body:expr) => {
        match ($function, $spelling) {
            ($crate::functions::Function::Plain($cache), _) => {
                let $spell = |key: u16| key;
                $body
            }
            ($crate::functions::Function::Spelled($cache), spelling) => {
                let $spell = move |key: u16| $crate::functions::Spelled(key, spelling);
                $body
            }
        }
    };
}
pub(crate) use with_cache;

pub fn name(function: usize) -> String {
    format!("f{function}")
}

impl Function {
    pub fn new(function: usize, options: &Options) -> Self {
        match options.batch {
            Some(which) => Self::Plain(batch::cache(which)),
            None if options.has_spellings => Self::Spelled(build(function, options)),
            None => Self::Plain(build(function, options)),
        }
    }
}

fn build<K: cache_core::Key + Copy + Into<u16>>(
    function: usize,
    options: &Options,
) -> Cache<K, Output> {
    let tags = |key: &K| [Tag::Row((*key).into()), Tag::Table].map(|tag| tag.to_string());
    let mut builder = Builder::new(name(function), millis(options.ttl))
        .optional()
        .fallible()
        .tags(move |key| tags(key).into())
        .jitter(millis(options.jitter))
        .stale(millis(options.stale))
        .stale_if_error(millis(options.stale_if_error))
        .negative_ttl(millis(options.negative_ttl))
        .takeover_after(millis(options.takeover_after))
        .audit(options.audit);
    macro_rules! optionally {
        ($($pattern:pat = $option:expr => $method:ident($($argument:expr)?);)*) => {$(
            if let $pattern = $option {
                builder = builder.$method($($argument)?);
            }
        )*};
    }
    optionally! {
        Some(cap) = options.l1_ttl => l1_ttl(millis(cap));
        Some(lag) = options.max_lag => max_lag(millis(lag));
        Some(entries) = options.capacity => capacity(entries);
        Some(loads) = options.max_loads => max_loads(loads);
        Some(wait) = options.timeout => timeout(millis(wait));
        Some(wait) = options.soft_timeout => soft_timeout(millis(wait));
        Some(ttl) = options.error_ttl => error_ttl(millis(ttl));
        true = options.detach => detach();
        true = options.early_refresh => early_refresh();
        true = options.shares_errors => share_errors();
        true = options.has_max_age => max_age(|value: &Value| millis(value.max_age));
    }
    let built = match options.tiers {
        Tiers::L1 => builder.build_l1_only(),
        Tiers::L2 => builder.l2_only().build(),
        Tiers::Both => builder.build(),
    };
    built.unwrap()
}
