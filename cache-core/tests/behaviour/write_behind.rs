use std::{
    collections::HashMap,
    error::Error as _,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use cache_core::{Health, Instance, Updates, WriteBehind, WriteBehindBuilder, l2::Settings};
use serde::{Deserialize, Serialize};
use testkit::memory::{Store, Wire};
use tokio::{
    join,
    time::{sleep, timeout},
};

use crate::support::*;

/// Appends text to rows, which shows the order of updates and any repeat.
#[derive(Clone, Default)]
struct Sink(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    rows: HashMap<u32, String>,
    applied: HashMap<String, i64>,
    calls: usize,
    fault: Option<&'static str>,
}

impl Sink {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap()
    }

    fn row(&self, id: u32) -> String {
        self.table().rows.get(&id).cloned().unwrap_or_default()
    }

    fn buffer(&self) -> WriteBehindBuilder<u32, String> {
        let sink = self.clone();
        let merge = |text: &mut String, more: String| *text += &more;
        WriteBehind::builder("text", merge, move |updates| sink.clone().write(updates))
    }

    async fn write(self, updates: Updates<u32, String>) -> Result<(), &'static str> {
        self.table().calls += 1;
        let fault = self.table().fault;
        match fault {
            Some("before") => return Err("the table is locked"),
            Some("panic") => panic!("the sink panics"),
            Some("hang") => std::future::pending().await,
            _ => {}
        }
        let mut table = self.table();
        let applied = table
            .applied
            .entry(updates.source().to_owned())
            .or_default();
        let before = std::mem::replace(applied, updates.last_id().max(*applied));
        for (id, text) in updates.merged_after(before) {
            *table.rows.entry(id).or_default() += &text;
        }
        fault.map_or(Ok(()), Err)
    }
}

async fn write_all(buffer: &WriteBehind<u32, String>, text: &str) {
    for letter in text.chars() {
        buffer.write(1, letter.into()).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn updates_are_merged_in_order_and_flushed_by_size_or_age() {
    let (_, _entered) = alone();
    let sink = Sink::default();
    let buffer = sink
        .buffer()
        .batch_size(4)
        .max_delay(secs(10))
        .start()
        .unwrap();
    write_all(&buffer, "abcdef").await;
    sleep(ms(1)).await;
    assert_eq!((sink.row(1), sink.table().calls), ("abcd".into(), 1));
    sleep(secs(9)).await;
    assert_eq!(sink.row(1), "abcd");
    sleep(secs(2)).await;
    assert_eq!((sink.row(1), sink.table().calls), ("abcdef".into(), 2));
}

#[tokio::test(start_paused = true)]
async fn a_failing_batch_backs_off_stays_and_is_applied_once_however_it_is_regrouped() {
    for fault in ["before", "panic", "after"] {
        let (_, node, _) = pair().await;
        for instance in [Instance::for_test(), node.instance.clone()] {
            let (_entered, sink) = (instance.enter(), Sink::default());
            sink.table().fault = Some(fault);
            let buffer = sink.buffer().start().unwrap();
            write_all(&buffer, "ab").await;
            sleep(secs(20)).await;
            assert!((5..=10).contains(&sink.table().calls), "{fault}");
            write_all(&buffer, "cd").await;
            let error = buffer.flush().await.unwrap_err();
            assert!(error.is_unavailable() && error.source().is_some() == (fault != "panic"));
            sink.table().fault = None;
            buffer.close().await.unwrap();
            assert_eq!(sink.row(1), "abcd", "{fault}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_buffer_refuses_or_holds_the_writer() {
    let (_, _entered) = alone();
    let sink = Sink::default();
    sink.table().fault = Some("before");
    let buffer = sink.buffer().capacity(2).start().unwrap();
    write_all(&buffer, "ab").await;
    assert!(buffer.try_write(1, "x".into()).await.unwrap_err().is_full());
    assert!(timeout(secs(5), buffer.write(1, "y".into())).await.is_err());
    join!(
        write_all(&buffer, "c"),
        after(secs(1), async { sink.table().fault = None })
    );
    buffer.close().await.unwrap();
    assert_eq!(sink.row(1), "abc");
    assert!(buffer.write(1, "z".into()).await.unwrap_err().is_closed());
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_handle_delivers_what_is_left() {
    let (_, _entered) = alone();
    let sink = Sink::default();
    write_all(&sink.buffer().max_delay(secs(3600)).start().unwrap(), "ab").await;
    sleep(ms(1)).await;
    assert_eq!((sink.row(1), Arc::strong_count(&sink.0)), ("ab".into(), 1));
}

#[tokio::test(start_paused = true)]
async fn a_delivery_invalidates_the_named_cache_and_tags_everywhere() {
    rows! {
        by_key(ttl = 600);
        by_tag(ttl = 600, tags = ["page:{id}"]);
    }
    let (db, a, b) = pair().await;
    let read_all = || {
        b.run(async {
            join!(
                by_key(&db, 1),
                by_tag(&db, 1),
                by_key(&db, 2),
                by_tag(&db, 2)
            )
        })
    };
    let _ = read_all().await;
    let tags = |id: &u32| vec![format!("page:{id}")];
    let buffer = a.run(async {
        Sink::default()
            .buffer()
            .invalidate(&by_key_cache())
            .invalidate_tags(tags)
            .start()
    });
    let buffer = buffer.await.unwrap();
    write_all(&buffer, "a").await;
    buffer.flush().await.unwrap();
    let _ = after(ms(1), read_all()).await;
    assert_eq!(db.state().reads[4..], [[1], [1]]);
}

#[tokio::test(start_paused = true)]
async fn another_instance_delivers_for_one_that_is_gone_and_a_write_needs_l2() {
    let (_, a, b) = pair().await;
    let sink = Sink::default();
    let stuck = |_| std::future::pending::<anyhow::Result<()>>();
    let buffer = a
        .run(async { WriteBehind::builder("text", |_, _| {}, stuck).start() })
        .await
        .unwrap();
    write_all(&buffer, "ab").await;
    sleep(secs(2)).await;
    let _other = b.run(async { sink.buffer().start() }).await.unwrap();
    sleep(secs(10)).await;
    assert_eq!(sink.row(1), "", "its holder lives");
    a.set_wire(Wire::Down);
    assert!(
        buffer
            .write(1, "c".into())
            .await
            .unwrap_err()
            .is_unavailable()
    );
    sleep(secs(4)).await;
    assert_eq!(sink.row(1), "ab");
}

#[tokio::test(start_paused = true)]
async fn an_update_that_this_build_cannot_read_waits_for_one_that_can() {
    let (_, a, b) = pair().await;
    let ignore = |_: Updates<u32, bool>| async { anyhow::Ok(()) };
    let other_types = a
        .run(async { WriteBehind::builder("text", |_, _| {}, ignore).start() })
        .await
        .unwrap();
    let sink = Sink::default();
    let buffer = b
        .run(async { sink.buffer().max_delay(secs(3600)).start() })
        .await
        .unwrap();
    write_all(&buffer, "a").await;
    assert!(other_types.flush().await.unwrap_err().is_invalid());
    buffer.flush().await.unwrap();
    assert_eq!(sink.row(1), "a");
}

#[tokio::test(start_paused = true)]
async fn bad_settings_and_oversized_updates_are_refused() {
    let sink = Sink::default();
    assert!(sink.buffer().capacity(0).start().unwrap_err().is_invalid());
    let buffer = sink.buffer().start().unwrap();
    assert!(
        buffer
            .write(1, "x".repeat(2 << 20))
            .await
            .unwrap_err()
            .is_invalid()
    );
}

#[tokio::test(start_paused = true)]
async fn a_sink_that_hangs_times_out_and_is_tried_again() {
    let (_, _entered) = alone();
    let sink = Sink::default();
    sink.table().fault = Some("hang");
    let buffer = sink.buffer().sink_timeout(secs(2)).start().unwrap();
    write_all(&buffer, "a").await;
    let error = timeout(secs(60), buffer.flush())
        .await
        .unwrap()
        .unwrap_err();
    assert!(error.is_unavailable() && error.to_string().contains("`sink_timeout` of 2s"));
    sink.table().fault = None;
    sleep(secs(15)).await;
    assert_eq!(sink.row(1), "a");
}

/// One buffer on each instance, with sinks that take a second to fail.
async fn two_slow_failures(sink: &Sink) -> [WriteBehind<u32, String>; 2] {
    let (_, a, b) = pair().await;
    sink.table().fault = Some("hang");
    let start = || async { sink.buffer().sink_timeout(secs(1)).start().unwrap() };
    let buffers = [a.run(start()).await, b.run(start()).await];
    write_all(&buffers[0], "a").await;
    buffers
}

#[tokio::test(start_paused = true)]
async fn instances_that_fail_by_turns_still_back_off() {
    let sink = Sink::default();
    let _buffers = two_slow_failures(&sink).await;
    sleep(secs(100)).await;
    let calls = sink.table().calls;
    assert!((15..=35).contains(&calls), "{calls}");
}

#[tokio::test(start_paused = true)]
async fn instances_that_fail_by_turns_still_give_up_closing() {
    let [a, b] = two_slow_failures(&Sink::default()).await;
    let closed = timeout(secs(60), async { join!(a.close(), b.close()) }).await;
    assert!(matches!(closed, Ok((Err(_), Err(_)))));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_flush_loses_nothing() {
    let (_, _entered) = alone();
    let sink = Sink::default();
    sink.table().fault = Some("hang");
    let buffer = sink.buffer().start().unwrap();
    write_all(&buffer, "ab").await;
    assert!(timeout(ms(10), buffer.flush()).await.is_err());
    sink.table().fault = None;
    sleep(secs(2)).await;
    assert_eq!((sink.row(1), sink.table().calls), ("ab".into(), 2));
}

#[tokio::test(start_paused = true)]
async fn the_sink_runs_under_the_buffers_instance_whoever_flushes() {
    let (_, node, _) = pair().await;
    let sink = |_: Updates<u32, u32>| async {
        anyhow::ensure!(Instance::current().health() == Health::Connected);
        Ok(())
    };
    let builder = WriteBehind::builder("counts", |_, _| {}, sink).max_delay(Duration::MAX);
    let buffer = node.run(async { builder.start() }).await.unwrap();
    buffer.write(1, 1).await.unwrap();
    buffer.flush().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn updates_from_before_l2_was_attached_go_first() {
    let (instance, sink) = (Instance::for_test(), Sink::default());
    let _entered = instance.enter();
    let buffer = sink.buffer().start().unwrap();
    write_all(&buffer, "ab").await;
    instance
        .attach(Store::new(1).link(), Settings::default())
        .await
        .unwrap();
    write_all(&buffer, "cd").await;
    sleep(secs(2)).await;
    assert_eq!(
        (sink.row(1), sink.table().applied.len()),
        ("abcd".into(), 2)
    );
}

#[tokio::test(start_paused = true)]
async fn during_a_deploy_the_old_build_leaves_a_new_field_to_the_new_build() {
    #[derive(Serialize, Deserialize)]
    struct Old {
        views: u32,
    }
    #[derive(Serialize, Deserialize)]
    struct New {
        views: u32,
        #[serde(default)]
        likes: u32,
    }
    static TOTALS: Mutex<(u32, u32)> = Mutex::new((0, 0));
    async fn add(views: u32, likes: u32) -> anyhow::Result<()> {
        let mut totals = TOTALS.lock().unwrap();
        *totals = (totals.0 + views, totals.1 + likes);
        Ok(())
    }

    let (_, a, b) = pair().await;
    let old = WriteBehind::builder(
        "page",
        |a: &mut Old, b| a.views += b.views,
        |updates: Updates<(), Old>| add(updates.merged()[0].1.views, 0),
    );
    let merge = |a: &mut New, b: New| (a.views, a.likes) = (a.views + b.views, a.likes + b.likes);
    let new = WriteBehind::builder("page", merge, |updates: Updates<(), New>| {
        let New { views, likes } = updates.merged()[0].1;
        add(views, likes)
    });
    let old = a.run(async { old.start() }).await.unwrap();
    let new = b
        .run(async { new.max_delay(secs(3600)).start() })
        .await
        .unwrap();
    old.write((), Old { views: 1 }).await.unwrap();
    new.write(
        (),
        New {
            views: 10,
            likes: 5,
        },
    )
    .await
    .unwrap();
    old.write((), Old { views: 100 }).await.unwrap();

    assert!(old.flush().await.unwrap_err().is_invalid());
    assert_eq!(*TOTALS.lock().unwrap(), (1, 0));
    new.flush().await.unwrap();
    assert_eq!(*TOTALS.lock().unwrap(), (111, 5));
}

#[tokio::test]
async fn a_sink_can_be_tested_on_batches_that_overlap() {
    let sink = Sink::default();
    let batch = |source, ids: std::ops::Range<i64>| {
        let updates = ids.map(|id| (id, 1, id.to_string()));
        Updates::for_test(source, |text: &mut String, more| *text += &more, updates)
    };
    for (source, ids) in [("a", 1..3), ("a", 2..5), ("a", 1..2), ("b", 1..2)] {
        sink.clone().write(batch(source, ids)).await.unwrap();
    }
    assert_eq!(sink.row(1), "12341");
}

#[test]
#[should_panic = "ids must be above zero and grow"]
fn a_test_batch_that_no_buffer_could_give_is_refused() {
    Updates::for_test("a", |(), ()| {}, [(2, 1, ()), (2, 1, ())]);
}
