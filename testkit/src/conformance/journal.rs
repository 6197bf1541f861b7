//! The journals of write-behind buffers.

use std::{sync::Arc, time::Duration};

use cache_core::l2::{Backlog, Journal, Take, Taken};
use tokio::time::sleep;

use super::client::{Client, LONG, SHORT};

/// A journal of `count` updates of one byte each: 0, 1 and so on.
async fn filled(client: &Client, count: u8) -> Arc<dyn Journal> {
    let journal = client.0.journal("views {of} 語");
    for update in 0..count {
        assert!(journal.append(&[update], usize::MAX).await.unwrap());
    }
    journal
}

fn at_once(consumer: u64, size: usize) -> Take {
    Take {
        consumer,
        size,
        age: Duration::ZERO,
        idle: LONG,
    }
}

fn bytes(taken: &Taken) -> Vec<u8> {
    taken
        .updates
        .iter()
        .flat_map(|(_, bytes)| bytes.clone())
        .collect()
}

pub(super) async fn updates_leave_in_order_once_acknowledged(client: Client) {
    let journal = filled(&client, 5).await;
    let take = async |size| journal.take(at_once(1, size)).await.unwrap();
    let other = client.0.journal("other").take(at_once(1, 9)).await.unwrap();
    assert_eq!((other.updates, other.backlog), (vec![], Backlog::default()));

    assert_eq!(bytes(&take(3).await), [0, 1, 2]);
    let all = take(9).await;
    assert_eq!(bytes(&all), [0, 1, 2, 3, 4]);
    let ids: Vec<_> = all.updates.iter().map(|(id, _)| *id).collect();
    assert!(ids.is_sorted_by(|a, b| a < b) && ids[0] > 0 && ids[4] < 1 << 63);
    assert_eq!(
        all.backlog,
        Backlog {
            len: 5,
            first: ids[0],
            last: ids[4]
        }
    );

    journal
        .acknowledge(1, "another source", ids[4])
        .await
        .unwrap();
    journal.acknowledge(1, &all.source, ids[1]).await.unwrap();
    assert_eq!(take(9).await.updates, all.updates[2..]);
    journal.acknowledge(1, &all.source, ids[4]).await.unwrap();
    assert_eq!(take(9).await.backlog, Backlog::default());

    assert!(journal.append(&[5], 1).await.unwrap());
    let next = take(9).await;
    assert!(
        next.source != all.source || next.updates[0].0 > ids[4],
        "an id came back"
    );
}

pub(super) async fn a_full_journal_refuses(client: Client) {
    let journal = filled(&client, 2).await;
    assert!(!journal.append(&[9], 2).await.unwrap());
    let taken = journal.take(at_once(1, 9)).await.unwrap();
    assert_eq!(bytes(&taken), [0, 1]);
    assert!(
        !journal.append(&[9], 2).await.unwrap(),
        "what is taken still counts"
    );
    journal
        .acknowledge(1, &taken.source, taken.backlog.first)
        .await
        .unwrap();
    assert!(journal.append(&[9], 2).await.unwrap());
}

pub(super) async fn updates_wait_for_size_or_age(client: Client) {
    let journal = filled(&client, 2).await;
    let take = async |size, age| {
        journal
            .take(Take {
                age,
                ..at_once(1, size)
            })
            .await
            .unwrap()
    };
    let early = take(3, LONG).await;
    assert_eq!((early.updates.len(), early.backlog.len), (0, 2));
    let full = take(2, LONG).await;
    assert_eq!(bytes(&full), [0, 1]);
    journal
        .acknowledge(1, &full.source, full.backlog.first)
        .await
        .unwrap();
    sleep(2 * SHORT).await;
    assert_eq!(bytes(&take(3, SHORT).await), [1]);
}

pub(super) async fn one_consumer_at_a_time(client: Client) {
    let journal = filled(&client, 4).await;
    let take = async |consumer| journal.take(at_once(consumer, 2)).await.unwrap();
    let (first, second) = (u64::MAX, u64::MAX - 1);
    let taken = take(first).await;
    journal.acknowledge(second, &taken.source, 0).await.unwrap();
    let refused = take(second).await;
    assert_eq!((refused.updates.len(), refused.backlog.len), (0, 4));

    journal.acknowledge(first, &taken.source, 0).await.unwrap();
    assert_eq!(take(second).await.updates, taken.updates);
    journal
        .acknowledge(second, &taken.source, taken.backlog.first)
        .await
        .unwrap();
    assert_eq!(bytes(&take(first).await), [1, 2]);
}

pub(super) async fn a_silent_consumer_is_replaced(client: Client) {
    let journal = filled(&client, 2).await;
    let take = async |consumer, idle| {
        journal
            .take(Take {
                idle,
                ..at_once(consumer, 2)
            })
            .await
            .unwrap()
            .updates
    };
    let idle = Duration::from_secs(2);
    let held = take(1, idle).await;
    sleep(idle + SHORT).await;
    journal.keep(1).await.unwrap();
    assert_eq!(take(2, idle).await, []);

    sleep(2 * SHORT).await;
    assert_eq!(take(2, SHORT).await, held);
    journal.keep(1).await.unwrap();
    assert_eq!(take(1, LONG).await, []);
}
