//! Spans and logs, and what they must not show.

use std::{
    cell::RefCell,
    fmt::{Debug, Write},
    sync::Once,
};

use cache_core::{Instance, Updates, WriteBehind, cached, invalidate_tag};
use testkit::memory::Wire;
use tokio::time::sleep;
use tracing::{
    Event, Instrument,
    field::Field,
    info_span,
    span::{Attributes, Id, Record},
};
use tracing_subscriber::{Layer, Registry, layer::Context, prelude::*};

use crate::{
    recorder::Recorder,
    support::{alone, pair, secs, settle},
};

thread_local!(static LINES: RefCell<Vec<String>> = RefCell::default());

/// Writes a line for each span, link and event, to the list of the test's own thread.
struct Transcript;

impl Transcript {
    /// It is global, because with a subscriber for each thread `tracing` can mute a call site that
    /// a thread without one reached first.
    fn start() {
        static START: Once = Once::new();
        let subscriber = Registry::default().with(Self);
        START.call_once(|| tracing::subscriber::set_global_default(subscriber).unwrap());
        LINES.take();
    }
}

fn note(mut line: String, record: impl FnOnce(&mut dyn tracing::field::Visit)) {
    record(&mut |field: &Field, value: &dyn Debug| write!(line, " {field}={value:?}").unwrap());
    LINES.with_borrow_mut(|lines| lines.push(line));
}

fn path(id: &Id, context: &Context<'_, Registry>) -> String {
    let scope = context.span_scope(id).unwrap().from_root();
    let names: Vec<_> = scope.map(|span| span.name()).collect();
    names.join(" > ")
}

impl Layer<Registry> for Transcript {
    fn on_new_span(&self, span: &Attributes<'_>, id: &Id, context: Context<'_, Registry>) {
        note(path(id, &context), |fields| span.record(fields));
    }
    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, Registry>) {
        note(path(id, &context), |fields| values.record(fields));
    }
    fn on_follows_from(&self, id: &Id, cause: &Id, context: Context<'_, Registry>) {
        let line = format!("{} follows {}", path(id, &context), path(cause, &context));
        note(line, |_| {});
    }
    fn on_event(&self, event: &Event<'_>, _: Context<'_, Registry>) {
        let level = event.metadata().level();
        note(level.to_string(), |fields| event.record(fields));
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_is_within_the_callers_span_a_hit_has_none_and_a_refresh_follows_it() {
    #[cached(ttl = 10, stale = 10, name = "traced")]
    async fn traced() {
        async {}.instrument(info_span!("query")).await;
    }

    Transcript::start();
    let (_, _entered) = alone();
    let request = async || {
        traced().instrument(info_span!("request")).await;
        settle().await;
        LINES.take()
    };
    assert_eq!(
        request().await,
        [
            "request",
            r#"request > cache.load cache="traced" keys=1"#,
            "request > cache.load > query",
        ]
    );
    assert_eq!(request().await, ["request"]);
    sleep(secs(10)).await;
    assert_eq!(
        request().await,
        [
            "request",
            r#"cache.refresh cache="traced""#,
            "cache.refresh follows request",
            r#"cache.refresh > cache.load cache="traced" keys=1"#,
            "cache.refresh > cache.load > query",
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn no_label_span_log_or_report_shows_a_key_a_tag_or_a_value() {
    /// L2 can't carry `Some(None)`, and no two loads agree.
    #[cached(ttl = 10, stale = 10, audit = 1.0, tags = ["secret:{key}"])]
    async fn unruly(key: &str) -> Result<(String, Option<Option<u8>>), String> {
        let value = format!("{key} at {:?}", tokio::time::Instant::now());
        (key != "secret failure")
            .then_some((value.clone(), Some(None)))
            .ok_or(value)
    }

    Transcript::start();
    let recorder = Recorder::default();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let (_, node, _peer) = pair().await;
    let _entered = node.instance.enter();
    let refuse = async |_: Updates<String, u32>| Err::<(), _>("no row for secret");
    let views = WriteBehind::builder("views", |sum, more| *sum += more, refuse);
    let views = views.start().unwrap();
    for wire in [Wire::Up, Wire::Silent, Wire::Down, Wire::Up] {
        node.set_wire(wire);
        for pause in [1, 1, 11, 1] {
            _ = unruly("secret key").await;
            _ = unruly("secret failure").await;
            sleep(secs(pause)).await;
        }
        _ = views.write("secret page".into(), 1).await;
        _ = unruly_cache().invalidate("secret key").await;
        _ = invalidate_tag("secret:secret key").await;
    }
    node.instance.advance(secs(1));

    let report = Instance::current().report();
    let mut shown = [LINES.take(), recorder.series()].concat();
    shown.push(format!("{report} {report:?}"));
    let shown = shown.join("\n");
    for sign in ["cache.refresh", "out of L2", "WARN", "ERROR", "outcome="] {
        assert!(shown.contains(sign), "no {sign} in {shown}");
    }
    assert!(!shown.contains("secret"), "{shown}");
}

#[test]
fn write_behind_logs_each_new_cause_once_and_what_it_loses_at_exit() {
    Transcript::start();
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let (_, _entered) = alone();
        let hangs_from = tokio::time::Instant::now() + secs(5);
        let sink = move |_: Updates<u32, u32>| async move {
            anyhow::ensure!(tokio::time::Instant::now() >= hangs_from);
            std::future::pending().await
        };
        let views = WriteBehind::builder("views", |_, _| {}, sink)
            .start()
            .unwrap();
        views.write(1, 1).await.unwrap();
        sleep(secs(200)).await;
    });
    drop(runtime);
    let lines = LINES.take();
    assert_eq!(lines.len(), 3, "{lines:?}");
    for (line, part) in lines
        .iter()
        .zip(["the sink failed", "`sink_timeout`", "lost=1"])
    {
        assert!(line.starts_with("ERROR") && line.contains(part), "{line}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_function_that_can_not_be_cached_says_why_once() {
    #[cached(ttl = 60, stale = 1 - 2, name = "negative")]
    async fn negative() {}

    Transcript::start();
    for _ in 0..2 {
        let (_, _entered) = alone();
        negative().await;
        negative_cache().invalidate(&()).await.unwrap();
    }
    let mut lines = LINES.take();
    lines.retain(|line| line.contains("is not cached"));
    assert_eq!(lines.len(), 1, "{lines:?}");
    assert!(lines[0].contains("`stale` is negative or too large (at cache-core/tests/"));
}
