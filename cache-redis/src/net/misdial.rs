//! Tells whether a URL has the wrong scheme for its port, which otherwise looks like an outage.

use std::time::Duration;

use redis::ConnectionAddr;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};

use super::{
    endpoint::Endpoint,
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
    let ConnectionAddr::Tcp(host, port) = &endpoint.address else {
        return None;
    };
    let first_byte_after = async |greeting: &[u8]| {
        let asked = async {
            let mut stream = TcpStream::connect((host.as_str(), *port)).await?;
            stream.write_all(greeting).await?;
            stream.read_u8().await
        };
        timeout(LIMIT, asked).await.ok()?.ok()
    };
    let message = if endpoint.is_tls() {
        match first_byte_after(b"PING\r\n").await? {
            b'+' | b'-' => "the port does not speak TLS: use redis:// instead of rediss://",
            _ => return None,
        }
    } else {
        match first_byte_after(HELLO).await? {
            ALERT => "the port speaks TLS: use rediss:// instead of redis://",
            _ => return None,
        }
    };
    Some(Fault::new(Kind::Denied, message))
}
