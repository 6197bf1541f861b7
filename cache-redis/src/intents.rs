//! Write intents. The logic is in `intents.lua`.

use cache_core::{
    Error,
    l2::{Intent, LEASE_LIFE, MAX_TARGETS, Target},
};

use crate::{
    log::{describe, target},
    namespace::Namespace,
    net::{Deadline, Request},
    scripts::{self, millis},
};

impl Namespace {
    pub async fn hold_intents(&self, intents: &[Intent], deadline: Deadline) -> Result<(), Error> {
        let requests = intents.chunks(MAX_TARGETS).map(|intents| {
            let mut request = self.intents_request("hold");
            for intent in intents {
                request.arg(intent.id).arg(encode(&intent.targets));
            }
            request
        });
        self.send_all(requests, deadline).await
    }

    pub async fn clear_intents(&self, ids: &[u64], deadline: Deadline) -> Result<(), Error> {
        let requests = ids.chunks(MAX_TARGETS).map(|ids| {
            let mut request = self.intents_request("clear");
            request.arg(ids);
            request
        });
        self.send_all(requests, deadline).await
    }

    pub async fn take_intents(&self, deadline: Deadline) -> Result<Vec<Intent>, Error> {
        // Most of the time there are none, and some services bill each command of a script.
        let keys = self.keys.intents();
        let mut exists = Request::new(keys[0].slot, redis::cmd("EXISTS"));
        exists.arg(&keys[..]);
        if self.query::<u8>(exists, deadline).await? == 0 {
            return Ok(Vec::new());
        }
        let overdue: Vec<_> = self.query(self.intents_request("take"), deadline).await?;
        let intent = |(id, targets): (u64, Vec<u8>)| Intent {
            id,
            targets: decode(&targets).unwrap_or_else(|| vec![Target::Namespace]),
        };
        Ok(overdue.into_iter().map(intent).collect())
    }

    fn intents_request(&self, action: &str) -> Request {
        let mut request = Request::script(&scripts::INTENTS, &self.keys.intents());
        request.arg(action).arg(millis(LEASE_LIFE));
        request
    }

    async fn send_all(
        &self,
        requests: impl Iterator<Item = Request>,
        deadline: Deadline,
    ) -> Result<(), Error> {
        let replies = self.router.send(requests, deadline).await;
        Ok(replies.into_iter().try_for_each(|reply| reply.map(drop))?)
    }
}

/// Writes each target as `<kind> <length> <name>`.
fn encode(targets: &[Target]) -> String {
    let parts = targets.iter().map(describe);
    parts
        .map(|(kind, name)| format!("{kind} {} {name}", name.len()))
        .collect()
}

fn decode(bytes: &[u8]) -> Option<Vec<Target>> {
    let (mut text, mut targets) = (str::from_utf8(bytes).ok()?, Vec::new());
    while !text.is_empty() {
        let (kind, rest) = text.split_once(' ')?;
        let (len, rest) = rest.split_once(' ')?;
        let (name, rest) = rest.split_at_checked(len.parse().ok()?)?;
        targets.push(target(kind, name));
        text = rest;
    }
    Some(targets)
}
