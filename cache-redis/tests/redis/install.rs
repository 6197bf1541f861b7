use std::time::Duration;

use cache_redis::Builder;
use testkit::{Server, eventually, wait_until};
use tokio::{io::AsyncWriteExt, net::TcpListener};

use crate::app::{App, By, Db, Tiers, hasty, patient, works};

pub async fn assert_refused(builder: Builder, cause: &str) {
    assert!(!format!("{builder:?}").contains("secret"));
    let error = App::install(builder, &Db::default())
        .await
        .err()
        .expect(cause);
    assert!(
        error.is_invalid() && error.to_string().contains(cause),
        "{error}"
    );
    assert!(!format!("{error:?}").contains("secret"), "{error}");
}

#[tokio::test]
async fn a_wrong_setting_is_an_error_that_shows_no_password() {
    let server = Server::start();
    let host = format!("127.0.0.1:{}", server.port());
    for (url, cause) in [
        ("", "must start with"),
        ("HOST", "must start with"),
        ("http://:secret@HOST", "scheme"),
        ("redis://:secret@HOST0", "port"),
        ("redis://:sec/secret@HOST", "percent-encode"),
        ("redis://:secret@HOST/first", "database"),
        ("redis://HOST/99", "database"),
        ("redis://nobody:secret@HOST", "password"),
        ("redis://secret@HOST", "a colon before it"),
        ("redis://HOST#secret@HOST", "percent-encode"),
        ("redis://HOST?secret@HOST", "percent-encode"),
        ("redis://HOST?secret=secret@HOST", "percent-encode"),
        (
            "redis://HOST?ssl=true",
            "`ssl` is no setting; use rediss://",
        ),
        ("redis://HOST?ssl_cert_reqs=none", "`tls_ca`"),
        (
            "redis://HOST?password=secret",
            "`password` is no setting; write user:password@",
        ),
        (
            "redis://HOST?connectTimeout=5",
            "`connectTimeout` is no setting; use `time_budget`",
        ),
        ("redis://HOST?colour=red", "`colour` is no setting"),
        #[cfg(feature = "tls")]
        (
            "rediss://:secret@HOST#insecure",
            "the authority that signed",
        ),
        #[cfg(not(feature = "tls"))]
        ("rediss://:secret@HOST", "cargo feature"),
        ("redis+sentinel://:secret@HOST", "service"),
        ("redis+sentinel://:secret@HOST,/main", "host"),
        (
            "redis+sentinel://HOST/main?password=secret",
            "sentinel_password",
        ),
    ] {
        assert_refused(patient(&url.replace("HOST", &host)), cause).await;
    }
    assert_refused(Builder::new(server.url(), ""), "namespace").await;
    assert_refused(hasty(&server.url()).time_budget(Duration::ZERO), "budget").await;
}

#[tokio::test]
async fn a_password_is_checked() {
    let server = Server::with("requirepass secret");
    for database in ["", "/1"] {
        assert_refused(patient(&(server.url() + database)), "asks for a password").await;
    }
    assert_refused(
        patient(&server.url().replace("://", "://:secret2@")),
        "refused",
    )
    .await;
    works(patient(&server.url().replace("://", "://:secret@"))).await;
}

#[tokio::test]
async fn a_password_that_works_again_is_used_again() {
    let (server, db) = (
        Server::with("user cache on >secret ~* +@all"),
        Db::default(),
    );
    let app = App::start(
        patient(&server.url().replace("://", "://cache:secret@")),
        &db,
    )
    .await;
    server.run(&["ACL", "SETUSER", "cache", "off"]);
    server.run(&["CLIENT", "KILL", "USER", "cache"]);
    eventually("the refusal is known", async || !app.is_healthy()).await;
    assert_eq!(app.get(Tiers::L2, 1).await, 0);
    server.run(&["ACL", "SETUSER", "cache", "on"]);
    app.recovers().await;
}

#[tokio::test]
async fn a_second_install_is_an_error() {
    let server = Server::start();
    let app = App::start(patient(&server.url()), &Db::default()).await;
    let again = app
        .instance
        .scope(cache_redis::install(server.url(), "other"))
        .await;
    assert!(again.unwrap_err().is_invalid());
    app.recovers().await;
}

#[tokio::test]
async fn an_unreachable_server_is_no_error_and_is_used_once_it_starts() {
    let (mut server, db) = (Server::start(), Db::default());
    server.kill();
    let app = App::install(hasty(&server.url()), &db).await.unwrap();
    assert!(!app.is_healthy());
    assert!(app.caches(Tiers::Both, 1).await);
    server.restart();
    app.recovers().await;
}

#[tokio::test]
async fn a_server_that_is_busy_with_a_script_is_no_error() {
    let (server, db) = (Server::with("lua-time-limit 1"), Db::default());
    let mut endless = redis::cmd("EVAL");
    endless.arg("while true do end").arg(0);
    let mut connection = server.connect().unwrap();
    connection
        .send_packed_command(&endless.get_packed_command())
        .unwrap();
    wait_until("the script runs", || {
        server.try_query::<()>(&["PING"]).is_err()
    });

    let app = App::install(
        patient(&(server.url() + "/1")).time_budget(Duration::from_secs(1)),
        &db,
    )
    .await
    .unwrap();
    assert_eq!(app.get(Tiers::L2, 1).await, 0);
    server.run(&["SCRIPT", "KILL"]);
    app.recovers().await;
}

#[tokio::test]
async fn a_server_with_too_many_clients_is_no_refused_login() {
    let server = Server::with("user cache on >secret ~* +@all");
    let mut only_client = server.connect().unwrap();
    let mut command = redis::cmd("CONFIG");
    command.arg(&["SET", "maxclients", "1"]);
    command.exec(&mut only_client).unwrap();
    for url in every_login(&server.url()) {
        let app = App::install(hasty(&url), &Db::default()).await.unwrap();
        assert!(!app.is_healthy());
        eventually("the cause is named", async || {
            let invalidated = app.invalidate(Tiers::L2, By::Key, 1).await;
            invalidated.is_err_and(|error| error.to_string().contains("too many clients"))
        })
        .await;
    }
}

/// Each begins a connection with other commands.
fn every_login(url: &str) -> [String; 4] {
    let with_user = url.replace("://", "://cache:secret@");
    [
        url.to_owned(),
        format!("{url}/1"),
        format!("{with_user}/1"),
        with_user,
    ]
}

/// A real server lets in every client on loopback.
#[tokio::test]
async fn a_server_in_protected_mode_is_named() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let refusal = b"-DENIED Redis is running in protected mode\r\n";
            let _ = client.write_all(refusal).await;
        }
    });
    for url in every_login(&url) {
        assert_refused(patient(&url), "protected mode").await;
    }
}

#[tokio::test]
async fn a_unix_socket_works() {
    let server = Server::start();
    works(patient(&format!(
        "unix://{}?db=1",
        server.socket().display()
    )))
    .await;
}

#[tokio::test]
async fn a_url_may_have_spaces_around_it_and_ask_for_resp3() {
    let server = Server::start();
    works(patient(&format!(" {}/?protocol=resp3\n", server.url()))).await;
}

#[tokio::test]
async fn a_server_that_refuses_info_works() {
    works(patient(
        &Server::with("user default on nopass ~* +@all -@dangerous").url(),
    ))
    .await;
}
