//! One process: its instance, its caches, and the calls that it makes.

use std::sync::Arc;

use cache_core::{Instance, consistent, observe, refresh};
use futures_util::{FutureExt, future::BoxFuture};

use crate::{
    batch,
    functions::{Function, with_cache},
    history::{Answers, Call, Moment, Value, Way},
    origin::Caller,
    plan::{CROWDED_CAPACITY, NEVER},
    world::World,
};

pub struct Node {
    pub id: usize,
    pub instance: Instance,
    pub world: Arc<World>,
    pub functions: Vec<Function>,
}

/// Where a call is made.
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub within: Option<usize>,
    /// How many loads are around it.
    pub depth: usize,
    pub is_untracked: bool,
    /// Whether it is in the body of an `#[invalidates]` function.
    pub is_in_writer: bool,
}

/// Runs when its scope ends, by cancellation too.
pub struct Finally<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Node {
    pub fn new(id: usize, instance: Instance, world: Arc<World>) -> Arc<Self> {
        let _entered = instance.enter();
        let functions = (world.plan.functions.iter().enumerate())
            .map(|(function, options)| Function::new(function, options))
            .collect();
        Arc::new(Self {
            id,
            instance,
            world,
            functions,
        })
    }

    pub fn call(
        self: Arc<Self>,
        function: usize,
        keys: Vec<u16>,
        place: Place,
    ) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            if !self.world.chance(self.world.plan.consistent) {
                return self.record_call(function, keys, place, None).await;
            }
            let polled = self.world.record(|_, now| now);
            consistent(self.record_call(function, keys, place, Some(polled))).await;
        })
    }

    async fn record_call(
        self: &Arc<Self>,
        function: usize,
        keys: Vec<u16>,
        place: Place,
        consistent: Option<Moment>,
    ) {
        let (world, spelling) = (&self.world, self.world.spelling(function));
        let way = match world.plan.functions[function].batch {
            _ if !place.is_in_writer && world.chance(world.plan.refresh) => Way::Refresh,
            None if world.chance(0.05) => Way::Peek,
            None if world.chance(0.2) => Way::Borrowing,
            _ => Way::Owning,
        };
        let call = world.record(|history, began| {
            history.calls.push(Call {
                node: self.id,
                function,
                keys: keys.clone(),
                spelling,
                way,
                within: place.within,
                is_untracked: place.is_untracked,
                is_uncached: place.is_in_writer || history.nodes[self.id].is_disabled,
                consistent,
                began,
                ended: Moment::NEVER,
                answers: None,
                observed: None,
            });
            history.calls.len() - 1
        });
        let _ended = Finally(|| world.record(|history, now| history.calls[call].ended = now));
        let caller = Caller {
            node: self.clone(),
            function,
            call,
            place,
        };

        let mut asked = self.ask(caller, keys, spelling, way).boxed();
        if way == Way::Refresh {
            asked = refresh(asked).boxed();
        }
        // Only some, since a call inside `observe` takes another way to L1.
        let (answers, observed) = match world.chance(0.3) {
            true => observe(asked).map(|(got, seen)| (got, Some(seen))).await,
            false => (asked.await, None),
        };
        world.record(|history, _| {
            let call = &mut history.calls[call];
            (call.answers, call.observed) = (answers, observed);
        });
    }

    async fn ask(&self, caller: Caller, keys: Vec<u16>, spelling: u8, way: Way) -> Option<Answers> {
        let function = caller.function;
        if let Some(which) = self.world.plan.functions[function].batch {
            let found = batch::call(which, caller, keys.clone()).await;
            return Some(
                found.map(|found| keys.iter().map(|key| found.get(key).copied()).collect()),
            );
        }
        let load = || (caller.clone().load(keys.clone())).map(|answers| Ok(answers?[0]));
        let output = with_cache!(&self.functions[function], spelling, |cache, spell| {
            match way {
                Way::Peek => cache.peek(&spell(keys[0]))?,
                Way::Borrowing => cache.get_or_load(&spell(keys[0]), load).await,
                Way::Owning | Way::Refresh => cache.get_or_refresh(&spell(keys[0]), load).await,
            }
        });
        Some(output.map(|one| vec![one]))
    }

    pub fn switch(&self) {
        let is_disabled = self.world.record(|history, _| {
            history.nodes[self.id].is_disabled ^= true;
            history.nodes[self.id].is_disabled
        });
        self.instance.set_enabled(!is_disabled);
    }

    /// Overfills the first function's L1 with keys that no other call asks for. The keys of the
    /// history are then its oldest or its newest, so which of them go does not depend on their hash.
    pub async fn crowd(self: Arc<Self>) {
        let Function::Plain(cache) = &self.functions[0] else {
            unreachable!("the plan gives it plain keys");
        };
        let (load, max_age) = (usize::MAX, NEVER);
        let value = |key| Ok(Some(Value { load, key, max_age }));
        let (first, last) = (100, 300 + CROWDED_CAPACITY);
        for key in first..=last {
            let loaded = cache.get_or_load(&key, || async move { value(key) });
            assert_eq!(loaded.now_or_never(), Some(value(key)));
        }
        assert_eq!(cache.stats().entries, u64::from(CROWDED_CAPACITY));
        assert_eq!(
            (cache.peek(&first), cache.peek(&last)),
            (None, Some(value(last)))
        );
    }
}
