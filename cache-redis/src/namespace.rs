//! One namespace in one deployment. Its operations are in the modules named after them.

use std::sync::atomic::AtomicBool;

use redis::{FromRedisValue, Value};

use crate::{
    history::Histories,
    keys::Keys,
    net::{Deadline, Fault, Request, Router, parse},
    versions::RecentTokens,
};

pub struct Namespace {
    pub router: Router,
    pub keys: Keys,
    pub histories: Histories,
    pub recent_tokens: RecentTokens,
    /// One script may take keys of several slots.
    pub may_span_slots: AtomicBool,
}

/// A reply that is no error.
pub struct Reply {
    pub value: Value,
    /// Of the keys that it is about. It changes whenever writes to them may have been lost.
    pub history: u64,
    /// For a read of entries, milliseconds by the server's clock.
    pub server_time: Option<u64>,
}

impl Namespace {
    pub fn new(router: Router, keys: Keys) -> Self {
        Self {
            router,
            keys,
            histories: Histories::default(),
            recent_tokens: RecentTokens::default(),
            may_span_slots: false.into(),
        }
    }

    /// Readies the caller's connection and the log's history, so that the first call need not wait.
    pub async fn warm_up(&self) {
        let log = self.keys.log();
        if self
            .router
            .node(log.slot)
            .is_ok_and(|node| node.status.identity().is_some())
        {
            let deadline = Deadline::after(2 * self.router.context.background_timeout());
            let _ = self
                .send_one(Request::on("PTTL", &log, None::<u8>), deadline)
                .await;
        }
    }

    /// Answers each request, in order.
    pub async fn send(
        &self,
        requests: impl Iterator<Item = Request>,
        deadline: Deadline,
    ) -> Vec<Result<Reply, Fault>> {
        let answers = self.router.send(requests, deadline).await;
        let mut replies = Vec::with_capacity(answers.len());
        for answer in answers {
            replies.push(match answer {
                Ok(answer) => {
                    (self.history(answer.server, answer.slot, deadline).await).map(|history| {
                        Reply {
                            value: answer.value,
                            history,
                            server_time: answer.server_time,
                        }
                    })
                }
                Err(fault) => Err(fault),
            });
        }
        replies
    }

    pub async fn send_one(&self, request: Request, deadline: Deadline) -> Result<Reply, Fault> {
        self.send([request].into_iter(), deadline).await.remove(0)
    }

    /// For a reply whose history does not matter.
    pub async fn query<T: FromRedisValue>(
        &self,
        request: Request,
        deadline: Deadline,
    ) -> Result<T, Fault> {
        parse(self.router.send_one(request, deadline).await?.value)
    }

    /// The history of `slot` on this server. For a new server, it waits until that is resolved.
    pub async fn history(&self, server: u64, slot: u16, deadline: Deadline) -> Result<u64, Fault> {
        let context = &self.router.context;
        if context.is_blind() {
            return Ok(server);
        }
        let of_log = self.router.is_cluster() && slot == self.keys.log().slot;
        if let Some(history) = self.histories.get(server, of_log) {
            return Ok(history);
        }
        let resolved = Box::pin(deadline.bound(self.histories.wait_for(
            server,
            of_log,
            &context.wake_lineage,
        )));
        resolved.await.unwrap_or_else(|_| Err(Fault::silence()))
    }
}

impl Reply {
    pub fn parse<T: FromRedisValue>(self) -> Result<T, Fault> {
        parse(self.value)
    }
}
