//! A run of the function's body, in the caller's place.

use std::{any::Any, sync::Arc, time::Duration};

use smallvec::SmallVec;
use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::{
    context::{self, Context},
    freshness::Job,
    read::{Mode, Read},
    slot::{Slot, State},
};
use crate::{
    base::{
        clock::{Time, next_in_order},
        value::{AnyValue, SharedError},
    },
    l1::{Load, Node},
    l2::Target,
    stats::Counter,
};

/// What a body returned, without its types.
pub(crate) type Output = Result<Values, Failed>;

pub(crate) struct Values {
    /// One for each key that was loaded.
    pub values: SmallVec<[AnyValue; 1]>,
    /// Rows that a batch's body returned without being asked.
    pub strays: Option<Box<dyn Any + Send>>,
}

pub(crate) struct Failed {
    /// The call's own output.
    pub output: Box<dyn Any>,
    pub shared: Option<SharedError>,
}

/// A run that has begun.
pub(super) struct Run {
    load: Arc<Load>,
    pub started: Time,
    precisely: Instant,
}

/// A run that has ended.
pub(super) struct Ran {
    pub started: Time,
    pub took: Duration,
    /// What the body read.
    pub node: Option<Arc<Node>>,
}

impl Read {
    /// Runs the body for [`keys_to_load`](Self::keys_to_load). Follow it with [`check`](Self::check).
    /// It gives `None` if a deadline came first.
    pub fn load<F: Future>(&mut self, body: F) -> impl Future<Output = Option<F::Output>> + use<F> {
        let body = self.begin_run(body);
        self.timer_at(self.deadlines.hard).interrupts(body)
    }

    /// Returns the values to [`store`](Self::store), or else the output that the call fails with.
    /// With neither, the slots have their answers.
    pub fn check(&mut self, output: Option<Output>) -> Result<Values, Option<Box<dyn Any>>> {
        match output {
            Some(Ok(values)) => Ok(values),
            Some(Err(failed)) => Err((!self.fail(failed.shared)).then_some(failed.output)),
            None => {
                self.meet_deadline();
                Err(None)
            }
        }
    }

    pub(super) fn begin_run<F: Future>(
        &mut self,
        body: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        let (change, span) = self.begin_untyped_run();
        context::scoped(change, body).instrument(span)
    }

    fn begin_untyped_run(&mut self) -> (impl Fn(&mut Context) + use<>, Span) {
        let (cache, now) = (&self.cache, self.now());
        let is_write = self.mode == Mode::Write;
        let own_name = is_write.then(|| Target::Key(cache.config.names.id(&self.slots[0].key)));
        let began = self.claimed.take().unwrap_or_else(next_in_order);
        let load = Load::new(
            self.leader.clone(),
            began,
            cache.dependencies.clone(),
            own_name,
        );
        self.leader.show_progress(now);
        self.audience
            .dependent
            .iter()
            .for_each(|outer| outer.await_nested(&load));
        self.audience.note_wait();
        let mut keys = 0_usize;
        for slot in &mut self.slots {
            if slot.is_to_load() {
                keys += 1;
                slot.flight().map(|flight| flight.load.set(load.clone()));
                if let Some(Job::Refresh(_attempt)) = &slot.job {
                    cache.counters.add(Counter::Refreshes);
                }
            } else if self.mode == Mode::Background && slot.is_open() {
                // Another instance is refreshing it.
                slot.state = State::Dropped;
            }
        }
        self.run = Some(Run {
            load: load.clone(),
            started: now,
            precisely: Instant::now(),
        });
        let span = match is_write {
            true => Span::none(),
            false => {
                cache.counters.add(Counter::Loads);
                tracing::info_span!("cache.load", cache = &*cache.config.names.label, keys)
            }
        };
        (move |context: &mut Context| context.enter_load(&load), span)
    }

    pub(super) fn end_run(&mut self) -> Ran {
        (self.permit, self.spare_permit) = (None, None);
        let Some(run) = self.run.take() else {
            return Ran {
                started: self.now(),
                took: Duration::ZERO,
                node: None,
            };
        };
        let (took, node) = (run.precisely.elapsed(), run.load.end());
        if self.mode != Mode::Write {
            self.cache.counters.load_took(took);
        }
        self.audience.depend_on(&node);
        Ran {
            started: run.started,
            took,
            node,
        }
    }

    /// The body was dropped halfway.
    pub(super) fn abandon_run(&mut self) {
        self.run.take().map(|run| run.load.end());
    }

    pub(super) fn has_guests(&self) -> bool {
        self.slots.iter().any(|slot: &Slot| slot.is_guest)
    }
}
