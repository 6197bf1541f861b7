//! The ways in which a node invalidates: by hand, by `write_through`, and as `#[invalidates]` does.

use std::{panic, sync::Arc};

use cache_core::{__private::Write, Error, Reach, flush, invalidate_tags, named, propagate};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::{
    functions::{self, with_cache},
    history::{Intent, Invalidation, Moment, Scope},
    node::{Finally, Node, Place},
    plan::{REPEATS, millis},
};

/// The invalidations that a transaction owes, by their place in the history.
type Named = Mutex<Vec<(usize, Vec<Scope>)>>;

impl Node {
    fn begin_invalidation(&self, scopes: &[Scope]) -> usize {
        self.world.record(|history, began| {
            let [cutoff, in_force, acknowledged] = [Moment::NEVER; 3];
            history.invalidations.push(Invalidation {
                node: self.id,
                scopes: scopes.to_vec(),
                began,
                cutoff,
                in_force,
                acknowledged,
                intent: Intent::None,
                is_write_through: false,
            });
            history.invalidations.len() - 1
        })
    }

    fn note(&self, index: usize, change: impl FnOnce(&mut Invalidation, Moment)) {
        (self.world).record(|history, now| change(&mut history.invalidations[index], now));
    }

    fn acknowledge(&self, index: usize) {
        self.note(index, |noted, now| {
            noted.acknowledged = now.min(noted.acknowledged);
        });
    }

    /// A write does not tell whether the second tier has it, but a healthy one does.
    fn write_returned(&self, index: usize) {
        if !self.world.plan.is_stormy() {
            self.acknowledge(index);
        }
    }

    /// In a storm, only `flush` shows when an invalidation got through.
    fn acknowledge_behind(self: &Arc<Self>, index: usize) {
        if self.world.plan.is_stormy() {
            self.spawn(async move |node| {
                flush().await;
                node.halt_if_crashed().await;
                node.acknowledge(index);
            });
        }
    }

    fn spawn<F>(self: &Arc<Self>, task: impl FnOnce(Arc<Self>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        tokio::spawn(self.instance.scope(task(self.clone())));
    }

    /// The write has failed or was cancelled. It commits late, and at the worst moments: just
    /// before each repeat.
    fn commit_late(self: &Arc<Self>, scopes: &[Scope]) {
        let scheduled = self.world.record(|_, now| now.ms);
        for delay in REPEATS {
            let (scopes, almost) = (scopes.to_vec(), sleep(millis(delay - 1)));
            self.spawn(async move |node| {
                node.halt_if_crashed().await;
                almost.await;
                let index = node.begin_invalidation(&scopes);
                node.note(index, |noted, now| {
                    noted.cutoff = now;
                    noted.intent = Intent::OfRepeat(scheduled);
                });
                sleep(millis(2)).await;
                node.halt_if_crashed().await;
                node.note(index, |noted, now| noted.in_force = now);
                node.acknowledge_behind(index);
            });
        }
    }

    /// `scopes` are one function, some keys of one function, or some tags.
    pub async fn invalidate(self: Arc<Self>, scopes: Vec<Scope>, place: Place) {
        let index = self.begin_invalidation(&scopes);
        self.note(index, |noted, now| {
            (noted.cutoff, noted.in_force) = (now, now)
        });
        let _ended = Finally(|| self.acknowledge_behind(index));
        match self.send(&scopes).await {
            Ok(Reach::Local) if place.is_in_writer => self.write_returned(index),
            Ok(_) => self.acknowledge(index),
            Err(error) => assert!(!place.is_in_writer, "a write was aborted: {error}"),
        }
    }

    async fn send(&self, scopes: &[Scope]) -> Result<Reach, Error> {
        let (mut keys, mut tags) = (Vec::new(), Vec::new());
        for scope in scopes {
            match scope {
                Scope::Key { key, .. } => keys.push(*key),
                Scope::Tag(tag) => tags.push(tag.to_string()),
                Scope::Function(_) => {}
            }
        }
        let (Scope::Key { function, .. } | Scope::Function(function)) = scopes[0] else {
            return invalidate_tags(tags).await;
        };
        let (world, spelling) = (&self.world, self.world.spelling(function));
        let by_name = world.plan.functions[function].batch.is_none() && world.chance(0.2);
        let name = named(&functions::name(function));
        with_cache!(&self.functions[function], spelling, |cache, spell| {
            let keys: Vec<_> = keys.into_iter().map(spell).collect();
            match (keys.len(), by_name) {
                (0, false) => cache.invalidate_all().await,
                (0, true) => name.invalidate_all().await,
                (1, false) => cache.invalidate(&keys[0]).await,
                (_, false) => cache.invalidate_many(keys).await,
                (_, true) => name.invalidate_many(keys).await,
            }
        })
    }

    pub async fn write_through(self: Arc<Self>, function: usize, key: u16, place: Place) {
        let scopes = [Scope::Key { function, key }];
        let index = self.begin_invalidation(&scopes);
        let has_value = Mutex::new(false);
        let _ended = Finally(|| {
            self.note(index, |noted, now| noted.in_force = now);
            self.acknowledge_behind(index);
            if !*has_value.lock() {
                self.commit_late(&scopes);
            }
        });
        self.note(index, |noted, _| {
            (noted.intent, noted.is_write_through) = (Intent::Asked, true)
        });
        let write = async {
            self.note(index, |noted, _| noted.intent = Intent::Noted);
            self.take_time().await;
            self.note(index, |noted, now| noted.cutoff = now);
            let value = self.run(function, vec![key], None, place).await?[0];
            *has_value.lock() = true;
            Ok(value)
        };
        let spelling = self.world.spelling(function);
        let written = with_cache!(&self.functions[function], spelling, |cache, spell| {
            cache.write_through(&spell(key), write).await
        });
        if written.is_ok() {
            self.write_returned(index);
        }
    }

    /// What `#[invalidates]` expands to, for any list of scopes.
    pub async fn write(self: Arc<Self>, scopes: Vec<Scope>) {
        let (world, index) = (&self.world, self.begin_invalidation(&scopes));
        let mut write = Write::new();
        for scope in &scopes {
            match *scope {
                Scope::Key { function, key } => with_cache!(
                    &self.functions[function],
                    world.spelling(function),
                    |cache, spell| write.key(cache, &spell(key))
                ),
                Scope::Function(function) => {
                    with_cache!(&self.functions[function], 0, |cache, _| write.all(cache));
                }
                Scope::Tag(tag) => write.tag(tag.to_string()),
            }
        }
        self.note(index, |noted, _| noted.intent = Intent::Asked);
        let writing = write.begin().await;
        self.note(index, |noted, _| noted.intent = Intent::Noted);

        let mut is_in_doubt = true;
        let _ended = Finally(|| self.acknowledge_behind(index));
        {
            let is_settled = Mutex::new(false);
            let _committed = Finally(|| {
                self.note(index, |noted, now| {
                    (noted.cutoff, noted.in_force) = (now, now)
                });
                if !*is_settled.lock() {
                    self.commit_late(&scopes);
                }
            });
            self.take_time().await;
            self.maybe_panic();
            is_in_doubt &= world.chance(world.plan.failure);
            *is_settled.lock() = !is_in_doubt;
        }
        writing.finish(is_in_doubt).await;
        self.write_returned(index);
    }

    /// An `#[invalidates]` function with no targets. All that its steps name commits at its end.
    pub async fn transaction(self: Arc<Self>) {
        let world = &self.world;
        let writing = Write::new().begin().await;
        let named = Named::default();
        let _ended = Finally(|| {
            for &(index, _) in named.lock().iter() {
                self.acknowledge_behind(index);
            }
        });
        let is_in_doubt = world.chance(world.plan.failure);
        {
            let is_settled = Mutex::new(false);
            let _committed = Finally(|| {
                let mut all = Vec::new();
                for (index, scopes) in named.lock().iter() {
                    self.note(*index, |noted, now| {
                        (noted.cutoff, noted.in_force) = (now, now)
                    });
                    all.extend_from_slice(scopes);
                }
                if !*is_settled.lock() && !all.is_empty() {
                    self.commit_late(&all);
                }
            });
            writing.around(self.steps(&named)).await;
            self.maybe_panic();
            *is_settled.lock() = !is_in_doubt;
        }
        writing.finish(is_in_doubt).await;
        for &(index, _) in named.lock().iter() {
            self.write_returned(index);
        }
    }

    /// The body of a transaction.
    async fn steps(self: &Arc<Self>, named: &Named) {
        let world = &self.world;
        for _ in 0..world.random(|rng| rng.u8(1..=4)) {
            let (scopes, step) = self.step();
            if scopes.is_empty() {
                self.read_in_writer(step).await;
                continue;
            }
            let index = self.begin_invalidation(&scopes);
            self.note(index, |noted, _| noted.intent = Intent::Asked);
            named.lock().push((index, scopes));
            if world.chance(0.3) {
                // A scope in between, whose end is not the commit.
                let between = Write::new().begin().await;
                between.around(step).await;
                between.finish(false).await;
            } else {
                step.await;
            }
            self.note(index, |noted, _| noted.intent = Intent::Noted);
        }
        self.take_time().await;
    }

    /// One operation of a transaction, and what it names. A read names nothing.
    fn step(self: &Arc<Self>) -> (Vec<Scope>, BoxFuture<'static, ()>) {
        let (node, world) = (self.clone(), &self.world);
        let place = Place {
            is_in_writer: true,
            ..Place::default()
        };
        let function = world.random(|rng| rng.usize(..world.plan.functions.len()));
        let keys = world.keys(function, world.plan.keys);
        let scopes = world.scopes();
        match world.random(|rng| rng.u8(..7)) {
            0 | 1 => (scopes.clone(), Box::pin(node.write(scopes))),
            2 | 3 => (scopes.clone(), Box::pin(node.invalidate(scopes, place))),
            4 => {
                let key = keys[0];
                let write = node.write_through(function, key, place);
                (vec![Scope::Key { function, key }], Box::pin(write))
            }
            _ => (Vec::new(), node.call(function, keys, place)),
        }
    }

    async fn read_in_writer(&self, read: BoxFuture<'static, ()>) {
        if !self.world.chance(0.25) {
            read.await;
        } else if let Err(error) = tokio::spawn(propagate(read)).await {
            panic::resume_unwind(error.into_panic());
        }
    }
}
