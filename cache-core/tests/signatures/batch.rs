use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use cache_core::{Builder, cached};

use crate::{advance, assert_send, isolate, load, settle};

/// Records the ids that each load asked for.
#[derive(Clone, Default)]
struct Origin(Arc<Mutex<Vec<BTreeSet<u32>>>>);

impl Origin {
    /// Has every id but 0.
    fn fetch(&self, ids: &[u32]) -> HashMap<u32, u32> {
        self.0.lock().unwrap().push(ids.iter().copied().collect());
        let round = load();
        ids.iter()
            .filter(|&&id| id > 0)
            .map(|&id| (id, round))
            .collect()
    }

    fn asked(&self) -> Vec<Vec<u32>> {
        self.0
            .lock()
            .unwrap()
            .drain(..)
            .map(Vec::from_iter)
            .collect()
    }

    #[cached(ttl = 10, stale = 60, batch, skip(self), key(shard: u8 = 1_u8 + 1))]
    async fn method(&self, region: &str, ids: Vec<u32>) -> anyhow::Result<HashMap<u32, u32>> {
        anyhow::ensure!(!region.is_empty());
        Ok(self.fetch(&ids))
    }
}

#[tokio::test]
async fn each_id_is_an_entry_with_its_own_tags() {
    #[cached(ttl = 60, batch, skip(origin), tags = ["one:{id}", "many:{ids}"])]
    async fn get(ids: &[u32], origin: &Origin) -> HashMap<u32, u32> {
        origin.fetch(ids)
    }

    let (_instance, origin) = (isolate(), Origin::default());
    assert_eq!(
        assert_send(get(&[0, 1, 2, 1], &origin)).await,
        [(1, 1), (2, 1)].into()
    );
    assert_eq!(get(&[0, 2, 3], &origin).await, [(2, 1), (3, 2)].into());
    assert!(get(&[], &origin).await.is_empty());
    assert_eq!(origin.asked(), [vec![0, 1, 2], vec![3]]);
    assert_eq!(
        [get_cache().peek(&0), get_cache().peek(&3)],
        [Some(None), Some(Some(2))]
    );

    let _ = get_cache().invalidate(&0).await.unwrap();
    let _ = cache_core::invalidate_tag("one:1").await.unwrap();
    let _ = cache_core::invalidate_tag("many:3").await.unwrap();
    assert_eq!(get(&[0, 1, 2, 3], &origin).await.len(), 3);
    assert_eq!(origin.asked(), [[0, 1, 3]]);
}

#[tokio::test]
async fn the_id_is_the_last_part_of_the_key_and_stale_ids_refresh_together() {
    let (_instance, origin) = (isolate(), Origin::default());
    let call = async |ids: &[u32]| assert_send(origin.method("eu", ids.into())).await.unwrap();
    assert!(origin.method("", vec![1]).await.is_err());
    assert_eq!(call(&[1, 2]).await, [(1, 1), (2, 1)].into());
    advance(11);
    assert_eq!(call(&[1, 2]).await, [(1, 1), (2, 1)].into());
    settle().await;
    let _ = Origin::method_cache()
        .invalidate(&("eu", 2, 1))
        .await
        .unwrap();
    assert_eq!(call(&[1, 2]).await, [(1, 3), (2, 2)].into());
    assert_eq!(origin.asked(), [vec![1, 2], vec![1, 2], vec![1]]);
}

#[tokio::test]
async fn owned_and_exclusive_arguments_serve_every_round() {
    #[cached(ttl = 60, batch, skip(origin, seen))]
    async fn get(origin: Origin, seen: &mut usize, mut ids: Vec<u32>) -> HashMap<u32, u32> {
        *seen += ids.len();
        ids.sort_unstable();
        origin.fetch(&ids)
    }

    let (_instance, origin, mut seen) = (isolate(), Origin::default(), 0);
    let found = get(origin.clone(), &mut seen, (1..=5000).collect()).await;
    assert_eq!((found.len(), seen), (5000, 5000));
}

#[tokio::test]
async fn under_async_trait_with_text_ids() {
    #[async_trait]
    trait Lengths {
        async fn lengths(&self, words: &[String]) -> HashMap<String, u32>;
    }
    #[async_trait]
    impl Lengths for Origin {
        #[cached(ttl = 60, stale = 60, batch, skip(self))]
        async fn lengths(&self, words: &[String]) -> HashMap<String, u32> {
            words.iter().map(|word| (word.clone(), load())).collect()
        }
    }

    let _instance = isolate();
    for _ in 0..2 {
        assert_eq!(
            Origin::default().lengths(&["a".into()]).await,
            [("a".into(), 1)].into()
        );
    }
}

#[tokio::test]
async fn trait_objects_in_the_result_leave_the_future_send() {
    type Shown = Arc<dyn std::fmt::Display + Send + Sync>;
    #[cached(ttl = 60, stale = 60, tiers = l1, batch)]
    async fn get(ids: &[u8]) -> Result<HashMap<u8, Shown>, Box<dyn std::error::Error>> {
        Ok(ids.iter().map(|&id| (id, Arc::new(id) as Shown)).collect())
    }

    let _instance = isolate();
    assert_eq!(assert_send(get(&[7])).await.unwrap()[&7].to_string(), "7");
}

#[tokio::test]
async fn a_cap_holds_for_calls_refreshes_and_audits() {
    #[cached(ttl = 10, stale = 60, audit = 1.0, batch = 1 + 1, skip(origin))]
    async fn get(origin: &Origin, ids: &[u32]) -> HashMap<u32, u32> {
        origin.fetch(ids)
    }

    let (_instance, origin) = (isolate(), Origin::default());
    for (route, pause) in [("call", 0), ("audit", 0), ("refresh", 11)] {
        advance(pause);
        assert_eq!(get(&origin, &[1, 2, 3, 4, 5]).await.len(), 5);
        settle().await;
        assert_eq!(origin.asked(), [vec![1, 2], vec![3, 4], vec![5]], "{route}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cap_holds_for_a_window() {
    #[cached(ttl = 60, batch = 3, window = "5ms", skip(origin))]
    async fn get(origin: &Origin, ids: &[u32]) -> HashMap<u32, u32> {
        origin.fetch(ids)
    }

    let (_instance, origin) = (isolate(), Origin::default());
    let calls: [&[u32]; 4] = [&[1, 2], &[3, 4], &[5], &[6]];
    let _ = futures_util::future::join_all(calls.map(|ids| get(&origin, ids))).await;
    let mut asked = origin.asked();
    asked.sort();
    assert_eq!(asked, [vec![1, 2], vec![3, 4, 5], vec![6]]);
}

#[tokio::test]
async fn a_cap_holds_for_a_function_whose_other_options_are_broken() {
    #[cached(ttl = 60, batch = 2, max_loads = 1 - 2, skip(origin))]
    async fn get(origin: &Origin, ids: &[u32]) -> HashMap<u32, u32> {
        origin.fetch(ids)
    }

    let (_instance, origin) = (isolate(), Origin::default());
    assert_eq!(get(&origin, &[1, 2, 3]).await.len(), 3);
    assert_eq!(origin.asked(), [vec![1, 2], vec![3]]);
}

#[tokio::test]
async fn a_builder_takes_a_cap_above_zero() {
    let (_instance, origin) = (isolate(), Origin::default());
    let build = |most| {
        let builder = Builder::<u32, _>::new("capped", Duration::from_secs(50));
        builder.optional().batch(most).build()
    };
    let refusal = build(0).unwrap_err().to_string();
    assert_eq!(refusal, "cache `capped`: `batch` must be above zero");
    let cache = build(2).unwrap();
    let fetch = |ids: Vec<u32>| std::future::ready(origin.fetch(&ids));
    assert_eq!(cache.get_or_load_many([1, 2, 3], fetch).await.len(), 3);
    assert_eq!(origin.asked(), [vec![1, 2], vec![3]]);
}
