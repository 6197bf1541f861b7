use std::{fs, sync::Arc};

use cache_core::cached;
use testkit::{Gateway, Ruling, Server, eventually};
use tracing::Level;
use tracing_subscriber::fmt::format::FmtSpan;

use crate::app::{App, Db, patient};

#[cached(ttl = 600, tiers = l2, tags = ["tag:{key}"])]
async fn repeated(key: &str, times: usize) -> String {
    key.repeat(times)
}

/// The subscriber is the process's, so this also reads what other tests log meanwhile.
#[tokio::test]
async fn faults_are_logged_once_and_show_no_password_key_or_value() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_max_level(Level::TRACE);
    let writer = Arc::new(file.reopen().unwrap());
    subscriber
        .with_span_events(FmtSpan::NEW)
        .with_writer(writer)
        .init();

    let mut server = Server::with("user cache on >secret ~* +@all");
    let url = server.url().replace("://", "://cache:secret@");
    let app = App::start(patient(&url).max_value_size(100), &Db::default()).await;
    let _entered = app.instance.enter();
    let mut shown = String::new();
    let mut use_cache = async || {
        for times in [1, 2, 100] {
            assert_eq!(repeated("secret", times).await, "secret".repeat(times));
            let by_key = repeated_cache().invalidate(&("secret", times)).await;
            let by_tag = cache_core::invalidate_tag("tag:secret").await;
            shown += &format!(
                "{by_key:?} {by_tag:?} {:?} {:?}",
                repeated_cache(),
                app.instance
            );
        }
    };
    use_cache().await;
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    use_cache().await;
    // Redis names the key that it refuses.
    server.run(&["ACL", "SETUSER", "cache", "resetkeys"]);
    use_cache().await;
    server.run(&["ACL", "SETUSER", "cache", "off"]);
    server.run(&["CLIENT", "KILL", "USER", "cache"]);
    use_cache().await;
    server.kill();
    use_cache().await;
    server.restart();
    app.recovers().await;

    let log = || fs::read_to_string(file.path()).unwrap();
    let address = format!("server=127.0.0.1:{}", server.port());
    let count = |text| {
        log()
            .lines()
            .filter(|line| line.contains(&address) && line.contains(text))
            .count()
    };
    eventually("the return is logged", async || count("is back") == 1).await;
    assert_eq!(
        (count("refuses some"), count("is down")),
        (1, 1),
        "{}",
        log()
    );
    assert!(
        shown.contains("ACL") && !shown.contains("secret"),
        "{shown}"
    );
    assert!(count("refused the user name or password") > 0, "{}", log());

    let gateway = Gateway::to(server.port(), |words| match &*words[0] {
        "INFO" => Ruling::Answer("role:master\r\n"),
        _ => Ruling::Pass,
    });
    patient(&gateway.url()).connect().await.unwrap();
    let address = format!("server=127.0.0.1:{}", gateway.port());
    let is_warning =
        |line: &str| line.contains(&address) && line.contains("INFO has no replication id");
    assert!(log().lines().any(is_warning), "{}", log());
    assert!(!log().contains("secret"), "{}", log());
}
