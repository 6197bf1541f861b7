//! Intents: a write notes in L2 what it will invalidate, so that another instance does that if
//! this one dies first.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Invalidation, Invalidator};
use crate::{
    base::{clock::Time, runtime},
    l2::{Budget, Client, Intent, Target},
};

const ROUND: Duration = Duration::from_millis(500);
/// An intent is overdue 2.5 s after its last renewal, so it is carried out within 4 s.
const ROUNDS_PER_SEARCH: u32 = 3;

#[derive(Default)]
pub(super) struct Intents {
    /// Those that this instance answers for, by id.
    held: Mutex<BTreeMap<u64, Held>>,
    /// Has a permit once L2 has been searched for overdue ones.
    pub searched: Notify,
}

struct Held {
    targets: Vec<Target>,
    renewed: Time,
    /// Its invalidation has entered the outbox. Once it has left, the intent can go.
    is_carried_out: bool,
}

/// Drop it once its invalidation has been made.
pub(crate) struct HeldIntent {
    invalidator: Arc<Invalidator>,
    id: u64,
}

impl Drop for HeldIntent {
    fn drop(&mut self) {
        if let Some(held) = self.invalidator.intents.held.lock().get_mut(&self.id) {
            held.is_carried_out = true;
        }
    }
}

impl Invalidator {
    /// Waits the time budget at most. If L2 does not have the intent by then, a renewal notes it.
    pub async fn hold_intent(self: &Arc<Self>, invalidation: &Invalidation) -> Option<HeldIntent> {
        let client = self.client().filter(|_| !invalidation.targets.is_empty())?;
        let intents = [Intent {
            id: self.random.token(),
            targets: invalidation.targets.clone(),
        }];
        let held = self.adopt(&intents[0]);
        let request = |limit| client.l2.hold_intents(&intents, limit);
        runtime::on_current(client.spend(&mut Budget::default(), request)).await;
        Some(held)
    }

    fn adopt(self: &Arc<Self>, Intent { id, targets }: &Intent) -> HeldIntent {
        let held = Held {
            targets: targets.clone(),
            renewed: self.clock.now(),
            is_carried_out: false,
        };
        self.intents.held.lock().insert(*id, held);
        HeldIntent {
            invalidator: self.clone(),
            id: *id,
        }
    }

    pub(super) async fn tend_intents(this: Weak<Self>) {
        for round in (0..ROUNDS_PER_SEARCH).cycle() {
            let pause = runtime::sleep(ROUND);
            let Some(this) = this.upgrade() else { return };
            let Some(client) = this.client() else { return };
            this.clear_intents().await;
            this.renew_intents(client).await;
            if round == 0 {
                this.carry_out_overdue(client).await;
                this.intents.searched.notify_one();
            }
            drop(this);
            pause.await;
        }
    }

    /// One that L2 fails to clear is carried out once more, which does no harm.
    pub(super) async fn clear_intents(&self) {
        let mut ids = Vec::new();
        let is_outage = !self.follower.is_following();
        self.intents.held.lock().retain(|id, held| {
            // In an outage the outbox alone has them, and it is bounded.
            let is_over = held.is_carried_out && (is_outage || !self.outbox.has_any(&held.targets));
            ids.extend((is_over && !self.outbox.has_any(&held.targets)).then_some(*id));
            !is_over
        });
        if let Some(client) = self.client().filter(|_| !ids.is_empty()) {
            _ = client
                .l2
                .clear_intents(&ids, client.settings.time_budget)
                .await;
        }
    }

    async fn renew_intents(&self, client: &Client) {
        let (now, mut intents) = (self.clock.now(), Vec::new());
        for (&id, held) in self.intents.held.lock().iter_mut() {
            if now >= held.renewed + ROUND / 2 {
                held.renewed = now;
                intents.push(Intent {
                    id,
                    targets: held.targets.clone(),
                });
            }
        }
        if !intents.is_empty() {
            _ = client
                .l2
                .hold_intents(&intents, client.settings.time_budget)
                .await;
        }
    }

    async fn carry_out_overdue(self: &Arc<Self>, client: &Client) {
        while let Ok(overdue) = client.l2.take_intents(client.settings.time_budget).await
            && !overdue.is_empty()
        {
            tracing::warn!(
                writes = overdue.len(),
                "invalidating for writes whose instance went silent"
            );
            for intent in overdue {
                // Our own is overdue if we were cut off. Its write invalidates when it ends.
                let is_ours = self.intents.held.lock().contains_key(&intent.id);
                self.counters
                    .orphaned_writes
                    .fetch_add((!is_ours).into(), Relaxed);
                let _held = (!is_ours).then(|| self.adopt(&intent));
                self.invalidate_in_doubt(Invalidation::from_iter(intent.targets))
                    .send_behind();
            }
        }
    }
}
