//! The batch functions. Only the macro makes them, so their options are fixed.

use std::collections::HashMap;

use cache_core::{Cache, cached};

use crate::{
    functions::Output,
    history::{Failure, Value},
    origin::Caller,
    plan::{Options, Tiers, millis},
};

type Found = Result<HashMap<u16, Value>, Failure>;

const BATCH: Options = Options {
    shares_errors: true,
    ..Options::PLAIN
};

pub const OPTIONS: [Options; 7] = [
    Options {
        batch: Some(0),
        ..BATCH
    },
    Options {
        batch: Some(1),
        ttl: 300,
        stale: 5000,
        max_loads: Some(1),
        ..BATCH
    },
    Options {
        batch: Some(2),
        tiers: Tiers::L2,
        ttl: 1000,
        early_refresh: true,
        has_max_age: true,
        takeover_after: 700,
        ..BATCH
    },
    Options {
        batch: Some(3),
        tiers: Tiers::L1,
        ttl: 300,
        stale: 300,
        stale_if_error: 5000,
        ..BATCH
    },
    Options {
        batch: Some(4),
        ttl: 100,
        stale: 50,
        window: Some(10),
        ..BATCH
    },
    Options {
        batch: Some(5),
        ttl: 300,
        window: Some(10),
        max_loads: Some(1),
        timeout: Some(150),
        error_ttl: Some(400),
        ..BATCH
    },
    Options {
        batch: Some(6),
        ttl: 100,
        stale_if_error: 5000,
        window: Some(10),
        soft_timeout: Some(20),
        timeout: Some(150),
        detach: true,
        ..BATCH
    },
];

macro_rules! functions {
    ($($which:literal: $name:ident, $handle:ident($($options:tt)*);)*) => {
        $(
            #[cached(
                batch,
                skip(caller),
                tags = ["row:{keys}", "table"],
                ttl = millis(OPTIONS[$which].ttl),
                negative_ttl = millis(OPTIONS[$which].negative_ttl),
                takeover_after = millis(OPTIONS[$which].takeover_after),
                $($options)*
            )]
            async fn $name(caller: Caller, keys: Vec<u16>) -> Found {
                let values = caller.load(keys).await?.into_iter().flatten();
                Ok(values.map(|value| (value.key, value)).collect())
            }
        )*

        pub fn cache(which: usize) -> Cache<u16, Output> {
            [$($handle),*][which]()
        }

        pub async fn call(which: usize, caller: Caller, keys: Vec<u16>) -> Found {
            match which {
                $($which => $name(caller, keys).await,)*
                _ => unreachable!(),
            }
        }
    };
}

functions! {
    0: plain, plain_cache();
    1: limited, limited_cache(stale = 5, max_loads = 1);
    2: remote, remote_cache(tiers = l2, early_refresh, max_age = |value| millis(value.max_age));
    3: local, local_cache(tiers = l1, stale = "300ms", stale_if_error = 5);
    4: merged, merged_cache(window = "10ms", stale = "50ms");
    5: strict, strict_cache(window = "10ms", max_loads = 1, timeout = "150ms", error_ttl = "400ms");
    6: patient, patient_cache(
        window = "10ms", stale_if_error = 5, soft_timeout = "20ms", timeout = "150ms", detach
    );
}
