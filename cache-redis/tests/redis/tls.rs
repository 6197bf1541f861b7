use std::fs;

use cache_redis::Builder;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use testkit::{Port, Server};

use crate::{
    app::{patient, works},
    install::assert_refused,
};

type Authority = CertifiedIssuer<'static, KeyPair>;

fn authority(name: &str) -> Authority {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// A certificate for these hosts, and its private key.
fn identity(authority: &Authority, hosts: &[&str]) -> (String, String) {
    let key = KeyPair::generate().unwrap();
    let hosts: Vec<_> = hosts.iter().map(|&host| host.into()).collect();
    let params = CertificateParams::new(hosts).unwrap();
    (
        params.signed_by(&key, authority).unwrap().pem(),
        key.serialize_pem(),
    )
}

/// What a server needs to speak TLS, on a second port.
struct Listener {
    port: Port,
    config: String,
    _files: TempDir,
}

impl Listener {
    fn new(ca: &Authority, hosts: &[&str]) -> Self {
        let (port, files) = (Port::reserve(), TempDir::new().unwrap());
        let mut config = format!("tls-port {}\n", port.number());
        let (certificate, key) = identity(ca, hosts);
        for (name, pem) in [
            ("tls-ca-cert-file", ca.pem()),
            ("tls-cert-file", certificate),
            ("tls-key-file", key),
        ] {
            let path = files.path().join(name);
            fs::write(&path, pem).unwrap();
            config += &format!("{name} {path:?}\n");
        }
        Self {
            port,
            config,
            _files: files,
        }
    }
}

fn client(ca: &Authority, url: &str) -> Builder {
    let (certificate, key) = identity(ca, &["client"]);
    patient(url).tls_ca(ca.pem()).tls_identity(certificate, key)
}

#[tokio::test]
async fn tls_works_with_a_custom_ca_and_a_client_certificate() {
    let ca = authority("ours");
    let listener = Listener::new(&ca, &["127.0.0.1"]);
    let server = Server::with(&listener.config);
    let url = format!("rediss://127.0.0.1:{}", listener.port.number());
    let known = || client(&ca, &url);
    works(known()).await;

    let signed_by = |name| client(&authority(name), &url).tls_ca(ca.pem());
    for (builder, cause) in [
        (
            known().tls_ca(authority("ours").pem()),
            "invalid peer certificate",
        ),
        (patient(&url).tls_ca(ca.pem()), "CertificateRequired"),
        (signed_by("theirs"), "UnknownCA"),
        (signed_by("ours"), "TLS with Redis failed"),
        (known().tls_ca("ca.pem"), "PEM"),
        (known().tls_identity(ca.pem(), "key.pem"), "private key"),
        (client(&ca, &server.url()), "rediss://"),
    ] {
        assert_refused(builder, cause).await;
    }
}

#[tokio::test]
async fn a_primary_that_sentinels_name_is_checked_under_its_own_name() {
    let ca = authority("ours");
    for (named, is_right) in [("127.0.0.1", true), ("localhost", false)] {
        let [primary, sentinel] = [named, "localhost"].map(|host| Listener::new(&ca, &[host]));
        let _primary = Server::with(&primary.config);
        let _sentinel = Server::sentinel(&format!(
            "{}tls-replication yes\nsentinel monitor main 127.0.0.1 {} 1",
            sentinel.config,
            primary.port.number()
        ));
        let url = format!(
            "rediss+sentinel://localhost:{}/main",
            sentinel.port.number()
        );
        if is_right {
            works(client(&ca, &url)).await;
        } else {
            assert_refused(client(&ca, &url), "invalid peer certificate").await;
        }
    }
}

#[tokio::test]
async fn a_node_that_a_cluster_names_is_reached_over_tls() {
    let ca = authority("ours");
    let listener = Listener::new(&ca, &["localhost", "127.0.0.1"]);
    let node = Server::with(&format!(
        "{}cluster-enabled yes\ntls-cluster yes\ncluster-announce-ip 127.0.0.1",
        listener.config
    ));
    let slots: Vec<_> = (0..16_384).collect();
    let mut command = redis::cmd("CLUSTER");
    command.arg("ADDSLOTS").arg::<Vec<u16>>(slots);
    command.exec(&mut node.connect().unwrap()).unwrap();
    let url = format!("rediss://localhost:{}", listener.port.number());
    works(client(&ca, &url)).await;
}
