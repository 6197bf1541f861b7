//! The log of invalidations.

use cache_core::l2::{Continuity, Position, Target};

use super::client::{Client, LIMIT};

async fn start(client: &Client) -> Position {
    client.0.follow(None).await.unwrap().position
}

pub(super) async fn following_starts_with_a_gap(client: Client) {
    client.publish(Target::Tag("earlier".into())).await;
    let page = client.0.follow(None).await.unwrap();
    assert_ne!(page.continuity, Continuity::Unbroken);
    assert_eq!(page.messages, []);
    assert_eq!(page.position, client.0.log_end(LIMIT).await.unwrap());
}

pub(super) async fn messages_arrive_once_and_in_order(client: Client) {
    let mut position = start(&client).await;
    let mut targets = vec![Target::Namespace];
    for text in ["", "a", "a b:{c}\0\n語"] {
        targets.extend([Target::Key, Target::Tag, Target::Function].map(|kind| kind(text.into())));
    }
    let many: Vec<_> = (0..3000).map(|n| Target::Key(n.to_string())).collect();
    let mut sent = Vec::new();
    for (origin, targets) in [(u64::MAX, targets), (0, many)] {
        for part in targets.chunks(500) {
            client.0.publish(origin, part, LIMIT).await.unwrap();
        }
        sent.extend(targets.into_iter().map(|target| (Some(origin), target)));
    }

    let mut heard = Vec::new();
    loop {
        let page = client.0.follow(Some(position)).await.unwrap();
        assert_eq!(
            (page.continuity, page.failed_over),
            (Continuity::Unbroken, false)
        );
        assert_eq!(page.position.epoch, position.epoch);
        assert_eq!(
            page.position.index > position.index,
            !page.messages.is_empty()
        );
        assert!(page.caught_up || !page.messages.is_empty());
        position = page.position;
        heard.extend(
            page.messages
                .into_iter()
                .map(|message| (message.origin, message.target)),
        );
        if page.caught_up {
            break;
        }
    }
    assert!(
        heard == sent,
        "sent {} messages, heard {}",
        sent.len(),
        heard.len()
    );
    assert_eq!(position, client.0.log_end(LIMIT).await.unwrap());
}

pub(super) async fn a_quiet_log_still_answers(client: Client) {
    let position = start(&client).await;
    let page = client.0.follow(Some(position)).await.unwrap();
    assert_eq!(
        (page.continuity, page.caught_up),
        (Continuity::Unbroken, true)
    );
    assert_eq!((page.position, page.messages), (position, vec![]));
}

pub(super) async fn a_lost_position_is_a_gap(client: Client) {
    let end = start(&client).await;
    for lost in [
        Position {
            epoch: end.epoch ^ 1,
            ..end
        },
        Position {
            index: end.index + 7,
            ..end
        },
    ] {
        let page = client.0.follow(Some(lost)).await.unwrap();
        assert_ne!(page.continuity, Continuity::Unbroken);
        assert_eq!(page.position, client.0.log_end(LIMIT).await.unwrap());
    }
}
