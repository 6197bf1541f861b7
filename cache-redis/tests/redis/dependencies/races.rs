//! Each kind of write races the load of a page, 200 times.

use std::sync::Arc;

use fastrand::Rng;
use futures_util::future::join_all;
use testkit::{Cluster, Server};
use tokio::task::{JoinHandle, yield_now};

use super::chain::{
    Level, Request, Write, catch_up, page, page_cache, panels, price, read_page, widget,
};
use crate::app::{App, Db, patient, unused_id};

/// Races run in waves, since one `invalidate_all` would hide the loss of an earlier one.
const WAVES: usize = 10;
const RACES_IN_WAVE: usize = 20;

#[derive(Clone)]
struct Service {
    url: String,
    db: Db,
    /// Loads the page.
    reader: App,
    writer: App,
    /// Asks for the page as soon as the reader has it.
    third: App,
}

/// How far the read has come when the write begins.
#[derive(Clone, Copy, Debug)]
enum Start {
    /// It waits in a body until the write has returned.
    Waiting,
    /// It goes on from a body at about the same time.
    Leaving,
    /// The reader and the third instance both have the page.
    Cached,
}

struct Race {
    id: u64,
    start: Start,
    request: Arc<Request>,
    read: Option<JoinHandle<()>>,
}

impl Service {
    /// Returns when the write may begin.
    async fn begin_read(&self, random: &mut Rng) -> Race {
        let levels = [Level::Page, Level::Panels, Level::Widget, Level::Price];
        let (id, depth) = (unused_id(), random.usize(..levels.len()));
        let start = match random.u8(..5) {
            0 => Start::Cached,
            1 => Start::Waiting,
            _ => Start::Leaving,
        };
        // The call beneath that body loads, or hits L1, or hits L2.
        if let Some(app) = [None, Some(&self.reader), Some(&self.third)][random.usize(..3)] {
            let request = Request::new(&self.db);
            let warm = async {
                match levels[depth] {
                    Level::Page => _ = panels(&request, &[id]).await,
                    Level::Panels => _ = widget(&request, id).await,
                    Level::Widget => _ = price(&request, id).await,
                    Level::Price => {}
                }
            };
            app.instance.scope(warm).await;
        }

        let mut request = Request::new(&self.db);
        request.pauses_at = Some(levels[depth]);
        let (request, this) = (Arc::new(request), self.clone());
        let read = tokio::spawn({
            let request = request.clone();
            async move {
                this.reader.instance.scope(page(&request, id)).await;
                read_page(&this.third, &this.db, id).await;
            }
        });
        request.paused.notified().await;
        let mut race = Race {
            id,
            start,
            request,
            read: Some(read),
        };
        if let Start::Cached = start {
            race.end_read().await;
            let taken = async { page_cache().peek(&id) };
            assert_eq!(self.third.instance.scope(taken).await, Some(0));
        }
        race
    }

    /// `turns` is the head start of the reads, or if negative that of the write.
    async fn race(&self, write: Write, races: &[Race], turns: i32) {
        let reads = async {
            pass(-turns).await;
            for race in races {
                if let Start::Leaving = race.start {
                    race.request.resume.notify_one();
                }
            }
        };
        let writes = async {
            pass(turns).await;
            let ids: Vec<_> = races.iter().map(|race| race.id).collect();
            self.writer.instance.scope(write.run(&self.db, &ids)).await;
        };
        tokio::join!(reads, writes);
    }

    async fn wave(&self, write: Write, random: &mut Rng) {
        let forks = (0..RACES_IN_WAVE).map(|_| random.fork());
        let begin = async |mut random| self.begin_read(&mut random).await;
        let mut races = join_all(forks.map(begin)).await;
        let group = if write.is_shared() { races.len() } else { 1 };
        let mut turns = || random.i32(-12..=12).pow(3) / 8;
        let groups = races.chunks(group);
        join_all(groups.map(|races| self.race(write, races, turns()))).await;
        join_all(races.iter_mut().map(Race::end_read)).await;

        // It has not followed the log through the writes, so it must go by the versions.
        let late = App::install(patient(&self.url), &self.db).await.unwrap();
        catch_up(&self.reader).await;
        catch_up(&self.third).await;
        let apps = [
            ("reader", &self.reader),
            ("writer", &self.writer),
            ("third", &self.third),
            ("late", &late),
        ];
        let check = async |race: &Race, first| {
            let (id, schedule) = (race.id, (write, race.start, race.request.pauses_at));
            // Whoever reads first repairs Redis for the others, so each has its turn at that.
            for (name, app) in apps.iter().cycle().skip(first).take(apps.len()) {
                let value = read_page(app, &self.db, id).await;
                assert_eq!(value, 1, "lost on the {name} instance: {schedule:?}");
            }
        };
        let checks = races.iter().zip(0..);
        join_all(checks.map(|(race, first)| check(race, first))).await;
        let pages = late.instance.scope(async { page_cache().stats() }).await;
        assert!(pages.l2_hits > 0, "no page came from Redis");
    }
}

impl Race {
    async fn end_read(&mut self) {
        self.request.resume.notify_one();
        if let Some(read) = self.read.take() {
            read.await.unwrap();
        }
    }
}

async fn pass(turns: i32) {
    for _ in 0..turns {
        yield_now().await;
    }
}

/// `is_own` says for each wave whether the reader is also the writer.
async fn no_race_is_lost(url: String, is_own: impl Fn(usize) -> bool) {
    let (db, mut random) = (Db::default(), Rng::with_seed(1));
    let (reader, other) = App::pair(patient(&url), &db).await;
    let mut service = Service {
        third: App::start(patient(&url), &db).await,
        writer: other.clone(),
        reader,
        url,
        db,
    };
    for write in Write::ALL {
        for wave in 0..WAVES {
            let writer = if is_own(wave) {
                &service.reader
            } else {
                &other
            };
            service.writer = writer.clone();
            service.wave(write, &mut random).await;
        }
    }
}

#[tokio::test]
async fn a_write_on_the_same_instance_wins_three_calls_deep() {
    let server = Server::start();
    no_race_is_lost(server.url(), |_| true).await;
}

#[tokio::test]
async fn a_write_on_another_instance_wins_three_calls_deep() {
    let server = Server::start();
    no_race_is_lost(server.url(), |_| false).await;
}

#[tokio::test]
async fn a_write_wins_three_calls_deep_in_a_cluster() {
    let cluster = Cluster::start();
    no_race_is_lost(cluster.url(), |wave| wave % 2 == 0).await;
}
