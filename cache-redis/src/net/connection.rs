//! A connection for many callers at once. Its task owns the socket and every request's time limit.
//!
//! A busy runtime polls the task late, so elapsed time says little about Redis. The task instead
//! measures silence: the time up to a timer's deadline in which Redis owed a reply and the socket
//! had nothing to read.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
    time::Duration,
};

use redis::Value;
use tokio::{
    runtime::Handle,
    sync::mpsc,
    time::{Instant, Sleep, sleep},
};

use super::{
    deadline::TIMER_SLACK,
    fault::{Fault, Kind},
    identity::Identity,
    queue::{Job, Queue},
    socket::Socket,
    status::Status,
};
use crate::scripts;

/// How often silence is measured while requests wait.
const TICK: Duration = Duration::from_millis(10);
/// Firewalls forget idle connections without closing them.
const KEEP_ALIVE: Duration = Duration::from_secs(30);

/// A server may close a connection that is idle for a second.
const MAY_BE_CLOSED_AFTER: Duration = Duration::from_millis(500);

/// The task ends once this is dropped and the requests in flight are answered.
pub struct Connection(mpsc::UnboundedSender<Vec<Job>>);

impl Connection {
    pub fn open(status: &Arc<Status>) -> (Self, impl FnOnce(&Handle) + use<>) {
        let (sender, inbox) = mpsc::unbounded_channel();
        let status = Arc::clone(status);
        (Self(sender), move |runtime: &Handle| {
            _ = runtime.spawn(run(status, inbox))
        })
    }

    pub fn is_open(&self) -> bool {
        !self.0.is_closed()
    }

    /// Gives the jobs back if the connection has closed.
    pub fn submit(&self, jobs: Vec<Job>) -> Result<(), Vec<Job>> {
        self.0.send(jobs).map_err(|error| error.0)
    }
}

struct Task {
    status: Arc<Status>,
    inbox: mpsc::UnboundedReceiver<Vec<Job>>,
    arrivals: Vec<Vec<Job>>,
    queue: Queue,
    timer: Pin<Box<Sleep>>,
    silent_since: Instant,
    is_connected: bool,
    /// It takes no more jobs.
    is_closing: bool,
}

async fn run(status: Arc<Status>, inbox: mpsc::UnboundedReceiver<Vec<Job>>) {
    let mut task = Task {
        status,
        inbox,
        arrivals: Vec::new(),
        queue: Queue::default(),
        timer: Box::pin(sleep(TICK)),
        silent_since: Instant::now(),
        is_connected: false,
        is_closing: false,
    };
    let Err(fault) = task.serve().await else {
        return;
    };
    if task.is_connected && fault.kind == Kind::Dropped {
        task.status.raise_doubt();
        // The server may have died, and the next heartbeat may be seconds away.
        task.status.wake_monitor.notify_one();
    } else if fault.kind != Kind::Unsent && !task.is_closing {
        task.status.fail(&fault);
    }
    task.close();
    task.queue.fail_in_flight(&fault);
}

impl Task {
    async fn serve(&mut self) -> Result<(), Fault> {
        let status = Arc::clone(&self.status);
        let generation = status.generation();
        // An outage does not end the attempt: to a distant server, it takes more than one budget.
        let mut greeting = pin!(greet(&status));
        let (mut socket, identity) = poll_fn(|cx| {
            self.take_jobs(cx);
            match greeting.as_mut().poll(cx) {
                Poll::Pending => self.poll_timer(cx, None),
                greeted => greeted,
            }
        })
        .await?;
        let generation = match identity.is_primary {
            true => status
                .learn(identity, generation)
                .ok_or_else(Fault::unsent)?,
            false if status.context.is_cluster.load(Relaxed) => generation,
            false => return Err(Fault::demoted()),
        };
        let mut resets = status.resets.subscribe();
        if status.generation() != generation {
            return Err(Fault::unsent());
        }
        self.is_connected = true;

        let (mut reset, mut replies) = (pin!(resets.changed()), Vec::new());
        poll_fn(|cx| {
            if !self.is_closing && reset.as_mut().poll(cx).is_ready() {
                self.close();
            }
            self.take_jobs(cx);
            self.transfer(cx, &mut socket, identity.id, &mut replies)?;
            let timer = self.poll_timer(cx, Some(&mut socket));
            match self.is_closing && !self.queue.has_callers() {
                true => Poll::Ready(Ok(())),
                false => timer,
            }
        })
        .await
    }

    fn take_jobs(&mut self, cx: &mut Context<'_>) {
        // All at once: each poll that is ready uses up some of the task's turn.
        while !self.is_closing
            && let Poll::Ready(count) =
                self.inbox
                    .poll_recv_many(cx, &mut self.arrivals, usize::MAX)
        {
            if count == 0 {
                return self.close();
            }
            let now = Instant::now();
            let soonest = self
                .arrivals
                .iter()
                .flatten()
                .map(|job| job.limit)
                .fold(TICK, Duration::min);
            if self.timer.deadline() > now + soonest {
                self.timer.as_mut().reset(now + soonest);
            }
            self.arrivals
                .drain(..)
                .flatten()
                .for_each(|job| self.queue.push(job, now));
            self.arrivals.shrink_to(64);
        }
    }

    /// Sends and receives until the socket has nothing more to read.
    fn transfer(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut Socket,
        server: u64,
        replies: &mut Vec<Value>,
    ) -> Result<(), Fault> {
        let sizes = &self.status.context.sizes;
        loop {
            let (was_idle, written) = (self.queue.oldest().is_none(), socket.total_written);
            let now = Instant::now();
            if was_idle && now - self.silent_since > MAY_BE_CLOSED_AFTER {
                self.queue.ping_before_unrepeatable(socket, now);
            }
            self.queue.admit(socket, sizes, now);
            let oldest_end = self.queue.oldest().map(|(_, end)| end);
            let read = socket.poll(cx, replies);
            // The server can't answer a large command before it has all of it.
            let has_asked =
                oldest_end.is_some_and(|end| was_idle || written < end.min(socket.total_written));
            if read.is_ready() || has_asked {
                self.silent_since = Instant::now();
            }
            for reply in replies.drain(..) {
                self.queue.answer(reply, server, sizes)?;
            }
            let Poll::Ready(read) = read else {
                return Ok(());
            };
            read?;
            self.status.note_answer(self.silent_since);
        }
    }

    /// Is ready only if the connection must be given up.
    fn poll_timer<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut socket: Option<&mut Socket>,
    ) -> Poll<Result<T, Fault>> {
        while self.timer.as_mut().poll(cx).is_ready() {
            let (due, now) = (self.timer.deadline(), Instant::now());
            let pause = match &mut socket {
                Some(socket) if self.queue.is_empty() => {
                    self.queue.shrink();
                    if due >= self.silent_since + KEEP_ALIVE {
                        self.queue.send_own("PING", socket, now);
                        self.silent_since = now;
                        cx.waker().wake_by_ref();
                        TICK
                    } else {
                        KEEP_ALIVE
                    }
                }
                _ => self.enforce_limits(due, now)?,
            };
            self.timer.as_mut().reset(now + pause);
        }
        Poll::Pending
    }

    /// Ends the jobs that were out of time at `due`. Returns how long to wait for the next look.
    fn enforce_limits(&mut self, due: Instant, now: Instant) -> Result<Duration, Fault> {
        let (status, context) = (&self.status, &self.status.context);
        let overslept = now - due;
        if !self.is_connected && overslept > TIMER_SLACK {
            // Connecting takes several turns of the runtime. The monitor has one of its own.
            self.silent_since = now.min(self.silent_since + overslept);
            status.wake_monitor.notify_one();
        }
        let silence = due - self.silent_since;
        context.note_silence(silence, now);
        // A fresh heartbeat tells a slow server from a backlog, and from one dead connection.
        let in_flight_for = self.queue.oldest().map_or(silence, |(sent, _)| now - sent);
        if in_flight_for > context.budget / 4 {
            status.wake_monitor.notify_one();
        }

        let (overdue, next) = self
            .queue
            .take_overdue(due, self.silent_since, status.latency());
        let was_ample =
            |(job, fault): &(Job, Fault)| fault.kind == Kind::Down && context.is_ample(job.limit);
        let has_failed = !self.is_closing && overdue.iter().any(was_ample);
        if has_failed && status.is_to_blame(self.silent_since, due) {
            status.fail(&Fault::silence());
        }
        for (job, fault) in overdue {
            context.note_silence(silence.max(job.limit.min(due - job.started)), now);
            job.end(Err(fault));
        }
        if silence > context.background_timeout() && !self.queue.has_callers() {
            return Err(if self.is_connected {
                Fault::new(Kind::Dropped, "a connection to Redis has gone silent")
            } else {
                status.endpoint.connect_timeout()
            });
        }
        if has_failed && self.is_connected && context.is_ample(silence) {
            // If the server is up, this connection alone has gone dead.
            self.close();
        }
        Ok(next.map_or(TICK, |next| TICK.min(next - now)))
    }

    /// Gives back the jobs that were not sent, for another connection to take.
    fn close(&mut self) {
        self.is_closing = true;
        self.inbox.close();
        let unsent = Fault::unsent();
        self.queue.fail_waiting(&unsent);
        while let Ok(jobs) = self.inbox.try_recv() {
            jobs.into_iter()
                .for_each(|job| job.end(Err(unsent.clone())));
        }
    }
}

async fn greet(status: &Status) -> Result<(Socket, Identity), Fault> {
    let mut socket = Socket::open(&status.endpoint).await?;
    let mut commands = redis::pipe();
    for script in scripts::ALL {
        // If this is refused, a script's first use costs one more round trip.
        commands.cmd("SCRIPT").arg("LOAD").arg(script.source);
    }
    Identity::ask(&mut commands, true);
    let identity = Identity::take(&mut socket.exchange(&commands).await?, true)?;
    Ok((socket, identity))
}
