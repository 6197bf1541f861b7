//! The limits of hosted services, each put in front of a local server.

use std::{
    collections::HashSet,
    env, future, io,
    net::TcpStream,
    process::{Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use cache_core::{
    Health,
    l2::{Address, Intent, Snapshot, Target},
};
use cache_redis::Builder;
use testkit::{Gateway, Port, Proxy, Ruling, Server, conformance, eventually, wait_until};

use crate::{
    app::{AMPLE, App, By, Db, Tiers, hasty, new_runtime, patient, unused_id, works},
    install::assert_refused,
};

async fn keeps_the_contract(url: &str) {
    let connect = async |namespace: &str| {
        Builder::new(url, namespace)
            .time_budget(AMPLE)
            .connect()
            .await
            .unwrap()
    };
    conformance::check(connect).await;
    works(patient(url)).await;
}

/// As on Redis Enterprise: the last pair of braces chooses the slot, and a script stays in one.
#[tokio::test]
async fn a_server_that_hashes_by_the_last_braces_works() {
    let server = Server::start();
    let gateway = Gateway::to(server.port(), |words| {
        if !words[0].starts_with("EVAL") {
            return Ruling::Pass;
        }
        let tag = |key: &String| Some(key.rsplit_once('}')?.0.rsplit_once('{')?.1.to_owned());
        let tags: HashSet<_> = words[3..][..words[2].parse().unwrap()]
            .iter()
            .map(tag)
            .collect();
        match tags.len() {
            ..=1 => Ruling::Pass,
            _ => Ruling::Refuse("CROSSSLOT Keys in request don't hash to the same slot"),
        }
    });
    keeps_the_contract(&gateway.url()).await;
    // A journal keeps its name, since it holds data and never shares a command with another key.
    let keys: Vec<String> = server.query(&["KEYS", "*"]);
    for key in keys.iter().filter(|key| !key.contains(":journal:")) {
        assert_eq!(key.matches(['{', '}']).count(), 2, "{key}");
    }
}

#[tokio::test]
async fn elsewhere_a_tag_with_braces_keeps_its_name() {
    let server = Server::start();
    let store = patient(&server.url()).connect().await.unwrap();
    store
        .stamp(&[Target::Tag("{a}".into())], AMPLE, AMPLE)
        .await
        .unwrap();
    assert!(server.query::<bool>(&["EXISTS", "shop:{shop}:tag:{a}"]));
}

/// As on ElastiCache Serverless.
#[tokio::test]
async fn no_request_has_over_3999_arguments() {
    let server = Server::start();
    let gateway = Gateway::to(server.port(), |words| match words.len() {
        ..=3999 => Ruling::Pass,
        _ => Ruling::Refuse("ERR too many arguments"),
    });
    let store = patient(&gateway.url()).connect().await.unwrap();
    let address = |id: u64, tags| Address {
        id: format!("f({id})"),
        function: "f".into(),
        tags: (0..tags).map(|tag| format!("{id}:{tag}")).collect(),
    };
    let addresses = (1..=5000)
        .map(|id| address(id, 1))
        .chain([address(0, 5000)]);
    let (addresses, seen): (Vec<_>, _) = (addresses.map(Arc::new).collect(), Snapshot::default());
    let claims: Vec<_> = addresses
        .iter()
        .map(|at| conformance::claim(at, &seen, 1))
        .collect();
    assert!(store.claim(&claims, AMPLE).await.iter().all(Result::is_ok));
    let found = store.read(&addresses, false, AMPLE).await;
    assert!(
        found
            .into_iter()
            .all(|found| found.unwrap().stamp.is_some())
    );

    let ids: Vec<_> = addresses.iter().map(|at| at.id.clone()).collect();
    assert!(store.delete(&ids, AMPLE).await.iter().all(Result::is_ok));
    let targets: Vec<_> = ids.into_iter().map(Target::Key).take(1000).collect();
    store.stamp(&targets, AMPLE, AMPLE).await.unwrap();
    store.publish(1, &targets, AMPLE).await.unwrap();
    let intents: Vec<_> = (0..5000)
        .map(|id| Intent {
            id,
            targets: vec![Target::Namespace],
            repeat_in: None,
        })
        .collect();
    store.hold_intents(&intents, AMPLE).await.unwrap();
    store
        .clear_intents(&Vec::from_iter(0..5000), AMPLE)
        .await
        .unwrap();
}

#[tokio::test]
async fn an_invalidation_that_is_always_refused_blocks_no_other() {
    let (server, db) = (Server::start(), Db::default());
    let gateway = Gateway::to(server.port(), |words| {
        match words.iter().any(|word| word == "row:7") {
            true => Ruling::Refuse("ERR not this one"),
            false => Ruling::Pass,
        }
    });
    let proxy = Proxy::to(gateway.port());
    let writer = App::start(patient(&proxy.url()), &db).await;
    let reader = App::start(patient(&server.url()), &db).await;
    proxy.cut();
    for id in 0..50 {
        reader.get(Tiers::Both, id).await;
        db.update(id);
        writer
            .invalidate(Tiers::Both, By::Tag, id)
            .await
            .unwrap_err();
    }
    proxy.heal();
    for id in (0..50).filter(|&id| id != 7) {
        reader.comes_to_see(Tiers::Both, id, 1).await;
    }
    assert!(!writer.is_healthy());
}

#[tokio::test]
async fn intents_are_kept_on_a_full_server() {
    let server = Server::with("maxmemory 1\nmaxmemory-policy noeviction");
    let store = patient(&server.url()).connect().await.unwrap();
    let intents = [Intent {
        id: 1,
        targets: vec![Target::Namespace],
        repeat_in: None,
    }];
    store.hold_intents(&intents, AMPLE).await.unwrap();
    eventually("it is overdue", async || {
        store.take_intents(AMPLE).await.unwrap() == intents
    })
    .await;
}

#[tokio::test]
async fn credentials_are_fetched_for_each_connection() {
    let (server, db) = (
        Server::with("user cache on >secret0 ~* +@all"),
        Db::default(),
    );
    let version = Arc::new(AtomicU32::new(0));
    let current = Arc::clone(&version);
    let provider = move || {
        let version = current.load(SeqCst);
        async move {
            assert_ne!(version, 1, "a provider panics, as this test intends");
            match version {
                2 => Err(io::Error::other("no token")),
                _ => Ok(("cache".into(), format!("secret{version}"))),
            }
        }
    };
    let app = App::start(patient(&server.url()).credentials(provider.clone()), &db).await;
    for (broken, cause) in [
        (1, "panicked"),
        (2, "no token"),
        (3, "refused the user name or password"),
    ] {
        version.store(broken, SeqCst);
        server.run(&[
            "ACL",
            "SETUSER",
            "cache",
            "resetpass",
            &format!(">secret{}", 10 * broken),
        ]);
        server.run(&["CLIENT", "KILL", "USER", "cache"]);
        eventually(cause, async || {
            let invalidated = app.instance.scope(cache_core::invalidate_tag("any")).await;
            invalidated.is_err_and(|error| error.to_string().contains(cause))
        })
        .await;
        version.store(10 * broken, SeqCst);
        app.recovers().await;
    }

    version.store(3, SeqCst);
    assert_refused(
        patient(&server.url()).credentials(provider.clone()),
        "refused the user",
    )
    .await;
    let with_login = server.url().replace("://", "://cache:secret@");
    assert_refused(patient(&with_login).credentials(provider), "leave out one").await;
}

/// The provider is slow every time, and each answer takes longer than a connection may.
#[tokio::test]
async fn a_slow_provider_of_credentials_works() {
    let server = Server::with("user cache on >secret ~* +@all");
    let provider = || async {
        tokio::time::sleep(Duration::from_secs(3)).await;
        io::Result::Ok(("cache".into(), "secret".into()))
    };
    let builder = hasty(&server.url()).credentials(provider);
    let app = App::start(builder, &Db::default()).await;
    server.run(&["CLIENT", "KILL", "USER", "cache"]);
    app.recovers().await;
}

#[tokio::test]
async fn a_provider_that_blocks_its_thread_does_not_hold_up_the_log() {
    let server = Server::with("user cache on >secret ~* +@all");
    let db = Db::default();
    let must_block = Arc::new(AtomicBool::new(false));
    let is_blocked = Arc::new(AtomicBool::new(false));
    let provider = {
        let must_block = Arc::clone(&must_block);
        let is_blocked = Arc::clone(&is_blocked);
        move || {
            is_blocked.store(must_block.load(SeqCst), SeqCst);
            wait_until("the provider may go on", || !must_block.load(SeqCst));
            future::ready(io::Result::Ok(("cache".into(), "secret".into())))
        }
    };
    // So that only the log can remove an entry from L1.
    let builder = patient(&server.url()).max_lag(Duration::from_secs(600));
    let reader = App::start(builder.credentials(provider), &db).await;
    let writer = App::start(patient(&server.url()), &db).await;

    must_block.store(true, SeqCst);
    // Another runtime needs a connection of its own.
    let call = || new_runtime().block_on(reader.get(Tiers::L2, 1));
    thread::scope(|scope| scope.spawn(call).join().unwrap());
    eventually("it is asked again", async || is_blocked.load(SeqCst)).await;
    let heard = tokio::time::timeout(AMPLE, writer.is_heard_by(&reader)).await;
    must_block.store(false, SeqCst);
    assert!(heard.is_ok());
}

/// As on Memorystore, when its IAM backend is overloaded.
#[tokio::test]
async fn a_passing_error_from_auth_is_no_refused_login() {
    let server = Server::with("user cache on >secret ~* +@all");
    let url = |gateway: &Gateway| gateway.url().replace("://", "://cache:secret@");
    // `install` makes several connections, and any of them may get the error.
    for failing in 0..4 {
        let logins = AtomicUsize::new(0);
        let gateway = Gateway::to(server.port(), move |words| {
            if words[0] == "AUTH" && logins.fetch_add(1, SeqCst) == failing {
                return Ruling::Refuse("ERR (ERR_IAM_EXHAUSTED) backend quota exceeded");
            }
            Ruling::Pass
        });
        App::start(patient(&url(&gateway)), &Db::default()).await;
    }
}

/// As on the Basic, Standard and Premium tiers of Azure Cache for Redis.
#[tokio::test]
async fn redis_6_0_is_refused_by_name() {
    let server = Server::start();
    let gateway = Gateway::to(server.port(), |words| {
        if words[0] == "SET" && words.iter().any(|word| word == "PXAT") {
            return Ruling::Refuse("ERR syntax error");
        }
        Ruling::Pass
    });
    assert_refused(patient(&gateway.url()), "older than Redis 6.2").await;
}

#[tokio::test]
async fn install_names_a_command_that_invalidations_lack() {
    for command in [
        "DEL",
        "XADD",
        "XTRIM",
        "XRANGE",
        "XREVRANGE",
        "XREAD",
        "EVAL",
        "EVALSHA",
    ] {
        let server = Server::with(&format!("user cache on >secret ~* +@all -{command}"));
        let url = server.url().replace("://", "://cache:secret@");
        assert_refused(patient(&url), &format!("{command} fails")).await;
    }
    // As on Garnet.
    let server = Server::with("rename-command XREAD \"\"");
    assert_refused(patient(&server.url()), "XREAD fails: Redis does not know").await;
}

#[tokio::test]
async fn the_log_works_without_xlen() {
    works(patient(
        &Server::with("user default on nopass ~* +@all -xlen").url(),
    ))
    .await;
}

#[tokio::test]
async fn health_is_degraded_for_as_long_as_commands_are_refused() {
    let (server, db) = (Server::start(), Db::default());
    let app = App::start(patient(&server.url()), &db).await;
    let faults: [(&[&str], _, _); 3] = [
        (&["ACL", "SETUSER", "default"], "-mget", "+mget"),
        (&["ACL", "SETUSER", "default"], "-hset", "+hset"),
        (&["CONFIG", "SET", "maxmemory"], "1", "0"),
    ];
    for (command, refusing, accepting) in faults {
        server.run(&[command, &[refusing]].concat());
        app.get(Tiers::L2, unused_id()).await;
        // The instance tests the server by itself, each time with an XTRIM.
        let tests = crate::app::calls(&server, "xtrim");
        eventually("it has tested the server", async || {
            assert_eq!(app.instance.health(), Health::Degraded);
            crate::app::calls(&server, "xtrim") >= tests + 3
        })
        .await;
        server.run(&[command, &[accepting]].concat());
        eventually("it is healthy again", async || app.is_healthy()).await;
    }
}

/// A slow machine only makes the commands rarer.
#[tokio::test]
async fn an_idle_instance_sends_few_commands() {
    let (server, commands) = (Server::start(), Arc::new(AtomicUsize::new(0)));
    let counted = Arc::clone(&commands);
    let gateway = Gateway::to(server.port(), move |_| {
        counted.fetch_add(1, SeqCst);
        Ruling::Pass
    });
    let _app = App::start(
        Builder::new(gateway.url(), "shop").time_budget(AMPLE),
        &Db::default(),
    )
    .await;
    let (before, started) = (commands.load(SeqCst), Instant::now());
    eventually("it has sent some", async || {
        commands.load(SeqCst) >= before + 40
    })
    .await;
    assert!(
        started.elapsed() > Duration::from_secs(5),
        "{:?}",
        started.elapsed()
    );
}

#[tokio::test]
#[ignore = "needs Kvrocks on the PATH, or named by KVROCKS"]
async fn kvrocks_works() {
    struct Kvrocks(Child);

    impl Drop for Kvrocks {
        fn drop(&mut self) {
            let _ = self.0.kill();
            let _ = self.0.wait();
        }
    }

    let (port, dir) = (Port::reserve(), tempfile::tempdir().unwrap());
    let mut command = Command::new(env::var("KVROCKS").unwrap_or_else(|_| "kvrocks".into()));
    command
        .args([
            "--bind",
            "127.0.0.1",
            "--port",
            &port.number().to_string(),
            "--dir",
        ])
        .arg(dir.path());
    let _server = Kvrocks(command.stdout(Stdio::null()).spawn().unwrap());
    wait_until("it listens", || {
        TcpStream::connect(("127.0.0.1", port.number())).is_ok()
    });
    keeps_the_contract(&format!("redis://127.0.0.1:{}", port.number())).await;
}
