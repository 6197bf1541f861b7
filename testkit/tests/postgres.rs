//! The PostgreSQL servers that other tests rely on.

use std::net::TcpStream;

use testkit::{Postgres, wait_until};

#[test]
fn servers_have_their_own_data_and_settings() {
    let first = Postgres::with("work_mem = 5MB");
    let second = Postgres::start();
    first.run("CREATE DATABASE other; CREATE TABLE t AS SELECT 1 AS a, 'é' AS b");
    first.run_in("other", "CREATE TABLE t AS SELECT 2");
    second.set("work_mem", "6MB");

    assert_eq!(first.query("TABLE t; SHOW work_mem"), "1|é\n5MB");
    assert_eq!(first.query_in("other", "TABLE t"), "2");
    assert_eq!(second.query("SELECT to_regclass('t')"), "");
    assert_eq!(
        second.query("SHOW work_mem; SHOW wal_level"),
        "6MB\nlogical"
    );
}

#[test]
#[should_panic(expected = "division by zero")]
fn a_failed_statement_panics() {
    Postgres::start().run("SELECT 1 / 0; SELECT 1");
}

#[test]
#[should_panic(expected = "no_such_setting")]
fn a_failed_start_shows_the_log() {
    Postgres::with("no_such_setting = 1");
}

#[test]
fn data_outlives_a_restart_and_a_crash() {
    let mut server = Postgres::start();
    server.run("CREATE TABLE t AS SELECT 1");
    server.restart();
    assert!(!server.log().contains("automatic recovery"));

    server.run("INSERT INTO t VALUES (2)");
    server.kill();
    server.restart();
    assert!(server.log().contains("automatic recovery"));
    assert_eq!(server.query("TABLE t"), "1\n2");
}

#[test]
fn a_standby_follows_and_takes_over() {
    let mut primary = Postgres::start();
    primary.run("CREATE TABLE t AS SELECT 1");
    let standby = primary.standby("second");
    assert_eq!(standby.query("TABLE t"), "1");

    primary.run("INSERT INTO t VALUES (2)");
    wait_until("the row arrives", || standby.query("TABLE t") == "1\n2");
    primary.stop();
    standby.promote();
    assert_eq!(standby.query("INSERT INTO t VALUES (3) RETURNING *"), "3");
}

#[test]
fn a_dropped_server_leaves_nothing() {
    let server = Postgres::start();
    let port = server.port();
    let home = server.dir().parent().unwrap().to_owned();
    drop(server);
    assert!(!home.exists());
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
}
