//! The queue of a write-behind buffer. The logic is in `journal.lua`.

use std::sync::Arc;

use cache_core::{
    Error,
    l2::{self, Backlog, Take, Taken, async_trait},
};
use redis::{FromRedisValue, ToRedisArgs};

use crate::{
    namespace::Namespace,
    net::{Deadline, Priority, Request},
    scripts::{self, millis},
    stream::{Record, StreamId},
    versions::{format_token, new_token},
};

/// An update's id is its stream id's milliseconds, then this many bits of its sequence number.
const SEQUENCE_BITS: u32 = 20;
/// A batch of large updates ends at about this size.
const BATCH_BYTES: usize = 64 << 20;

pub struct Journal {
    pub namespace: Arc<Namespace>,
    pub name: String,
}

impl Journal {
    fn request(&self, action: &str, arguments: impl ToRedisArgs) -> Request {
        let mut request = Request::script(
            &scripts::JOURNAL,
            &[self.namespace.keys.journal(&self.name)],
        );
        request
            .arg(action)
            // It may name a consumer group, which on Kvrocks can't start with a digit.
            .arg(format_token(new_token() | 0xe << 60))
            .arg(arguments);
        request
    }

    async fn send<T: FromRedisValue>(&self, request: Request) -> Result<T, Error> {
        let deadline = Deadline::after(self.namespace.router.context.background_timeout());
        Ok(self
            .namespace
            .query(request.with_priority(Priority::Finishing), deadline)
            .await?)
    }
}

#[async_trait]
impl l2::Journal for Journal {
    async fn append(&self, update: &[u8], capacity: usize) -> Result<bool, Error> {
        self.send(self.request("append", (capacity, update)).at_most_once())
            .await
    }

    async fn take(&self, take: Take) -> Result<Taken, Error> {
        let size = take.size.min(i32::MAX as usize);
        let request = self.request(
            "take",
            (take.consumer, size, millis(take.age), millis(take.idle)),
        );
        let (source, mut page, len, first, last): (_, Vec<Record>, _, _, _) =
            self.send(request).await?;
        let update = |(id, mut fields): Record| (update_id(id), fields.pop().unwrap_or_default());
        let mut updates = Vec::new();
        let mut bytes = 0;
        while let Some(&(after, _)) = page.last() {
            bytes += (page.iter().flat_map(|(_, fields)| fields))
                .map(Vec::len)
                .sum::<usize>();
            updates.extend(page.drain(..).map(update));
            let left = size.min(len).saturating_sub(updates.len());
            if left > 0 && bytes < BATCH_BYTES {
                page = self
                    .send(self.request("more", (take.consumer, after, left)))
                    .await?;
            }
        }
        Ok(Taken {
            source,
            updates,
            backlog: Backlog {
                len,
                first: update_id(first),
                last: update_id(last),
            },
        })
    }

    async fn keep(&self, consumer: u64) -> Result<(), Error> {
        self.send(self.request("keep", consumer)).await
    }

    async fn acknowledge(&self, consumer: u64, source: &str, through: u64) -> Result<(), Error> {
        let first_kept = StreamId(through >> SEQUENCE_BITS, through % (1 << SEQUENCE_BITS) + 1);
        self.send(self.request("acknowledge", (consumer, source, first_kept)))
            .await
    }
}

fn update_id(StreamId(ms, sequence): StreamId) -> u64 {
    ms << SEQUENCE_BITS | sequence
}
