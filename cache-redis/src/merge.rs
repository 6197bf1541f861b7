//! Sends concurrent reads as one, so that they share commands and versions.

use std::sync::{Arc, Weak};

use cache_core::{
    Error,
    l2::{Address, Check, Replies, Snapshot, current_runtime},
};
use parking_lot::Mutex;
use tokio::{runtime, sync::oneshot};

use crate::{net::Deadline, store::Namespace};

const MOST_READS: usize = 64;

#[derive(Default)]
pub struct Merger {
    /// Each read in progress holds a clone.
    readers: Arc<()>,
    boarding: Mutex<Vec<(Lane, Weak<Slot>)>>,
}

/// Reads merge within a runtime, which has its own connections, and within a shard, so that they
/// never wait for another's.
type Lane = (runtime::Id, Option<usize>, Check);

/// Empty once its batch has left.
type Slot = Mutex<Option<Batch>>;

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
            // A batch has the earliest deadline of its reads, so a hurried one stays out.
            [address] if !is_alone && namespace.router.is_ample(deadline) => {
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

        let mut boarding = self.boarding.lock();
        if let Some(slot) = boarding
            .iter()
            .find(|(other, _)| *other == lane)
            .and_then(|(_, slot)| slot.upgrade())
            && let Some(batch) = &mut *slot.lock()
            && batch.readers.len() < MOST_READS
        {
            batch.addresses.push(Arc::clone(address));
            batch.readers.push(reader);
            batch.deadline = batch.deadline.min(deadline);
            return reply;
        }
        let batch = Batch {
            addresses: vec![Arc::clone(address)],
            readers: vec![reader],
            deadline,
        };
        let slot = Arc::new(Mutex::new(Some(batch)));
        boarding.retain(|(other, slot)| *other != lane && slot.strong_count() > 0);
        boarding.push((lane, Arc::downgrade(&slot)));
        drop(boarding);
        runtime.spawn(depart(Arc::clone(namespace), check, slot));
        reply
    }
}

async fn depart(namespace: Arc<Namespace>, check: Check, slot: Arc<Slot>) {
    // Lets the tasks that are ready to run join, and waits for nothing else.
    tokio::task::yield_now().await;
    let Some(batch) = slot.lock().take() else {
        return;
    };
    let snapshots = namespace
        .read(&batch.addresses, check, batch.deadline)
        .await;
    for (reader, snapshot) in batch.readers.into_iter().zip(snapshots) {
        let _ = reader.send(snapshot);
    }
}
