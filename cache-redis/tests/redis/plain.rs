//! Functions that are not async, with both tiers.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    thread,
};

use cache_core::{Instance, cached, invalidates};
use testkit::{Server, wait_until};

use crate::app::{App, Db, new_runtime, patient};

#[derive(Default)]
struct Row {
    value: AtomicU64,
    loads: AtomicU64,
}

#[cached(ttl = 600, tiers = both, skip(row))]
fn read(row: &Row) -> u64 {
    row.loads.fetch_add(1, SeqCst);
    row.value.load(SeqCst)
}

#[invalidates(keys = [read()])]
fn write(row: &Row, value: u64) {
    row.value.store(value, SeqCst);
}

fn on<T>(app: &App, work: impl FnOnce() -> T) -> T {
    let _entered = app.instance.enter();
    work()
}

fn shares_values_and_invalidations(a: &App, b: &App) {
    let row = Row::default();
    assert_eq!([a, b].map(|app| on(app, || read(&row))), [0; 2]);
    assert_eq!(row.loads.load(SeqCst), 1);

    on(a, || write(&row, 1));
    assert_eq!(on(a, || read(&row)), 1);
    wait_until("the other instance has heard", || on(b, || read(&row)) == 1);
    assert_eq!(row.loads.load(SeqCst), 2);
}

#[test]
fn a_plain_function_uses_redis_with_no_runtime() {
    let server = Server::start();
    let (a, b) = new_runtime().block_on(App::pair(patient(&server.url()), &Db::default()));
    shares_values_and_invalidations(&a, &b);
}

#[tokio::test]
async fn a_plain_function_uses_redis_while_it_blocks_a_runtimes_only_thread() {
    let server = Server::start();
    let (a, b) = App::pair(patient(&server.url()), &Db::default()).await;
    shares_values_and_invalidations(&a, &b);
}

#[test]
fn a_value_that_the_log_drops_may_call_a_plain_writer() {
    struct WritesOnDrop(Instance, Arc<Row>);
    impl Drop for WritesOnDrop {
        fn drop(&mut self) {
            let _entered = self.0.enter();
            write(&self.1, 1);
        }
    }
    #[cached(ttl = 600, tiers = l1, skip(value))]
    fn keep(value: Arc<WritesOnDrop>) -> Arc<WritesOnDrop> {
        value
    }
    #[invalidates(keys = [keep()])]
    fn release() {}

    let server = Server::start();
    let (a, b) = new_runtime().block_on(App::pair(patient(&server.url()), &Db::default()));
    let row = Arc::<Row>::default();
    let value = WritesOnDrop(b.instance.clone(), row.clone());
    on(&b, || drop(keep(value.into())));
    assert_eq!(on(&a, || read(&row)), 0);
    on(&a, release);
    wait_until("the drop has written", || on(&a, || read(&row)) == 1);
}

#[test]
fn threads_on_two_instances_share_one_load() {
    let (server, row) = (Server::start(), Row::default());
    let (a, b) = new_runtime().block_on(App::pair(patient(&server.url()), &Db::default()));
    thread::scope(|scope| {
        for app in [&a, &b].repeat(8) {
            scope.spawn(|| assert_eq!(on(app, || read(&row)), 0));
        }
    });
    assert_eq!(row.loads.load(SeqCst), 1);
}
