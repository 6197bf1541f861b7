//! Stamps of any targets, and the log's end that comes with versions.

use std::{slice, time::Duration};

use cache_core::l2::{Check, Claimed, MAX_TARGETS, Target};

use super::{Client, LIMIT, LONG, SHORT, any_address, claim, granted, only, store};
use crate::eventually;

async fn stamp(client: &Client, targets: &[Target], keep: Option<Duration>) -> Option<u64> {
    client.0.stamp(targets, keep, LIMIT).await.unwrap().stamp
}

pub(super) async fn a_stamp_covers_its_targets_in_order(client: Client) {
    let mut targets = [Target::Key, Target::Tag, Target::Function]
        .map(|kind| kind("{a}".into()))
        .to_vec();
    targets.extend([Target::Namespace, Target::Key("{a}".into())]);
    let mut retired = Vec::new();
    for target in &targets {
        for _ in 0..2 {
            assert_eq!(stamp(&client, &targets, None).await, None);
        }
        let made = stamp(&client, &targets, Some(LONG)).await.unwrap();
        assert!(!retired.contains(&made), "a stamp came back");
        client.publish(Target::Key("other".into())).await;
        assert_eq!(stamp(&client, &targets, None).await, Some(made));
        assert_eq!(stamp(&client, &targets, Some(SHORT)).await, Some(made));
        client.publish(target.clone()).await;
        retired.push(made);
    }

    let forwards = stamp(&client, &targets, Some(LONG)).await;
    targets.reverse();
    assert_ne!(
        stamp(&client, &targets, None).await.unwrap(),
        forwards.unwrap()
    );
    assert!(stamp(&client, &[], None).await.is_some());

    let brief = [Target::Key("brief".into())];
    stamp(&client, &targets, Some(SHORT)).await.unwrap();
    stamp(&client, &brief, Some(SHORT)).await.unwrap();
    eventually("the version expires", async || {
        stamp(&client, &brief, None).await.is_none()
    })
    .await;
    assert!(stamp(&client, &targets, None).await.is_some());
}

pub(super) async fn a_keys_version_is_not_in_its_own_stamp(client: Client) {
    let at = any_address();
    let own = client.put(&at, b"value").await;
    let key = Target::Key(at.id.clone());
    stamp(&client, slice::from_ref(&key), Some(LONG))
        .await
        .unwrap();
    client.publish(key).await;
    assert_eq!(client.read(&at).await.stamp, Some(own));
}

pub(super) async fn answers_carry_the_logs_end(client: Client) {
    let at = any_address();
    for _ in 0..2 {
        let other = [Target::Tag("other".into())];
        let end = client.0.publish(1, &other, LIMIT).await.unwrap();
        assert_eq!(client.0.log_end(LIMIT).await.unwrap(), end);
        assert_eq!(client.0.stamp(&[], None, LIMIT).await.unwrap().log_end, end);
        let claimed = client.claim(&at, 1).await;
        let read = only(
            client
                .0
                .read(slice::from_ref(&at), Check::VersionsAndLog, LIMIT)
                .await,
        );
        let expected = Claimed::Granted {
            stamp: read.stamp.unwrap(),
            history: read.history,
            log_end: end,
        };
        assert_eq!((claimed, read.log_end), (expected, Some(end)));
        assert_eq!(client.read(&at).await.log_end, None);
    }
}

pub(super) async fn an_unchecked_read_leads_to_a_claim(client: Client) {
    let at = any_address();
    client.put(&at, b"value").await;
    for is_invalidated in [false, true] {
        if is_invalidated {
            client.publish(Target::Tag("tag".into())).await;
        }
        let seen = only(
            client
                .0
                .read(slice::from_ref(&at), Check::Nothing, LIMIT)
                .await,
        );
        assert_eq!(
            (&seen.entry[..], seen.stamp, seen.log_end),
            (&b"value"[..], None, None)
        );
        assert!(seen.versions.is_empty() && seen.remaining > LONG / 2);
        let stamp = granted(client.send(claim(&at, &seen, 1)).await);
        assert_eq!(
            client.send(claim(&at, &seen, 2)).await,
            Claimed::Busy {
                failures: 0,
                holder: 1
            }
        );
        assert!(client.update_leases(&at, 1, store(b"value")).await);
        let checked = client.read(&at).await;
        assert_eq!(
            (checked.stamp, checked.history),
            (Some(stamp), seen.history)
        );
    }
}

pub(super) async fn a_request_takes_a_thousand_targets(client: Client) {
    let too_many: Vec<_> = (0..=MAX_TARGETS)
        .map(|n| Target::Key(n.to_string()))
        .collect();
    assert!(client.0.stamp(&too_many, None, LIMIT).await.is_err());
    assert!(client.0.publish(1, &too_many, LIMIT).await.is_err());
    let targets = &too_many[1..];
    let made = stamp(&client, targets, Some(LONG)).await.unwrap();
    assert_eq!(stamp(&client, targets, None).await, Some(made));
    client.0.publish(1, targets, LIMIT).await.unwrap();
    assert_eq!(
        stamp(&client, &targets[MAX_TARGETS - 1..], None).await,
        None
    );
}
