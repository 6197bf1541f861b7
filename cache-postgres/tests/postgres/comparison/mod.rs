//! Random writes and many shapes of query, with each cached answer compared to the database's.
//!
//! `COMPARE_SEEDS` and `COMPARE_STEPS` make it longer, and `COMPARE_FIRST_SEED` repeats a failure.

mod relay;
mod shapes;
mod writes;

use std::env;

use fastrand::Rng;
use testkit::Server;

use crate::support::{App, Database, patient, query};

const CHECKS_PER_STEP: usize = 16;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect(name))
}

#[derive(Debug, Default)]
struct Tally {
    checks: usize,
    hits: usize,
    /// Checks at which the database's answer differed from the time before.
    changes: usize,
}

/// Ends at the first stale answer.
async fn compare(seed: u64, steps: u64, apps: &[App; 2]) -> Result<Tally, String> {
    let mut rng = Rng::with_seed(seed);
    let queries = shapes::queries();
    let mut known = vec![None; queries.len()];
    let mut tally = Tally::default();
    for step in 0..steps {
        // The last step's write may have come from elsewhere, and this one may wait for nothing.
        for app in apps {
            app.settle().await;
        }
        let writer = writes::write(&mut rng, apps).await;
        // The instance that wrote reads first, and needs no `consistent`.
        let first = writer.unwrap_or_default();
        let mut checks = Vec::new();
        for _ in 0..CHECKS_PER_STEP {
            checks.push(rng.usize(..queries.len()));
        }
        let mut answers = Vec::new();
        for instance in [first, 1 - first] {
            let app = &apps[instance];
            let read = async {
                for &index in &checks {
                    answers.push((instance, index, app.read(&queries[index]).await));
                }
            };
            if writer == Some(instance) {
                read.await;
            } else {
                app.consistent(read).await;
            }
        }
        for &index in &checks {
            let truth = queries[index].fetch(&apps[0].outside).await.unwrap();
            for (instance, _, answer) in answers.iter().filter(|answer| answer.1 == index) {
                if answer.rows != truth {
                    return Err(format!(
                        "seed {seed}, step {step}, instance {instance}: {:?} gave {}, not {truth}",
                        queries[index], answer.rows
                    ));
                }
            }
            tally.changes += usize::from(known[index].as_ref().is_some_and(|old| *old != truth));
            known[index] = Some(truth);
        }
        tally.checks += answers.len();
        // The second instance gets hits from the first one's loads, which proves little.
        let first_answers = &answers[..CHECKS_PER_STEP];
        tally.hits += first_answers
            .iter()
            .filter(|answer| answer.2.is_hit)
            .count();
    }
    Ok(tally)
}

#[tokio::test]
async fn no_cached_answer_differs_from_the_database() {
    let first = setting("COMPARE_FIRST_SEED", 0);
    let steps = setting("COMPARE_STEPS", 60);
    for seed in first..first + setting("COMPARE_SEEDS", 3) {
        let database = Database::start(&shapes::schema(seed)).await;
        let redis = Server::start();
        let apps = App::pair(&database, &redis).await.into();
        let tally = compare(seed, steps, &apps).await.unwrap();
        println!("seed {seed}: {tally:?}");
        assert!(tally.hits > tally.checks / 20, "seed {seed}: {tally:?}");
        assert!(tally.changes > tally.checks / 20, "seed {seed}: {tally:?}");
    }
}

#[tokio::test]
async fn the_comparison_catches_a_feed_that_loses_one_kind_of_change() {
    for kind in [b'I', b'U', b'D'] {
        let database = Database::start(&shapes::schema(0)).await;
        let redis = Server::start();
        let relay = relay::Relay::losing(kind, database.server.port()).await;
        let start = async || {
            let instance = App::instance(patient(&redis.url())).await;
            App::fed_through(instance, &database, relay.port).await
        };
        let apps = [start().await, start().await];
        let result = compare(0, 300, &apps).await;
        assert!(result.is_err(), "{}: {result:?}", char::from(kind));
    }
}

/// A query locks each table that it reads, however it comes to read it.
#[tokio::test]
async fn each_shape_depends_on_the_tables_that_it_locks() {
    let locked = query(
        "SELECT DISTINCT coalesce(pg_partition_root(oid), oid)::regclass::text
        FROM pg_locks JOIN pg_class ON oid = relation
        WHERE pid = pg_backend_pid() AND relkind IN ('r', 'p')
            AND relnamespace = 'public'::regnamespace",
    );
    let database = Database::start(&shapes::schema(0)).await;
    let app = App::local(&database).await;
    for shape in shapes::shapes(1) {
        let mut tx = database.outside.begin().await.unwrap();
        shape.fetch(&mut *tx).await.unwrap();
        let tables = locked.fetch(&mut *tx).await.unwrap();
        tx.rollback().await.unwrap();

        app.warm(&shape).await;
        let mut reported = Vec::new();
        for dependency in app.statement(&shape).dependencies {
            let (_, rest) = dependency.split_once("public.").unwrap();
            reported.push(rest.split(' ').next().unwrap().to_owned());
        }
        reported.sort();
        reported.dedup();
        assert_eq!(reported.join(";"), tables, "{shape:?}");
    }
}
