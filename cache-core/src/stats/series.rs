//! Hands totals to the `metrics` recorder.

use std::{mem, ptr};

use metrics::{Key, Label, Level, Metadata, Recorder, Unit};

use crate::base::runtime::survives;

pub(super) static METADATA: Metadata<'_> =
    Metadata::new(module_path!(), Level::INFO, Some(module_path!()));

/// A gauge that has not changed is set again on every tenth update, because exporters may forget it.
const REPEAT_EVERY: u64 = 10;

/// A recorder's panic must not fail a call, nor end a task that delivers something.
pub(super) fn with_recorder(tell: impl FnOnce(&dyn Recorder)) {
    survives(|| metrics::with_recorder(tell));
}

/// One time series of a `T`.
pub(crate) struct Series<T> {
    name: &'static str,
    label: Option<(&'static str, &'static str)>,
    description: &'static str,
    read: Reading<T>,
}

enum Reading<T> {
    Counter(fn(&T) -> u64),
    /// `None` while there is nothing to say.
    Gauge(Unit, fn(&T) -> Option<f64>),
}

impl<T> Series<T> {
    pub const fn counter(
        name: &'static str,
        description: &'static str,
        read: fn(&T) -> u64,
    ) -> Self {
        Self {
            name,
            label: None,
            description,
            read: Reading::Counter(read),
        }
    }

    pub const fn gauge(
        name: &'static str,
        unit: Unit,
        description: &'static str,
        read: fn(&T) -> Option<f64>,
    ) -> Self {
        Self {
            name,
            label: None,
            description,
            read: Reading::Gauge(unit, read),
        }
    }

    pub(super) const fn labelled(self, label: &'static str, value: &'static str) -> Self {
        Self {
            label: Some((label, value)),
            ..self
        }
    }

    fn describe(&self, recorder: &dyn Recorder) {
        let (name, description) = (self.name.into(), self.description.into());
        match self.read {
            Reading::Counter(_) => recorder.describe_counter(name, Some(Unit::Count), description),
            Reading::Gauge(unit, _) => recorder.describe_gauge(name, Some(unit), description),
        }
    }

    fn key(&self, owner: Option<&Label>) -> Key {
        let own = (self.label).map(|(label, value)| Label::from_static_parts(label, value));
        let labels: Vec<_> = owner.cloned().into_iter().chain(own).collect();
        Key::from_parts(self.name, labels)
    }
}

/// What a recorder has been told.
#[derive(Default)]
pub(crate) struct Published {
    /// Its address, since `metrics` has no other way to tell that one was installed.
    recorder: usize,
    /// Each counter's total, or the bits of a gauge.
    told: Vec<u64>,
    updates: u64,
}

impl Published {
    /// Returns whether the recorder is a new one, which gets everything from the start.
    pub fn update<T>(&mut self, all: &[Series<T>], source: &T, owner: Option<&Label>) -> bool {
        // One recorder throughout: if it were installed halfway, it would get some totals twice.
        let mut is_new = false;
        with_recorder(|recorder| {
            let address = ptr::from_ref(recorder).addr();
            is_new = mem::replace(&mut self.recorder, address) != address;
            if is_new {
                self.told = vec![0; all.len()];
                all.iter().for_each(|series| series.describe(recorder));
            }
            self.updates += 1;
            let repeats = is_new || self.updates.is_multiple_of(REPEAT_EVERY);
            for (series, told) in all.iter().zip(&mut self.told) {
                match series.read {
                    Reading::Counter(read) => {
                        let more = read(source).saturating_sub(*told);
                        *told += more;
                        // A zero makes the series exist, so that its first rise shows in a rate.
                        if more > 0 || is_new {
                            let counter = recorder.register_counter(&series.key(owner), &METADATA);
                            counter.increment(more);
                        }
                    }
                    Reading::Gauge(_, read) => {
                        if let Some(value) = read(source)
                            && (mem::replace(told, value.to_bits()) != *told || repeats)
                        {
                            let gauge = recorder.register_gauge(&series.key(owner), &METADATA);
                            gauge.set(value);
                        }
                    }
                }
            }
        });
        is_new
    }
}
