//! Three processes read and write through Redis under random faults. Afterwards each read is
//! checked against a record of the writes. Slow calls, crowds at the origin and growth fail it too.
//!
//! ```sh
//! cargo bench -p cache-redis --bench soak -- [server] [sentinel] [cluster] [seconds] [seed]
//! cargo bench -p cache-redis --bench soak -- postgres [seconds] [seed]
//! cargo bench -p cache-redis --bench soak -- permanent cluster fault=failover 60
//! ```
//!
//! With nothing named, it runs on each layout of Redis, and then with PostgreSQL. `postgres` stands
//! for its three feeds: `temporary`, `permanent` and `alone`. `fault=` picks PostgreSQL's faults by
//! a part of their name. The seed fixes the faults and each task's choices, but not how the
//! processes interleave.

mod check;
mod gauges;
mod postgres;
mod record;
mod servers;
mod shop;
mod soak;
mod watch;
mod worker;

use std::{collections::BTreeMap, env, process::ExitCode, thread::sleep, time::Duration};

use check::{Rule, Verdict};
use postgres::{Deck, Feed};
use record::now;
use servers::Layout;
use soak::{Soak, WORKER, WORKERS};
use watch::Settings;

fn main() -> ExitCode {
    if let Ok(settings) = env::var(WORKER) {
        let mut settings: Settings = serde_json::from_str(&settings).unwrap();
        match settings.postgres.take() {
            Some(access) => postgres::run_worker(settings, access),
            None => worker::run(settings),
        }
    }
    let mut layouts = Vec::new();
    let mut feeds = Vec::new();
    let mut faults = Vec::new();
    let mut numbers = Vec::new();
    for argument in env::args().skip(1) {
        if let Some(name) = argument.strip_prefix("fault=") {
            faults.push(name.to_owned());
            continue;
        }
        match (argument.as_str(), argument.parse()) {
            ("--bench", _) => {}
            ("server", _) => layouts.push(Layout::Server),
            ("sentinel", _) => layouts.push(Layout::Sentinel),
            ("cluster", _) => layouts.push(Layout::Cluster),
            ("postgres", _) => feeds.extend(Feed::ALL),
            ("temporary", _) => feeds.push(Feed::Temporary),
            ("permanent", _) => feeds.push(Feed::Permanent),
            ("alone", _) => feeds.push(Feed::Alone),
            (_, Ok(number)) => numbers.push(number),
            (_, Err(_)) => panic!("`{argument}` is not a layout, a feed, a fault or a number"),
        }
    }
    let runs = runs(&layouts, &feeds);
    let seconds = numbers.first().copied().unwrap_or(180);
    let seed = numbers.get(1).copied().unwrap_or(1);

    println!("With mistakes put in, to show that the check can fail:");
    if runs.iter().any(|(_, feed)| feed.is_none()) {
        catch_planted_mistakes(seed);
    }
    if runs.iter().any(|(_, feed)| feed.is_some()) {
        catch_untracked_queries(seed);
    }
    let mut code = ExitCode::SUCCESS;
    for (layout, feed) in runs {
        let with = feed
            .map(|feed| format!(" and the feed {feed:?}"))
            .unwrap_or_default();
        println!("\n{layout:?}{with}, for {seconds} s, with the seed {seed}:");
        let soak = Soak::start(layout, feed, seed, false);
        let deck = feed.map(|feed| Deck::new(feed, &faults));
        if !passes(soak, deck, Duration::from_secs(seconds)) {
            code = ExitCode::FAILURE;
        }
    }
    code
}

/// What the named layouts and feeds stand for.
fn runs(layouts: &[Layout], feeds: &[Feed]) -> Vec<(Layout, Option<Feed>)> {
    let mut runs = Vec::new();
    if layouts.is_empty() && feeds.is_empty() {
        runs.extend(
            [Layout::Server, Layout::Sentinel, Layout::Cluster].map(|layout| (layout, None)),
        );
        runs.extend(Feed::ALL.map(|feed| (feed.usual_layout(), Some(feed))));
    } else if feeds.is_empty() {
        runs.extend(layouts.iter().map(|&layout| (layout, None)));
    }
    for &feed in feeds {
        if layouts.is_empty() {
            runs.push((feed.usual_layout(), Some(feed)));
        }
        runs.extend(layouts.iter().map(|&layout| (layout, Some(feed))));
    }
    runs
}

fn catch_planted_mistakes(seed: u64) {
    let mut soak = Soak::start(Layout::Server, None, seed, true);
    for _ in 0..2 {
        sleep(Duration::from_secs(3));
        for worker in 0..WORKERS {
            soak.kill(worker);
        }
    }
    sleep(Duration::from_secs(10));
    expect_broken(
        soak,
        &[
            Rule::OwnWrite,
            Rule::Consistent,
            Rule::SoundLink,
            Rule::MaxLag,
            Rule::Unsent,
            Rule::DeadWriter,
            Rule::SlowCall,
            Rule::MaxLoads,
            Rule::Growth,
        ],
    );
}

fn catch_untracked_queries(seed: u64) {
    let soak = Soak::start(Layout::Server, Some(Feed::Temporary), seed, true);
    sleep(Duration::from_secs(8));
    let rules = [
        Rule::OwnWrite,
        Rule::Consistent,
        Rule::SoundLink,
        Rule::MaxLag,
    ];
    expect_broken(soak, &rules);
}

fn expect_broken(mut soak: Soak, rules: &[Rule]) {
    soak.stop();
    let verdict = soak.check();
    report(&soak, &verdict);
    for rule in rules {
        let is_caught = verdict.broken.contains_key(rule);
        assert!(is_caught, "the rule {rule:?} missed it");
    }
}

fn passes(mut soak: Soak, mut deck: Option<Deck>, time: Duration) -> bool {
    let end = now() + time;
    while now() < end {
        if let Some(deck) = &mut deck {
            deck.play(&mut soak);
        } else {
            soak.pause(1000..9000);
            soak.measure();
            soak.cause_fault();
        }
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
