//! One process: its instance, its caches, and the bodies of its functions.

use std::{future, panic, sync::Arc};

use cache_core::{Builder, Cache, Instance, invalidate_tag};
use futures_util::{FutureExt, future::BoxFuture};
use tokio::time::sleep;

use crate::{
    batch,
    history::{Answers, Call, Failure, Invalidation, Load, Moment, Scope, Value},
    plan::{NEVER, Options, Tiers, millis, pick},
    world::World,
};

pub type Output = Result<Option<Value>, Failure>;

const DEEPEST_NESTING: usize = 3;

pub struct Node {
    pub id: usize,
    pub instance: Instance,
    world: Arc<World>,
    caches: Vec<Cache<u8, Output>>,
}

/// Who a function's body runs for.
#[derive(Clone)]
pub struct Caller {
    node: Arc<Node>,
    function: usize,
    call: usize,
    depth: usize,
}

/// The payload of the panics that the simulation makes on purpose.
pub struct PlannedPanic;

/// Runs when its scope ends, by cancellation too.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

fn build(function: usize, options: &Options) -> Cache<u8, Output> {
    if let Some(which) = options.batch {
        return batch::cache(which);
    }
    let mut builder = Builder::new(format!("f{function}"), millis(options.ttl))
        .optional()
        .fallible()
        .tags(|key| vec![format!("row:{key}"), "table".into()])
        .jitter(millis(options.jitter))
        .stale(millis(options.stale))
        .stale_if_error(millis(options.stale_if_error))
        .negative_ttl(millis(options.negative_ttl))
        .takeover_after(millis(options.takeover_after))
        .audit(options.audit);
    macro_rules! optionally {
        ($($pattern:pat = $option:expr => $method:ident($($argument:expr)?);)*) => {$(
            if let $pattern = $option {
                builder = builder.$method($($argument)?);
            }
        )*};
    }
    optionally! {
        Some(cap) = options.l1_ttl => l1_ttl(millis(cap));
        (Some(lag), Tiers::L1 | Tiers::Both) = (options.max_lag, &options.tiers) => max_lag(millis(lag));
        Some(entries) = options.capacity => capacity(entries);
        Some(loads) = options.max_loads => max_loads(loads);
        true = options.early_refresh => early_refresh();
        true = options.shares_errors => share_errors();
        true = options.has_max_age => max_age(|value: &Value| millis(value.max_age));
    }
    let built = match options.tiers {
        Tiers::L1 => builder.build_l1_only(),
        Tiers::L2 => builder.l2_only().build(),
        Tiers::Both => builder.build(),
    };
    built.unwrap()
}

impl Node {
    pub fn new(id: usize, instance: Instance, world: Arc<World>) -> Arc<Self> {
        let _entered = instance.enter();
        let functions = world.plan.functions.iter().enumerate();
        let caches = functions
            .map(|(function, options)| build(function, options))
            .collect();
        Arc::new(Self {
            id,
            instance,
            world,
            caches,
        })
    }

    /// Calls a function, from the top or from `within` a load that is that deep.
    pub fn call(
        self: Arc<Self>,
        function: usize,
        keys: Vec<u8>,
        within: Option<(usize, usize)>,
    ) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let world = &self.world;
            let call = world.record(|history, now| {
                history.calls.push(Call {
                    node: self.id,
                    function,
                    keys: keys.clone(),
                    within: within.map(|(load, _)| load),
                    began: now,
                    ended: Moment::NEVER,
                    answers: None,
                });
                history.calls.len() - 1
            });
            let _ended = Finally(|| world.record(|history, now| history.calls[call].ended = now));
            let (node, depth) = (self.clone(), within.map_or(0, |(_, depth)| depth + 1));
            let caller = Caller {
                node,
                function,
                call,
                depth,
            };

            let (cache, key) = (&self.caches[function], keys[0]);
            let load = || {
                caller
                    .clone()
                    .load(vec![key])
                    .map(|answers| Ok(answers?[0]))
            };
            let answers = match world.plan.functions[function].batch {
                Some(which) => batch::call(which, caller.clone(), keys.clone())
                    .await
                    .map(|found| keys.iter().map(|key| found.get(key).copied()).collect()),
                None if world.chance(0.05) => match cache.peek(&key) {
                    Some(output) => output.map(|one| vec![one]),
                    None => return,
                },
                None if world.chance(0.2) => {
                    cache.get_or_load(&key, load).await.map(|one| vec![one])
                }
                None => cache.get_or_refresh(&key, load).await.map(|one| vec![one]),
            };
            world.record(|history, _| history.calls[call].answers = Some(answers));
        })
    }

    /// Records an invalidation that is yet to take effect.
    pub fn begin_invalidation(&self, scope: Scope) -> usize {
        self.world.record(|history, began| {
            let [cutoff, in_force, acknowledged] = [Moment::NEVER; 3];
            let node = self.id;
            history.invalidations.push(Invalidation {
                node,
                scope,
                began,
                cutoff,
                in_force,
                acknowledged,
                is_in_doubt: false,
            });
            history.invalidations.len() - 1
        })
    }

    pub async fn invalidate(&self, index: usize) {
        let scope = self.world.record(|history, now| {
            let invalidation = &mut history.invalidations[index];
            (invalidation.cutoff, invalidation.in_force) = (now, now);
            invalidation.scope
        });
        let reach = match scope {
            Scope::Key { function, key } => self.caches[function].invalidate(&key).await,
            Scope::Function(function) => self.caches[function].invalidate_all().await,
            Scope::Row(key) => invalidate_tag(format!("row:{key}")).await,
            Scope::Table => invalidate_tag("table").await,
        };
        if reach.is_ok() {
            self.acknowledge(index);
        }
    }

    pub fn acknowledge(&self, index: usize) {
        self.world.record(|history, now| {
            let acknowledged = &mut history.invalidations[index].acknowledged;
            *acknowledged = now.min(*acknowledged);
        });
    }

    pub async fn write_through(&self, index: usize, function: usize, key: u8) {
        let world = &self.world;
        let _ended =
            Finally(|| world.record(|history, now| history.invalidations[index].in_force = now));
        let write = async {
            self.take_time().await;
            world.record(|history, now| history.invalidations[index].cutoff = now);
            Ok(self.run(function, vec![key], None, async |_| {}).await?[0])
        };
        let doubt = |is_in_doubt| {
            world.record(|history, _| history.invalidations[index].is_in_doubt = is_in_doubt)
        };
        doubt(true);
        doubt(
            self.caches[function]
                .write_through(&key, write)
                .await
                .is_err(),
        );
    }

    /// The origin's part of a load or a write.
    async fn run(
        &self,
        function: usize,
        keys: Vec<u8>,
        call: Option<usize>,
        nest: impl AsyncFnOnce(usize),
    ) -> Answers {
        let (world, plan) = (&self.world, &self.world.plan);
        self.halt_if_crashed().await;
        let load = world.record(|history, began| {
            let (node, keys, ended) = (self.id, keys.clone(), Moment::NEVER);
            history.loads.push(Load {
                node,
                function,
                keys,
                call,
                began,
                ended,
                answers: None,
            });
            history.loads.len() - 1
        });
        let _ended = Finally(|| {
            world.record(|history, now| {
                history.loads[load].ended = now;
                if std::thread::panicking() {
                    history.loads[load].answers = Some(Err(Failure(load)));
                }
            })
        });
        nest(load).await;
        self.take_time().await;
        self.halt_if_crashed().await;
        if world.chance(plan.failure / 10.0) {
            // Unlike `panic!`, this prints nothing.
            panic::resume_unwind(Box::new(PlannedPanic));
        }
        let max_age = match plan.functions[function].has_max_age {
            true => world.random(|rng| pick(rng, &[0, 50, 400, NEVER])),
            false => NEVER,
        };
        let answer = |&key| (!world.chance(plan.absence)).then_some(Value { load, key, max_age });
        let answers = match world.chance(plan.failure) {
            true => Err(Failure(load)),
            false => Ok(keys.iter().map(answer).collect()),
        };
        world.record(|history, _| history.loads[load].answers = Some(answers.clone()));
        answers
    }

    async fn take_time(&self) {
        let plan = &self.world.plan;
        let longest = if self.world.chance(plan.slowness) {
            4000
        } else {
            plan.load_time
        };
        sleep(millis(self.world.random(|rng| rng.u64(..=longest)))).await;
    }

    /// A crash aborts the node's callers, but the refreshes that they spawned have to be stopped.
    async fn halt_if_crashed(&self) {
        if self
            .world
            .record(|history, now| history.nodes[self.id].crashed < now)
        {
            future::pending().await
        }
    }
}

impl Caller {
    pub async fn load(self, keys: Vec<u8>) -> Answers {
        let (node, world) = (&self.node, &self.node.world);
        let lowest = *keys.iter().min().expect("a load has keys");
        let nest = async |load| {
            if self.depth < DEEPEST_NESTING && world.chance(world.plan.nesting) {
                // No cycles but a key's call to itself: an earlier function, or no later key.
                let function = world.random(|rng| rng.usize(..=self.function));
                let keys = match function < self.function {
                    true => world.keys(function, world.plan.keys),
                    false => world.keys(function, lowest + 1),
                };
                node.clone()
                    .call(function, keys, Some((load, self.depth)))
                    .await;
            }
        };
        node.run(self.function, keys, Some(self.call), nest).await
    }
}
