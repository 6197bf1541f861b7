//! Intents. The logic is in `intents.lua`.

use std::time::Duration;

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

/// Each kind of intent has its own keys, since every release takes all that is among the writes
/// for a write in progress.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Write,
    Repeat,
}

const KINDS: [Kind; 2] = [Kind::Write, Kind::Repeat];

impl Kind {
    fn of(intent: &Intent) -> Self {
        match intent.repeat_in {
            None => Self::Write,
            Some(_) => Self::Repeat,
        }
    }
}

impl Namespace {
    pub async fn hold_intents(&self, intents: &[Intent], deadline: Deadline) -> Result<(), Error> {
        let mut requests = Vec::new();
        let mut rest = intents;
        while let Some(first) = rest.first() {
            let kind = Kind::of(first);
            let mut request = self.intents_request(kind, "hold");
            let mut targets = 0;
            while let [intent, later @ ..] = rest
                && Kind::of(intent) == kind
                && targets < MAX_TARGETS
            {
                let delay = millis(intent.repeat_in.unwrap_or_default());
                request
                    .arg(intent.id)
                    .arg(delay)
                    .arg(encode(&intent.targets));
                targets += intent.targets.len().max(1);
                rest = later;
            }
            requests.push(request);
        }
        self.send_all(requests, deadline).await
    }

    pub async fn clear_intents(&self, ids: &[u64], deadline: Deadline) -> Result<(), Error> {
        let mut requests = Vec::new();
        for ids in ids.chunks(MAX_TARGETS) {
            for kind in KINDS {
                let mut request = self.intents_request(kind, "clear");
                request.arg(ids);
                requests.push(request);
            }
        }
        self.send_all(requests, deadline).await
    }

    pub async fn take_intents(&self, deadline: Deadline) -> Result<Vec<Intent>, Error> {
        // Most of the time there are none, and some services bill each command of a script.
        let writes = self.keys.intents();
        let mut exists = Request::new(writes[0].slot, redis::cmd("EXISTS"));
        exists.arg(&writes[..]).arg(&self.keys.repeats()[..]);
        if self.query::<u8>(exists, deadline).await? == 0 {
            return Ok(Vec::new());
        }
        let mut overdue = Vec::new();
        for kind in KINDS {
            let repeat_in = (kind == Kind::Repeat).then_some(Duration::ZERO);
            for (id, targets) in self.take_page(kind, deadline.limit).await? {
                overdue.push(Intent {
                    id,
                    targets: decode(&targets).unwrap_or_else(|| vec![Target::Namespace]),
                    repeat_in,
                });
            }
        }
        Ok(overdue)
    }

    /// Goes on with the search until it finds overdue intents or ends. Each step has `limit`.
    async fn take_page(&self, kind: Kind, limit: Duration) -> Result<Vec<(u64, Vec<u8>)>, Error> {
        loop {
            let request = self.intents_request(kind, "take");
            let (page, has_ended): (Vec<_>, bool) =
                self.query(request, Deadline::after(limit)).await?;
            if has_ended || !page.is_empty() {
                return Ok(page);
            }
        }
    }

    fn intents_request(&self, kind: Kind, action: &str) -> Request {
        let (keys, name) = match kind {
            Kind::Write => (self.keys.intents(), "write"),
            Kind::Repeat => (self.keys.repeats(), "repeat"),
        };
        let mut request = Request::script(&scripts::INTENTS, &keys);
        request.arg(action).arg(name).arg(millis(LEASE_LIFE));
        request
    }

    async fn send_all(&self, requests: Vec<Request>, deadline: Deadline) -> Result<(), Error> {
        let replies = self.router.send(requests.into_iter(), deadline).await;
        for reply in replies {
            reply?;
        }
        Ok(())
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
    let mut text = str::from_utf8(bytes).ok()?;
    let mut targets = Vec::new();
    while !text.is_empty() {
        let (kind, rest) = text.split_once(' ')?;
        let (len, rest) = rest.split_once(' ')?;
        let (name, rest) = rest.split_at_checked(len.parse().ok()?)?;
        targets.push(target(kind, name));
        text = rest;
    }
    Some(targets)
}
