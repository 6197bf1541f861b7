//! Many changed rows: as a steady stream, and in one transaction.

use std::{
    ops::Range,
    process::{self, Command},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use sqlx::{AssertSqlSafe, raw_sql};
use tokio::time::sleep;

use crate::{
    SHRINK, block_on,
    fleet::{Fleet, IDS, Table, database, percentile},
};

const CACHED: i32 = 1000 / SHRINK;
/// Cached rows that the stream of writes leaves alone.
const UNTOUCHED: Range<i32> = 0..CACHED;
/// Cached rows that it begins with.
const TOUCHED: Range<i32> = CACHED..2 * CACHED;
const SECONDS: i32 = 3;

/// It writes inside the server, since a client would take most of the machine to reach these rates.
fn procedure() -> String {
    format!(
        "CREATE PROCEDURE churn(size int, rate float8) LANGUAGE plpgsql AS $$
         DECLARE
           began timestamptz := clock_timestamp();
           elapsed float8 := 0;
           written int := 0;
           first int;
         BEGIN
           WHILE elapsed < {SECONDS} LOOP
             first := {CACHED} + written % ({IDS} - {CACHED} - size);
             UPDATE items SET number = number + 1 WHERE id >= first AND id < first + size;
             COMMIT;
             written := written + size;
             elapsed := date_part('epoch', clock_timestamp() - began);
             IF written / rate > elapsed + 0.002 THEN
               PERFORM pg_sleep(written / rate - elapsed);
             END IF;
           END LOOP;
         END $$"
    )
}

/// The lag is that of another table's row, which is changed meanwhile and read on the follower.
pub fn rates(title: &str) {
    println!(
        "{title:<44}{:>10}{:>16}{:>16}{:>16}{:>22}{:>8}",
        "written",
        "median lag, ms",
        "worst lag, ms",
        "last lag, ms",
        "untouched that stayed",
        "stale"
    );
    for size in [1, 100] {
        for rate in [Some(20_000 / SHRINK), None] {
            block_on(stream(size, rate));
        }
    }
}

async fn stream(size: i32, rate: Option<i32>) {
    let postgres = database("plan_cache_mode = force_generic_plan");
    postgres.run(&procedure());
    let fleet = Fleet::on(postgres).await;
    let reader = &fleet.follower;
    reader
        .read_all(Table::Items, UNTOUCHED.start..TOUCHED.end)
        .await;

    let call = format!("CALL churn({size}, {})", rate.unwrap_or(i32::MAX));
    let outside = fleet.outside.clone();
    let writer = tokio::spawn(async move { raw_sql(AssertSqlSafe(call)).execute(&outside).await });
    let mut lags = Vec::new();
    while !writer.is_finished() {
        lags.push(fleet.probe(reader).await);
        sleep(Duration::from_millis(20)).await;
    }
    writer.await.unwrap().unwrap();
    let last = fleet.probe(reader).await.as_secs_f64() * 1000.0;

    let reloaded = reader.read_all(Table::Items, UNTOUCHED).await;
    let stayed = format!("{} of {CACHED}", CACHED as u64 - reloaded);
    let stale = reader.count_stale(Table::Items, TOUCHED).await;
    let written: i32 = fleet
        .postgres
        .query("SELECT sum(number) FROM items")
        .parse()
        .unwrap();
    let [median, worst] = [0.5, 1.0].map(|share| percentile(&mut lags, share));
    let name = match rate {
        Some(rate) => format!("{size} to a commit, paced at {rate}"),
        None => format!("{size} to a commit, unpaced"),
    };
    println!(
        "  {name:<42}{:>10}{median:>16.1}{worst:>16.1}{last:>16.1}{stayed:>22}{stale:>8}",
        written / SECONDS
    );
}

pub fn large_transaction(title: &str) {
    let rows = 1_000_000 / SHRINK;
    let fleet = block_on(Fleet::start());
    let reader = &fleet.follower;
    block_on(reader.read_all(Table::Items, 0..CACHED));
    block_on(reader.read_all(Table::Others, 0..CACHED));
    block_on(fleet.probe(reader));

    let ((writing, arriving), growth) = with_peak_growth(|| {
        let began = Instant::now();
        // The cached rows come last, so the feed has to get through all the others.
        fleet.postgres.run(&format!(
            "BEGIN;
             INSERT INTO items SELECT generate_series({IDS}, {IDS} + {rows} - {CACHED} - 1);
             UPDATE items SET number = 1 WHERE id < {CACHED};
             COMMIT"
        ));
        let committed = Instant::now();
        block_on(fleet.probe(reader));
        (committed - began, committed.elapsed())
    });
    let stayed = CACHED as u64 - block_on(reader.read_all(Table::Others, 0..CACHED));
    let stale = block_on(reader.count_stale(Table::Items, 0..CACHED));

    println!("{title}, of {rows} rows");
    println!("  {:<42}{writing:>10.2?}", "Writing it");
    println!(
        "  {:<42}{arriving:>10.2?}",
        "From then until the feed had passed it"
    );
    println!(
        "  {:<42}{growth:>10.1}",
        "Peak growth of the process, in MiB"
    );
    println!(
        "  {:<42}{stayed:>10} of {CACHED}",
        "Another table's values that stayed"
    );
    println!(
        "  {:<42}{stale:>10} of {CACHED}",
        "Its own table's values that are stale"
    );
}

/// Also returns the most that resident memory grew by meanwhile, in MiB.
fn with_peak_growth<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let before = resident_mib();
    let (stop, stopped) = mpsc::channel::<()>();
    let sampler = thread::spawn(move || {
        let mut peak = before;
        while stopped.recv_timeout(Duration::from_millis(50)) == Err(RecvTimeoutError::Timeout) {
            peak = peak.max(resident_mib());
        }
        peak.max(resident_mib())
    });
    let outcome = work();
    drop(stop);
    (outcome, sampler.join().unwrap() - before)
}

fn resident_mib() -> f64 {
    let pid = process::id().to_string();
    let ps = Command::new("ps").args(["-o", "rss=", "-p", &pid]).output();
    let kib = String::from_utf8(ps.expect("can't run ps").stdout).unwrap();
    kib.trim().parse::<f64>().unwrap() / 1024.0
}
