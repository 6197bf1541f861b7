//! Instances of version 0.1.0 share a Redis with this build during a deploy.

mod program;
mod recording;

use cache_core::{consistent, invalidate_tags, invalidates, refresh};
use program::{STEPS, entries_with, row, row_cache};
use recording::{Command, recorded, replay};
use testkit::Server;
use tokio::sync::mpsc;

use crate::app::{App, Db, patient};

/// As in the recording. Without `INFO`, an entry is not tied to the server that it was stored on.
fn server() -> Server {
    Server::with("user default on nopass ~* &* +@all -info")
}

async fn start(server: &Server) -> App {
    App::start(patient(&server.url()), &Db::default()).await
}

/// Checks that `write` does in Redis all that the recorded steps did, and nothing else that 0.1.0
/// would take for an invalidation of everything.
async fn does_all_of(steps: &[&str], write: impl Future) {
    const PLANTED: &[u8] = b"planted";
    let (server, commands) = (server(), steps.iter().flat_map(|step| recorded(step)));
    let (app, commands) = (start(&server).await, commands.collect::<Vec<_>>());
    let named = |name: &'static str| commands.iter().filter(move |c| c[0] == name.as_bytes());
    let deleted = named("DEL").flat_map(|command| &command[1..]);
    let mut redis = server.connect().unwrap();
    for key in deleted.clone() {
        let mut plant = redis::cmd("SET");
        plant.arg(key).arg(PLANTED).exec(&mut redis).unwrap();
    }

    app.instance.scope(write).await;

    for key in deleted {
        let left: Option<Vec<u8>> = redis::cmd("GET").arg(key).query(&mut redis).unwrap();
        assert_ne!(left.as_deref(), Some(PLANTED), "{steps:?}");
    }
    let log = stream(&server, "shop:{shop}:log");
    for theirs in named("XADD") {
        let is_same = |ours: &Command| ours[..3] == theirs[3..6];
        assert!(log[1..].iter().any(is_same), "{steps:?}: {log:?}");
    }
    for message in &log[1..] {
        let fields: Vec<_> = message.iter().map(|f| str::from_utf8(f).unwrap()).collect();
        let is_understood = matches!(
            fields[..],
            ["key" | "tag" | "function", _, "origin", origin] if origin.parse::<u64>().is_ok()
        );
        assert!(is_understood, "{steps:?}: {fields:?}");
    }
}

/// The fields of each record.
fn stream(server: &Server, key: &str) -> Vec<Command> {
    let records: Vec<(String, Command)> = server.query(&["XRANGE", key, "-", "+"]);
    records.into_iter().map(|(_, fields)| fields).collect()
}

#[tokio::test]
async fn its_invalidations_reach_their_entries_here_and_no_others() {
    let server = server();
    let app = start(&server).await;
    app.instance.scope(entries_with(0)).await;
    for (origin, (step, covered)) in (1..).zip(STEPS) {
        replay(&server, step);
        let reloaded = app.instance.scope(consistent(entries_with(origin))).await;
        assert_eq!(reloaded, covered, "{step}");
    }
}

#[tokio::test]
async fn its_invalidations_reach_what_was_built_here_from_their_entries() {
    #[cache_core::cached(ttl = 600, skip(origin))]
    async fn outer(origin: u64) -> u64 {
        row(origin, 1).await
    }

    let server = server();
    let app = start(&server).await;
    app.instance.scope(outer(0)).await;
    for (origin, step) in (1..).zip(["key", "function", "write through"]) {
        replay(&server, step);
        assert_eq!(app.instance.scope(consistent(outer(origin))).await, origin);
    }
}

#[tokio::test]
async fn invalidations_from_here_are_written_as_it_writes_them() {
    for (step, _) in STEPS {
        does_all_of(&[step], program::run(step, 1)).await;
    }
}

#[tokio::test]
async fn the_new_ways_to_invalidate_are_written_as_the_old_ones() {
    #[invalidates(keys = [row(1)], tags = ["row:2"], all = [row])]
    async fn write() {}

    let many = async { row_cache().invalidate_many([1, 2]).await.unwrap() };
    does_all_of(&["key"], many).await;
    does_all_of(&["tag"], invalidate_tags(["row:1", "row:2"])).await;
    does_all_of(&["write through"], refresh(row(1, 1))).await;
    does_all_of(&["key", "tag", "function"], write()).await;
}

#[tokio::test]
async fn its_entry_is_a_miss_here_and_is_replaced() {
    let server = server();
    replay(&server, "entry");
    assert_eq!(start(&server).await.instance.scope(row(2, 1)).await, 2);
    assert_eq!(start(&server).await.instance.scope(row(3, 1)).await, 2);
    // It reads only format 1, so it misses in turn.
    assert_ne!(server.query::<Vec<u8>>(&["GET", "shop:{row(1)}"])[0], 1);
}

#[tokio::test]
async fn its_journal_is_delivered_here_and_written_alike() {
    let (server, (sink, mut delivered)) = (server(), mpsc::unbounded_channel());
    let (app, update) = (start(&server).await, (program::query(), program::update()));
    replay(&server, "journal");
    let theirs = stream(&server, "shop:{shop}:journal:notes");
    let journal = app.instance.scope(async { program::journal(sink) }).await;
    journal.flush().await.unwrap();
    assert_eq!(delivered.try_recv().unwrap(), update);

    journal.write(update.0, update.1).await.unwrap();
    let ours = stream(&server, "shop:{shop}:journal:notes");
    assert_eq!(ours.last(), theirs.last());
}
