use std::{error::Error, io, rc::Rc, sync::Arc, time::Duration};

use cache_core::{Builder, cached};

use crate::{advance, assert_send, isolate, load, loads, settle};

type ApiResult<T> = Result<T, String>;
type Lookup = ApiResult<Option<u8>>;

macro_rules! errors_are_not_stored {
    ($($name:ident: $output:ty = $error:expr;)*) => {$(
        #[tokio::test]
        async fn $name() {
            #[cached(ttl = 60)]
            async fn get() -> $output {
                if load() == 1 {
                    return Err($error);
                }
                Ok(7.into())
            }

            let _instance = isolate();
            assert!(assert_send(get()).await.is_err());
            assert!(get().await.is_ok() && get().await.is_ok());
            assert_eq!(loads(), 2);
        }
    )*};
}

errors_are_not_stored! {
    alias: ApiResult<i32> = "no".into();
    alias_without_parameters: Lookup = "no".into();
    io_result: io::Result<i32> = io::Error::other("no");
    anyhow_result: anyhow::Result<Option<i32>> = anyhow::anyhow!("no");
    boxed_error: Result<i32, Box<dyn Error>> = "no".into();
    cloneable_but_not_send: Result<i32, Rc<str>> = "no".into();
}

#[tokio::test]
async fn a_cloneable_error_is_shared_with_waiters() {
    #[cached(ttl = 60)]
    async fn get() -> ApiResult<u8> {
        settle().await;
        Err(load().to_string())
    }

    let _instance = isolate();
    let results = tokio::join!(get(), get(), get());
    assert_eq!(<[_; 3]>::from(results), [(); 3].map(|()| Err("1".into())));
}

#[tokio::test]
async fn none_is_recognised_through_an_alias() {
    #[cached(ttl = 60, negative_ttl = 5)]
    async fn find(id: u8) -> Lookup {
        let _ = load();
        Ok((id > 0).then_some(id))
    }

    let _instance = isolate();
    for expected_loads in [2, 3] {
        assert_eq!(
            [find(0).await, find(1).await, find(0).await],
            [Ok(None), Ok(Some(1)), Ok(None)]
        );
        assert_eq!(loads(), expected_loads);
        advance(6);
    }
}

#[tokio::test]
async fn unit() {
    #[cached(ttl = 60)]
    async fn warm() {
        let _ = load();
    }

    let _instance = isolate();
    warm().await;
    warm().await;
    assert_eq!(loads(), 1);
}

#[tokio::test]
async fn values_that_stay_in_process_need_no_serde_and_coerce() {
    #[cached(ttl = 60, tiers = l1)]
    async fn pick(choice: u8) -> Arc<dyn Fn(&str) -> usize + Send + Sync> {
        if choice == 0 {
            return Arc::new(str::len);
        }
        if choice == 1 {
            Arc::new(|_| 1)
        } else {
            Arc::new(|_| 2)
        }
    }

    let _instance = isolate();
    assert_eq!(
        [pick(0).await("abc"), pick(1).await(""), pick(2).await("")],
        [3, 1, 2]
    );
    assert!(Arc::ptr_eq(&pick(0).await, &pick(0).await));
}

/// Like `sqlx::Error`, it is neither `Clone` nor `From<cache_core::Error>`.
#[derive(Debug)]
enum DbError {
    Io(io::Error),
    PoolClosed,
}

impl From<io::Error> for DbError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl std::fmt::Display for DbError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Io(error) => error.fmt(f),
            Self::PoolClosed => f.write_str("the pool is closed"),
        }
    }
}

impl Error for DbError {}

async fn query(hangs: bool) -> Result<u8, DbError> {
    let _ = load();
    if hangs {
        std::future::pending::<()>().await;
    }
    Err(DbError::PoolClosed)
}

async fn assert_fails_via_io(get: impl AsyncFn(bool) -> Result<u8, DbError>) {
    assert!(matches!(get(false).await, Err(DbError::PoolClosed)));
    let copy = get(false).await.unwrap_err();
    assert_eq!((&*copy.to_string(), loads()), ("the pool is closed", 1));
    let late = get(true).await;
    assert!(matches!(late, Err(DbError::Io(error)) if error.kind() == io::ErrorKind::TimedOut));
}

#[tokio::test(start_paused = true)]
async fn timeouts_and_copies_are_made_via_io() {
    #[cached(ttl = 60, timeout = "50ms", error_ttl = 5)]
    async fn get(hangs: bool) -> Result<u8, DbError> {
        query(hangs).await
    }

    let _instance = isolate();
    assert_fails_via_io(get).await;
}

#[tokio::test(start_paused = true)]
async fn a_builder_makes_timeouts_and_copies_via_io() {
    let _instance = isolate();
    let cache = Builder::<bool, _>::new("via-io", Duration::from_secs(50))
        .fallible::<DbError>()
        .timeout_via_io(Duration::from_millis(50))
        .error_ttl_via_io(Duration::from_secs(5))
        .build()
        .unwrap();
    assert_fails_via_io(async |hangs| cache.get_or_load(&hangs, || query(hangs)).await).await;
}

#[tokio::test(start_paused = true)]
async fn an_error_that_converts_directly_is_not_made_via_io() {
    #[derive(Debug, PartialEq)]
    enum Either {
        Cache,
        Io,
    }
    impl From<cache_core::Error> for Either {
        fn from(_: cache_core::Error) -> Self {
            Self::Cache
        }
    }
    impl From<io::Error> for Either {
        fn from(_: io::Error) -> Self {
            Self::Io
        }
    }
    #[cached(ttl = 60, timeout = "50ms", error_ttl = 5)]
    async fn get(hangs: bool) -> Result<u8, Either> {
        query(hangs).await.map_err(|_| Either::Io)
    }

    let _instance = isolate();
    assert_eq!(get(false).await, Err(Either::Io));
    assert_eq!(get(false).await, Err(Either::Cache));
    assert_eq!(get(true).await, Err(Either::Cache));
}

#[tokio::test]
async fn a_masked_value_without_equality_stays_out_of_l2() {
    #[derive(Clone, Default)]
    struct Secret(&'static str);
    impl std::fmt::Debug for Secret {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("SecretBox<str>([REDACTED])")
        }
    }
    #[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
    struct Account {
        #[serde(skip)]
        key: Secret,
    }
    #[cached(ttl = 60)]
    async fn account() -> Option<Account> {
        Some(Account { key: Secret("k") })
    }

    let store = testkit::memory::Store::new(1);
    for _ in 0..2 {
        let _instance = isolate();
        let instance = cache_core::Instance::current();
        let settings = cache_core::l2::Settings::default();
        instance.attach(store.link(), settings).await.unwrap();
        for _ in 0..2 {
            assert_eq!(account().await.unwrap().key.0, "k");
        }
        let stats = account_cache().stats();
        assert_eq!((stats.loads, stats.l2_refused), (1, 1));
    }
}
