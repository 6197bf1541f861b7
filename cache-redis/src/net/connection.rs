//! A connection for many callers at once. Its task owns the socket and every request's time limit.
//!
//! A busy runtime polls the task late, so elapsed time says little about Redis. The task instead
//! measures silence: the time up to a timer's deadline in which Redis owed a reply and the socket
//! had nothing to read.

use std::{
    pin::{Pin, pin},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::{
    sync::mpsc,
    time::{Instant, Sleep, sleep},
};

use super::{
    deadline::TIMER_SLACK,
    fault::{Fault, Kind},
    identity::Identity,
    queue::{Job, Pace, Queue},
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
    /// Also returns its task, for the caller to spawn.
    pub fn open(status: Arc<Status>) -> (Self, impl Future<Output = ()>) {
        let (sender, inbox) = mpsc::unbounded_channel();
        (Self(sender), run(status, inbox))
    }

    pub fn is_open(&self) -> bool {
        !self.0.is_closed()
    }

    /// Gives the jobs back if the connection has closed.
    pub fn submit(&self, jobs: Vec<Job>) -> Result<(), Vec<Job>> {
        self.0.send(jobs).map_err(|error| error.0)
    }
}

struct Task<'a> {
    status: &'a Status,
    inbox: mpsc::UnboundedReceiver<Vec<Job>>,
    queue: Queue,
    timer: Pin<Box<Sleep>>,
    /// It takes no more jobs.
    is_closing: bool,
}

async fn run(status: Arc<Status>, inbox: mpsc::UnboundedReceiver<Vec<Job>>) {
    let mut task = Task {
        status: &status,
        inbox,
        queue: Queue::default(),
        timer: Box::pin(sleep(TICK)),
        is_closing: false,
    };
    let generation = status.generation();
    let fault = match task.connect().await {
        Ok((socket, identity)) => match task.serve(socket, identity, generation).await {
            Ok(()) => return,
            Err(fault) if fault.kind == Kind::Dropped => {
                status.raise_doubt();
                // The server may have died, and the next heartbeat may be seconds away.
                status.wake_monitor.notify_one();
                return task.abandon(&fault);
            }
            Err(fault) => fault,
        },
        Err(fault) => fault,
    };
    if fault.kind != Kind::Unsent && !task.is_closing {
        status.fail(&fault);
    }
    task.abandon(&fault);
}

impl Task<'_> {
    /// Jobs may run out of time meanwhile. That does not end the attempt: to a distant server, it
    /// takes more than one budget.
    async fn connect(&mut self) -> Result<(Socket, Identity), Fault> {
        let status = self.status;
        let mut greeting = pin!(greet(status));
        let mut arrivals = Vec::new();
        let mut silent_since = Instant::now();
        loop {
            tokio::select! {
                biased;
                _ = self.inbox.recv_many(&mut arrivals, usize::MAX), if !self.is_closing => {
                    self.enqueue(&mut arrivals);
                }
                greeted = &mut greeting => return greeted,
                () = &mut self.timer => {
                    let due = self.timer.deadline();
                    let overslept = due.elapsed();
                    if overslept > TIMER_SLACK {
                        // Connecting takes several turns of the runtime, so a late turn is not the
                        // server's silence. The monitor has a runtime of its own.
                        silent_since = Instant::now().min(silent_since + overslept);
                        status.wake_monitor.notify_one();
                    }
                    self.end_overdue(silent_since);
                    if due - silent_since > status.context.background_timeout() {
                        return Err(status.endpoint.connect_timeout());
                    }
                }
            }
        }
    }

    /// `generation` is the one in which the socket was opened.
    async fn serve(
        &mut self,
        mut socket: Socket,
        identity: Identity,
        mut generation: u64,
    ) -> Result<(), Fault> {
        let status = self.status;
        if identity.is_primary {
            let learned = status.learn(identity, generation);
            generation = learned.ok_or_else(Fault::unsent)?;
        } else if !status.context.is_cluster.load(Relaxed) {
            return Err(Fault::demoted());
        }
        let mut resets = status.resets.subscribe();
        if status.generation() != generation {
            return Err(Fault::unsent());
        }

        let mut reset = pin!(resets.changed());
        let mut arrivals = Vec::new();
        let mut replies = Vec::new();
        while !self.is_closing || self.queue.has_callers() {
            self.admit(&mut socket);
            // The timer comes last, so that it sees all that the socket had to read.
            tokio::select! {
                biased;
                _ = &mut reset, if !self.is_closing => self.close(),
                _ = self.inbox.recv_many(&mut arrivals, usize::MAX), if !self.is_closing => {
                    self.enqueue(&mut arrivals);
                }
                received = socket.receive(&mut replies) => {
                    for reply in replies.drain(..) {
                        self.queue.answer(reply, identity.id, &status.context.sizes);
                    }
                    received?;
                    status.note_answer(Instant::now());
                }
                () = &mut self.timer => self.check_on(&mut socket)?,
            }
        }
        Ok(())
    }

    /// No arrivals mean that the [`Connection`] was dropped.
    fn enqueue(&mut self, arrivals: &mut Vec<Vec<Job>>) {
        if arrivals.is_empty() {
            return self.close();
        }
        let now = Instant::now();
        let mut next_check = now + TICK;
        for job in arrivals.drain(..).flatten() {
            next_check = next_check.min(now + job.limit);
            self.queue.push(job, now);
        }
        arrivals.shrink_to(64);
        if next_check < self.timer.deadline() {
            self.timer.as_mut().reset(next_check);
        }
    }

    fn admit(&mut self, socket: &mut Socket) {
        if !self.queue.has_waiting() {
            return;
        }
        let now = Instant::now();
        let is_idle = self.queue.oldest_sent_at().is_none();
        if is_idle
            && now - socket.silent_since(false) > MAY_BE_CLOSED_AFTER
            && self.queue.has_unrepeatable()
        {
            self.queue.ping(socket, now);
        }
        self.queue.admit(socket, &self.status.context.sizes, now);
    }

    /// Runs when the timer has fired, and sets it again. Fails if the socket must be given up.
    fn check_on(&mut self, socket: &mut Socket) -> Result<(), Fault> {
        let context = &self.status.context;
        let silent_since = socket.silent_since(self.queue.is_oldest_large());
        let silence = self.timer.deadline() - silent_since;

        if self.queue.oldest_sent_at().is_none() {
            self.queue.shrink();
            let now = Instant::now();
            if silence >= KEEP_ALIVE {
                self.queue.ping(socket, now);
                self.timer.as_mut().reset(now + TICK);
            } else {
                self.timer.as_mut().reset(now + KEEP_ALIVE);
            }
            return Ok(());
        }

        if let Some(read_at) = socket.read_at() {
            self.status.note_answer(read_at);
        }
        let has_failed = self.end_overdue(silent_since);
        if silence > context.background_timeout() && !self.queue.has_callers() {
            let message = "a connection to Redis has gone silent";
            return Err(Fault::new(Kind::Dropped, message));
        }
        if has_failed && context.is_ample(silence) {
            // If the server is up, this connection alone has gone dead.
            self.close();
        }
        Ok(())
    }

    /// Ends the jobs that were out of time at the timer's deadline, and sets the timer again.
    /// Returns whether one of them had given the server ample time.
    fn end_overdue(&mut self, silent_since: Instant) -> bool {
        let status = self.status;
        let context = &status.context;
        let due = self.timer.deadline();
        let now = Instant::now();
        let silence = due - silent_since;
        context.note_silence(silence, now);
        // A fresh heartbeat tells a slow server from a backlog, and from one dead connection.
        let oldest_sent_at = self.queue.oldest_sent_at();
        if oldest_sent_at.map_or(silence, |sent| now - sent) > context.budget / 4 {
            status.wake_monitor.notify_one();
        }

        let pace = Pace {
            now: due,
            silent_since,
            latency: status.latency(),
        };
        let (overdue, next) = self.queue.take_overdue(pace, now + TICK);
        self.timer.as_mut().reset(next.max(now));
        let was_ample =
            |(job, fault): &(Job, Fault)| fault.kind == Kind::Down && context.is_ample(job.limit);
        let has_failed = !self.is_closing && overdue.iter().any(was_ample);
        if has_failed && status.is_to_blame(silent_since, due) {
            status.fail(&Fault::silence());
        }
        for (job, fault) in overdue {
            let waited = job.limit.min(due - job.started);
            context.note_silence(silence.max(waited), now);
            job.end(Err(fault));
        }
        has_failed
    }

    /// Gives back the jobs that were not sent, for another connection to take.
    fn close(&mut self) {
        self.is_closing = true;
        self.inbox.close();
        let unsent = Fault::unsent();
        self.queue.fail_waiting(&unsent);
        while let Ok(jobs) = self.inbox.try_recv() {
            for job in jobs {
                job.end(Err(unsent.clone()));
            }
        }
    }

    fn abandon(mut self, fault: &Fault) {
        self.close();
        self.queue.fail_in_flight(fault);
    }
}

async fn greet(status: &Status) -> Result<(Socket, Identity), Fault> {
    let mut socket = status.endpoint.connect().await?;
    let mut commands = redis::pipe();
    for script in scripts::ALL {
        // If this is refused, a script's first use costs one more round trip.
        commands.cmd("SCRIPT").arg("LOAD").arg(script.source);
    }
    Identity::ask(&mut commands, true);
    let mut replies = socket.exchange(&commands).await?;
    let identity = Identity::take(&mut replies, true)?;
    Ok((socket, identity))
}
