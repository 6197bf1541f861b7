use std::{
    io, mem,
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    runtime,
    sync::{Notify, oneshot},
};

use crate::Port;

/// A TCP link to a loopback port that can be made slow, silent or broken. It runs on its own thread.
pub struct Proxy {
    port: Port,
    relay: Arc<Relay>,
    _stop: oneshot::Sender<()>,
}

#[derive(Default)]
struct Relay {
    state: Mutex<State>,
    upstream: AtomicU16,
    cut: Notify,
    healed: Notify,
}

#[derive(Default)]
struct State {
    delay: Duration,
    swallows: bool,
    refuses: bool,
    counted: Vec<u8>,
    round_trips: usize,
    holds_counted: bool,
    is_holding: bool,
}

impl Proxy {
    /// Starts a proxy in front of the port `upstream`.
    pub fn to(upstream: u16) -> Self {
        let (port, relay) = (Port::reserve(), Arc::<Relay>::default());
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port.number())).unwrap();
        listener.set_nonblocking(true).unwrap();
        let (_stop, stopped) = oneshot::channel();
        relay.upstream.store(upstream, SeqCst);
        let serving = Arc::clone(&relay).serve(listener);
        thread::spawn(move || {
            let runtime = runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap();
            runtime.spawn(serving);
            let _ = runtime.block_on(stopped);
        });
        Self { port, relay, _stop }
    }

    /// Its TCP port.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// `redis://127.0.0.1:<port>`.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    /// Sends new connections to this port. The open ones stay where they are, as after a change to DNS.
    pub fn point_at(&self, upstream: u16) {
        self.relay.upstream.store(upstream, SeqCst);
    }

    /// Holds back each piece of a request for this long.
    pub fn delay(&self, delay: Duration) {
        self.relay.state.lock().delay = delay;
    }

    /// Discards all bytes. A connection that lost some stays open and silent for good.
    pub fn swallow(&self) {
        self.relay.state.lock().swallows = true;
    }

    /// Closes the open connections. New ones work.
    pub fn drop_connections(&self) {
        self.relay.cut.notify_waiters();
    }

    /// Closes the open connections, and each new one at once.
    pub fn cut(&self) {
        self.relay.state.lock().refuses = true;
        self.drop_connections();
    }

    /// Holds back the reply to each request that has `text`, and all behind it on its connection.
    pub fn hold_replies(&self, text: &str) {
        self.count(text);
        self.relay.state.lock().holds_counted = true;
    }

    /// Whether a reply is being held back.
    pub fn is_holding(&self) -> bool {
        self.relay.state.lock().is_holding
    }

    /// Ends every fault.
    pub fn heal(&self) {
        *self.relay.state.lock() = State::default();
        self.relay.healed.notify_waiters();
    }

    /// Counts from zero the round trips whose request holds `text`, which tells them from
    /// heartbeats. A round trip is all that a client sends before the next reply.
    pub fn count(&self, text: &str) {
        let mut state = self.relay.state.lock();
        (state.counted, state.round_trips) = (text.into(), 0);
    }

    /// The round trips since [`Proxy::count`].
    pub fn round_trips(&self) -> usize {
        self.relay.state.lock().round_trips
    }
}

impl Relay {
    async fn serve(self: Arc<Self>, listener: std::net::TcpListener) {
        let listener = TcpListener::from_std(listener).unwrap();
        while let Ok((client, _)) = listener.accept().await {
            let relay = Arc::clone(&self);
            tokio::spawn(async move {
                let cut = relay.cut.notified();
                if !relay.state.lock().refuses {
                    tokio::select! {
                        biased;
                        () = cut => {}
                        _ = relay.forward(client) => {}
                    }
                }
            });
        }
    }

    async fn forward(&self, mut client: TcpStream) -> io::Result<()> {
        let upstream = self.upstream.load(SeqCst);
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, upstream)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (mut request, mut reply) = (vec![0; 1 << 16], vec![0; 1 << 16]);
        let (mut silent, mut counted) = (false, false);
        loop {
            let (len, is_request) = tokio::select! {
                len = client.read(&mut request) => (len?, true),
                len = server.read(&mut reply) => (len?, false),
            };
            silent |= self.state.lock().swallows;
            if len == 0 {
                return Ok(());
            } else if silent {
                continue;
            } else if is_request {
                counted = counted || self.count(&request[..len]);
                let delay = self.state.lock().delay;
                if !delay.is_zero() {
                    tokio::time::sleep(delay).await;
                }
                server.write_all(&request[..len]).await?;
            } else {
                let healed = self.healed.notified();
                if mem::take(&mut counted) && self.hold() {
                    healed.await;
                }
                client.write_all(&reply[..len]).await?;
            }
        }
    }

    fn hold(&self) -> bool {
        let mut state = self.state.lock();
        state.is_holding = state.holds_counted;
        state.is_holding
    }

    fn count(&self, request: &[u8]) -> bool {
        let mut state = self.state.lock();
        let text = &state.counted;
        let counts = !text.is_empty() && request.windows(text.len()).any(|window| window == text);
        state.round_trips += usize::from(counts);
        counts
    }
}
