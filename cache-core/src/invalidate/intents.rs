//! Intents: notes in L2 of what the outbox owes, so that another instance makes those
//! invalidations if this one dies.
//!
//! A write notes its own intent before it begins. All else happens in rounds. A round first notes
//! what the outbox holds, and then clears the intents that were noted for what has left it. So
//! nothing that is owed is ever without an intent, and no intent waits for another's targets.
//!
//! Only a write in progress has an intent to itself. Repeats share theirs, which L2 keeps until
//! they are due without any renewal.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::outbox::{Outbox, When};
use crate::{
    base::{
        clock::{Clock, Time, next_in_order},
        random::Random,
        runtime,
    },
    l2::{Budget, Client, Intent, MAX_TARGETS, Target},
};

pub(super) const ROUND: Duration = Duration::from_millis(500);

/// While L2 is out of reach, further intents are not remembered. Each is then carried out once
/// more, which does no harm.
const MOST_UNCLEARED: usize = 10_000;

/// For an intent that the next round replaces.
const NO_REPEAT: Time = Time(0);

pub(super) struct Intents {
    outbox: Arc<Outbox>,
    clock: Clock,
    random: Random,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The intents in L2 that belong to no write in progress, each with the time of its last repeat.
    uncleared: BTreeMap<u64, Time>,
    /// L2 has an intent for each repeat that was scheduled before this place in order.
    noted_through: u64,
}

/// The intent of a write in progress. Drop it once the write's invalidation has been made.
pub(crate) struct HeldIntent {
    intents: Arc<Intents>,
    id: u64,
    began: Time,
}

/// What one round has to note.
#[derive(Default)]
struct Notes {
    renewals: Vec<Intent>,
    shared: Vec<Shared>,
    next_repeat: Option<Time>,
}

/// Targets that are owed at about the same time, and share an intent.
struct Shared {
    first_due: Time,
    last_due: Time,
    targets: Vec<Target>,
}

impl Intents {
    pub fn new(outbox: Arc<Outbox>, clock: Clock, random: Random) -> Arc<Self> {
        Arc::new(Self {
            outbox,
            clock,
            random,
            state: Mutex::default(),
        })
    }

    /// The future notes the intent, within the time budget. If L2 lacks it then, a round notes it.
    pub fn hold(
        self: &Arc<Self>,
        client: Arc<Client>,
        targets: &[Target],
    ) -> (HeldIntent, impl Future<Output = ()> + Send + use<>) {
        let held = HeldIntent {
            intents: self.clone(),
            id: self.random.token(),
            began: self.clock.now(),
        };
        self.outbox.add_to_write(held.when(), targets);
        let intents = [Intent {
            id: held.id,
            targets: targets.to_vec(),
            repeat_in: None,
        }];
        let noted = runtime::on_current(async move {
            let request = |limit| client.l2.hold_intents(&intents, limit);
            client.spend(&mut Budget::default(), request).await;
        });
        (held, noted)
    }

    /// Takes over intents whose invalidations have just been made here. Returns how many of them
    /// were writes of other instances.
    pub fn adopt(&self, overdue: &[Intent]) -> u64 {
        // Our own are overdue if we were cut off. A write that still runs keeps its intent.
        let mut running = foldhash::HashSet::default();
        self.outbox.visit(|when, _| {
            if let When::AfterWrite { intent, .. } = when {
                running.insert(intent);
            }
        });
        let mut orphans = 0;
        for intent in overdue {
            if running.contains(&intent.id) {
                continue;
            }
            self.outbox.require_intent(&intent.targets);
            let known = self.state.lock().uncleared.insert(intent.id, NO_REPEAT);
            if known.is_none() && intent.repeat_in.is_none() {
                orphans += 1;
            }
        }
        orphans
    }

    /// One round: brings the intents in L2 up to date with the outbox.
    pub async fn update(&self, client: &Client) {
        // The intents are listed before the outbox is read. The other way round:
        // 1. This round reads the outbox.
        // 2. A write fails, schedules its repeats, and gives up its intent.
        // 3. This round clears that intent, and has noted none for the repeats.
        let (mut spent, noted_through) = {
            let state = self.state.lock();
            (state.uncleared.clone(), state.noted_through)
        };
        let order = next_in_order();
        let notes = self.read_outbox(noted_through);
        if let Some(next_repeat) = notes.next_repeat {
            spent.retain(|_, last_repeat| *last_repeat < next_repeat);
        }

        let limit = client.settings.time_budget;
        let intents = self.intents_for(notes);
        if !intents.is_empty() && client.l2.hold_intents(&intents, limit).await.is_err() {
            self.forget_excess();
            return;
        }
        self.state.lock().noted_through = order;

        let ids: Vec<_> = spent.into_keys().collect();
        if !ids.is_empty() && client.l2.clear_intents(&ids, limit).await.is_err() {
            self.forget_excess();
            return;
        }
        let mut state = self.state.lock();
        for id in &ids {
            state.uncleared.remove(id);
        }
    }

    fn read_outbox(&self, noted_through: u64) -> Notes {
        let now = self.clock.now();
        let mut notes = Notes::default();
        self.outbox.visit(|when, debts| match when {
            When::Now => {
                for (target, debt) in debts {
                    if debt.needs_intent {
                        notes.share(target, NO_REPEAT);
                    }
                }
            }
            When::At(due) => {
                notes.next_repeat.get_or_insert(due);
                for (target, debt) in debts {
                    if debt.last > noted_through {
                        notes.share(target, due);
                    }
                }
            }
            When::AfterWrite { intent, began } if now >= began + ROUND / 2 => {
                notes.renewals.push(Intent {
                    id: intent,
                    targets: debts.keys().cloned().collect(),
                    repeat_in: None,
                });
            }
            When::AfterWrite { .. } | When::AfterAnnouncement => {}
        });
        notes
    }

    /// New intents are listed before they are sent, since a request that fails may take effect.
    fn intents_for(&self, notes: Notes) -> Vec<Intent> {
        let now = self.clock.now();
        let mut intents = notes.renewals;
        for mut shared in notes.shared {
            shared.targets.sort_unstable();
            shared.targets.dedup();
            let id = self.random.token();
            self.state.lock().uncleared.insert(id, shared.last_due);
            intents.push(Intent {
                id,
                targets: shared.targets,
                repeat_in: Some(shared.last_due.since(now)),
            });
        }
        intents
    }

    fn forget_excess(&self) {
        let mut state = self.state.lock();
        while state.uncleared.len() > MOST_UNCLEARED {
            state.uncleared.pop_last();
        }
    }
}

impl Notes {
    /// Call it in the order of `due`. Another instance makes a repeat up to a round late.
    fn share(&mut self, target: &Target, due: Time) {
        if let Some(shared) = self.shared.last_mut()
            && shared.targets.len() < MAX_TARGETS
            && due <= shared.first_due + ROUND
        {
            shared.last_due = due;
            shared.targets.push(target.clone());
            return;
        }
        self.shared.push(Shared {
            first_due: due,
            last_due: due,
            targets: vec![target.clone()],
        });
    }
}

impl HeldIntent {
    fn when(&self) -> When {
        When::AfterWrite {
            intent: self.id,
            began: self.began,
        }
    }
}

impl Drop for HeldIntent {
    fn drop(&mut self) {
        let intents = &self.intents;
        intents.outbox.end_write(self.when());
        intents.state.lock().uncleared.insert(self.id, NO_REPEAT);
    }
}
