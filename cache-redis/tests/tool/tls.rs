//! The options for TLS.

use std::fs;

use testkit::{Port, Server};

use crate::support::Tool;

#[test]
fn certificates_come_from_files() {
    let (dir, port) = (tempfile::tempdir().unwrap(), Port::reserve());
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let [cert, key] = ["cert", "key"].map(|name| format!("{}/{name}", dir.path().display()));
    fs::write(&cert, made.cert.pem()).unwrap();
    fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    let port = port.number();
    let _server = Server::with(&format!(
        "tls-port {port}\ntls-cert-file {cert:?}\ntls-key-file {key:?}\ntls-ca-cert-file {cert:?}"
    ));

    let tool = Tool::at(&format!("rediss://127.0.0.1:{port}"));
    let words = [
        "doctor",
        "--tls-ca",
        &cert,
        "--tls-cert",
        &cert,
        "--tls-key",
        &key,
    ];
    assert!(tool.ok(&words).starts_with("ok"));
    tool.fails(&words[..3], "TLS");
    tool.fails(
        &["doctor", "--tls-ca", &format!("{cert}.missing")],
        "can't read --tls-ca",
    );
}
