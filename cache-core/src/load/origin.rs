//! A run of the function's body, in the caller's place.

use std::{
    any::Any,
    pin::Pin,
    sync::Arc,
    task::{self, Poll},
    time::Duration,
};

use smallvec::SmallVec;
use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::{
    context::{self, Context, Restore},
    deadline::Timer,
    freshness::Job,
    read::{Mode, Read},
    slot::{Slot, State},
};
use crate::{
    base::{
        clock::{Time, next_in_order},
        value::{AnyError, AnyValue, SharedError},
    },
    config::sharing::Share,
    dependencies::{Load, Node},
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
    pub error: AnyError,
    pub shared: Option<SharedError>,
}

impl Failed {
    pub(super) fn new(error: AnyError, share: Share) -> Self {
        let shared = share(&*error);
        Self { error, shared }
    }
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

pin_project_lite::pin_project! {
    /// A body that runs in its span and its context, until a deadline. It is written by hand, since
    /// combinators would be compiled for each function.
    pub(crate) struct Loading<F> {
        #[pin]
        body: F,
        surroundings: Surroundings,
    }
}

struct Surroundings {
    load: Arc<Load>,
    span: Span,
    timer: Timer,
}

impl Surroundings {
    fn enter(&self) -> impl Sized {
        let span = self.span.enter();
        (
            Restore::after(&|context| context.enter_load(&self.load)),
            span,
        )
    }
}

impl<F: Future> Future for Loading<F> {
    type Output = Option<F::Output>;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let entered = this.surroundings.enter();
        if let Poll::Ready(output) = this.body.poll(cx) {
            return Poll::Ready(Some(output));
        }
        drop(entered);
        match this.surroundings.timer.has_fired(cx) {
            true => Poll::Ready(None),
            false => Poll::Pending,
        }
    }
}

impl Read {
    /// Runs the body for [`keys_to_load`](Self::keys_to_load). Follow it with [`check`](Self::check).
    /// It gives `None` if a deadline came first.
    pub fn load<F: Future>(&mut self, body: F) -> Loading<F> {
        let surroundings = self.surroundings();
        Loading { body, surroundings }
    }

    fn surroundings(&mut self) -> Surroundings {
        let (load, span) = self.begin_untyped_run();
        let timer = self.timer_at(self.deadlines.hard);
        Surroundings { load, span, timer }
    }

    /// Returns the values to [`store`](Self::store), or else the error that the call fails with.
    /// With neither, the slots have their answers.
    pub fn check(&mut self, output: Option<Output>) -> Result<Values, Option<AnyError>> {
        match output {
            Some(Ok(values)) => Ok(values),
            Some(Err(failed)) => Err((!self.fail(failed.shared)).then_some(failed.error)),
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
        let (load, span) = self.begin_untyped_run();
        let change = move |context: &mut Context| context.enter_load(&load);
        context::scoped(change, body).instrument(span)
    }

    fn begin_untyped_run(&mut self) -> (Arc<Load>, Span) {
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
        (load, span)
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
