use std::fs;

use cache_redis::Builder;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use testkit::{Port, Server, wait_until};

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
        Self::presenting(ca.pem(), identity(ca, hosts))
    }

    fn presenting(ca: String, (certificate, key): (String, String)) -> Self {
        let (port, files) = (Port::reserve(), TempDir::new().unwrap());
        let mut config = format!("tls-port {}\n", port.number());
        for (name, pem) in [
            ("tls-ca-cert-file", ca),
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
async fn install_leaves_the_choice_of_a_crypto_provider_to_the_application() {
    let ca = authority("ours");
    let listener = Listener::new(&ca, &["127.0.0.1"]);
    let _server = Server::with(&listener.config);
    let url = format!("rediss://127.0.0.1:{}", listener.port.number());
    works(client(&ca, &url)).await;
    assert!(rustls::crypto::CryptoProvider::get_default().is_none());
}

#[tokio::test]
async fn the_advice_for_a_private_authority_works() {
    let ca = authority("ours");
    let (certificate, key) = identity(&ca, &["127.0.0.1"]);
    let listener = Listener::presenting(ca.pem(), (certificate.clone(), key));
    let _server = Server::with(&format!("{}tls-auth-clients no", listener.config));
    let url = format!("rediss://127.0.0.1:{}", listener.port.number());

    let advice = "give `tls_ca` the certificate of the authority that signed";
    assert_refused(patient(&format!("{url}#insecure")), advice).await;
    assert_refused(patient(&url).tls_ca(certificate), advice).await;
    works(patient(&url).tls_ca(ca.pem())).await;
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
async fn a_node_that_a_cluster_announces_by_ip_may_be_certified_under_either_name() {
    let ca = authority("ours");
    for (node_name, is_right) in [("localhost", true), ("127.0.0.1", true), ("other", false)] {
        let listener = Listener::new(&ca, &[node_name]);
        let node = Server::with(&format!(
            "{}cluster-enabled yes\ntls-cluster yes\ncluster-announce-ip 127.0.0.1",
            listener.config
        ));
        let slots: Vec<_> = (0..16_384).collect();
        let mut command = redis::cmd("CLUSTER");
        command.arg("ADDSLOTS").arg::<Vec<u16>>(slots);
        command.exec(&mut node.connect().unwrap()).unwrap();

        // A second node, which has no slots, is the one in the URL.
        let entrance = Listener::new(&ca, &["localhost"]);
        let seed = Server::with(&format!(
            "{}cluster-enabled yes\ntls-cluster yes",
            entrance.config
        ));
        seed.run(&[
            "CLUSTER",
            "MEET",
            "127.0.0.1",
            &listener.port.number().to_string(),
        ]);
        wait_until("the seed knows the slots", || {
            seed.query::<String>(&["CLUSTER", "INFO"])
                .contains("cluster_slots_ok:16384")
        });
        let url = format!("rediss://localhost:{}", entrance.port.number());
        if is_right {
            works(client(&ca, &url)).await;
        } else {
            assert_refused(client(&ca, &url), "invalid peer certificate").await;
        }
    }
}

/// What `openssl req -x509` makes: a certificate that calls itself an authority.
fn self_signed(hosts: &[&str], last_year: i32) -> (String, String) {
    let key = KeyPair::generate().unwrap();
    let hosts: Vec<_> = hosts.iter().map(|&host| host.into()).collect();
    let mut params = CertificateParams::new(hosts).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
    (params.self_signed(&key).unwrap().pem(), key.serialize_pem())
}

#[tokio::test]
async fn a_self_signed_certificate_is_trusted_if_it_is_the_one_given() {
    let cases: [(&[&str], _, _); 4] = [
        (&["localhost"], 4000, None),
        (&[], 4000, None),
        (&["other"], 4000, Some("not valid for name")),
        (&["localhost"], 2000, Some("expired")),
    ];
    for (hosts, last_year, refusal) in cases {
        let (certificate, key) = self_signed(hosts, last_year);
        let listener = Listener::presenting(certificate.clone(), (certificate.clone(), key));
        let _server = Server::with(&format!("{}tls-auth-clients no", listener.config));
        let builder = patient(&format!("rediss://localhost:{}", listener.port.number()));
        assert_refused(
            builder.clone().tls_ca(self_signed(hosts, 4000).0),
            "invalid peer certificate",
        )
        .await;
        match refusal {
            None => works(builder.tls_ca(certificate)).await,
            Some(cause) => assert_refused(builder.tls_ca(certificate), cause).await,
        }
    }
}

#[tokio::test]
async fn the_wrong_scheme_for_a_port_is_named() {
    let ca = authority("ours");
    let listener = Listener::new(&ca, &["127.0.0.1"]);
    let server = Server::with(&listener.config);
    for (scheme, path) in [("", ""), ("+sentinel", "/main")] {
        let url = format!("rediss{scheme}://127.0.0.1:{}{path}", server.port());
        assert_refused(client(&ca, &url), "does not speak TLS").await;
        let url = format!(
            "redis{scheme}://:secret@127.0.0.1:{}{path}",
            listener.port.number()
        );
        assert_refused(patient(&url), "the port speaks TLS").await;
    }
}
