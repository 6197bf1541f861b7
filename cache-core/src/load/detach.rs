//! `detach` and `soft_timeout`: a load that begins in its caller's place and ends behind the call.

use std::{any::Any, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};

use super::{
    background::{KeyCheck, OwnedBody},
    cache::AnyCache,
    context,
    read::{Mode, Read},
    slot::{Slot, State},
};
use crate::{
    base::{clock::Time, runtime},
    l2::Budget,
};

impl Read {
    /// Whether the next load should be given to [`load_owned`](Self::load_owned).
    pub fn may_move_load(&self) -> bool {
        let options = &self.cache.config.options;
        (options.detach || options.soft_timeout.is_some() || self.has_guests())
            && self.mode == Mode::Call
            && !self.runs_jobs_in_place
            && !self.leader.is_blocking
            && self.any(|state| matches!(state, State::Leading(..)))
    }

    /// Loads and stores in the caller's place, for as long as the caller stays. Returns the output
    /// that the call fails with, if it does.
    pub(super) fn load_owned(
        &mut self,
        check: KeyCheck,
        body: OwnedBody,
    ) -> BoxFuture<'_, Option<Box<dyn Any>>> {
        Box::pin(async move {
            let body = Some((check, self.begin_run(body).boxed(), context::instance()));
            let mut movable = Movable { read: self, body };
            let values = loop {
                let (timer, Some((_, body, _))) = (movable.read.timer(), &mut movable.body) else {
                    return None;
                };
                let Some(output) = timer.interrupts(body).await else {
                    movable.meet_deadline();
                    continue;
                };
                movable.body = None;
                match movable.read.check(Some(output)) {
                    Ok(values) => break values,
                    Err(output) => return output,
                }
            };
            movable.read.store(values).await;
            None
        })
    }

    /// Waits for a store until the call's deadline. One that the call leaves goes on behind it,
    /// unless the call is simply cancelled.
    pub(super) fn await_store(&mut self, work: BoxFuture<'static, Budget>) -> BoxFuture<'_, ()> {
        struct Unfinished(Option<(Arc<AnyCache>, BoxFuture<'static, Budget>)>, bool);
        impl Drop for Unfinished {
            fn drop(&mut self) {
                if let Some((cache, work)) = self.0.take().filter(|_| self.1) {
                    cache.spawn(None, work.map(drop));
                }
            }
        }

        // A replacement has to be in force when its call returns.
        let timer = self.timer_at(match self.mode.replaces() {
            true => Time::NEVER,
            false => self.deadlines.hard,
        });
        let outlives_call = !self.mode.replaces() && self.cache.config.options.detach;
        let mut unfinished = Unfinished(Some((self.cache.clone(), work)), outlives_call);
        Box::pin(runtime::on_current(async move {
            let Some((_, work)) = &mut unfinished.0 else {
                return;
            };
            match timer.interrupts(work).await {
                Some(budget) => (self.budget, unfinished.0) = (budget, None),
                None => unfinished.1 = true,
            }
            drop(unfinished);
        }))
    }
}

/// A load in its caller's place, which moves behind the call if the caller leaves.
struct Movable<'a> {
    read: &'a mut Read,
    body: Option<(KeyCheck, OwnedBody, Option<context::AnyInstance>)>,
}

impl Movable<'_> {
    fn meet_deadline(&mut self) {
        if self.read.now() >= self.read.deadlines.hard {
            match self.outlives_call() {
                true => self.move_behind(),
                false => self.body = None,
            }
            self.read.time_out();
        } else if let Some(stand_ins) = self.read.stand_ins() {
            self.move_behind();
            self.read.return_early(stand_ins);
        }
    }

    fn outlives_call(&self) -> bool {
        self.read.cache.config.options.detach || self.read.has_guests()
    }

    fn move_behind(&mut self) {
        let Some((check, body, instance)) = self.body.take() else {
            return;
        };
        let to_load = self.read.slots.iter_mut().filter(|slot| slot.is_to_load());
        let slots = to_load
            .map(|slot| Slot {
                is_guest: slot.is_guest,
                ..slot.give_away()
            })
            .collect();
        let mut moved = self.read.behind(slots);
        self.read.dismiss_guests();
        (moved.run, moved.permit, moved.budget) = (
            self.read.run.take(),
            self.read.permit.take(),
            self.read.budget,
        );
        moved.began_at = moved.run.as_ref().map_or(moved.began_at, |run| run.started);
        moved.deadlines.hard = moved.cache.config.options.stuck_at(moved.began_at);
        self.read.cache.spawn(instance, async move {
            if check.passes(&moved.cache, &moved.slots[0].key) {
                moved.finish_run(body).await;
            }
        });
    }
}

impl Drop for Movable<'_> {
    fn drop(&mut self) {
        if self.outlives_call() && !std::thread::panicking() {
            self.move_behind();
        }
    }
}
