//! Holds each read against the writes that it did not see.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
    path::Path,
    time::Duration,
};

use crate::record::{Event, Function, Mode, Read, Record, Version};

pub const MAX_LAG: Duration = Duration::from_secs(2);
/// What "within milliseconds" may take on a busy machine. Other limits in time get it on top.
const SLACK: Duration = Duration::from_millis(250);
/// Another instance carries out a dead one's intent within this time.
const TAKEOVER: Duration = Duration::from_secs(5);
/// A link counts as sound again this long after a fault has ended.
const RECOVERY: Duration = Duration::from_secs(3);

/// One run of a worker.
pub struct Process {
    /// Which of the links to Redis it uses.
    pub link: usize,
    pub killed: Option<Duration>,
}

pub struct Fault {
    /// `None` for a fault of Redis itself.
    pub link: Option<usize>,
    pub time: Range<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    Identity,
    Age,
    Uncached,
    OwnWrite,
    Consistent,
    SoundLink,
    MaxLag,
    DeadWriter,
}

#[derive(Default)]
pub struct Verdict {
    pub reads: usize,
    pub writes: usize,
    pub counted: BTreeMap<String, u64>,
    /// Writes with an intent whose process was killed while all else was sound.
    pub orphans: usize,
    /// The longest after an acknowledgement that the old value was read: over a sound link, and any.
    pub lags: [Duration; 2],
    /// For each rule, how many reads broke it, and the first.
    pub wrong: BTreeMap<Rule, (usize, String)>,
}

#[derive(Debug)]
struct Write {
    process: usize,
    committed: Duration,
    has_intent: bool,
    invalidated: Option<Duration>,
    acknowledged: Option<Duration>,
    /// When another instance must have carried it out.
    taken_over: Option<Duration>,
}

pub struct History<'a> {
    pub dir: &'a Path,
    pub processes: &'a [Process],
    pub faults: &'a [Fault],
}

impl History<'_> {
    pub fn check(&self) -> Verdict {
        let (writes, mut verdict) = (self.writes(), Verdict::default());
        let all = || writes.values().flat_map(BTreeMap::values);
        verdict.writes = all().count();
        verdict.orphans = all().filter(|write| write.taken_over.is_some()).count();
        for process in 0..self.processes.len() {
            let mut counted = BTreeMap::new();
            for event in Record::read(self.dir, process) {
                match event {
                    Event::Read(read) => self.check_read(process, &read, &writes, &mut verdict),
                    Event::Counted(so_far) => counted = so_far,
                    _ => {}
                }
            }
            for (name, count) in counted {
                *verdict.counted.entry(name).or_default() += count;
            }
        }
        verdict
    }

    /// By row, and then by version.
    fn writes(&self) -> HashMap<u32, BTreeMap<u64, Write>> {
        let mut all = HashMap::<_, BTreeMap<_, _>>::new();
        for process in 0..self.processes.len() {
            let mut own = HashMap::new();
            for event in Record::read(self.dir, process) {
                let key = |write: Version| (write.row, write.number);
                match event {
                    Event::Read(_) | Event::Counted(_) => {}
                    Event::Committed {
                        write,
                        at,
                        has_intent,
                    } => {
                        let new = Write {
                            process,
                            committed: at,
                            has_intent,
                            invalidated: None,
                            acknowledged: None,
                            taken_over: None,
                        };
                        own.insert(key(write), new);
                    }
                    Event::Invalidated { write, at } => {
                        _ = own
                            .get_mut(&key(write))
                            .unwrap()
                            .invalidated
                            .get_or_insert(at)
                    }
                    Event::Acknowledged { write, at } => {
                        own.get_mut(&key(write)).unwrap().acknowledged = Some(at)
                    }
                }
            }
            for ((row, number), mut write) in own {
                let is_orphan = write.has_intent && write.acknowledged.is_none();
                let due = self.processes[process]
                    .killed
                    .map(|killed| killed + TAKEOVER);
                write.taken_over =
                    due.filter(|due| is_orphan && self.is_sound(None, write.committed..*due));
                all.entry(row).or_default().insert(number, write);
            }
        }
        all
    }

    fn check_read(
        &self,
        process: usize,
        read: &Read,
        writes: &HashMap<u32, BTreeMap<u64, Write>>,
        verdict: &mut Verdict,
    ) {
        let mut broken = BTreeMap::new();
        if !read.got.iter().map(|got| &got.row).eq(&read.asked) {
            broken.insert(Rule::Identity, None);
        }
        if read.began > read.loaded + read.function.longest_life() + SLACK {
            broken.insert(Rule::Age, None);
        }
        for got in &read.got {
            let later = writes
                .get(&got.row)
                .into_iter()
                .flat_map(|row| row.range(got.number + 1..));
            for (_, write) in later.take_while(|(_, write)| write.committed < read.began) {
                for rule in self.broken_rules(process, read, write, &mut verdict.lags) {
                    broken.entry(rule).or_insert(Some((got, write)));
                }
            }
        }
        verdict.reads += 1;
        for (rule, missed) in broken {
            let first = || (0, format!("process {process}: {read:?} missed {missed:?}"));
            verdict.wrong.entry(rule).or_insert_with(first).0 += 1;
        }
    }

    /// `write` was committed before `read` began, and the read did not see it.
    fn broken_rules(
        &self,
        process: usize,
        read: &Read,
        write: &Write,
        lags: &mut [Duration; 2],
    ) -> impl Iterator<Item = Rule> + use<> {
        let since = |time: Option<Duration>| read.began.checked_sub(time?);
        let link = Some(self.processes[process].link);
        let is_sound_since =
            |time: Option<Duration>| time.is_some_and(|time| self.is_sound(link, time..read.began));
        let (lag, is_sound) = (
            since(write.acknowledged),
            is_sound_since(write.acknowledged),
        );
        // `stale_if_error` gives up `max_lag`, which otherwise counts from the load if that is later.
        let due = write
            .acknowledged
            .or(write.taken_over)
            .filter(|_| read.function != Function::Soft);
        let unheard = since(due.map(|due| due.max(read.loaded)));
        lags[0] = lags[0].max(lag.filter(|_| is_sound).unwrap_or_default());
        lags[1] = lags[1].max(unheard.unwrap_or_default());

        let is_strict = read.mode == Mode::Consistent || read.function == Function::Remote;
        let rules = [
            (Rule::Uncached, read.mode == Mode::Uncached),
            (
                Rule::OwnWrite,
                write.process == process && since(write.invalidated).is_some(),
            ),
            (Rule::Consistent, is_strict && lag.is_some()),
            (Rule::SoundLink, is_sound && lag > Some(SLACK)),
            (Rule::MaxLag, unheard > Some(MAX_LAG + SLACK)),
            (
                Rule::DeadWriter,
                is_sound_since(write.taken_over) && since(write.taken_over).is_some(),
            ),
        ];
        rules
            .into_iter()
            .filter_map(|(rule, is_broken)| is_broken.then_some(rule))
    }

    /// Whether no fault touched this link, or with `None` any link, during `time`.
    fn is_sound(&self, link: Option<usize>, time: Range<Duration>) -> bool {
        !self.faults.iter().any(|fault| {
            let is_elsewhere = fault.link.zip(link).is_some_and(|(a, b)| a != b);
            !is_elsewhere && fault.time.start < time.end && time.start < fault.time.end + RECOVERY
        })
    }
}
