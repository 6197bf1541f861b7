//! `consistent` shows a write that has returned on another instance.

use std::{pin::pin, time::Duration};

use cache_core::consistent;
use futures_util::future::join_all;
use testkit::{Proxy, Server};
use tokio::time::timeout;

use crate::app::{AMPLE, App, By, Db, Tiers, hasty, patient};

async fn read(app: &App, id: u64) -> u64 {
    let read = consistent(app.get(Tiers::L1, id));
    app.instance.scope(read).await
}

#[tokio::test]
async fn none_of_2000_reads_after_a_write_is_old() {
    let (server, db) = (Server::start(), Db::default());
    let proxy = Proxy::to(server.port());
    let reader = App::start(patient(&proxy.url()), &db).await;
    let writer = App::start(patient(&server.url()), &db).await;
    // The reader lags behind the log, as on a busy host.
    proxy.delay(Duration::from_millis(1));
    let user = async |id| {
        assert_eq!(read(&reader, id).await, 0);
        for _ in 0..100 {
            let value = db.update(id);
            writer.invalidate(Tiers::L1, By::Key, id).await.unwrap();
            assert_eq!(read(&reader, id).await, value);
        }
        assert_eq!((read(&reader, id).await, db.loads(id)), (100, 101));
    };
    join_all((0..20).map(user)).await;
}

/// Leaves `reader` with an old value of row 1, and the invalidation held up in the proxy.
async fn write_unheard(server: &Server, proxy: &Proxy, reader: &App, db: &Db) {
    let writer = App::start(patient(&server.url()), db).await;
    reader.warm(Tiers::L1, 1).await;
    writer.hold_up_log(proxy).await;
    db.update(1);
    writer.invalidate(Tiers::L1, By::Key, 1).await.unwrap();
}

#[tokio::test]
async fn it_waits_for_a_log_that_is_late() {
    let (server, db) = (Server::start(), Db::default());
    let proxy = Proxy::to(server.port());
    let reader = App::start(patient(&proxy.url()), &db).await;
    write_unheard(&server, &proxy, &reader, &db).await;
    assert_eq!(reader.get(Tiers::L1, 1).await, 0);

    let mut read = pin!(read(&reader, 1));
    let early = timeout(Duration::from_millis(100), &mut read).await;
    assert_eq!(early.ok(), None);
    proxy.heal();
    assert_eq!(read.await, 1);
}

#[tokio::test]
async fn it_goes_to_the_origin_if_the_log_does_not_come() {
    let (server, db) = (Server::start(), Db::default());
    let proxy = Proxy::to(server.port());
    let reader = App::start(hasty(&proxy.url()).max_lag(AMPLE), &db).await;
    write_unheard(&server, &proxy, &reader, &db).await;
    assert_eq!(read(&reader, 1).await, 1);
}
