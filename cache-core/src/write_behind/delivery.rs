//! One batch's way from a journal to the sink.

use std::{convert::Infallible, panic::AssertUnwindSafe, time::Duration};

use futures_util::FutureExt;
use serde::{Serialize, de::DeserializeOwned};

use super::{buffer::Buffer, place::Place, record, updates::Updates};
use crate::{
    base::error::Error,
    base::error::Kind,
    base::key::Key,
    base::runtime,
    invalidate::Invalidation,
    l2::{Backlog, Journal, Take, Taken},
};

/// A consumer that is silent this long is dead, and another takes its batch.
const IDLE: Duration = Duration::from_secs(3);

pub(super) struct Delivery {
    /// The journal's backlog before this delivery.
    pub backlog: Backlog,
    /// The last id delivered. `None` if no batch was due, or another instance has it.
    pub through: Option<u64>,
}

impl<K: Key, U: Serialize + DeserializeOwned + Send + 'static> Buffer<K, U> {
    /// Offers the sink one batch, if one is full or older than `age`.
    pub async fn deliver(
        &self,
        place: Place,
        journal: &dyn Journal,
        age: Duration,
    ) -> Result<Delivery, Error> {
        let _turn = self.delivering.lock().await;
        let delivery = self.take_and_apply(place, journal, age).await;
        if delivery.is_err() {
            self.tally.count_failure();
        }
        delivery
    }

    async fn take_and_apply(
        &self,
        place: Place,
        journal: &dyn Journal,
        age: Duration,
    ) -> Result<Delivery, Error> {
        let request = Take {
            consumer: self.consumer,
            size: self.plan.batch_size,
            age,
            idle: IDLE,
        };
        let Taken {
            source,
            updates: records,
            backlog,
        } = journal.take(request).await?;
        self.tally.set_backlog(place, backlog.len);
        if records.is_empty() {
            return Ok(Delivery {
                backlog,
                through: None,
            });
        }
        let applied = tokio::select! {
            biased;
            applied = AssertUnwindSafe(self.apply(&source, &records)).catch_unwind() => applied,
            never = self.hold(journal) => match never {},
        };
        let applied =
            applied.unwrap_or_else(|_| Err(self.error(Kind::Unavailable, "the sink panicked")));
        // After a failure, acknowledging id 0 removes nothing. It frees the batch, so that another
        // instance can try.
        let through = *applied.as_ref().unwrap_or(&0);
        let acknowledged = journal.acknowledge(self.consumer, &source, through).await;
        applied.and(acknowledged)?;
        let count = records.partition_point(|(id, _)| *id <= through);
        self.tally
            .set_backlog(place, backlog.len.saturating_sub(count));
        Ok(Delivery {
            backlog,
            through: Some(through),
        })
    }

    async fn hold(&self, journal: &dyn Journal) -> Infallible {
        loop {
            runtime::sleep(IDLE / 4).await;
            // If this fails the batch may be delivered twice, which sinks allow for.
            _ = journal.keep(self.consumer).await;
        }
    }

    /// Writes the updates and invalidates. Returns the last id written.
    async fn apply(&self, source: &str, records: &[(u64, Vec<u8>)]) -> Result<u64, Error> {
        let updates = self.read(source, records)?;
        let last = updates.last_id().cast_unsigned();
        let invalidation = self.invalidation(&updates);
        // `flush` may be called under another instance, or none.
        let sink = self
            .instance
            .scope(async { (self.plan.sink)(updates).await });
        let limit = self.plan.sink_timeout;
        tokio::select! {
            biased;
            written = sink => written.map_err(|cause| {
                self.error(Kind::Unavailable, "the sink failed").caused_by(cause)
            })?,
            () = runtime::sleep(limit) => {
                let fault = format!("the sink ran past its `sink_timeout` of {limit:?}");
                return Err(self.error(Kind::Unavailable, fault));
            }
        }
        // This comes before the batch is acknowledged. If the process dies in between, another
        // instance delivers the batch again, and invalidates. An invalidation that fails is retried.
        _ = self
            .instance
            .invalidator()
            .invalidate(invalidation)
            .send()
            .await;
        Ok(last)
    }

    /// Stops before a record that can't be read, which then fails as the first of the next batch.
    fn read(&self, source: &str, records: &[(u64, Vec<u8>)]) -> Result<Updates<K, U>, Error> {
        let mut updates = Vec::with_capacity(records.len());
        for (id, bytes) in records {
            match record::decode(bytes) {
                Ok((key, update)) => updates.push((*id, key, update)),
                Err(why) if updates.is_empty() => {
                    let fault =
                        format!("the oldest update {why}, and waits for a build that can read it");
                    return Err(self.error(Kind::Invalid, fault));
                }
                Err(_) => break,
            }
        }
        Ok(Updates {
            source: source.to_owned(),
            updates,
            merge: self.plan.merge.clone(),
        })
    }

    fn invalidation(&self, updates: &Updates<K, U>) -> Invalidation {
        let mut seen = foldhash::HashSet::default();
        let mut invalidation = Invalidation::default();
        for (_, key, _) in &updates.updates {
            if !seen.insert(key) {
                continue;
            }
            for add_targets in &self.plan.invalidates {
                add_targets(key, &mut invalidation);
            }
        }
        invalidation.without_repeats()
    }
}
