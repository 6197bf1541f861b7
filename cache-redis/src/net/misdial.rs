//! Tells whether a URL has the wrong scheme for its port, which otherwise looks like an outage.

use std::time::Duration;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};

use super::{
    endpoint::{Address, Endpoint},
    fault::{Fault, Kind},
};

/// A TLS record with a malformed ClientHello, to which a TLS server answers with an alert.
const HELLO: &[u8] = b"\x16\x03\x01\x00\x05\x01\x00\x00\x01\x00";
const ALERT: u8 = 0x15;
const LIMIT: Duration = Duration::from_millis(500);

/// Runs `first_contact`, and replaces its fault if the scheme is to blame.
pub async fn explain<T>(
    endpoint: &Endpoint,
    first_contact: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    // A plain server takes a ClientHello for the start of a line, and waits for the rest.
    let stalled = async {
        sleep(LIMIT / 2).await;
        diagnose(endpoint).await
    };
    let result = tokio::select! {
        result = first_contact => result,
        Some(fault) = stalled, if endpoint.is_tls() => return Err(fault),
    };
    match result {
        Err(fault) if fault.kind == Kind::Dropped => Err(diagnose(endpoint).await.unwrap_or(fault)),
        result => result,
    }
}

/// Greets the port in the other protocol, and returns a fault if it answers in that.
async fn diagnose(endpoint: &Endpoint) -> Option<Fault> {
    let Address::Tcp(host, port) = &endpoint.address else {
        return None;
    };
    let (greeting, answers, message) = if endpoint.is_tls() {
        (
            &b"PING\r\n"[..],
            &b"+-"[..],
            "the port does not speak TLS: use redis:// instead of rediss://",
        )
    } else {
        (
            HELLO,
            &[ALERT][..],
            "the port speaks TLS: use rediss:// instead of redis://",
        )
    };
    let first_byte = async {
        let mut stream = TcpStream::connect((host.as_str(), *port)).await?;
        stream.write_all(greeting).await?;
        stream.read_u8().await
    };
    let first_byte = timeout(LIMIT, first_byte).await.ok()?.ok()?;
    answers
        .contains(&first_byte)
        .then(|| Fault::new(Kind::Denied, message))
}
