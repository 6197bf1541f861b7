//! Write intents.

use std::{collections::BTreeSet, slice, time::Duration};

use cache_core::l2::{Intent, LEASE_LIFE, Target};
use tokio::time::{Instant, sleep};

use super::client::{Client, LIMIT, SHORT};

/// Polls until some intents are overdue, and runs `meanwhile` before each attempt.
async fn take(client: &Client, meanwhile: impl AsyncFn()) -> Vec<Intent> {
    let started = Instant::now();
    loop {
        meanwhile().await;
        let taken = client.0.take_intents(LIMIT).await.unwrap();
        if !taken.is_empty() {
            return taken;
        }
        assert!(started.elapsed() < LIMIT, "no intent became overdue");
        sleep(SHORT).await;
    }
}

pub(super) async fn an_overdue_intent_is_taken_until_cleared(client: Client) {
    let l2 = &client.0;
    assert_eq!(l2.take_intents(LIMIT).await.unwrap(), []);
    let mut targets = vec![Target::Namespace];
    for text in ["", "1 a", "{c}\0\n語"] {
        targets.extend([Target::Key, Target::Tag, Target::Function].map(|kind| kind(text.into())));
    }
    let intents = [u64::MAX, u64::MAX - 1, 0].map(|id| Intent {
        id,
        targets: targets.clone(),
        repeat_in: None,
    });
    let [left, renewed, cleared] = &intents;
    let (started, end) = (Instant::now(), l2.log_end(LIMIT).await.unwrap());
    l2.hold_intents(&intents, LIMIT).await.unwrap();
    l2.clear_intents(&[cleared.id, 7], LIMIT).await.unwrap();

    let renew = async || {
        l2.hold_intents(slice::from_ref(renewed), LIMIT)
            .await
            .unwrap()
    };
    for round in 1..=2 {
        assert_eq!(take(&client, renew).await, slice::from_ref(left));
        assert!(started.elapsed() + SHORT >= round * LEASE_LIFE);
    }
    assert_eq!(l2.log_end(LIMIT).await.unwrap(), end);
}

pub(super) async fn a_repeat_is_overdue_only_after_its_time(client: Client) {
    let l2 = &client.0;
    let repeat = |id, delay| Intent {
        id,
        targets: vec![Target::Tag("a tag".into())],
        repeat_in: Some(delay),
    };
    let started = Instant::now();
    let intents = [repeat(1, LEASE_LIFE), repeat(2, Duration::ZERO)];
    l2.hold_intents(&intents, LIMIT).await.unwrap();
    l2.clear_intents(&[2], LIMIT).await.unwrap();

    let taken = take(&client, async || {}).await;
    assert_eq!(taken, [repeat(1, Duration::ZERO)]);
    assert!(started.elapsed() + SHORT >= 2 * LEASE_LIFE);
}

pub(super) async fn all_overdue_intents_come_in_pages(client: Client) {
    let ids: Vec<_> = (0..2100).collect();
    let intent = |&id: &u64| Intent {
        id,
        targets: vec![Target::Key(id.to_string())],
        repeat_in: None,
    };
    let intents: Vec<_> = ids.iter().map(intent).collect();
    client.0.hold_intents(&intents, LIMIT).await.unwrap();
    let mut left = BTreeSet::from_iter(ids);
    while !left.is_empty() {
        let page = take(&client, async || {}).await;
        assert!(page.len() < intents.len());
        for taken in &page {
            assert!(left.remove(&taken.id) && *taken == intent(&taken.id));
        }
        let ids: Vec<_> = page.iter().map(|intent| intent.id).collect();
        client.0.clear_intents(&ids, LIMIT).await.unwrap();
    }
    assert_eq!(client.0.take_intents(LIMIT).await.unwrap(), []);
}
