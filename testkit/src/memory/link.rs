//! One client's way to the store, and all that can go wrong on it.

use std::{future, pin::pin, sync::Arc, time::Duration};

use cache_core::{
    Error,
    l2::{
        Address, Claim, ClaimReply, Confirmed, Intent, Journal, L2, LeaseAction, LeaseUpdate,
        LogPage, MAX_TARGETS, Names, Position, Replies, Snapshot, Stamped, Target, async_trait,
    },
};
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{Store, journal::LinkedJournal, state::State};

const FOLLOW_WAIT: Duration = Duration::from_millis(250);
/// For the requests that come with no limit.
pub(super) const DEFAULT_LIMIT: Duration = Duration::from_secs(1);

/// What happens to a link's requests. Each has its own fate, so they overtake one another.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    /// Whether anything gets through.
    pub wire: Wire,
    /// A request, and then its reply, each take up to this long, in whole milliseconds.
    pub delay: Duration,
    /// The chance that a request is lost, and the chance that its reply is.
    pub loss: f64,
    /// The chance that a request is held up, and the chance that its reply is.
    pub stall: f64,
    /// The longest of those hold-ups. A request still runs when its sender has given up.
    pub stall_time: Duration,
    /// The chance that one item of a request fails alone, as on a dead shard.
    pub item_failure: f64,
    /// Replies to this kind of request take this much longer, as on a connection of their own.
    pub late: Option<(Request, Duration)>,
}

/// See [`Faults::late`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// [`L2::read`].
    Read,
    /// [`L2::publish`].
    Publish,
    /// [`L2::follow`].
    Follow,
}

/// See [`Faults::wire`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wire {
    /// Requests are sent.
    #[default]
    Up,
    /// Requests vanish, and time out.
    Silent,
    /// The store is known to be down: requests fail at once.
    Down,
}

/// A client of a [`Store`]. Clones share their faults.
#[derive(Clone)]
pub struct Link {
    store: Store,
    faults: Arc<Mutex<Faults>>,
    rng: Arc<Mutex<Rng>>,
}

impl Link {
    pub(super) fn new(store: Store, rng: Rng) -> Self {
        let rng = Arc::new(Mutex::new(rng));
        Self {
            store,
            faults: Arc::default(),
            rng,
        }
    }

    /// Applies to what is sent from now on.
    pub fn set_faults(&self, faults: Faults) {
        *self.faults.lock() = faults;
    }

    /// One trip, there or back. `false` if the message is lost.
    async fn travel(&self) -> bool {
        let faults = *self.faults.lock();
        let (arrives, millis) = {
            let mut rng = self.rng.lock();
            let stalled = rng.f64() < faults.stall;
            let longest = if stalled {
                faults.stall_time
            } else {
                faults.delay
            };
            let arrives = faults.wire == Wire::Up && rng.f64() >= faults.loss;
            (arrives, rng.u64(..=longest.as_millis() as u64))
        };
        if millis > 0 {
            sleep(Duration::from_millis(millis)).await;
        }
        arrives
    }

    /// Holds back a reply, if its kind was late when the request was sent.
    async fn hold_back<T>(&self, kind: Request, reply: impl Future<Output = T>) -> T {
        let late = self.faults.lock().late.filter(|(late, _)| *late == kind);
        let reply = reply.await;
        if let Some((_, pause)) = late {
            sleep(pause).await;
        }
        reply
    }

    /// Runs `request` at the server, in a task that outlives a sender who gives up.
    async fn exchange<T: Send + 'static>(
        &self,
        limit: Duration,
        request: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Error> {
        if self.faults.lock().wire == Wire::Down {
            return Err(Error::unavailable("the store is down"));
        }
        let link = self.clone();
        let round_trip = tokio::spawn(async move {
            link.travel().await.then_some(())?;
            let reply = request.await;
            link.travel().await.then_some(reply)
        });
        let reply = async {
            match round_trip.await {
                Ok(Some(reply)) => reply,
                _ => future::pending().await,
            }
        };
        let reply = timeout(limit, reply).await;
        reply.map_err(|_| Error::unavailable("the store did not answer in time"))
    }

    pub(super) async fn call<T: Send + 'static>(
        &self,
        limit: Duration,
        step: impl FnOnce(&mut State) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let state = self.store.state.clone();
        self.exchange(limit, async move { step(&mut state.lock()) })
            .await
    }

    async fn call_each<I: Send + 'static, T: Send + 'static>(
        &self,
        items: Vec<I>,
        limit: Duration,
        step: impl Fn(&mut State, I) -> T + Send + 'static,
    ) -> Replies<T> {
        let count = items.len();
        let chance = self.faults.lock().item_failure;
        let replies = self.call(limit, move |state| {
            let reply = |item| {
                if state.rng.f64() < chance {
                    return Err(Error::unavailable("the shard is down"));
                }
                Ok(step(state, item))
            };
            items.into_iter().map(reply).collect()
        });
        let all_failed = |error: Error| (0..count).map(|_| Err(error.clone())).collect();
        replies.await.unwrap_or_else(all_failed)
    }
}

#[async_trait]
impl L2 for Link {
    async fn read(
        &self,
        addresses: &[Arc<Address>],
        asks_log: bool,
        limit: Duration,
    ) -> Replies<Snapshot> {
        let reply = self.call_each(addresses.to_vec(), limit, move |state, address| {
            state.read(&address, asks_log)
        });
        self.hold_back(Request::Read, reply).await
    }

    async fn confirm(&self, entries: &[Names], limit: Duration) -> Replies<Confirmed> {
        self.call_each(entries.to_vec(), limit, |state, entry| {
            state.confirm(&entry)
        })
        .await
    }

    async fn claim(&self, claims: &[Claim<'_>], limit: Duration) -> Replies<ClaimReply> {
        let steps = claims.iter().map(claim_step).collect();
        self.call_each(steps, limit, |state, step| step(state))
            .await
    }

    async fn update_leases(&self, updates: &[LeaseUpdate], limit: Duration) -> Replies<bool> {
        let updates = updates.iter().map(copy).collect();
        self.call_each(updates, limit, |state, update| state.update_leases(&update))
            .await
    }

    async fn delete(&self, ids: &[String], limit: Duration) -> Replies<()> {
        self.call_each(ids.to_vec(), limit, |state, id| state.delete(&id))
            .await
    }

    async fn publish(
        &self,
        origin: u64,
        targets: &[Target],
        limit: Duration,
    ) -> Result<Position, Error> {
        check_count(targets)?;
        let (targets, log_changed) = (targets.to_vec(), self.store.log_changed.clone());
        let step = move |state: &mut State| {
            for target in targets {
                state.publish(origin, target);
            }
            log_changed.notify_waiters();
            state.log_end()
        };
        self.hold_back(Request::Publish, self.call(limit, step))
            .await
    }

    async fn follow(&self, after: Option<Position>) -> Result<LogPage, Error> {
        let Store { state, log_changed } = self.store.clone();
        let request = async move {
            let read = || state.lock().page(after);
            let changed = pin!(log_changed.notified());
            if Some(read().position) == after {
                _ = timeout(FOLLOW_WAIT, changed).await;
            }
            read()
        };
        self.hold_back(Request::Follow, self.exchange(DEFAULT_LIMIT, request))
            .await
    }

    async fn log_end(&self, limit: Duration) -> Result<Position, Error> {
        self.call(limit, |state| state.log_end()).await
    }

    async fn stamp(
        &self,
        targets: &[Target],
        keep: Duration,
        limit: Duration,
    ) -> Result<Stamped, Error> {
        check_count(targets)?;
        let targets = targets.to_vec();
        self.call(limit, move |state| state.stamp(targets, keep))
            .await
    }

    async fn hold_intents(&self, intents: &[Intent], limit: Duration) -> Result<(), Error> {
        let intents = intents.to_vec();
        self.call(limit, |state| state.hold_intents(intents)).await
    }

    async fn clear_intents(&self, ids: &[u64], limit: Duration) -> Result<(), Error> {
        let ids = ids.to_vec();
        self.call(limit, move |state| state.clear_intents(&ids))
            .await
    }

    async fn take_intents(&self, limit: Duration) -> Result<Vec<Intent>, Error> {
        self.call(limit, State::take_intents).await
    }

    fn is_sharded(&self) -> bool {
        self.store.state.lock().is_sharded
    }

    fn is_healthy(&self) -> bool {
        self.faults.lock().wire == Wire::Up
    }

    fn journal(&self, name: &str) -> Arc<dyn Journal> {
        Arc::new(LinkedJournal {
            link: self.clone(),
            name: name.to_owned(),
        })
    }
}

fn check_count(targets: &[Target]) -> Result<(), Error> {
    if targets.len() > MAX_TARGETS {
        return Err(Error::invalid("too many targets for one request"));
    }
    Ok(())
}

/// The claim as a step that borrows nothing.
fn claim_step(claim: &Claim<'_>) -> impl FnOnce(&mut State) -> ClaimReply + Send + use<> {
    let (address, seen) = (claim.address.clone(), claim.seen.clone());
    let Claim {
        token,
        lock,
        max_failures,
        seize,
        is_poll,
        keep_versions,
        ..
    } = *claim;
    move |state| {
        let (address, seen) = (&address, &seen);
        state.claim(&Claim {
            address,
            seen,
            token,
            lock,
            max_failures,
            seize,
            is_poll,
            keep_versions,
        })
    }
}

fn copy(update: &LeaseUpdate) -> LeaseUpdate {
    let action = match update.action {
        LeaseAction::Store {
            ref entry,
            expires_after,
        } => LeaseAction::Store {
            entry: entry.clone(),
            expires_after,
        },
        LeaseAction::Remove => LeaseAction::Remove,
        LeaseAction::Fail => LeaseAction::Fail,
        LeaseAction::Release => LeaseAction::Release,
        LeaseAction::Renew { lock } => LeaseAction::Renew { lock },
    };
    LeaseUpdate {
        address: update.address.clone(),
        token: update.token,
        action,
    }
}
