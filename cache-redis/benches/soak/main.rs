//! Three processes read and write through one Redis under random faults. Afterwards each read is
//! checked against a record of the writes.
//!
//! ```sh
//! cargo bench -p cache-redis --bench soak -- [seconds] [seed]
//! ```
//!
//! The seed fixes the faults and each task's choices, but not how the processes interleave.

mod check;
mod record;
mod shop;
mod worker;

use std::{
    collections::BTreeMap,
    env,
    path::Path,
    process::{Child, Command, ExitCode, Stdio},
    thread::sleep,
    time::Duration,
};

use check::{Fault, History, Process, Rule, Verdict};
use fastrand::Rng;
use record::now;
use testkit::{Proxy, Server};

const WORKER: &str = "SOAK_WORKER";

fn main() -> ExitCode {
    if let Ok(settings) = env::var(WORKER) {
        worker::run(serde_json::from_str(&settings).unwrap());
    }
    let mut numbers = env::args().filter_map(|argument| argument.parse().ok());
    let (seconds, seed) = (numbers.next().unwrap_or(180), numbers.next().unwrap_or(1));

    println!("With some invalidations left out, to show that the check can fail:");
    let sloppy = run(seed, true, |soak| {
        for _ in 0..2 {
            sleep(Duration::from_secs(3));
            (0..3).for_each(|link| soak.kill(link));
        }
        sleep(Duration::from_secs(8));
    });
    for rule in [
        Rule::OwnWrite,
        Rule::Consistent,
        Rule::SoundLink,
        Rule::MaxLag,
        Rule::DeadWriter,
    ] {
        assert!(
            sloppy.wrong.contains_key(&rule),
            "the rule {rule:?} missed it"
        );
    }

    println!("\nFor {seconds} s, with the seed {seed}:");
    let verdict = run(seed, false, |soak| {
        let end = now() + Duration::from_secs(seconds);
        while now() < end {
            soak.pause(1000..9000);
            soak.cause_fault();
        }
        sleep(Duration::from_secs(3));
    });
    ExitCode::from(u8::from(!verdict.wrong.is_empty()))
}

fn run(seed: u64, is_sloppy: bool, script: impl FnOnce(&mut Soak<'_>)) -> Verdict {
    let (dir, server) = (tempfile::tempdir().unwrap(), Server::start());
    let mut soak = Soak {
        dir: dir.path(),
        links: [(); 3].map(|()| Proxy::to(server.port())),
        server,
        rng: Rng::with_seed(seed),
        is_sloppy,
        workers: Default::default(),
        processes: Vec::new(),
        faults: Vec::new(),
        counts: BTreeMap::new(),
    };
    (0..3).for_each(|link| soak.start(link));
    script(&mut soak);
    (0..3).for_each(|link| _ = soak.stop(link));

    let Soak {
        processes,
        faults,
        counts,
        ..
    } = &soak;
    let verdict = History {
        dir: dir.path(),
        processes,
        faults,
    }
    .check();
    let Verdict {
        reads,
        writes,
        counted,
        orphans,
        lags,
        wrong,
    } = &verdict;
    assert!(*reads > 0 && *writes > 0, "the workers did nothing");
    println!("  faults: {counts:?}");
    println!("  the caches counted: {counted:?}");
    println!(
        "  {reads} reads and {writes} writes, of which {orphans} were left to another instance"
    );
    println!(
        "  an old value was read for up to {:.0?} over a sound link, and {:.0?} over any",
        lags[0], lags[1]
    );
    let counts = BTreeMap::from_iter(wrong.iter().map(|(rule, (count, _))| (rule, count)));
    println!(
        "  wrong reads: {}",
        if wrong.is_empty() {
            "none".into()
        } else {
            format!("{counts:?}")
        }
    );
    if !is_sloppy && !wrong.is_empty() {
        wrong
            .iter()
            .for_each(|(rule, (_, first))| println!("  first for {rule:?}: {first}"));
        faults
            .iter()
            .for_each(|Fault { link, time }| println!("  fault on link {link:?} during {time:?}"));
        println!("  the record is in {}", dir.keep().display());
    }
    verdict
}

struct Soak<'a> {
    dir: &'a Path,
    server: Server,
    links: [Proxy; 3],
    rng: Rng,
    is_sloppy: bool,
    /// For each link, the worker and its place in `processes`.
    workers: [Option<(Child, usize)>; 3],
    processes: Vec<Process>,
    faults: Vec<Fault>,
    counts: BTreeMap<&'static str, usize>,
}

impl Soak<'_> {
    fn cause_fault(&mut self) {
        let (link, began) = (self.rng.usize(..3), now());
        let (name, link) = match self.rng.u8(..11) {
            0 => {
                self.server.freeze();
                self.endure();
                self.server.thaw();
                ("Redis frozen", None)
            }
            1 => {
                self.server.kill();
                self.endure();
                self.server.restart();
                ("Redis killed", None)
            }
            2 => {
                self.server.run(&["SAVE"]);
                self.pause(100..1500);
                self.server.restart();
                ("Redis rolled back", None)
            }
            3 => {
                self.server.run(&["FLUSHALL"]);
                ("Redis flushed", None)
            }
            kind @ 4..8 => {
                let (name, cause): (_, fn(&Proxy)) = match kind {
                    4 => ("link cut", Proxy::cut),
                    5 | 6 => ("link silent", Proxy::swallow),
                    _ => ("link slow", |link| link.delay(Duration::from_millis(120))),
                };
                cause(&self.links[link]);
                self.endure();
                self.links[link].heal();
                (name, Some(link))
            }
            _ => {
                self.kill(link);
                // Its intents are due only if nothing else goes wrong meanwhile.
                return self.pause(0..6000);
            }
        };
        *self.counts.entry(name).or_default() += 1;
        self.faults.push(Fault {
            link,
            time: began..now(),
        });
    }

    /// Lets a fault last, and sometimes kills a process in the middle of it.
    fn endure(&mut self) {
        self.pause(50..2500);
        if self.rng.u8(..4) == 0 {
            let link = self.rng.usize(..3);
            self.kill(link);
        }
        self.pause(50..2500);
    }

    fn pause(&mut self, millis: std::ops::Range<u64>) {
        sleep(Duration::from_millis(self.rng.u64(millis)));
    }

    fn kill(&mut self, link: usize) {
        let process = self.stop(link);
        self.processes[process].killed = Some(now());
        *self.counts.entry("process killed").or_default() += 1;
        self.start(link);
    }

    fn start(&mut self, link: usize) {
        let process = self.processes.len();
        let settings = worker::Settings {
            url: self.links[link].url(),
            dir: self.dir.into(),
            process,
            seed: self.rng.u64(..),
            is_sloppy: self.is_sloppy,
        };
        let mut command = Command::new(env::current_exe().unwrap());
        command.env(WORKER, serde_json::to_string(&settings).unwrap());
        self.workers[link] = Some((command.stdin(Stdio::piped()).spawn().unwrap(), process));
        self.processes.push(Process { link, killed: None });
    }

    /// Sends `SIGKILL`, and returns the worker's place in `processes`.
    fn stop(&mut self, link: usize) -> usize {
        let (mut child, process) = self.workers[link].take().unwrap();
        assert_eq!(child.try_wait().unwrap(), None, "a worker ended by itself");
        child.kill().unwrap();
        child.wait().unwrap();
        process
    }
}
