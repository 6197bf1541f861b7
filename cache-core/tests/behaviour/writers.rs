//! The body of an `#[invalidates]` function is a scope.

use std::{future, sync::Mutex};

use cache_core::{Reach, cached, invalidate_tag, invalidates, named, propagate};
use testkit::memory::Wire;
use tokio::time::{sleep, timeout};

use crate::support::*;

rows! {
    row(ttl = 600, name = "scoped row", tags = ["row:{id}"]);
}

/// Its writes reach the database when it commits.
struct Transaction<'a> {
    db: &'a Db,
    writes: Vec<(u32, u32)>,
}

impl<'a> Transaction<'a> {
    fn begin(db: &'a Db) -> Self {
        let writes = Vec::new();
        Self { db, writes }
    }

    fn commit(self) {
        for (id, value) in self.writes {
            self.db.set(id, value);
        }
    }
}

#[invalidates(keys = [row(id)])]
async fn update(tx: &mut Transaction<'_>, id: u32, value: u32) {
    tx.writes.push((id, value));
}

async fn read(node: &Node, db: &Db) -> Option<u32> {
    node.run(row(db, 1)).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_writer_reads_its_own_write() {
    #[invalidates(keys = [row(1)])]
    async fn rename(db: &Db) -> Row {
        db.set(1, 7);
        row(db, 1).await
    }
    let (db, a, _) = pair().await;
    assert_eq!(read(&a, &db).await, Some(0));
    assert_eq!(a.run(rename(&db)).await.unwrap(), Some(7));
}

#[test]
fn a_plain_writer_is_a_scope_too() {
    static ROW: Mutex<u32> = Mutex::new(0);
    #[cached(ttl = 600)]
    fn plain() -> u32 {
        *ROW.lock().unwrap()
    }
    #[invalidates]
    fn try_out() -> u32 {
        *ROW.lock().unwrap() = 7;
        let seen = plain();
        *ROW.lock().unwrap() = 0;
        seen
    }
    let _alone = alone();
    assert_eq!([try_out(), plain(), try_out()], [7, 0, 7]);
}

#[tokio::test(start_paused = true)]
async fn a_row_that_is_rolled_back_is_not_stored() {
    #[invalidates]
    async fn try_out(uncommitted: &Db) -> Row {
        row(uncommitted, 1).await
    }
    let (db, a, b) = pair().await;
    let uncommitted = Db::default();
    uncommitted.set(1, 7);
    assert_eq!(a.run(try_out(&uncommitted)).await.unwrap(), Some(7));
    assert_eq!([read(&a, &db).await, read(&b, &db).await], [Some(0); 2]);
}

#[derive(Clone, Copy, Debug)]
enum Way {
    Writer,
    Key,
    Many,
    All,
    Tag,
    Named,
    WriteThrough,
    Spawned,
}

const WAYS: [Way; 8] = [
    Way::Writer,
    Way::Key,
    Way::Many,
    Way::All,
    Way::Tag,
    Way::Named,
    Way::WriteThrough,
    Way::Spawned,
];

/// Invalidates, runs `between`, and then commits.
#[invalidates]
async fn transact(db: &Db, way: Way, between: impl Future) -> anyhow::Result<()> {
    let mut tx = Transaction::begin(db);
    tx.writes.push((1, 7));
    match way {
        Way::Writer => update(&mut tx, 1, 7).await,
        Way::Key => _ = row_cache().invalidate(&1).await?,
        Way::Many => _ = row_cache().invalidate_many([1]).await?,
        Way::All => _ = row_cache().invalidate_all().await?,
        Way::Tag => _ = invalidate_tag("row:1").await?,
        Way::Named => _ = named("scoped row").invalidate(&1_u32).await?,
        Way::WriteThrough => _ = row_cache().write_through(&1, async { Ok(Some(7)) }).await?,
        Way::Spawned => _ = tokio::spawn(propagate(invalidate_tag("row:1"))).await??,
    }
    between.await;
    tx.commit();
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn what_a_scope_invalidates_is_invalidated_again_after_its_commit() {
    for way in WAYS {
        let (db, a, b) = pair().await;
        let reads = async { [read(&a, &db).await, read(&b, &db).await] };
        let write = a.run(transact(&db, way, sleep(ms(500))));
        let (written, before) = tokio::join!(write, after(ms(100), reads));
        written.unwrap();
        assert_eq!(before, [Some(0); 2], "{way:?}");
        settle().await;
        let now = [read(&a, &db).await, read(&b, &db).await];
        assert_eq!(now, [Some(7); 2], "{way:?}");

        let loads = db.loads();
        sleep(secs(40)).await;
        read(&a, &db).await;
        assert_eq!(db.loads(), loads, "{way:?} needs no repeats");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_scope_repeats_what_it_has_invalidated() {
    for way in WAYS {
        let (db, a, _) = pair().await;
        let write = a.run(transact(&db, way, future::pending::<()>()));
        assert!(timeout(ms(100), write).await.is_err());
        assert_eq!(read(&a, &db).await, Some(0));
        db.set(1, 7);
        sleep(secs(2)).await;
        assert_eq!(read(&a, &db).await, Some(7), "{way:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn another_instance_invalidates_for_a_scope_that_went_silent() {
    for way in WAYS {
        let (db, a, b) = pair().await;
        let write = a.run(transact(&db, way, future::pending::<()>()));
        let survive = async {
            sleep(ms(10)).await;
            a.set_wire(Wire::Down);
            assert_eq!(read(&b, &db).await, Some(0));
            db.set(1, 7);
            sleep(secs(5)).await;
            read(&b, &db).await
        };
        tokio::select! {
            _ = write => unreachable!(),
            seen = survive => assert_eq!(seen, Some(7), "{way:?}"),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn redis_can_not_abort_a_scope() {
    #[invalidates]
    async fn reach() -> Reach {
        invalidate_tag("row:1").await.unwrap()
    }
    for way in WAYS {
        let (db, a, _) = pair().await;
        assert_eq!(a.run(reach()).await, Reach::Everywhere);
        a.set_wire(Wire::Down);
        a.run(transact(&db, way, async {})).await.unwrap();
        assert_eq!(read(&a, &db).await, Some(7), "{way:?}");
        assert_eq!(a.run(reach()).await, Reach::Local);
        assert!(a.run(invalidate_tag("row:1")).await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn a_scope_that_fails_before_it_names_anything_invalidates_nothing() {
    #[invalidates]
    async fn create(title: &str) -> anyhow::Result<()> {
        anyhow::ensure!(!title.is_empty());
        row_cache().invalidate(&1).await?;
        Ok(())
    }
    let (db, a, _) = pair().await;
    read(&a, &db).await;
    assert!(a.run(create("")).await.is_err());
    sleep(secs(40)).await;
    read(&a, &db).await;
    assert_eq!(db.loads(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_writer_that_borrows_a_transaction_with_no_scope_around_it_repeats() {
    #[invalidates(keys = [row(1)])]
    async fn generic(mut writes: impl AsMut<Vec<(u32, u32)>>) {
        writes.as_mut().push((1, 7));
    }
    for is_generic in [false, true] {
        let (db, a, _) = pair().await;
        let mut tx = Transaction::begin(&db);
        if is_generic {
            a.run(generic(&mut tx.writes)).await;
        } else {
            a.run(update(&mut tx, 1, 7)).await;
        }
        assert_eq!(read(&a, &db).await, Some(0));
        tx.commit();
        sleep(secs(2)).await;
        assert_eq!(read(&a, &db).await, Some(7));
    }
}

#[tokio::test(start_paused = true)]
async fn a_writer_that_outlives_its_outer_scope_still_invalidates_at_its_own_end() {
    #[invalidates]
    async fn start(db: Db) {
        tokio::spawn(propagate(async move {
            transact(&db, Way::Key, sleep(secs(1))).await
        }));
        sleep(ms(10)).await;
    }
    let (db, a, _) = pair().await;
    a.run(start(db.clone())).await;
    assert_eq!(read(&a, &db).await, Some(0));
    sleep(secs(1)).await;
    assert_eq!(read(&a, &db).await, Some(7));
}
