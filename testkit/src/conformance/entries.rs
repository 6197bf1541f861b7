//! Entries and versions.

use std::{collections::HashSet, time::Duration};

use cache_core::l2::{ClaimReply, LeaseAction, LeaseUpdate, Target};
use tokio::time::sleep;

use super::client::{
    Client, LIMIT, LONG, SHORT, address, any_address, claim, granted, only, store,
};
use crate::eventually;

pub(super) async fn reading_creates_nothing(client: Client) {
    assert!(client.0.is_healthy());
    for _ in 0..2 {
        let found = client.read(&any_address()).await;
        assert_eq!(found.entry, b"");
        assert_eq!((found.remaining, found.stamp), (Duration::ZERO, None));
    }
}

pub(super) async fn an_entry_comes_back_with_its_stamp(client: Client) {
    let at = any_address();
    let bytes: Vec<u8> = (0..=255).cycle().take(100_000).collect();
    let stamp = client.put(&at, &bytes).await;
    let found = client.read(&at).await;
    assert!(found.entry == bytes);
    assert_eq!(found.stamp, Some(stamp));
    assert!((LONG / 2..=LONG).contains(&found.remaining));
    assert_eq!(client.put(&at, b"next").await, stamp);
    assert_eq!(client.read(&at).await.entry, b"next");
}

pub(super) async fn life_counts_from_the_grant(client: Client) {
    let at = any_address();
    granted(client.claim(&at, 1).await);
    sleep(2 * SHORT).await;
    assert!(
        client
            .update_leases(&at, 1, LeaseAction::Renew { lock: SHORT })
            .await
    );
    assert!(client.update_leases(&at, 1, store(b"old")).await);
    assert!(client.read(&at).await.remaining <= LONG - SHORT);

    let short_lived = || LeaseAction::Store {
        entry: b"new".into(),
        expires_after: SHORT,
    };
    granted(client.claim(&at, 2).await);
    sleep(2 * SHORT).await;
    assert!(client.update_leases(&at, 2, short_lived()).await);
    assert_eq!(
        client.read(&at).await.entry,
        b"",
        "born expired, and the old one is gone"
    );

    granted(client.claim(&at, 3).await);
    assert!(client.update_leases(&at, 3, short_lived()).await);
    eventually("the entry expires", async || {
        client.read(&at).await.entry.is_empty()
    })
    .await;
}

pub(super) async fn deleting_takes_the_entry_and_its_lease(client: Client) {
    let (at, other) = (address("f", "1", &[]), address("f", "2", &[]));
    client.put(&at, b"old").await;
    let stamp = client.put(&other, b"other").await;
    granted(client.claim(&at, 1).await);
    for _ in 0..2 {
        only(client.0.delete(std::slice::from_ref(&at.id), LIMIT).await);
    }
    assert!(!client.update_leases(&at, 1, store(b"late")).await);
    assert_eq!(client.read(&at).await.entry, b"");
    granted(client.claim(&at, 2).await);
    let other = client.read(&other).await;
    assert_eq!(
        (&other.entry[..], other.stamp),
        (&b"other"[..], Some(stamp))
    );
}

pub(super) async fn publishing_retires_only_the_versions_named(client: Client) {
    let addresses = [
        address("f", "1", &["a", "b"]),
        address("f", "2", &[]),
        address("g", "1", &["b"]),
        address("g", "2", &["f"]),
    ];
    let mut retired = HashSet::new();
    for (target, covered) in [
        (Target::Key("f(3)".into()), [false; 4]),
        (Target::Tag("a".into()), [true, false, false, false]),
        (Target::Tag("b".into()), [true, false, true, false]),
        (Target::Tag("f".into()), [false, false, false, true]),
        (Target::Function("f".into()), [true, true, false, false]),
        (Target::Namespace, [true; 4]),
    ] {
        let mut stamps = Vec::new();
        for at in &addresses {
            stamps.push(client.put(at, b"value").await);
        }
        client.publish(target.clone()).await;
        for ((at, stamp), covered) in addresses.iter().zip(&stamps).zip(covered) {
            assert!(!retired.contains(&(&at.id, *stamp)), "a stamp came back");
            let current = client.read(at).await.stamp;
            assert_eq!(current != Some(*stamp), covered, "{target:?} and {}", at.id);
            retired.extend(covered.then_some((&at.id, *stamp)));
        }
    }
    for at in &addresses {
        assert!(!retired.contains(&(&at.id, client.put(at, b"value").await)));
    }
}

pub(super) async fn versions_are_never_kept_shorter(client: Client) {
    let at = |key| address("f", key, &["tag"]);
    let brief = |key| {
        let client = &client;
        async move {
            client
                .claim_with(&at(key), 1, |claim| claim.keep_versions = SHORT)
                .await
        }
    };
    granted(brief("before").await);
    let stamp = client.put(&at("lasting"), b"value").await;
    granted(brief("after").await);
    sleep(3 * SHORT).await;
    assert_eq!(client.read(&at("lasting")).await.stamp, Some(stamp));
}

pub(super) async fn any_text_is_an_address_of_its_own(client: Client) {
    let texts = [
        "", "a", "a:b", "{a}", "}{", "{}", "%7Ba%7D", "a b\r\n", "a\0", "*", "'\"\\", "語",
    ];
    let addresses = texts.map(|text| address(text, text, &[text, text]));
    for at in &addresses {
        client.put(at, at.id.as_bytes()).await;
    }
    for (at, text) in addresses.iter().zip(texts) {
        let found = client.read(at).await;
        assert_eq!(found.entry, at.id.as_bytes());
        assert!(found.stamp.is_some(), "another tag reached {text:?}");
        client.publish(Target::Tag(text.into())).await;
        assert_ne!(client.read(at).await.stamp, found.stamp, "{text:?}");
    }
}

pub(super) async fn items_are_answered_in_order(client: Client) {
    let l2 = &client.0;
    assert!(l2.read(&[], true, LIMIT).await.is_empty());
    assert!(l2.claim(&[], LIMIT).await.is_empty());
    assert!(l2.update_leases(&[], LIMIT).await.is_empty());
    assert!(l2.delete(&[], LIMIT).await.is_empty());

    let numbers = || (0..60).map(|n| n.to_string());
    let addresses: Vec<_> = numbers().map(|n| address("f", &n, &["all", &n])).collect();
    let is_taken = |n: usize| n.is_multiple_of(3);
    let seen: Vec<_> = l2
        .read(&addresses, true, LIMIT)
        .await
        .into_iter()
        .flatten()
        .collect();
    let rivals = addresses.iter().zip(&seen).step_by(3);
    let rivals: Vec<_> = rivals.map(|(at, seen)| claim(at, seen, 1)).collect();
    l2.claim(&rivals, LIMIT).await;
    let claims: Vec<_> = addresses
        .iter()
        .zip(&seen)
        .map(|(at, seen)| claim(at, seen, 2))
        .collect();
    let claimed = l2.claim(&claims, LIMIT).await;
    let updates = addresses.iter().map(|at| LeaseUpdate {
        address: at.clone(),
        token: 2,
        action: store(at.id.as_bytes()),
    });
    let updated = l2.update_leases(&updates.collect::<Vec<_>>(), LIMIT).await;
    let found = l2.read(&addresses, true, LIMIT).await;
    let log_end = l2.log_end(LIMIT).await.unwrap();
    for (n, at) in addresses.iter().enumerate() {
        let found = found[n].as_ref().unwrap();
        let (expected, entry) = match is_taken(n) {
            true => (
                ClaimReply::Busy {
                    failures: 0,
                    holder: 1,
                },
                "",
            ),
            false => (
                ClaimReply::Granted {
                    stamp: found.stamp.unwrap(),
                    lineage: found.lineage,
                    log_end,
                },
                &at.id[..],
            ),
        };
        assert_eq!(claimed[n].as_ref().unwrap(), &expected);
        assert_eq!(updated[n].as_ref().unwrap(), &!is_taken(n));
        assert_eq!(found.entry, entry.as_bytes());
    }

    let ids: Vec<_> = addresses.iter().map(|at| at.id.clone()).collect();
    assert_eq!(
        l2.delete(&ids, LIMIT).await.iter().flatten().count(),
        ids.len()
    );
    let found = l2.read(&addresses, true, LIMIT).await;
    assert!(
        found
            .into_iter()
            .all(|found| found.unwrap().entry.is_empty())
    );
}
