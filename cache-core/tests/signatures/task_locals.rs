//! A load behind a call has other task-locals, so its `key(..)` parts are evaluated again.

use std::{collections::HashMap, sync::Arc};

use cache_core::cached;

use crate::{advance, assert_refreshes, isolate, load, loads, settle};

tokio::task_local!(static TENANT: u32);

fn tenant() -> u32 {
    TENANT.try_get().unwrap_or(0)
}

/// Checks that a function with `ttl = 10` and `stale`, which returns [`tenant`], never gives tenant 7
/// another's value, and comes to be refreshed by its callers.
async fn assert_keeps_its_tenant(call: impl AsyncFn() -> u32) {
    let _instance = isolate();
    let call = || TENANT.scope(7, call());
    let mut loads_in_round = 0;
    for _ in 0..3 {
        let before = loads();
        for _ in 0..3 {
            assert_eq!(call().await, 7);
            settle().await;
        }
        loads_in_round = loads() - before;
        advance(11);
    }
    assert_eq!(loads_in_round, 1);
}

fn counted(value: u32) -> u32 {
    let _ = load();
    value
}

#[tokio::test]
async fn a_part_that_differs_panics_or_fails_stops_the_refresh() {
    #[cached(ttl = 10, stale = 60, key(who: u32 = tenant()))]
    async fn differs() -> u32 {
        counted(tenant())
    }
    #[cached(ttl = 10, stale = 60, key(who: u32 = TENANT.get()))]
    async fn panics(_id: u8) -> u32 {
        counted(tenant())
    }
    #[cached(ttl = 10, stale = 60, key(who: u32 = TENANT.try_get()?))]
    async fn fails() -> anyhow::Result<u32> {
        Ok(counted(tenant()))
    }
    #[cached(ttl = 10, stale = 60, batch, key(who: String = format!("{prefix}{}", tenant())))]
    async fn batch(prefix: &str, ids: &[u8]) -> HashMap<u8, u32> {
        assert_eq!(prefix, "a");
        ids.iter().map(|id| (*id, counted(tenant()))).collect()
    }

    assert_keeps_its_tenant(differs).await;
    assert_keeps_its_tenant(async || panics(1).await).await;
    assert_keeps_its_tenant(async || fails().await.unwrap()).await;
    assert_keeps_its_tenant(async || batch("a", &[1]).await[&1]).await;
}

#[tokio::test]
async fn loads_that_leave_their_call_and_audits_keep_their_tenant() {
    #[cached(ttl = 10, detach, key(who: u32 = tenant()))]
    async fn detached() -> u32 {
        tokio::task::yield_now().await;
        tenant()
    }
    #[cached(ttl = 10, audit = 1, key(who: u32 = tenant()))]
    async fn audited() -> u32 {
        if tenant() == 7 { 7 } else { load() }
    }
    #[cached(ttl = 10, stale_if_error = 60, soft_timeout = 0, key(who: u32 = tenant()))]
    async fn hurried() -> Result<u32, ()> {
        tokio::task::yield_now().await;
        Ok(tenant())
    }

    let _instance = isolate();
    let cancelled = futures_util::FutureExt::now_or_never(TENANT.scope(7, detached()));
    assert_eq!(cancelled, None);
    for _ in 0..3 {
        settle().await;
        assert_eq!(TENANT.scope(7, detached()).await, 7);
        assert_eq!(TENANT.scope(7, audited()).await, 7);
        assert_eq!(TENANT.scope(7, audited()).await, 7);
        assert_eq!(TENANT.scope(7, hurried()).await, Ok(7));
        settle().await;
        assert_eq!(TENANT.scope(7, hurried()).await, Ok(7));
        advance(11);
    }
    assert_eq!(loads(), 0, "an audit ran as another tenant");
}

#[tokio::test]
async fn a_part_that_comes_out_the_same_is_refreshed_behind_the_call() {
    struct Shop(String);
    impl Shop {
        async fn region(&self) -> &str {
            std::future::ready(&self.0).await
        }

        #[cached(
            ttl = 10, stale = 60, skip(email, buffer),
            key(region: String = self.region().await, email: String = email.to_lowercase(), size: usize = buffer.len())
        )]
        async fn find(self: &Arc<Self>, id: u8, email: String, buffer: &mut Vec<u8>) -> u32 {
            assert_eq!((id, &*email, buffer.pop()), (1, "A@b", Some(1)));
            load()
        }
    }

    let _instance = isolate();
    let shop = Arc::new(Shop("north".into()));
    assert_refreshes(async || crate::assert_send(shop.find(1, "A@b".into(), &mut vec![1])).await)
        .await;
}
