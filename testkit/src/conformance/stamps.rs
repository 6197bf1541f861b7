//! Stamps of any targets, and the log's end that comes with versions.

use std::{slice, time::Duration};

use cache_core::l2::{ClaimReply, EntryNames, MAX_TARGETS, Target};

use super::client::{Client, LIMIT, LONG, SHORT, any_address, busy, claim, granted, only, store};
use crate::eventually;

async fn stamp(client: &Client, targets: &[Target], keep: Duration) -> u64 {
    client.0.stamp(targets, keep, LIMIT).await.unwrap().stamp
}

/// The stamp of an entry at `any_address` that has these dependencies.
async fn confirm(client: &Client, dependencies: &[Target]) -> Option<u64> {
    let names = EntryNames {
        address: any_address(),
        dependencies: dependencies.into(),
    };
    only(client.0.confirm(&[names], LIMIT).await).stamp
}

pub(super) async fn an_entrys_stamp_is_the_sum_of_its_parts(client: Client) {
    let mut targets = [Target::Key, Target::Tag, Target::Function]
        .map(|kind| kind("{a}".into()))
        .to_vec();
    targets.extend([
        Target::Namespace,
        Target::Key("{a}".into()),
        Target::Tag("tag".into()),
    ]);
    let mut retired = Vec::new();
    for target in &targets {
        for _ in 0..2 {
            assert_eq!(confirm(&client, &targets).await, None);
        }
        let own = client.put(&any_address(), b"value").await;
        let made = stamp(&client, &targets, LONG).await;
        assert!(!retired.contains(&made), "a stamp came back");
        client.publish(Target::Key("other".into())).await;
        assert_eq!(confirm(&client, &[]).await, Some(own));
        assert_eq!(
            confirm(&client, &targets).await,
            Some(own.wrapping_add(made))
        );
        assert_eq!(stamp(&client, &targets, SHORT).await, made);
        client.publish(target.clone()).await;
        retired.push(made);
    }
}

pub(super) async fn a_version_lasts_as_long_as_was_ever_asked(client: Client) {
    client.put(&any_address(), b"value").await;
    let lasting = [Target::Key("lasting".into())];
    let brief = [Target::Key("brief".into())];
    stamp(&client, &lasting, LONG).await;
    stamp(&client, &lasting, SHORT).await;
    stamp(&client, &brief, SHORT).await;
    eventually("the version expires", async || {
        confirm(&client, &brief).await.is_none()
    })
    .await;
    assert!(confirm(&client, &lasting).await.is_some());
}

pub(super) async fn a_keys_version_is_not_in_its_own_stamp(client: Client) {
    let at = any_address();
    let own = client.put(&at, b"value").await;
    let key = Target::Key(at.id.clone());
    stamp(&client, slice::from_ref(&key), LONG).await;
    client.publish(key).await;
    assert_eq!(client.read(&at).await.stamp, Some(own));
}

pub(super) async fn answers_carry_the_logs_end(client: Client) {
    let at = any_address();
    for _ in 0..2 {
        let other = [Target::Tag("other".into())];
        let end = client.0.publish(1, &other, LIMIT).await.unwrap();
        assert_eq!(client.0.log_end(LIMIT).await.unwrap(), end);
        assert_eq!(client.0.stamp(&[], LONG, LIMIT).await.unwrap().log_end, end);
        let claimed = client.claim(&at, 1).await;
        let read = only(client.0.read(slice::from_ref(&at), true, LIMIT).await);
        let expected = ClaimReply::Granted {
            stamp: read.stamp.unwrap(),
            lineage: read.lineage,
            log_end: end,
        };
        assert_eq!((claimed, read.log_end), (expected, Some(end)));
        let names = EntryNames {
            address: at.clone(),
            dependencies: [].into(),
        };
        assert_eq!(
            only(client.0.confirm(&[names], LIMIT).await).lineage,
            read.lineage
        );
    }
}

pub(super) async fn a_read_that_does_not_ask_the_log_leads_to_a_claim(client: Client) {
    let at = any_address();
    client.put(&at, b"value").await;
    for is_invalidated in [false, true] {
        if is_invalidated {
            client.publish(Target::Tag("tag".into())).await;
        }
        let seen = only(client.0.read(slice::from_ref(&at), false, LIMIT).await);
        assert_eq!((&seen.entry[..], seen.log_end), (&b"value"[..], None));
        assert_eq!(seen.versions.is_empty(), client.0.is_sharded());
        assert!(seen.remaining > LONG / 2);
        let stamp = granted(client.send(claim(&at, &seen, 1)).await);
        assert_eq!(client.claim(&at, 2).await, busy(0, 1));
        assert!(client.update_leases(&at, 1, store(b"value")).await);
        let checked = client.read(&at).await;
        assert_eq!(
            (checked.stamp, checked.lineage),
            (Some(stamp), seen.lineage)
        );
    }
}

pub(super) async fn a_request_takes_a_thousand_targets(client: Client) {
    let too_many: Vec<_> = (0..=MAX_TARGETS)
        .map(|n| Target::Key(n.to_string()))
        .collect();
    assert!(client.0.stamp(&too_many, LONG, LIMIT).await.is_err());
    assert!(client.0.publish(1, &too_many, LIMIT).await.is_err());
    let targets = &too_many[1..];
    let own = client.put(&any_address(), b"value").await;
    let made = stamp(&client, targets, LONG).await;
    assert_eq!(
        confirm(&client, targets).await,
        Some(own.wrapping_add(made))
    );
    client.0.publish(1, targets, LIMIT).await.unwrap();
    assert_eq!(confirm(&client, &targets[MAX_TARGETS - 1..]).await, None);
}
