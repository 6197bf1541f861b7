//! What `write_through` may keep, given what its node has seen of the function's body.

use super::{Rule, Run, Verdict};
use crate::{
    history::{Call, History, Load},
    plan::Plan,
};

impl Run<'_> {
    /// No call gets a written value that may lack what a load would have given it.
    pub fn is_written_rightly(&self, call: &Call, write: &Load) -> Verdict {
        if write.call.is_some() {
            return Ok(());
        }
        let has_shown_limits = self.loads_of(write.function).any(|load| {
            load.node == write.node && load.ended < write.ended && shows_limits(self.history, load)
        });
        let has_spread = call.node != write.node && is_body_unknown(self.plan, self.history, write);
        if write.is_in_writer || has_shown_limits || has_spread {
            return Rule::WrittenValue.broken(format!("{call:?} got the value of {write:?}"));
        }
        Ok(())
    }
}

/// Whether the load gave values with dependencies, late tags or a cap of its own.
fn shows_limits(history: &History, load: &Load) -> bool {
    let is_tracked = |call: &Call| call.within == Some(load.id) && !call.is_untracked;
    matches!(load.answers, Some(Ok(_)))
        && (!load.tags.is_empty() || load.max_age.is_some() || history.calls.iter().any(is_tracked))
}

fn shows_body(history: &History, load: &Load) -> bool {
    let has_value = |&key: &u16| load.answer(key).flatten().is_some();
    load.call.is_some() && (load.keys.iter().any(has_value) || shows_limits(history, load))
}

/// Whether this is a write, made before any node had anything to learn from.
pub fn is_body_unknown(plan: &Plan, history: &History, write: &Load) -> bool {
    let is_evidence = |load: &Load| {
        load.function == write.function && load.ended < write.began && shows_body(history, load)
    };
    // The loads of a crowd are not in the history.
    let may_be_crowded = plan.is_crowded && write.function == 0;
    write.call.is_none() && !may_be_crowded && !history.loads.iter().any(is_evidence)
}

/// Whether this is a write, begun before its own node had run the body to any effect.
pub fn may_body_be_unknown(history: &History, write: &Load) -> bool {
    if write.call.is_some() {
        return false;
    }
    // Its commit is recorded just before it.
    let earlier = (history.invalidations.iter())
        .filter(|other| other.is_write_through && other.cutoff < write.began);
    let own = earlier.max_by_key(|other| other.cutoff);
    let began = own.expect("a write is an invalidation").began;
    !history.loads.iter().any(|load| {
        (load.node, load.function) == (write.node, write.function)
            && load.ended < began
            && shows_body(history, load)
    })
}
