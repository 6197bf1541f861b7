//! What other callers get of an error, under `error_ttl`.

use std::{error::Error as StdError, fmt, io};

use cache_core::{Builder, Error, cached, shape::Plain};

use crate::support::*;

fn cause() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "no such row")
}

fn messages(error: &(dyn StdError + 'static)) -> Vec<String> {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect()
}

#[derive(Debug)]
enum Query {
    Failed(io::Error),
    Cache(Error),
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(_) => f.write_str("the query failed"),
            Self::Cache(error) => error.fmt(f),
        }
    }
}

impl StdError for Query {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match self {
            Self::Failed(cause) => Some(cause),
            Self::Cache(error) => error.source(),
        }
    }
}

impl From<Error> for Query {
    fn from(error: Error) -> Self {
        Self::Cache(error)
    }
}

/// The error of the second call of a function that fails with `$error`, which must not load.
macro_rules! second_error {
    ($type:ty, $error:expr) => {{
        #[cached(ttl = 60, error_ttl = 5, skip(is_first))]
        async fn fail(is_first: bool) -> Result<u8, $type> {
            assert!(is_first);
            Err($error)
        }
        assert!(fail(true).await.is_err());
        fail(false).await.unwrap_err()
    }};
}

#[tokio::test(start_paused = true)]
async fn an_error_that_is_not_clone_keeps_its_message_and_causes() {
    let (_, _entered) = alone();
    let expected = ["the query failed", "no such row"];

    let error = second_error!(
        anyhow::Error,
        anyhow::Error::new(cause()).context("the query failed")
    );
    assert_eq!(messages(&*error), expected);
    let error = second_error!(Box<dyn StdError>, Query::Failed(cause()).into());
    assert_eq!(messages(&*error), expected);
    let error = second_error!(Query, Query::Failed(cause()));
    assert_eq!(messages(&error), expected);

    let error = second_error!(io::Error, cause());
    assert_eq!(error.kind(), io::ErrorKind::NotFound);
    assert_eq!(error.to_string(), "no such row");
}

#[tokio::test(start_paused = true)]
async fn a_clone_is_preferred_and_an_error_with_no_message_is_shared_too() {
    #[derive(Clone, Debug, PartialEq)]
    struct Status(u16);
    struct Opaque(Option<Error>);
    impl From<Error> for Status {
        fn from(_: Error) -> Self {
            Self(500)
        }
    }
    impl From<Error> for Opaque {
        fn from(error: Error) -> Self {
            Self(Some(error))
        }
    }

    let (_, _entered) = alone();
    assert_eq!(second_error!(Status, Status(404)), Status(404));
    assert!(second_error!(Opaque, Opaque(None)).0.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_builder_shares_errors_both_ways_and_times_out() {
    let (db, _entered) = alone();
    let builder = |name| Builder::<u32, Plain<u32>>::new(name, secs(60)).optional();
    let cache = builder("message").fallible().error_ttl_by_message(secs(5));
    let cache: cache_core::Cache<u32, Row> = cache.build().unwrap();
    db.state().failing = true;
    for _ in 0..2 {
        let error = cache.get_or_load(&1, || db.get(1)).await.unwrap_err();
        assert_eq!((&*error.to_string(), db.loads()), ("the origin is down", 1));
    }

    let cache = builder("clone")
        .fallible()
        .error_ttl(secs(5))
        .build()
        .unwrap();
    for error in [1, 2] {
        assert_eq!(cache.get_or_load(&1, || async { Err(error) }).await, Err(1));
    }

    let cache = builder("slow").fallible::<io::Error>().timeout(secs(1));
    let never = std::future::pending;
    let error = cache
        .build()
        .unwrap()
        .get_or_load(&1, never)
        .await
        .unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    assert!(error.downcast::<Error>().unwrap().is_timeout());
}
