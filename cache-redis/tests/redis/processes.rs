//! Processes that are killed or end early. Each is this test's binary, run again with a role.

use std::{
    env, fs,
    io::{BufRead, BufReader, stdin},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use cache_core::{cached, invalidates};
use futures_util::FutureExt;
use tempfile::NamedTempFile;
use testkit::{Proxy, Server, eventually};
use tokio::time::sleep;

use crate::app::{App, Db, EXPIRE_IN, patient};

const COMMITTED: &str = "the write has committed";

#[cached(ttl = 600, skip(file))]
async fn price(file: &Path) -> String {
    fs::read_to_string(file).unwrap()
}

#[cached(ttl = 600, skip(file))]
async fn page(file: &Path) -> String {
    format!("{} cents", price(file).await)
}

#[invalidates(keys = [price()])]
async fn set_price_and_hang(file: &Path) {
    fs::write(file, "2").unwrap();
    println!("{COMMITTED}");
    // Input ends only if the test itself was killed.
    let hang = tokio::task::spawn_blocking(|| stdin().lines().count());
    hang.await.unwrap();
}

#[cached(ttl = 600, stale = 600, skip(origin), name = "report")]
async fn report(origin: u32) -> u32 {
    // Long enough that a process which did not wait would be gone.
    sleep(Duration::from_millis(50)).await;
    origin
}

/// Runs `test` in another process, which finds its orders in [`orders`].
fn start(test: &str, server: &Server, argument: &str) -> Child {
    Command::new(env::current_exe().unwrap())
        .args(["--exact", &format!("processes::{test}"), "--nocapture"])
        .envs([("CHILD_URL", &*server.url()), ("CHILD_ARGUMENT", argument)])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap()
}

/// In a process from [`start`], installs Redis and returns the argument.
async fn orders() -> Option<String> {
    let url = env::var("CHILD_URL").ok()?;
    patient(&url).install().await.unwrap();
    env::var("CHILD_ARGUMENT").ok()
}

/// A price of 1, whose page is in Redis.
struct Shop {
    server: Server,
    file: NamedTempFile,
}

impl Shop {
    async fn open() -> (Self, App) {
        let (server, file) = (Server::start(), NamedTempFile::new().unwrap());
        fs::write(&file, "1").unwrap();
        let shop = Self { server, file };
        let app = App::start(patient(&shop.server.url()), &Db::default()).await;
        assert_eq!(shop.page(&app).await, "1 cents");
        (shop, app)
    }

    async fn page(&self, app: &App) -> String {
        app.instance.scope(page(self.file.path())).await
    }

    /// Returns when the price is 2, and its writer has been killed before it could invalidate.
    fn kill_writer(&self) {
        let file = self.file.path().to_str().unwrap();
        let mut writer = start(
            "a_survivor_invalidates_for_a_killed_writer",
            &self.server,
            file,
        );
        let mut lines = BufReader::new(writer.stdout.take().unwrap()).lines();
        let has_committed = lines.any(|line| line.unwrap().ends_with(COMMITTED));
        writer.kill().unwrap();
        writer.wait().unwrap();
        assert!(has_committed);
    }
}

#[tokio::test]
async fn a_survivor_invalidates_for_a_killed_writer() {
    if let Some(file) = orders().await {
        return set_price_and_hang(&PathBuf::from(file)).await;
    }
    let (shop, survivor) = Shop::open().await;
    shop.kill_writer();
    eventually("the page is new", async || {
        shop.page(&survivor).await == "2 cents"
    })
    .await;
    eventually("the intent is gone", async || {
        let intents = "shop:{shop}:intents:targets";
        !shop.server.query::<bool>(&["EXISTS", intents])
    })
    .await;
}

#[tokio::test]
async fn an_instance_that_starts_5_s_after_a_writer_was_killed_never_reads_the_old_value() {
    let (shop, first) = Shop::open().await;
    drop(first);
    shop.kill_writer();
    thread::sleep(Duration::from_secs(5));
    let log: usize = shop.server.query(&["XLEN", "shop:{shop}:log"]);
    assert_eq!(log, 1, "an instance survived");

    // Its search for intents is slower than its first read would be.
    let proxy = Proxy::to(shop.server.port());
    proxy.hold_replies("intents");
    let start_and_read = async {
        let late = App::install(patient(&proxy.url()), &Db::default()).await;
        shop.page(&late.unwrap()).await
    };
    let heal = sleep(Duration::from_millis(300)).map(|()| proxy.heal());
    assert_eq!(tokio::join!(start_and_read, heal).0, "2 cents");
}

#[tokio::test]
async fn short_lived_processes_complete_their_refreshes() {
    if let Some(origin) = orders().await {
        println!("report: {}", report(origin.parse().unwrap()).await);
        return cache_core::flush().await;
    }
    let server = Server::start();
    for run in 1..=6_u32 {
        let test = "short_lived_processes_complete_their_refreshes";
        let output = start(test, &server, &run.to_string()).wait_with_output();
        let printed = String::from_utf8(output.unwrap().stdout).unwrap();
        // Each run but the first is given the value that the one before has refreshed.
        let expected = format!("report: {}\n", (run - 1).max(1));
        assert!(printed.contains(&expected), "run {run}: {printed}");
        // Half of the stale window is left.
        server.run(&["EVAL", EXPIRE_IN, "1", "shop:{report(null)}", "300000"]);
    }
}
