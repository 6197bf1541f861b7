//! Three processes read and write through Redis under random faults. Afterwards each read is
//! checked against a record of the writes. Slow calls, crowds at the origin and growth fail it too.
//!
//! ```sh
//! cargo bench -p cache-redis --bench soak -- [server] [sentinel] [cluster] [seconds] [seed]
//! ```
//!
//! With no layout named, it runs on all three. The seed fixes the faults and each task's choices,
//! but not how the processes interleave.

mod check;
mod gauges;
mod record;
mod servers;
mod shop;
mod soak;
mod worker;

use std::{collections::BTreeMap, env, process::ExitCode, thread::sleep, time::Duration};

use check::{Rule, Verdict};
use record::now;
use servers::Layout;
use soak::{Soak, WORKER, WORKERS};

fn main() -> ExitCode {
    if let Ok(settings) = env::var(WORKER) {
        worker::run(serde_json::from_str(&settings).unwrap());
    }
    let mut layouts = Vec::new();
    let mut numbers = Vec::new();
    for argument in env::args().skip(1) {
        match (argument.as_str(), argument.parse()) {
            ("--bench", _) => {}
            ("server", _) => layouts.push(Layout::Server),
            ("sentinel", _) => layouts.push(Layout::Sentinel),
            ("cluster", _) => layouts.push(Layout::Cluster),
            (_, Ok(number)) => numbers.push(number),
            (_, Err(_)) => panic!("`{argument}` is not server, sentinel, cluster or a number"),
        }
    }
    if layouts.is_empty() {
        layouts = vec![Layout::Server, Layout::Sentinel, Layout::Cluster];
    }
    let seconds = numbers.first().copied().unwrap_or(180);
    let seed = numbers.get(1).copied().unwrap_or(1);

    println!("With mistakes put in, to show that the check can fail:");
    catch_planted_mistakes(seed);
    let mut code = ExitCode::SUCCESS;
    for layout in layouts {
        println!("\n{layout:?}, for {seconds} s, with the seed {seed}:");
        if !passes(layout, Duration::from_secs(seconds), seed) {
            code = ExitCode::FAILURE;
        }
    }
    code
}

fn catch_planted_mistakes(seed: u64) {
    let mut soak = Soak::start(Layout::Server, seed, true);
    for _ in 0..2 {
        sleep(Duration::from_secs(3));
        for worker in 0..WORKERS {
            soak.kill(worker);
        }
    }
    sleep(Duration::from_secs(10));
    soak.stop();
    let verdict = soak.check();
    report(&soak, &verdict);
    for rule in [
        Rule::OwnWrite,
        Rule::Consistent,
        Rule::SoundLink,
        Rule::MaxLag,
        Rule::Unsent,
        Rule::DeadWriter,
        Rule::SlowCall,
        Rule::MaxLoads,
        Rule::Growth,
    ] {
        let is_caught = verdict.broken.contains_key(&rule);
        assert!(is_caught, "the rule {rule:?} missed it");
    }
}

fn passes(layout: Layout, time: Duration, seed: u64) -> bool {
    let mut soak = Soak::start(layout, seed, false);
    let end = now() + time;
    while now() < end {
        soak.pause(1000..9000);
        soak.measure();
        soak.cause_fault();
    }
    // Calm for long enough that a call which starves can't be put down to a fault.
    sleep(Duration::from_secs(10));
    soak.measure();
    soak.stop();
    soak.drain();

    let verdict = soak.check();
    report(&soak, &verdict);
    if verdict.broken.is_empty() {
        return true;
    }
    for (rule, (_, first)) in &verdict.broken {
        println!("  first for {rule:?}: {first}");
    }
    for fault in &soak.faults {
        println!("  {fault:?}");
    }
    println!("  the record is in {}", soak.dir.keep().display());
    false
}

fn report(soak: &Soak, verdict: &Verdict) {
    let Verdict {
        reads,
        writes,
        counted,
        orphans,
        sound_lag,
        any_lag,
        peaks,
        broken,
    } = verdict;
    assert!(*reads > 0 && *writes > 0, "the workers did nothing");
    let mut faults = BTreeMap::<_, usize>::new();
    for fault in &soak.faults {
        *faults.entry(fault.name).or_default() += 1;
    }
    println!("  faults: {faults:?}");
    println!("  the caches counted: {counted:?}");
    println!(
        "  {reads} reads and {writes} writes, of which {orphans} were left to another instance"
    );
    println!(
        "  an old value was read for up to {sound_lag:.0?} over a sound link, and {any_lag:.0?} over any"
    );
    println!("  peaks: {peaks:?}");
    let counts: BTreeMap<_, _> = broken
        .iter()
        .map(|(rule, (count, _))| (rule, count))
        .collect();
    if counts.is_empty() {
        println!("  broken rules: none");
    } else {
        println!("  broken rules: {counts:?}");
    }
}
