//! What every worker's process has: its settings, its record, and a watch on its calls and growth.

use std::{
    collections::BTreeMap,
    fmt,
    fs::File,
    io,
    path::PathBuf,
    process,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use cache_core::{Instance, Stats};
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use tokio::{runtime::Handle, task::spawn_blocking};
use tracing_subscriber::fmt::format::Writer;

use crate::{
    check::LONGEST_CALL,
    gauges::{Gauge, resident_mib},
    postgres::Access,
    record::{Event, Function, Record, now},
    shop::{HOT_IDS, IDS, PRICE_LOADS, STOCK_LOADS},
};

#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub url: String,
    pub dir: PathBuf,
    pub process: usize,
    pub seed: u64,
    /// Some writes are recorded as invalidated, and are not. The other rules are broken too.
    pub is_sloppy: bool,
    /// It also makes hundreds of writes a second that share a tag.
    pub shares_a_target: bool,
    pub postgres: Option<Access>,
}

pub struct Watch {
    pub record: Record,
    /// The calls under way, by their number, each with the time at which it began.
    calls: Mutex<BTreeMap<u64, (Function, Duration)>>,
    next_call: AtomicU64,
}

/// Keeps a call among those under way.
pub struct Call<'a> {
    watch: &'a Watch,
    number: u64,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.watch.calls.lock().unwrap().remove(&self.number);
    }
}

impl Watch {
    pub fn start(settings: &Settings) -> &'static Self {
        // The parent notices the exit, but would miss a panic that ends only one task.
        std::panic::set_hook(Box::new(|panic| {
            eprintln!("{panic}");
            process::exit(101);
        }));
        // For whoever looks into a failure.
        let log = File::create(settings.dir.join(format!("log-{}", settings.process))).unwrap();
        let time: fn(&mut Writer<'_>) -> fmt::Result = |writer| write!(writer, "{:?}", now());
        tracing_subscriber::fmt()
            .with_timer(time)
            .with_writer(log)
            .init();

        // The input ends if the parent dies.
        spawn_blocking(|| {
            _ = io::stdin().read_line(&mut String::new());
            process::exit(0);
        });
        let watch: &Self = Box::leak(Box::new(Self {
            record: Record::create(&settings.dir, settings.process),
            calls: Mutex::default(),
            next_call: 0.into(),
        }));
        let runtime = Handle::current();
        thread::spawn(move || watch.keep_measuring(&runtime));
        watch
    }

    pub fn begin_call(&self, function: Function) -> Call<'_> {
        let number = self.next_call.fetch_add(1, SeqCst);
        self.calls.lock().unwrap().insert(number, (function, now()));
        Call {
            watch: self,
            number,
        }
    }

    /// It has a thread of its own, so it goes on if the runtime's threads are all stuck.
    fn keep_measuring(&self, runtime: &Handle) {
        let resident_at_first = resident_mib();
        loop {
            thread::sleep(millis(500));
            let calls = self.calls.lock().unwrap();
            for &(function, began) in calls.values() {
                let time = began..now();
                if time.end - time.start > LONGEST_CALL {
                    self.record.add(Event::Waiting { function, time });
                }
            }
            drop(calls);

            let runtimes = [runtime, cache_core::l2::background()];
            let tasks = runtimes.map(|runtime| runtime.metrics().num_alive_tasks() as u64);
            self.record.add(Event::Measured(vec![
                (Gauge::Loads, PRICE_LOADS.take_peak()),
                (Gauge::Loads, STOCK_LOADS.take_peak()),
                (Gauge::Tasks, tasks.iter().sum()),
                (
                    Gauge::ProcessMib,
                    resident_mib().saturating_sub(resident_at_first),
                ),
            ]));

            let report = Instance::current().report();
            let total = |name: &str, count: fn(&Stats) -> u64| {
                (name.into(), report.iter().map(count).sum())
            };
            self.record.add(Event::Counted(
                [
                    total("L1 hits", |stats| stats.l1_hits),
                    total("L2 hits", |stats| stats.l2_hits),
                    total("stale hits", |stats| stats.stale_hits),
                    total("loads", |stats| stats.loads),
                    total("evictions", |stats| stats.evictions),
                    total("timeouts", |stats| stats.timeouts),
                    total("soft timeouts", |stats| stats.soft_timeouts),
                    total("shared errors", |stats| stats.shared_errors),
                ]
                .into(),
            ));
        }
    }
}

/// Hot rows have races. Cold ones show a lost invalidation, which the next write would hide.
pub fn pick(rng: &mut Rng) -> u32 {
    let ids = if rng.bool() { HOT_IDS } else { IDS };
    rng.u32(..ids)
}

pub fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}
