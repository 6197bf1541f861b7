//! One process of the service: readers and writers that record what they do.

use std::{
    future, hint, io,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use cache_core::{Health, Instance, consistent, invalidate_tags, invalidates, refresh};
use fastrand::Rng;
use futures_util::{FutureExt, future::join_all};
use tokio::{
    sync::Notify,
    task::{JoinSet, block_in_place},
    time::{sleep, timeout},
};

use crate::{
    check::MAX_LAG,
    gauges::Gauge,
    record::{Db, Event, Function, Mode, Read, Version, now},
    shop::*,
    watch::{Settings, Watch, millis, pick},
};

const READERS: usize = 12;
const MOST_LISTING_WRITES: usize = 8;
/// Too small for all entries.
const MEMORY_LIMIT: u64 = 500_000;

struct Worker {
    watch: &'static Watch,
    is_sloppy: bool,
    /// Odd from just after the cache is disabled until just before it is enabled.
    switches: AtomicU64,
}

#[tokio::main(worker_threads = 2)]
pub async fn run(settings: Settings) {
    let watch = Watch::start(&settings);
    let builder = cache_redis::Builder::new(&settings.url, "soak").max_lag(MAX_LAG);
    builder.install().await.unwrap();
    Instance::current().set_memory_limit(MEMORY_LIMIT);
    let worker: &Worker = Box::leak(Box::new(Worker {
        watch,
        is_sloppy: settings.is_sloppy,
        switches: 0.into(),
    }));
    DB.get_or_init(|| Db(settings.dir));

    let mut rng = Rng::with_seed(settings.seed);
    for _ in 0..READERS {
        tokio::spawn(worker.keep_reading(rng.fork()));
    }
    for _ in 0..2 {
        tokio::spawn(worker.keep_writing(rng.fork()));
    }
    for _ in 0..5 {
        tokio::spawn(worker.keep_writing_slowly(rng.fork()));
    }
    if settings.shares_a_target {
        tokio::spawn(keep_writing_listing(rng.fork()));
    }
    if settings.is_sloppy {
        tokio::spawn(worker.break_the_bounds());
        tokio::spawn(worker.keep_reading_every_row());
    }
    tokio::spawn(worker.keep_changing_rate());
    tokio::spawn(worker.keep_crowding(rng.fork()));
    tokio::spawn(keep_greeting(rng.fork()));
    tokio::spawn(worker.keep_switching(rng.fork()));
    future::pending().await
}

async fn keep_greeting(mut rng: Rng) {
    loop {
        greeting(rng.u64(..)).await;
        sleep(millis(50)).await;
    }
}

/// Over a distant link, one of these invalidations is always under way.
async fn keep_writing_listing(mut rng: Rng) {
    #[invalidates(keys = [visitor(id)], tags = ["listing"])]
    async fn write(id: u64, has_failed: bool) -> Result<(), ()> {
        if has_failed { Err(()) } else { Ok(()) }
    }

    let mut writes = JoinSet::new();
    loop {
        if writes.len() == MOST_LISTING_WRITES {
            writes.join_next().await;
        }
        writes.spawn(write(rng.u64(..), rng.u8(..10) == 0));
        sleep(millis(1)).await;
    }
}

impl Worker {
    /// Makes a call that never returns, runs bodies past their limit, and leaks memory.
    async fn break_the_bounds(&self) {
        sleep(millis(4000)).await;
        let _call = self.watch.begin_call(Function::Price);
        join_all((0..=MAX_LOADS).map(|_| PRICE_LOADS.count(sleep(millis(10))))).await;
        let _leak = hint::black_box(vec![1_u8; (Gauge::ProcessMib.bound() as usize + 8) << 20]);
        future::pending().await
    }

    /// So that a short run notices a cold row's lost invalidation, however few other reads it makes.
    async fn keep_reading_every_row(&self) {
        loop {
            let read = |id| self.read(Function::Remote, id, Mode::Ordinary);
            join_all((0..IDS).map(read)).await;
            sleep(millis(1000)).await;
        }
    }

    /// Many cold pages at once, whose inner calls have to keep to `max_loads`.
    async fn keep_crowding(&self, mut rng: Rng) {
        loop {
            sleep(millis(rng.u64(2000..6000))).await;
            let first = rng.u32(..IDS - 30);
            let read = |id| self.read(Function::Page, id, Mode::Ordinary);
            join_all((first..first + 30).map(read)).await;
        }
    }

    /// All workers together change it about 25 times a second.
    async fn keep_changing_rate(&'static self) {
        loop {
            let writes = vec![self.commit(RATE, false)];
            for write in self.send(writes, rate_cache().invalidate(&())).await {
                self.ended(write);
            }
            sleep(millis(110)).await;
        }
    }

    async fn keep_reading(&self, mut rng: Rng) {
        use Function::*;
        const ALL: [Function; 12] = [
            Price, Stock, Remote, Soft, Batch, Label, Blocking, Search, Page, Front, Rate, Quote,
        ];
        loop {
            let function = rng.choice(ALL).unwrap();
            let id = pick(&mut rng);
            match rng.u8(..100) {
                0..10 => self.read(function, id, Mode::Consistent).await,
                10..15 => {
                    _ = timeout(
                        millis(rng.u64(..3)),
                        self.read(function, id, Mode::Ordinary),
                    )
                    .await
                }
                _ => self.read(function, id, Mode::Ordinary).await,
            }
            sleep(millis(rng.u64(..10))).await;
        }
    }

    async fn read(&self, function: Function, id: u32, mut mode: Mode) {
        let call = async {
            match function {
                Function::Price => price(id).await,
                Function::Stock => stock(id).await,
                Function::Remote => remote(id).await,
                Function::Soft => soft(id).await,
                Function::Batch => Ok(batch(&[next(id), id]).await?.remove(&id).unwrap()),
                Function::Label => Ok(label(id)),
                Function::Blocking => Ok(block_in_place(|| blocking(id))),
                Function::Search => search(id).await,
                Function::Page => page(id).await,
                Function::Front => front(id).await,
                Function::Rate => Ok(rate().await),
                Function::Quote => quote(id).await,
                Function::Sql(_) | Function::Write => unreachable!("there is no PostgreSQL"),
            }
        };
        let _call = self.watch.begin_call(function);
        let switches = self.switches.load(SeqCst);
        let began = now();
        let result = match mode {
            Mode::Ordinary => call.await,
            Mode::Consistent => consistent(call).await,
            Mode::Uncached => refresh(call).await,
        };
        if switches % 2 == 1 && switches == self.switches.load(SeqCst) {
            mode = Mode::Uncached;
        }
        match result {
            Ok(Value { rows: got, loaded }) => {
                let asked = function.rows(id);
                self.watch.record.add(Event::Read(Read {
                    function,
                    mode,
                    began,
                    loaded,
                    asked,
                    got,
                }));
            }
            Err(error) => {
                let text = error.to_string();
                assert!(
                    text.contains("the query failed") || text.contains("timeout"),
                    "a read failed: {text}"
                );
            }
        }
    }

    async fn keep_writing(&'static self, mut rng: Rng) {
        loop {
            let id = pick(&mut rng);
            let other = pick(&mut rng);
            let pause = millis(rng.u64(..10));
            let commit = |row| self.commit(row, false);
            let writes = match rng.u16(..1000) {
                0..100 if self.is_sloppy => vec![commit(id + IDS * rng.u32(..2))],
                0..150 => {
                    self.send(vec![commit(id)], price_cache().invalidate(&id))
                        .await
                }
                150..250 => {
                    self.send(
                        vec![commit(id), commit(other)],
                        price_cache().invalidate_many([id, other]),
                    )
                    .await
                }
                250..300 => {
                    self.send(vec![commit(id)], invalidate_tags([format!("price:{id}")]))
                        .await
                }
                300..302 => {
                    self.send(vec![commit(id)], price_cache().invalidate_all())
                        .await
                }
                302..450 => {
                    let tags = [format!("stock:{id}"), format!("listed:{id}")];
                    self.send(vec![commit(IDS + id)], invalidate_tags(tags))
                        .await
                }
                450..550 => vec![self.set_price(id, pause).await],
                550..700 => vec![self.set_stock(id, pause).await],
                700..850 => vec![self.write_price_through(id, pause).await],
                850..930 => {
                    let write = commit(id);
                    if refresh(price(id)).await.is_err() {
                        _ = price_cache().invalidate(&id).await;
                    }
                    vec![write]
                }
                930..980 => {
                    self.read(
                        rng.choice([Function::Stock, Function::Batch]).unwrap(),
                        id,
                        Mode::Uncached,
                    )
                    .await;
                    continue;
                }
                _ => {
                    tokio::spawn(self.commit_late(id, millis(rng.u64(..500)), rng.bool()));
                    continue;
                }
            };
            for write in writes {
                self.ended(write);
            }
            sleep(millis(rng.u64(..300))).await;
        }
    }

    /// These are under way whenever the process is killed.
    async fn keep_writing_slowly(&'static self, mut rng: Rng) {
        loop {
            let id = rng.u32(HOT_IDS..IDS);
            let pause = millis(rng.u64(500..4000));
            let write = match rng.u8(..5) {
                _ if self.is_sloppy => self.update(IDS + id, pause).await,
                0..2 => self.set_price(id, pause).await,
                2..4 => self.set_stock(id, pause).await,
                _ => self.write_price_through(id, pause).await,
            };
            self.ended(write);
        }
    }

    async fn keep_switching(&self, mut rng: Rng) {
        loop {
            sleep(millis(rng.u64(2000..20_000))).await;
            Instance::current().set_enabled(false);
            self.switches.fetch_add(1, SeqCst);
            sleep(millis(rng.u64(100..1000))).await;
            self.switches.fetch_add(1, SeqCst);
            Instance::current().set_enabled(true);
        }
    }

    #[invalidates(keys = [price(id)])]
    async fn set_price(&self, id: u32, pause: Duration) -> Version {
        self.update(id, pause).await
    }

    #[invalidates(keys = [stock(id), remote(id), soft(id), batch(id), label(id), blocking(id)], tags = ["listed:{id}"])]
    async fn set_stock(&self, id: u32, pause: Duration) -> Version {
        self.update(IDS + id, pause).await
    }

    async fn write_price_through(&self, id: u32, pause: Duration) -> Version {
        let write = async { Ok(Value::of([self.update(id, pause).await])) };
        price_cache().write_through(&id, write).await.unwrap().rows[0]
    }

    /// The write is cancelled or fails, and the database commits it afterwards all the same.
    async fn commit_late(&'static self, id: u32, delay: Duration, is_cancelled: bool) {
        #[invalidates(keys = [price(id)])]
        async fn give_up(id: u32, is_cancelled: bool, in_body: &Notify) -> io::Result<()> {
            if is_cancelled {
                in_body.notify_one();
                future::pending().await
            }
            Err(io::Error::other("the connection was lost"))
        }

        let began = now();
        let in_body = Notify::new();
        tokio::select! {
            _ = give_up(id, is_cancelled, &in_body) => {}
            () = in_body.notified() => {}
        }
        let gave_up = now();
        sleep(delay).await;
        let write = self.commit(id, false);
        let repeat = if now() - began < millis(1000) {
            1000
        } else {
            5000
        };
        sleep((gave_up + millis(repeat + 500)).saturating_sub(now())).await;
        self.ended(write);
    }

    async fn update(&self, row: u32, pause: Duration) -> Version {
        let write = self.commit(row, true);
        sleep(pause).await;
        write
    }

    fn commit(&self, row: u32, has_intent: bool) -> Version {
        let write = db().commit(row);
        self.watch.record.add(Event::Committed {
            write,
            at: now(),
            has_intent,
        });
        write
    }

    /// An invalidation holds here from its first poll. Some are dropped right after that.
    async fn send(&self, writes: Vec<Version>, invalidation: impl Future) -> Vec<Version> {
        let mut invalidation = std::pin::pin!(invalidation);
        let is_done = invalidation.as_mut().now_or_never().is_some();
        for &write in &writes {
            self.watch
                .record
                .add(Event::Invalidated { write, at: now() });
        }
        if !is_done && !writes[0].number.is_multiple_of(10) {
            invalidation.await;
        }
        writes
    }

    /// An instance is not `Connected` while one of its invalidations waits to be retried.
    fn ended(&'static self, write: Version) {
        self.watch
            .record
            .add(Event::Invalidated { write, at: now() });
        tokio::spawn(async move {
            while Instance::current().health() != Health::Connected {
                sleep(millis(20)).await;
            }
            self.watch
                .record
                .add(Event::Acknowledged { write, at: now() });
        });
    }
}
