//! Several instances and a faulty second tier under virtual time, held against the guarantees.
//!
//! A seed decides the caches' options, the weather and every operation.
//!
//! | Variable | Effect |
//! |---|---|
//! | `SIM_SEEDS=50000` | Runs that many seeds |
//! | `SIM_SEED=17` | Runs that one, and prints its history if it fails |

mod batch;
mod check;
mod commits;
mod functions;
mod history;
mod node;
mod origin;
mod plan;
mod schedules;
mod waiters;
mod world;
mod writes;

use std::{
    cell::Cell,
    env,
    ops::Range,
    panic,
    sync::{
        Once,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

use check::{Rule, Violation};
use history::History;
use plan::Plan;
use testkit::memory::Flaw;

const SEEDS: u64 = 1000;

fn variable(name: &str) -> Option<u64> {
    let number = env::var(name).ok()?.trim().parse();
    Some(number.unwrap_or_else(|error| panic!("{name} is not a number: {error}")))
}

fn seeds() -> u64 {
    variable("SIM_SEEDS").unwrap_or(SEEDS)
}

fn replay(seed: u64) -> String {
    format!("SIM_SEED={seed} cargo test -p cache-core --test simulation the_guarantees_hold")
}

fn simulate(seed: u64, flaw: Option<Flaw>) -> (Plan, History) {
    let plan = Plan::new(seed);
    let history = without_panic(|| world::run(&plan, flaw));
    let history = history.unwrap_or_else(|| panic!("Replay it with: {}", replay(seed)));
    (plan, history)
}

/// `None` if anything on this thread panicked, even a task that nobody waits for.
fn without_panic<T>(run: impl FnOnce() -> T + panic::UnwindSafe) -> Option<T> {
    thread_local!(static HAS_PANICKED: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            HAS_PANICKED.set(true);
            report(panic);
        }));
    });
    let output = panic::catch_unwind(run).ok();
    output.filter(|_| !HAS_PANICKED.take())
}

fn violation(seed: u64, flaw: Option<Flaw>) -> Option<Violation> {
    let (plan, history) = simulate(seed, flaw);
    check::all(&plan, &history).err()
}

/// Shares the seeds among the cores. They stop at the first failure, unless `SIM_SEEDS` is set.
fn failures(seeds: Range<u64>) -> Vec<(u64, Violation)> {
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let (found, most) = (AtomicUsize::new(0), variable("SIM_SEEDS").map_or(1, |_| 10));
    let share = |first| {
        let mine = seeds.clone().skip(first).step_by(threads);
        let mine = mine.take_while(|_| found.load(Relaxed) < most);
        let failed = mine.filter_map(|seed| Some((seed, violation(seed, None)?)));
        failed
            .inspect(|_| _ = found.fetch_add(1, Relaxed))
            .collect::<Vec<_>>()
    };
    thread::scope(|scope| {
        let spawn = |first| scope.spawn(move || share(first));
        let workers: Vec<_> = (0..threads).map(spawn).collect();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().unwrap())
            .collect()
    })
}

#[test]
fn the_guarantees_hold() {
    if let Some(seed) = variable("SIM_SEED") {
        let (plan, history) = simulate(seed, None);
        if let Err(violation) = check::all(&plan, &history) {
            panic!("{plan:#?}\n{history}\n{violation}");
        }
        return;
    }
    let failures = failures(0..seeds());
    let line = |(seed, violation): &(u64, Violation)| {
        format!("\n{violation}\nReplay it with: {}\n", replay(*seed))
    };
    let lines: String = failures.iter().map(line).collect();
    assert!(failures.is_empty(), "{lines}");
}

#[test]
fn a_seed_gives_the_same_history_each_time() {
    for seed in 0..seeds() / 20 {
        assert!(
            simulate(seed, None).1 == simulate(seed, None).1,
            "seed {seed}"
        );
    }
}

/// `scripts/mutants` does the same for the guards that are in the cache itself.
#[test]
fn the_checker_notices_each_flaw_of_a_store() {
    for (flaw, rule) in [
        (Flaw::NoFence, Rule::InvalidationWins),
        (Flaw::NoVersions, Rule::InvalidationWins),
        (Flaw::HiddenRollback, Rule::InvalidationWins),
        (Flaw::HiddenGap, Rule::InvalidationWins),
        (Flaw::NoLock, Rule::OneLoadPerKey),
        (Flaw::NoAgeing, Rule::BoundedAge),
    ] {
        let mut violations = (0..SEEDS).filter_map(|seed| violation(seed, Some(flaw)));
        assert!(violations.any(|found| found.rule == rule), "{flaw:?}");
    }
}
