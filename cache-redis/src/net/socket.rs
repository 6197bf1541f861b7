//! One stream to a server: commands go out, and replies come in.

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use cache_core::l2::background;
use redis::{Cmd, Pipeline, Value};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::timeout,
};

use super::{
    endpoint::{Address, Endpoint, Login},
    fault::{Fault, Kind},
    resp::Decoder,
};

const BUFFER: usize = 64 << 10;
/// Kvrocks runs the commands behind a blocking one only when another arrives.
const STUCK_AFTER: Duration = Duration::from_millis(2);

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub struct Socket {
    stream: Box<dyn Stream>,
    output: Vec<u8>,
    /// How much of `output` has been written.
    written: usize,
    /// The bytes written since the start.
    pub total_written: u64,
    input: Box<[u8]>,
    /// How much of `input` holds the start of a line.
    unread: usize,
    decoder: Decoder,
}

impl Socket {
    /// Connects and logs in.
    pub async fn open(endpoint: &Endpoint) -> Result<Self, Fault> {
        let mut commands = redis::pipe();
        if let Some((user, password)) = credentials(&endpoint.login).await? {
            commands
                .cmd("AUTH")
                .arg(Some(user).filter(|user| !user.is_empty()))
                .arg(password);
        }
        let logins = commands.len();
        if endpoint.database != 0 {
            commands.cmd("SELECT").arg(endpoint.database);
        }
        let stream = connect(endpoint).await;
        let mut socket = Self {
            stream: stream.map_err(|error| Fault::of_io(&error, Kind::Down))?,
            output: Vec::new(),
            written: 0,
            total_written: 0,
            input: vec![0; BUFFER].into(),
            unread: 0,
            decoder: Decoder::default(),
        };
        for (index, reply) in socket.exchange(&commands).await?.iter().enumerate() {
            if let Value::ServerError(error) = reply {
                return Err(Fault::of_login(error, index < logins));
            }
        }
        Ok(socket)
    }

    /// One reply for each command, errors among them. Nothing else may be in flight.
    pub async fn exchange(&mut self, commands: &Pipeline) -> Result<Vec<Value>, Fault> {
        commands
            .cmd_iter()
            .for_each(|command| _ = self.push(command));
        let (mut replies, mut expected) = (Vec::with_capacity(commands.len()), commands.len());
        while replies.len() < expected {
            let may_be_stuck = replies.len() == 1 && expected == commands.len();
            let read = poll_fn(|cx| self.poll(cx, &mut replies));
            if !may_be_stuck {
                read.await?;
            } else if let Ok(read) = timeout(STUCK_AFTER, read).await {
                read?;
            } else {
                self.push(&redis::cmd("PING"));
                expected += 1;
            }
        }
        if replies.len() > expected {
            return Err(Fault::not_redis());
        }
        replies.truncate(commands.len());
        Ok(replies)
    }

    /// Adds a command to be written. Returns what `total_written` will be once it is.
    pub fn push(&mut self, command: &Cmd) -> u64 {
        if self.written > self.output.len() / 2 {
            self.output.drain(..self.written);
            self.written = 0;
        }
        command.write_packed_command(&mut self.output);
        self.total_written + (self.output.len() - self.written) as u64
    }

    /// Writes what it can. Is ready once some bytes have arrived, and adds the whole replies.
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        replies: &mut Vec<Value>,
    ) -> Poll<Result<(), Fault>> {
        let written = self.poll_write(cx);
        // What the server sent before it hung up says more than a failed write.
        match (self.poll_read(cx, replies), written) {
            (Poll::Pending, Poll::Ready(Err(error))) => {
                Poll::Ready(Err(Fault::of_io(&error, Kind::Dropped)))
            }
            (read, _) => read,
        }
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.written < self.output.len() {
            let unwritten = &self.output[self.written..];
            let len = ready!(Pin::new(&mut self.stream).poll_write(cx, unwritten))?;
            if len == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.written += len;
            self.total_written += len as u64;
        }
        self.written = 0;
        self.output.clear();
        self.output.shrink_to(16 * BUFFER);
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        replies: &mut Vec<Value>,
    ) -> Poll<Result<(), Fault>> {
        let mut free = ReadBuf::new(&mut self.input[self.unread..]);
        let read = ready!(Pin::new(&mut self.stream).poll_read(cx, &mut free));
        read.map_err(|error| Fault::of_io(&error, Kind::Dropped))?;
        if free.filled().is_empty() {
            return Poll::Ready(Err(Fault::new(
                Kind::Dropped,
                "Redis closed the connection",
            )));
        }
        let end = free.filled().len() + self.unread;
        let mut input = &self.input[..end];
        while let Some(reply) = self
            .decoder
            .next(&mut input)
            .map_err(|_| Fault::not_redis())?
        {
            replies.push(reply);
        }
        self.unread = input.len();
        self.input.copy_within(end - self.unread..end, 0);
        Poll::Ready(
            (self.unread < BUFFER)
                .then_some(())
                .ok_or_else(Fault::not_redis),
        )
    }
}

async fn credentials(login: &Login) -> Result<Option<(String, String)>, Fault> {
    let provider = match login {
        Login::None => return Ok(None),
        Login::Fixed { user, password } => return Ok(Some((user.clone(), password.clone()))),
        Login::Provided(provider) => provider.clone(),
    };
    // In a task of its own, so that a panic in it ends none of the cache's. The set ends the task
    // when the attempt to connect is given up.
    let mut task = tokio::task::JoinSet::new();
    task.spawn_on(async move { provider().await }, background());
    let cause = match task.join_next().await {
        Some(Ok(Ok(credentials))) => return Ok(Some(credentials)),
        Some(Ok(Err(error))) => error.to_string(),
        _ => "it panicked".into(),
    };
    Err(Fault::new(
        Kind::Down,
        format_args!("the provider of Redis credentials failed: {cause}"),
    ))
}

async fn connect(endpoint: &Endpoint) -> io::Result<Box<dyn Stream>> {
    match &endpoint.address {
        Address::Tcp(host, port) => {
            let stream = TcpStream::connect((host.as_str(), *port)).await?;
            stream.set_nodelay(true)?;
            #[cfg(feature = "tls")]
            if let Some(tls) = &endpoint.tls {
                return Ok(Box::new(tls.connect(host, stream).await?));
            }
            Ok(Box::new(stream))
        }
        #[cfg(unix)]
        Address::Unix(path) => Ok(Box::new(tokio::net::UnixStream::connect(path).await?)),
        #[cfg(not(unix))]
        Address::Unix(_) => Err(io::ErrorKind::Unsupported.into()),
    }
}
