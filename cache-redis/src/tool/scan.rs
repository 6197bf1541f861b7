//! Walks over the keys of every primary, in steps that don't hold Redis up.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use cache_core::Error;

use crate::{
    namespace::Namespace,
    net::{Fault, Node, Peer, parse},
};

const KEYS_PER_STEP: usize = 1000;
/// How long a search that is only a help may take.
const BRIEF: Duration = Duration::from_secs(3);

pub struct Scan {
    nodes: Vec<Arc<Node>>,
    pattern: String,
    /// How many of the nodes are done.
    done: usize,
    cursor: u64,
    peer: Peer,
}

impl Scan {
    pub fn new(namespace: &Namespace, pattern: String) -> Self {
        Self {
            nodes: namespace.router.primaries(),
            pattern,
            done: 0,
            cursor: 0,
            peer: Peer::default(),
        }
    }

    /// The server that it has come to, counted from one, and the number of servers.
    pub fn progress(&self) -> (usize, usize) {
        (self.done + 1, self.nodes.len())
    }

    /// The next keys, or `None` at the end. Redis may return a key more than once.
    pub async fn step(&mut self) -> Result<Option<Vec<String>>, Error> {
        let Some(node) = self.nodes.get(self.done) else {
            return Ok(None);
        };
        let mut command = redis::pipe();
        let options = ("MATCH", &self.pattern, "COUNT", KEYS_PER_STEP);
        command.cmd("SCAN").arg((self.cursor, options));
        let reply = node.ask(&mut self.peer, command).await;
        let reply =
            reply.and_then(|(mut replies, _)| replies.pop().ok_or_else(Fault::unexpected_reply));
        let page = reply.and_then(|reply| parse(node.status.check(reply)?));
        let (cursor, keys): (u64, Vec<Vec<u8>>) = page.map_err(|fault| {
            Error::unavailable(format_args!(
                "SCAN failed on {}: {fault}",
                node.status.endpoint
            ))
        })?;
        self.cursor = cursor;
        if cursor == 0 {
            self.done += 1;
            self.peer = Peer::default();
        }
        Ok(Some(keys.into_iter().flat_map(String::from_utf8).collect()))
    }

    /// Gives up after a few seconds, or at an error. Returns whether it saw every key.
    pub async fn briefly(mut self, mut visit: impl FnMut(&str)) -> bool {
        let started = Instant::now();
        while started.elapsed() < BRIEF {
            match self.step().await {
                Ok(Some(keys)) => {
                    for key in &keys {
                        visit(key);
                    }
                }
                Ok(None) => return true,
                Err(_) => break,
            }
        }
        false
    }
}
