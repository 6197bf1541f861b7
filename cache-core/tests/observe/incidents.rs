//! The metrics that tell an operator of slow origins, dead instances and switches.

use std::time::Duration;

use cache_core::{
    Instance, consistent,
    l2::{Intent, L2, Settings, Target},
};
use futures_util::future::join_all;
use metrics::set_default_local_recorder;
use testkit::memory::{Store, Wire};
use tokio::time::sleep;

use crate::{
    recorder::Recorder,
    support::{Node, alone, ms, rows, secs},
};

rows! {
    hard(ttl = 10, timeout = "20ms", name = "hard");
    soft(ttl = 10, stale_if_error = 100, soft_timeout = "20ms", name = "soft");
    failing(ttl = 10, error_ttl = 5, name = "failing");
}

fn total(recorder: &Recorder, series: &str) -> u64 {
    Instance::current().advance(Duration::ZERO);
    recorder.counter(series).unwrap()
}

#[tokio::test(start_paused = true)]
async fn each_call_that_times_out_or_shares_an_error_is_counted_once() {
    let recorder = Recorder::default();
    let _recording = set_default_local_recorder(&recorder);
    let (db, _entered) = alone();
    let total = |series| total(&recorder, series);

    let calls = join_all([1, 1, 2].map(|id| hard(&db, id))).await;
    assert!(calls.iter().all(Result::is_err));
    assert_eq!(total("cache_timeouts_total{cache=hard}"), 3);

    soft(&db, 1).await.unwrap();
    assert_eq!(total("cache_soft_timeouts_total{cache=soft}"), 0);
    sleep(secs(10)).await;
    let calls = join_all([1, 1].map(|id| soft(&db, id))).await;
    assert!(calls.iter().all(Result::is_ok));
    sleep(secs(1)).await;
    assert_eq!(total("cache_soft_timeouts_total{cache=soft}"), 2);
    assert_eq!(total("cache_timeouts_total{cache=soft}"), 0);

    db.state().failing = true;
    for _ in 0..5 {
        failing(&db, 1).await.unwrap_err();
    }
    assert_eq!(total("cache_load_errors_total{cache=failing}"), 1);
    assert_eq!(total("cache_shared_errors_total{cache=failing}"), 4);
}

#[tokio::test(start_paused = true)]
async fn the_switch_and_the_memory_limit_show() {
    let recorder = Recorder::default();
    let _recording = set_default_local_recorder(&recorder);
    let (_, _entered) = alone();
    let gauges = || {
        Instance::current().advance(Duration::ZERO);
        ["cache_enabled{}", "cache_memory_limit_bytes{}"].map(|name| recorder.gauge(name).unwrap())
    };
    assert_eq!(gauges(), [1.0, 268_435_456.0]);
    Instance::current().set_enabled(false);
    Instance::current().set_memory_limit(1000);
    assert_eq!(gauges(), [0.0, 1000.0]);
}

#[tokio::test(start_paused = true)]
async fn a_dead_writer_a_lost_link_and_a_lost_log_show() {
    let recorder = Recorder::default();
    let _recording = set_default_local_recorder(&recorder);
    let store = Store::new(1);
    let node = Node::join(&store).await;
    let _entered = node.instance.enter();
    let totals = || {
        ["orphaned_writes", "consistent_unconfirmed", "log_gaps"]
            .map(|name| total(&recorder, &format!("cache_{name}_total{{}}")))
    };
    consistent(async {}).await;
    assert_eq!(totals(), [0, 0, 0]);

    let targets = vec![Target::Tag("a tag".into())];
    let (dead, intents) = (
        store.link(),
        [Intent {
            id: 1,
            targets,
            repeat_in: None,
        }],
    );
    dead.hold_intents(&intents, ms(250)).await.unwrap();
    sleep(secs(20)).await;
    assert_eq!(totals(), [1, 0, 0]);

    node.set_wire(Wire::Silent);
    consistent(async {}).await;
    assert_eq!(totals(), [1, 1, 0]);

    store.roll_back(&store.back_up());
    node.set_wire(Wire::Up);
    sleep(Settings::default().max_lag).await;
    assert_eq!(totals(), [1, 1, 1]);
}
