//! The requests of one connection: those that wait their turn, and those that Redis owes a reply.

use std::{collections::VecDeque, time::Duration};

use cache_core::l2::MAX_QUEUE_TIME;
use redis::Value;
use tokio::{sync::oneshot, time::Instant};

use super::{
    fault::{Fault, Kind},
    request::{Answer, Request, parse},
    sizes::{SizeHint, Sizes},
    socket::Socket,
};

/// The most bytes in flight: those of the requests, and those expected in their replies.
const WINDOW: usize = 16 << 20;
/// A request counts as at least this many bytes, so at most 2,048 are in flight.
const LEAST_WEIGHT: usize = 8 << 10;
/// A reading of the server's clock serves the reads that are sent within this time.
const CLOCK_LIFE: Duration = Duration::from_millis(20);

/// The request comes back, so that it can be sent again.
pub type Outcome = (Request, Result<Answer, Fault>);

pub struct Job {
    pub request: Request,
    /// When its operation began.
    pub started: Instant,
    /// How long Redis may keep it waiting.
    pub limit: Duration,
    pub outcome: oneshot::Sender<Outcome>,
}

impl Job {
    pub fn end(self, result: Result<Answer, Fault>) {
        let _ = self.outcome.send((self.request, result));
    }
}

#[derive(Default)]
pub struct Queue {
    /// By priority, each with the time at which it came.
    waiting: [VecDeque<(Job, Instant)>; 4],
    in_flight: VecDeque<Sent>,
    weight: usize,
    clock_asked: Option<Instant>,
    /// The server's time in microseconds, and an instant before it was read.
    clock: Option<(u64, Instant)>,
}

struct Sent {
    /// `None` for the connection's own commands, and once the job has run out of time.
    job: Option<(Job, Instant)>,
    is_clock: bool,
    at: Instant,
    weight: usize,
    /// The socket's count of written bytes once the command is out.
    end: u64,
}

impl Queue {
    pub fn push(&mut self, job: Job, now: Instant) {
        self.waiting[job.request.priority as usize].push_back((job, now));
    }

    pub fn is_empty(&self) -> bool {
        self.in_flight.is_empty() && self.waiting.iter().all(VecDeque::is_empty)
    }

    /// When the oldest unanswered command was sent, and the socket's count of bytes at its end.
    pub fn oldest(&self) -> Option<(Instant, u64)> {
        self.in_flight.front().map(|sent| (sent.at, sent.end))
    }

    /// Hands the socket as many jobs as fit in the window.
    pub fn admit(&mut self, socket: &mut Socket, sizes: &Sizes, now: Instant) {
        while self.weight < WINDOW
            && let Some((job, came)) = self.waiting.iter_mut().find_map(VecDeque::pop_front)
        {
            if job.outcome.is_closed() {
                continue;
            }
            let request = &job.request;
            let expected = request
                .entries
                .map_or(0, |(hint, count)| count * sizes.guess(hint));
            if expected > 0
                && self
                    .clock_asked
                    .is_none_or(|asked| now - asked > CLOCK_LIFE)
            {
                self.clock_asked = Some(now);
                self.send_own("TIME", socket, now);
            }
            if request.is_asking {
                self.send_own("ASKING", socket, now);
            }
            let start = self
                .in_flight
                .back()
                .map_or(socket.total_written, |last| last.end);
            let end = socket.push(&request.command);
            let weight = ((end - start) as usize + expected).max(LEAST_WEIGHT);
            self.weight += weight;
            self.in_flight.push_back(Sent {
                job: Some((job, came)),
                is_clock: false,
                at: now,
                weight,
                end,
            });
        }
    }

    /// For an idle connection. If a job can't be sent twice, holds all back until the connection has shown that it works.
    pub fn ping_before_unrepeatable(&mut self, socket: &mut Socket, now: Instant) {
        if self
            .waiting
            .iter()
            .flatten()
            .any(|(job, _)| !job.request.is_repeatable)
        {
            self.send_own("PING", socket, now);
            self.in_flight[0].weight = WINDOW;
            self.weight += WINDOW;
        }
    }

    /// Sends a command that no caller waits for.
    pub fn send_own(&mut self, name: &str, socket: &mut Socket, now: Instant) {
        let end = socket.push(&redis::cmd(name));
        self.in_flight.push_back(Sent {
            job: None,
            is_clock: name == "TIME",
            at: now,
            weight: 0,
            end,
        });
    }

    /// Gives a reply to the oldest command.
    pub fn answer(&mut self, value: Value, server: u64, sizes: &Sizes) -> Result<(), Fault> {
        let sent = self.in_flight.pop_front().ok_or_else(Fault::not_redis)?;
        self.weight -= sent.weight;
        if sent.is_clock {
            let micros = |(seconds, micros): (u64, u64)| {
                seconds.saturating_mul(1_000_000).saturating_add(micros)
            };
            self.clock = parse(value).ok().map(|time| (micros(time), sent.at));
        } else if let Some((job, _)) = sent.job {
            let server_time = job.request.entries.and_then(|entries| {
                learn_size(&value, entries, sizes);
                let (micros, asked) = self.clock?;
                Some(micros.saturating_add((sent.at - asked).as_micros() as u64) / 1000)
            });
            let slot = job.request.slot;
            job.end(Ok(Answer {
                value,
                slot,
                server,
                server_time,
            }));
        }
        Ok(())
    }

    /// Finds the jobs that are out of time at `now`, and when the next one will be.
    ///
    /// Redis has sent nothing since `silent_since`. Only that counts against a job, so a backlog
    /// that keeps moving does not, unless Redis's `latency` alone is over the job's limit.
    pub fn take_overdue(
        &mut self,
        now: Instant,
        silent_since: Instant,
        latency: Duration,
    ) -> (Vec<(Job, Fault)>, Option<Instant>) {
        let mut next = None::<Instant>;
        let mut verdict = |(job, came): &(Job, Instant)| {
            let since = if latency >= job.limit {
                *came
            } else {
                silent_since.max(*came)
            };
            let due = since + job.limit;
            if due <= now {
                Some(Fault::silence())
            } else if job.started + MAX_QUEUE_TIME.max(job.limit) <= now {
                Some(Fault::new(
                    Kind::Backlogged,
                    "the request waited too long behind this instance's others",
                ))
            } else {
                next = Some(next.map_or(due, |next| next.min(due)));
                None
            }
        };
        let mut overdue = Vec::new();
        for sent in &mut self.in_flight {
            if let Some(fault) = sent.job.as_ref().and_then(&mut verdict) {
                overdue.extend(sent.job.take().map(|(job, _)| (job, fault)));
            }
        }
        // A queue may be very long, and its oldest jobs are the first to be due.
        for waiting in &mut self.waiting {
            while let Some(fault) = waiting.front().and_then(&mut verdict) {
                overdue.extend(waiting.pop_front().map(|(job, _)| (job, fault)));
            }
        }
        (overdue, next)
    }

    pub fn has_callers(&self) -> bool {
        self.in_flight.iter().any(|sent| sent.job.is_some())
    }

    pub fn fail_waiting(&mut self, fault: &Fault) {
        for (job, _) in self.waiting.iter_mut().flat_map(std::mem::take) {
            job.end(Err(fault.clone()));
        }
    }

    pub fn fail_in_flight(&mut self, fault: &Fault) {
        for (job, _) in self.in_flight.drain(..).filter_map(|sent| sent.job) {
            job.end(Err(fault.clone()));
        }
    }

    /// Gives back the memory of a burst.
    pub fn shrink(&mut self) {
        self.waiting
            .iter_mut()
            .for_each(|waiting| waiting.shrink_to(64));
    }
}

fn learn_size(reply: &Value, (hint, count): (SizeHint, usize), sizes: &Sizes) {
    let len = |value: &Value| match value {
        Value::BulkString(bytes) => bytes.len(),
        _ => 0,
    };
    if let Value::Array(values) = reply {
        sizes.learn(hint, count, values.iter().map(len).max().unwrap_or(0));
    }
}
