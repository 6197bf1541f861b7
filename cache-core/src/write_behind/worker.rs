//! When batches are delivered: as they fall due, on request, and again after a failure.

use std::{sync::Arc, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::oneshot;

use super::{buffer::Buffer, delivery::Delivery};
use crate::{
    base::error::Error,
    base::key::Key,
    base::runtime::{self, backoff},
};

const FLUSH_TRIES: u32 = 5;
const PUBLISH_EVERY: Duration = Duration::from_millis(500);

impl<K: Key, U: Serialize + DeserializeOwned + Send + 'static> Buffer<K, U> {
    pub async fn flush(&self) -> Result<(), Error> {
        for (place, journal) in self.journals() {
            // The last id that waited at first. Later updates must not keep the flush going.
            let mut goal = None;
            let mut failures = 0;
            loop {
                let Delivery { backlog, through } =
                    match self.deliver(place, journal, Duration::ZERO).await {
                        Ok(delivery) => delivery,
                        Err(error) if failures + 1 == FLUSH_TRIES => return Err(error),
                        Err(_) => {
                            runtime::sleep(pause_after(failures)).await;
                            failures += 1;
                            continue;
                        }
                    };
                let goal = *goal.get_or_insert(backlog.last);
                if backlog.len == 0 || backlog.first > goal || through >= Some(goal) {
                    break;
                }
                match through {
                    Some(_) => failures = 0,
                    // Another instance has the batch. Its sink may be failing too.
                    None => runtime::sleep(Duration::from_millis(20)).await,
                }
            }
        }
        Ok(())
    }

    /// Runs until the buffer is closed or every handle is gone, and what they wrote is delivered.
    pub async fn work(self: Arc<Self>, dropped: oneshot::Receiver<()>) {
        let name = &self.plan.name;
        let publish = async {
            loop {
                self.tally.publish(name);
                runtime::sleep(PUBLISH_EVERY).await;
            }
        };
        let deliver = async {
            let mut streak = Streak::default();
            self.deliver_when_due(dropped, &mut streak).await;
            while let Err(error) = self.flush().await {
                runtime::sleep(streak.extend(name, &error)).await;
            }
            streak.end(name);
        };
        tokio::select! {
            biased;
            () = deliver => self.tally.publish(name),
            () = publish => {}
        }
    }

    async fn deliver_when_due(&self, mut dropped: oneshot::Receiver<()>, streak: &mut Streak) {
        let name = &self.plan.name;
        let max_delay = self.plan.max_delay;
        let look_every =
            (max_delay / 4).clamp(Duration::from_millis(5), Duration::from_millis(250));
        while !*self.is_closed.read().await {
            let delivery = self.deliver_next().await;
            let pause = match &delivery {
                Err(error) => streak.extend(name, error),
                // No batch is due, or another instance has it. The sink may still be failing.
                Ok(Some(Delivery { through: None, .. })) => look_every,
                Ok(Some(_)) => {
                    streak.end(name);
                    Duration::ZERO
                }
                Ok(None) => {
                    streak.end(name);
                    look_every
                }
            };
            tokio::select! {
                biased;
                _ = &mut dropped => return,
                () = self.wake.notified(), if delivery.is_ok() => {}
                () = self.instance.services().clock.sleep(pause) => {}
            }
        }
    }

    /// Delivers from the first journal that is not empty. Returns `None` if all are empty.
    async fn deliver_next(&self) -> Result<Option<Delivery>, Error> {
        for (place, journal) in self.journals() {
            let delivery = self.deliver(place, journal, self.plan.max_delay).await?;
            if delivery.backlog.len > 0 {
                return Ok(Some(delivery));
            }
        }
        Ok(None)
    }
}

/// The worker's failures in a row.
#[derive(Default)]
struct Streak {
    length: u32,
    cause: String,
}

impl Streak {
    /// Logs the error if its cause is new, and returns the pause before the next try.
    fn extend(&mut self, buffer: &str, error: &Error) -> Duration {
        let cause = error.to_string();
        if cause != self.cause {
            tracing::error!(buffer, %error, "write-behind is failing; updates wait");
        }
        let pause = pause_after(self.length);
        self.length = self.length.saturating_add(1);
        self.cause = cause;
        pause
    }

    fn end(&mut self, buffer: &str) {
        if self.length > 0 {
            tracing::info!(buffer, "write-behind works again");
        }
        *self = Self::default();
    }
}

fn pause_after(failures: u32) -> Duration {
    backoff(
        Duration::from_millis(100),
        Duration::from_secs(10),
        failures,
    )
}
