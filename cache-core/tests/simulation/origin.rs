//! The bodies of the functions, and the calls that they make in turn.

use std::{future, panic, sync::Arc};

use cache_core::{propagate, tag, untracked};
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::{
    history::{Answers, Failure, Load, Moment, Tag, Value},
    node::{Finally, Node, Place},
    plan::{LABELS, NEVER, millis, pick},
};

const DEEPEST_NESTING: usize = 3;

/// Who a function's body runs for.
#[derive(Clone)]
pub struct Caller {
    pub node: Arc<Node>,
    pub function: usize,
    pub call: usize,
    pub place: Place,
}

/// The payload of the panics that the simulation makes on purpose.
pub struct PlannedPanic;

impl Caller {
    pub async fn load(self, keys: Vec<u16>) -> Answers {
        (self
            .node
            .run(self.function, keys, Some(self.call), self.place))
        .await
    }
}

impl Node {
    /// The origin's part of a load, or of a write if there is no `call`.
    pub async fn run(
        self: &Arc<Self>,
        function: usize,
        keys: Vec<u16>,
        call: Option<usize>,
        place: Place,
    ) -> Answers {
        let (world, plan) = (&self.world, &self.world.plan);
        self.halt_if_crashed().await;
        let load = world.record(|history, began| {
            let id = history.loads.len();
            history.loads.push(Load {
                id,
                node: self.id,
                function,
                keys: keys.clone(),
                call,
                tags: Vec::new(),
                max_age: None,
                is_in_writer: place.is_in_writer,
                began,
                ended: Moment::NEVER,
                answers: None,
                has_panicked: false,
            });
            id
        });
        let _ended = Finally(|| {
            world.record(|history, now| {
                let record = &mut history.loads[load];
                (record.ended, record.has_panicked) = (now, std::thread::panicking());
                if record.has_panicked {
                    record.answers = Some(Err(Failure::Load(load)));
                }
            })
        });

        // No cycles but a key's call to itself: an earlier function, or no later key.
        let lowest = *keys.iter().min().expect("a load has keys");
        let callable = function + usize::from(call.is_some());
        let count = (0..2).filter(|_| place.depth < DEEPEST_NESTING && world.chance(plan.nesting));
        let nested = count.filter(|_| callable > 0).map(|_| {
            let inner = world.random(|rng| rng.usize(..callable));
            let end = if inner < function {
                plan.keys
            } else {
                lowest + 1
            };
            self.call_within(load, place, inner, world.keys(inner, end))
        });
        let nested: Vec<_> = nested.collect();
        // What is read last is the most likely to race with the store.
        if world.chance(0.3) {
            self.take_time().await;
            join_all(nested).await;
        } else {
            join_all(nested).await;
            self.take_time().await;
        }
        self.halt_if_crashed().await;

        if world.chance(plan.late_tag) {
            let late = world.random(|rng| match rng.u8(..4) {
                0 => Tag::Row(rng.u16(..plan.keys)),
                _ => Tag::Label(rng.u16(..LABELS)),
            });
            world.record(|history, _| history.loads[load].tags.push(late));
            tag(late.to_string());
        }
        if world.chance(plan.late_cap) {
            let cap = world.random(|rng| pick(rng, &[0, 50, 400, 2000]));
            world.record(|history, _| history.loads[load].max_age = Some(cap));
            cache_core::max_age(millis(cap));
        }
        self.maybe_panic();
        let max_age = match plan.functions[function].has_max_age {
            true => world.random(|rng| pick(rng, &[0, 50, 400, NEVER])),
            false => NEVER,
        };
        let answer = |&key| (!world.chance(plan.absence)).then_some(Value { load, key, max_age });
        let answers = match world.chance(plan.failure) {
            true => Err(Failure::Load(load)),
            false => Ok(keys.iter().map(answer).collect()),
        };
        world.record(|history, _| history.loads[load].answers = Some(answers.clone()));
        answers
    }

    async fn call_within(
        self: &Arc<Self>,
        load: usize,
        outer: Place,
        function: usize,
        keys: Vec<u16>,
    ) {
        let place = Place {
            within: Some(load),
            depth: outer.depth + 1,
            is_untracked: self.world.chance(0.15),
            is_in_writer: outer.is_in_writer,
        };
        let mut call = self.clone().call(function, keys, place);
        if place.is_untracked {
            call = Box::pin(untracked(call));
        }
        if self.world.chance(self.world.plan.cancellation / 2.0) {
            let patience = self.world.random(|rng| pick(rng, &[0, 2, 10, 50]));
            _ = timeout(millis(patience), call).await;
        } else if !self.world.chance(0.25) {
            call.await;
        } else if let Err(error) = tokio::spawn(propagate(call)).await {
            panic::resume_unwind(error.into_panic());
        }
    }

    pub async fn take_time(&self) {
        let plan = &self.world.plan;
        let longest = if self.world.chance(plan.slowness) {
            4000
        } else {
            plan.load_time
        };
        sleep(millis(self.world.random(|rng| rng.u64(..=longest)))).await;
    }

    pub fn maybe_panic(&self) {
        if self.world.chance(self.world.plan.failure / 10.0) {
            // Unlike `panic!`, this prints nothing.
            panic::resume_unwind(Box::new(PlannedPanic));
        }
    }

    /// A crash aborts the node's callers, but the tasks that they spawned have to be stopped.
    pub async fn halt_if_crashed(&self) {
        if self
            .world
            .record(|history, now| history.nodes[self.id].crashed < now)
        {
            future::pending().await
        }
    }
}
