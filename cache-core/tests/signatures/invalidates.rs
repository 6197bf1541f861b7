use std::{
    collections::{HashMap, HashSet},
    error::Error,
    fmt::Display,
    future::pending,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    time::Duration,
};

use async_trait::async_trait;
use cache_core::{cached, invalidates};
use futures_util::FutureExt;
use tokio::{task::yield_now, time::sleep};

use crate::{assert_send, isolate, load};

#[cached(ttl = 600, tags = ["row:{id}"])]
fn row(id: u64) -> u32 {
    load()
}

/// Which of the rows 0 to 3 `write` invalidates.
async fn invalidated<T>(write: impl Future<Output = T>) -> Vec<u64> {
    let _ = [0, 1, 2, 3].map(row);
    drop(write.await);
    (0..4).filter(|id| row_cache().peek(id).is_none()).collect()
}

#[tokio::test]
async fn keys_tags_and_whole_functions() {
    struct Change {
        id: u64,
    }
    #[invalidates(keys = [row(id), row(id + 1)])]
    async fn by_keys(id: u64) {}
    #[invalidates(tags = ["row:{change.id}"], keys = [row(3)])]
    async fn by_both(change: &Change) {}
    #[invalidates(all = [row])]
    async fn by_function() {}
    #[invalidates(keys = [row(id)])]
    fn plain(id: u64) {}

    let _instance = isolate();
    assert_eq!(invalidated(by_keys(1)).await, [1, 2]);
    assert_eq!(invalidated(by_both(&Change { id: 0 })).await, [0, 3]);
    assert_eq!(invalidated(by_function()).await, [0, 1, 2, 3]);
    assert_eq!(invalidated(async { plain(2) }).await, [2]);
}

#[tokio::test]
async fn targets_are_evaluated_before_the_body_and_invalidated_after_it() {
    #[invalidates(keys = [row(ids)], tags = ["row:{id}"])]
    async fn write(mut id: u64, ids: Vec<u64>, before: u64) -> u64 {
        assert_eq!(row_cache().stats().entries, before);
        id += ids.into_iter().sum::<u64>();
        yield_now().await;
        id
    }

    let _instance = isolate();
    let checked = async {
        let before = row_cache().stats().entries;
        assert_eq!(assert_send(write(1, vec![2], before)).await, 3);
    };
    assert_eq!(invalidated(checked).await, [1, 2]);
}

mod catalog {
    #[cache_core::cached(ttl = 600, key(region: u8 = 7))]
    pub async fn find<T: Default + ToString>(name: &str, page: Option<&u8>) -> String {
        T::default().to_string()
    }

    #[cache_core::cached(ttl = 600)]
    pub async fn count() -> u32 {
        crate::load()
    }
}

#[tokio::test]
async fn paths_generics_and_borrowed_parts() {
    #[invalidates(keys = [catalog::find::<T>(name.to_lowercase().trim(), Some(&1), 7), catalog::count()])]
    async fn write<T: Default + ToString>(name: &str) {}

    let _instance = isolate();
    let _ = catalog::find::<u8>("tea", Some(&1)).await;
    let _ = catalog::find::<bool>("tea", Some(&1)).await;
    let _ = catalog::count().await;
    write::<u8>(" TEA ").await;
    let key = ("tea", Some(1), 7);
    assert_eq!(catalog::find_cache::<u8>().peek(&key), None);
    assert_eq!(
        catalog::find_cache::<bool>().peek(&key),
        Some("false".into())
    );
    assert_eq!(catalog::count_cache().peek(&()), None);
}

#[tokio::test]
async fn a_batch_takes_one_id_or_a_list() {
    #[cached(ttl = 600, batch)]
    async fn names(org: u32, ids: &[String]) -> HashMap<String, u32> {
        ids.iter().map(|id| (id.clone(), org)).collect()
    }
    #[cached(ttl = 600)]
    async fn sum(ids: &[u64]) -> u64 {
        ids.iter().sum()
    }
    #[invalidates(keys = [names(1, id), names(1, ids), names(1, set), names(1, ["e"]), sum(whole)])]
    async fn write(id: &str, ids: &[&str], set: HashSet<String>, whole: &[u64]) {}

    let _instance = isolate();
    let ids = ["a", "b", "c", "d", "e", "f"].map(String::from);
    let _ = (names(1, &ids).await, sum(&[1, 2]).await, sum(&[1]).await);
    write("a", &["b", "c"], ["d".into()].into(), &[1, 2]).await;
    let kept = ids
        .iter()
        .filter(|id| names_cache().peek(&(1, *id)).is_some());
    assert_eq!(kept.collect::<Vec<_>>(), ["f"]);
    assert_eq!(
        [sum_cache().peek(&[1, 2]), sum_cache().peek(&[1])],
        [None, Some(1)]
    );
}

#[tokio::test]
async fn methods_traits_and_returned_futures() {
    struct Shop {
        id: u64,
    }
    impl Shop {
        #[cached(ttl = 600, key(id: u64 = self.id))]
        async fn stock(&self) -> u32 {
            load()
        }
        #[invalidates(keys = [self.stock(self.id)], tags = ["row:{self.id}"])]
        async fn sell(&mut self) -> &mut u64 {
            &mut self.id
        }
        #[invalidates(all = [Self::stock], keys = [row(self.id)])]
        fn close(&mut self) -> &mut u64 {
            &mut self.id
        }
        #[invalidates(keys = [row(id)])]
        fn opaque(id: u64) -> impl Future<Output = impl Display> + Send {
            let text = id.to_string();
            async move { text }
        }
        #[invalidates(keys = [row(id)])]
        fn boxed(id: u64) -> Pin<Box<dyn Future<Output = u64> + Send>> {
            Box::pin(async move { id })
        }
    }
    #[async_trait]
    trait Store {
        async fn save(&self, pair: (u64, u8)) -> u8;
    }
    #[async_trait]
    impl Store for Shop {
        #[invalidates(keys = [row(self.id)], tags = ["row:{id}"])]
        async fn save(&self, (id, size): (u64, u8)) -> u8 {
            size + u8::from(id == self.id)
        }
    }

    let _instance = isolate();
    let mut shop = Shop { id: 1 };
    assert_eq!(shop.stock().await, 1);
    assert_eq!(invalidated(shop.sell()).await, [1]);
    assert_ne!(shop.stock().await, 1);
    assert_eq!(invalidated(async { shop.close() }).await, [1]);
    assert_eq!(Shop::stock_cache().peek(&1), None);
    assert_eq!(invalidated(shop.save((2, 0))).await, [1, 2]);
    assert_eq!(invalidated(Shop::opaque(0)).await, [0]);
    assert_eq!(invalidated(Shop::boxed(3)).await, [3]);
}

#[tokio::test]
async fn bodies_keep_their_meaning() {
    #[invalidates(keys = [row(write)])]
    #[tracing::instrument(skip(result))]
    async fn parse(write: u64, result: &str) -> Result<Box<dyn Display + Send>, Box<dyn Error>> {
        if result.is_empty() {
            return Ok(Box::new("empty"));
        }
        yield_now().await;
        Ok(Box::new(result.parse::<u8>()?))
    }
    #[invalidates(keys = [row(_id)])]
    fn digits(_id: u64, text: &str) -> Option<impl Iterator<Item = char>> {
        Some(text.strip_prefix('#')?.chars())
    }

    let _instance = isolate();
    for (text, expected) in [("", Some("empty")), ("7", Some("7")), ("x", None)] {
        let checked = async {
            let parsed = assert_send(parse(1, text)).await.ok();
            assert_eq!(parsed.map(|value| value.to_string()).as_deref(), expected);
        };
        assert_eq!(invalidated(checked).await, [1]);
    }
    assert_eq!(digits(1, "#12").map(Iterator::count), Some(2));
    assert_eq!(invalidated(async { digits(2, "12") }).await, [2]);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_may_still_commit_is_invalidated_again() {
    type Outcome<T = ()> = Result<T, String>;
    #[invalidates(keys = [row(1)])]
    async fn give<T: Send>(outcome: T) -> Outcome<T> {
        Ok(outcome)
    }
    #[invalidates(keys = [row(1)])]
    async fn aliased() -> Outcome {
        Err(String::new())
    }
    #[invalidates(keys = [row(1)])]
    async fn nested() -> Outcome<Outcome> {
        Ok(Err(String::new()))
    }
    #[invalidates(keys = [row(1)])]
    async fn not_send() -> Result<(), Box<dyn Error>> {
        Err("no".into())
    }
    #[invalidates(keys = [row(1)])]
    async fn hangs() {
        pending::<()>().await;
    }
    #[invalidates(keys = [row(1)])]
    fn plain(panics: bool) -> Outcome {
        assert!(!panics);
        Err(String::new())
    }
    async fn is_repeated<T>(write: impl Future<Output = T>) -> bool {
        let _instance = isolate();
        assert_eq!(invalidated(write).await, [1]);
        invalidated(sleep(Duration::from_secs(2))).await == [1]
    }

    assert!(!is_repeated(give(1)).await);
    assert!(is_repeated(aliased()).await);
    assert!(is_repeated(nested()).await);
    assert!(is_repeated(not_send()).await);
    assert!(is_repeated(async { hangs().now_or_never() }).await);
    assert!(is_repeated(async { plain(false) }).await);
    assert!(is_repeated(async { catch_unwind(AssertUnwindSafe(|| plain(true))) }).await);
}

mod tracker {
    #[cache_core::cached(ttl = 60, skip(db))]
    pub async fn issue(db: impl Copy, id: u32) -> u32 {
        let _ = db;
        id + crate::load()
    }
}

mod imports_both {
    use super::tracker::{issue, issue_cache};

    #[cache_core::invalidates(keys = [issue(issue)])]
    pub async fn close(issue: u32) {}
}

mod imports_the_handle {
    use super::tracker::issue_cache;

    #[cache_core::invalidates(all = [issue])]
    pub async fn close_all() {}
}

#[tokio::test]
async fn an_import_that_only_a_target_names_is_used_and_optional() {
    let _instance = isolate();
    assert_eq!(tracker::issue((), 10).await, 11);
    imports_both::close(10).await;
    assert_eq!(tracker::issue((), 10).await, 12);
    imports_the_handle::close_all().await;
    assert_eq!(tracker::issue((), 10).await, 13);
}
