//! Sends concurrent reads as one, so that they share commands and versions.

use std::sync::{Arc, Weak};

use cache_core::{
    Error,
    l2::{Address, Check, Replies, Snapshot, current_runtime},
};
use parking_lot::Mutex;
use tokio::{runtime, sync::oneshot};

use crate::{namespace::Namespace, net::Deadline};

const MOST_READS: usize = 64;

#[derive(Default)]
pub struct Merger {
    /// Each read in progress holds a clone.
    readers: Arc<()>,
    open: Mutex<Vec<(Lane, Weak<OpenBatch>)>>,
}

/// Reads merge within a runtime, which has its own connections, and within a shard, so that they
/// never wait for another's.
type Lane = (runtime::Id, Option<usize>, Check);

/// Empty once it has been sent.
type OpenBatch = Mutex<Option<Batch>>;

struct Batch {
    addresses: Vec<Arc<Address>>,
    readers: Vec<oneshot::Sender<Result<Snapshot, Error>>>,
    deadline: Deadline,
}

impl Merger {
    pub async fn read(
        &self,
        namespace: &Arc<Namespace>,
        addresses: &[Arc<Address>],
        check: Check,
        deadline: Deadline,
    ) -> Replies<Snapshot> {
        let reader = Arc::clone(&self.readers);
        let is_alone = Arc::strong_count(&reader) == 2;
        match addresses {
            // A batch has the least time limit of its reads, so a hurried one stays out.
            [address] if !is_alone && namespace.router.context.is_ample(deadline.limit) => {
                let reply = self.join(namespace, address, check, deadline).await;
                vec![
                    reply.unwrap_or_else(|_| {
                        Err(Error::unavailable("the runtime is shutting down"))
                    }),
                ]
            }
            _ => namespace.read(addresses, check, deadline).await,
        }
    }

    fn join(
        &self,
        namespace: &Arc<Namespace>,
        address: &Arc<Address>,
        check: Check,
        deadline: Deadline,
    ) -> oneshot::Receiver<Result<Snapshot, Error>> {
        let runtime = current_runtime();
        let lane = (
            runtime.id(),
            namespace
                .router
                .shard(|| namespace.keys.entry(&address.id).slot),
            check,
        );
        let (reader, reply) = oneshot::channel();

        let mut open = self.open.lock();
        if let Some(batch) = open
            .iter()
            .find(|(other, _)| *other == lane)
            .and_then(|(_, batch)| batch.upgrade())
            && let Some(batch) = &mut *batch.lock()
            && batch.readers.len() < MOST_READS
        {
            batch.addresses.push(Arc::clone(address));
            batch.readers.push(reader);
            batch.deadline.limit = batch.deadline.limit.min(deadline.limit);
            return reply;
        }
        let batch = Batch {
            addresses: vec![Arc::clone(address)],
            readers: vec![reader],
            deadline,
        };
        let batch = Arc::new(Mutex::new(Some(batch)));
        open.retain(|(other, batch)| *other != lane && batch.strong_count() > 0);
        open.push((lane, Arc::downgrade(&batch)));
        drop(open);
        runtime.spawn(send(Arc::clone(namespace), check, batch));
        reply
    }
}

async fn send(namespace: Arc<Namespace>, check: Check, batch: Arc<OpenBatch>) {
    // Lets the tasks that are ready to run join, and waits for nothing else.
    tokio::task::yield_now().await;
    let Some(batch) = batch.lock().take() else {
        return;
    };
    let snapshots = namespace
        .read(&batch.addresses, check, batch.deadline)
        .await;
    for (reader, snapshot) in batch.readers.into_iter().zip(snapshots) {
        let _ = reader.send(snapshot);
    }
}
