//! A client's way to a queue.

use cache_core::{
    Error,
    l2::{Journal, Take, Taken, async_trait},
};

use super::{
    channel::{Channel, DEFAULT_LIMIT},
    queue::Queue,
};

pub(super) struct LinkedJournal {
    pub(super) channel: Channel,
    pub(super) name: String,
}

impl LinkedJournal {
    async fn call<T: Send + 'static>(
        &self,
        step: impl FnOnce(&mut Queue) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let name = self.name.clone();
        let reply = self.channel.call(DEFAULT_LIMIT, move |state| {
            let new = || Queue::new(state.rng.u64(..).to_string());
            step(state.journals.entry(name).or_insert_with(new))
        });
        reply.await
    }
}

#[async_trait]
impl Journal for LinkedJournal {
    async fn append(&self, update: &[u8], capacity: usize) -> Result<bool, Error> {
        let update = update.to_vec();
        self.call(move |queue| queue.append(update, capacity)).await
    }

    async fn take(&self, request: Take) -> Result<Taken, Error> {
        self.call(move |queue| queue.take(request)).await
    }

    async fn keep(&self, consumer: u64) -> Result<(), Error> {
        self.call(move |queue| queue.keep(consumer)).await
    }

    async fn acknowledge(&self, consumer: u64, source: &str, through: u64) -> Result<(), Error> {
        let source = source.to_owned();
        self.call(move |queue| queue.acknowledge(consumer, &source, through))
            .await
    }
}
