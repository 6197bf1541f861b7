//! One connection of the redis crate, which speaks the protocol, logs in and matches replies.
//!
//! The crate's driver has no task of its own. The socket's owner polls it, so the owner knows that
//! all that has arrived was read before it calls the server silent.

use std::{
    collections::VecDeque,
    future::poll_fn,
    mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Fuse},
    task::AtomicWaker,
};
use parking_lot::Mutex;
use redis::{
    AsyncConnectionConfig, Cmd, Pipeline, RedisConnectionInfo, RedisResult, Value,
    aio::MultiplexedConnection,
};
use tokio::{
    io::{AsyncRead, AsyncWrite, BufReader},
    sync::Semaphore,
    task::coop::{cooperative, unconstrained},
    time::{Instant, timeout},
};

use super::{
    fault::Fault,
    progress::{Progress, Watched},
};

/// The crate's own buffers start at 8 KiB, which takes many system calls in a burst.
const BUFFER: usize = 64 << 10;
/// Kvrocks runs the commands behind a blocking one only when another arrives.
const STUCK_AFTER: Duration = Duration::from_millis(2);

pub struct Socket {
    connection: MultiplexedConnection,
    driver: Fuse<BoxFuture<'static, ()>>,
    /// One for each command that was sent and is not answered.
    owed: VecDeque<BoxFuture<'static, RedisResult<Value>>>,
    /// How many of the last of those the driver has yet to get.
    unsent: usize,
    /// When the socket last stopped being idle. `None` until that command was written.
    asked_at: Option<Instant>,
    progress: Arc<Mutex<Progress>>,
    wakeups: Arc<Wakeups>,
}

impl Socket {
    /// Logs in, and selects the database.
    pub async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        login: &RedisConnectionInfo,
    ) -> Result<Self, Fault> {
        let progress = Arc::<Mutex<Progress>>::default();
        let stream = Watched::new(stream, Arc::clone(&progress));
        let stream = BufReader::with_capacity(BUFFER, stream);
        // The owner keeps the time, and limits what is in flight.
        let config = AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_pipeline_buffer_size(Semaphore::MAX_PERMITS)
            .set_write_backpressure_boundary(BUFFER);
        match MultiplexedConnection::new_with_config(login, stream, config).await {
            Ok((connection, driver)) => Ok(Self {
                connection,
                driver: driver.boxed().fuse(),
                owed: VecDeque::new(),
                unsent: 0,
                asked_at: None,
                progress,
                wakeups: Wakeups::new(),
            }),
            Err(error) => {
                let seen = progress.lock().fault.take();
                Err(seen.unwrap_or_else(|| Fault::of_login(&error, login)))
            }
        }
    }

    /// The command leaves during the next [`Socket::receive`].
    pub fn send(&mut self, command: Arc<Cmd>) {
        if self.owed.is_empty() {
            self.asked_at = None;
        }
        let mut connection = self.connection.clone();
        let reply = async move { connection.send_packed_command(&command).await };
        self.owed.push_back(reply.boxed());
        self.unsent += 1;
    }

    /// Waits for a reply, and adds all that have come, in the order of their commands. If the
    /// future is dropped, nothing is lost.
    pub async fn receive(&mut self, replies: &mut Vec<Value>) -> Result<(), Fault> {
        // It counts as one step of the task's turn. Otherwise a turn would send 128 commands at
        // most, and in a burst the next turn comes after thousands of other tasks.
        cooperative(unconstrained(poll_fn(|cx| self.poll(cx, replies)))).await
    }

    fn poll(&mut self, cx: &Context<'_>, replies: &mut Vec<Value>) -> Poll<Result<(), Fault>> {
        let known = replies.len();
        self.wakeups.hold_back();
        self.hand_over()?;
        while self.wakeups.take_or_pass_on_to(cx.waker()) {
            let waker = Waker::from(Arc::clone(&self.wakeups));
            let driven = self.driver.poll_unpin(&mut Context::from_waker(&waker));
            self.take_replies(replies)?;
            if driven.is_ready() {
                return Poll::Ready(Err(self.cause_or(Fault::closed())));
            }
        }
        self.asked_at.get_or_insert_with(Instant::now);
        if replies.len() > known {
            return Poll::Ready(Ok(()));
        }
        Poll::Pending
    }

    /// A command reaches the driver when its future is first polled.
    fn hand_over(&mut self) -> Result<(), Fault> {
        let first = self.owed.len() - mem::take(&mut self.unsent);
        let mut new = self.owed.range_mut(first..);
        // No reply can come before the driver has run, so one that is ready has failed.
        if new.any(|reply| reply.now_or_never().is_some()) {
            return Err(self.cause_or(Fault::closed()));
        }
        Ok(())
    }

    /// Only the driver brings replies, so they need no waker.
    fn take_replies(&mut self, replies: &mut Vec<Value>) -> Result<(), Fault> {
        while let Some(reply) = self.owed.front_mut().and_then(FutureExt::now_or_never) {
            self.owed.pop_front();
            match reply {
                Ok(reply) => replies.push(reply),
                Err(error) => return Err(self.cause_or(Fault::of_connection(&error))),
            }
        }
        Ok(())
    }

    fn cause_or(&self, fault: Fault) -> Fault {
        self.progress.lock().fault.clone().unwrap_or(fault)
    }

    /// One reply for each command, errors among them. Nothing else may be in flight.
    pub async fn exchange(&mut self, commands: &Pipeline) -> Result<Vec<Value>, Fault> {
        for command in commands.cmd_iter() {
            self.send(Arc::new(command.clone()));
        }
        let mut replies = Vec::with_capacity(commands.len());
        self.receive(&mut replies).await?;
        if replies.len() == 1 && !self.owed.is_empty() {
            match timeout(STUCK_AFTER, self.receive(&mut replies)).await {
                Ok(received) => received?,
                Err(_) => self.send(Arc::new(redis::cmd("PING"))),
            }
        }
        while !self.owed.is_empty() {
            self.receive(&mut replies).await?;
        }
        replies.truncate(commands.len());
        Ok(replies)
    }

    /// When the server last sent anything, even part of a reply.
    pub fn read_at(&self) -> Option<Instant> {
        self.progress.lock().read_at
    }

    /// Since when the server has made no progress. It can't answer a large command before it has
    /// all of it, so while it `may_be_receiving` one, taking bytes counts too.
    pub fn silent_since(&self, may_be_receiving: bool) -> Instant {
        let progress = self.progress.lock();
        let mut latest = progress.read_at;
        if may_be_receiving {
            latest = latest.max(progress.resumed_at);
        }
        let asked_at = self.asked_at.unwrap_or_else(Instant::now);
        latest.map_or(asked_at, |latest| latest.max(asked_at))
    }
}

/// The driver's waker. A poll of the driver is costly, so there is one only after a wake-up.
///
/// The socket itself wakes the driver with each command. If that reached the task while it runs,
/// tokio would put it behind all others and rouse another thread. So it is held back.
struct Wakeups {
    task: AtomicWaker,
    has_come: AtomicBool,
}

impl Wakeups {
    fn new() -> Arc<Self> {
        Arc::new(Self {
            task: AtomicWaker::new(),
            has_come: AtomicBool::new(true),
        })
    }

    fn hold_back(&self) {
        self.task.take();
    }

    /// Returns whether one has come. If not, the next one wakes `task`.
    fn take_or_pass_on_to(&self, task: &Waker) -> bool {
        // In this order, another thread's wake-up either finds the task or is seen here.
        self.task.register(task);
        let has_come = self.has_come.swap(false, SeqCst);
        if has_come {
            self.hold_back();
        }
        has_come
    }
}

impl Wake for Wakeups {
    fn wake(self: Arc<Self>) {
        self.has_come.store(true, SeqCst);
        self.task.wake();
    }
}

#[cfg(test)]
mod tests {
    use std::{pin::pin, sync::atomic::AtomicUsize};

    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

    use super::*;

    const PIPE: usize = 1024;

    /// A socket, and the server's end of it.
    async fn pair() -> (Socket, DuplexStream) {
        let (client, server) = duplex(PIPE);
        let login = RedisConnectionInfo::default().set_skip_set_lib_name();
        let socket = Socket::over(client, &login).await;
        (socket.ok().unwrap(), server)
    }

    fn echo(len: usize) -> Arc<Cmd> {
        let mut command = redis::cmd("ECHO");
        command.arg(vec![0_u8; len]);
        Arc::new(command)
    }

    /// Lets the socket run, and returns whether it found the server to have made progress.
    fn advances(socket: &mut Socket, may_be_receiving: bool) -> bool {
        let before = socket.silent_since(may_be_receiving);
        std::thread::sleep(Duration::from_millis(1));
        assert!(socket.receive(&mut Vec::new()).now_or_never().is_none());
        socket.silent_since(may_be_receiving) > before
    }

    #[tokio::test]
    async fn part_of_a_reply_is_progress_and_a_further_command_is_not() {
        let (mut socket, mut server) = pair().await;
        socket.send(echo(5));
        assert!(advances(&mut socket, true));
        socket.send(echo(5));
        assert!(!advances(&mut socket, true));
        server.write_all(b"$5\r\nab").await.unwrap();
        assert!(advances(&mut socket, true));
    }

    #[tokio::test]
    async fn taking_part_of_a_large_command_is_progress() {
        let (mut socket, mut server) = pair().await;
        socket.send(echo(10 * PIPE));
        assert!(advances(&mut socket, true));
        assert!(!advances(&mut socket, true));
        for may_be_receiving in [true, false] {
            server.read_exact(&mut [0; PIPE]).await.unwrap();
            assert_eq!(advances(&mut socket, may_be_receiving), may_be_receiving);
        }
    }

    #[tokio::test]
    async fn a_round_trip_wakes_the_task_once() {
        struct Count(AtomicUsize);

        impl Wake for Count {
            fn wake(self: Arc<Self>) {
                self.0.fetch_add(1, SeqCst);
            }
        }

        let count = Arc::new(Count(AtomicUsize::new(0)));
        let waker = Waker::from(Arc::clone(&count));
        let mut cx = Context::from_waker(&waker);
        let (mut socket, mut server) = pair().await;
        let mut replies = Vec::new();
        for round_trips in 1..=3 {
            socket.send(echo(0));
            let mut received = pin!(socket.receive(&mut replies));
            assert!(received.poll_unpin(&mut cx).is_pending());
            server.write_all(b"+OK\r\n").await.unwrap();
            assert!(received.poll_unpin(&mut cx).is_ready());
            assert_eq!(count.0.load(SeqCst), round_trips);
        }
    }
}
