//! Races that chance would seldom find, each written out step by step.

use std::{future::pending, pin::pin, time::Duration};

use cache_core::{Instance, cached, invalidate_tag, invalidates, propagate};
use futures_util::FutureExt;
use testkit::{Proxy, Server, eventually};
use tokio::{sync::oneshot, time::timeout};

use super::chain::{Request, Write, catch_up, page_cache, price, price_cache, read_page};
use crate::app::{App, Db, patient, unused_id};

#[tokio::test]
async fn a_page_built_between_a_batchs_deletes_and_its_announcement_is_not_kept() {
    #[invalidates(keys = [price(id), page(id)])]
    async fn write(db: &Db, id: u64) {
        db.update(id);
    }

    let (server, db, id) = (Server::start(), Db::default(), 1);
    let proxy = Proxy::to(server.port());
    let writer = App::start(patient(&proxy.url()), &db).await;
    let reader = App::start(patient(&server.url()), &db).await;
    let request = Request::new(&db);
    reader.instance.scope(price(&request, id)).await;

    // Redis deletes both entries. The writer does not learn of that, and so announces nothing yet.
    proxy.hold_replies("{page(1)}");
    let rebuild = async {
        eventually("the entries are deleted", async || proxy.is_holding()).await;
        assert_eq!(read_page(&reader, &db, id).await, 0);
        assert!(server.query::<bool>(&["EXISTS", "shop:{page(1)}"]));
        proxy.heal();
    };
    tokio::join!(writer.instance.scope(write(&db, id)), rebuild);

    assert!(server.query::<bool>(&["EXISTS", "shop:{page(1)}"]));
    let late = App::start(patient(&server.url()), &db).await;
    catch_up(&reader).await;
    for app in [&late, &writer, &reader] {
        assert_eq!(read_page(app, &db, id).await, 1);
    }
}

/// Its inner call is tracked.
#[cached(ttl = 600, skip(db))]
async fn propagating(db: &Db, id: u64) -> u64 {
    let request = Request::new(db);
    let inner = propagate(async move { price(&request, id).await });
    tokio::spawn(inner).await.unwrap()
}

/// Its inner call is not, so it has that call's tag.
#[cached(ttl = 600, skip(db), tags = ["early:{id}"])]
async fn tagged_by_hand(db: &Db, id: u64) -> u64 {
    let request = Request::new(db);
    let inner = Instance::current().scope(async move { price(&request, id).await });
    tokio::spawn(inner).await.unwrap()
}

#[tokio::test]
async fn a_spawned_call_does_not_build_on_an_entry_whose_invalidation_is_unheard() {
    let (server, db) = (Server::start(), Db::default());
    let proxy = Proxy::to(server.port());
    let reader = App::start(patient(&proxy.url()), &db).await;
    let writer = App::start(patient(&server.url()), &db).await;
    for is_tracked in [true, false] {
        let (id, request) = (unused_id(), Request::new(&db));
        let outer = async || match is_tracked {
            true => propagating(&db, id).await,
            false => tagged_by_hand(&db, id).await,
        };
        reader.instance.scope(price(&request, id)).await;
        writer.hold_up_log(&proxy).await;
        db.update(id);
        let invalidation = invalidate_tag(format!("early:{id}"));
        writer.instance.scope(invalidation).await.unwrap();
        assert_eq!(reader.instance.scope(price(&request, id)).await, 0);

        // The lease is granted under the new versions, while the old price is still in L1.
        let mut read = pin!(reader.instance.scope(outer()).fuse());
        let early = timeout(Duration::from_millis(200), &mut read).await;
        assert_eq!(early.ok(), None, "the body ran before the log was heard");
        proxy.heal();
        assert_eq!(read.await, 1);
        assert_eq!(writer.instance.scope(outer()).await, 1);
    }
}

#[tokio::test]
async fn an_instance_that_is_behind_in_the_log_does_not_take_an_invalidated_page_from_redis() {
    let (server, db) = (Server::start(), Db::default());
    let proxy = Proxy::to(server.port());
    let behind = App::start(patient(&proxy.url()), &db).await;
    let writer = App::start(patient(&server.url()), &db).await;
    for write in Write::ALL {
        let id = unused_id();
        read_page(&writer, &db, id).await;
        catch_up(&behind).await;
        writer.hold_up_log(&proxy).await;
        writer.instance.scope(write.run(&db, &[id])).await;

        // Only the versions show that the page is old. Loading it anew then waits for the log.
        let mut read = pin!(read_page(&behind, &db, id));
        let early = timeout(Duration::from_millis(50), &mut read).await;
        assert_eq!(early.ok(), None, "{write:?}");
        proxy.heal();
        assert_eq!(read.await, 1, "{write:?}");
    }
}

#[tokio::test]
async fn a_write_that_commits_after_its_client_hung_up_reaches_the_page_on_another_instance() {
    #[invalidates(keys = [price(id)])]
    async fn write(id: u64, has_sent: oneshot::Sender<()>) {
        has_sent.send(()).unwrap();
        pending().await
    }

    let (server, db, id) = (Server::start(), Db::default(), 1);
    let (writer, reader) = App::pair(patient(&server.url()), &db).await;
    let (has_sent, hang_up) = oneshot::channel();
    tokio::select! {
        () = writer.instance.scope(write(id, has_sent)) => unreachable!(),
        _ = hang_up => {}
    }
    // The first invalidation is heard too early, and the page is built from the old row.
    writer.is_heard_by(&reader).await;
    assert_eq!(read_page(&reader, &db, id).await, 0);
    db.update(id);
    eventually("the invalidation is repeated", async || {
        read_page(&reader, &db, id).await == 1
    })
    .await;
}
