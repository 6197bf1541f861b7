//! Which node has which slots.

use std::{
    ops::Range,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use super::{
    context::Context,
    endpoint::Endpoint,
    fault::{Fault, Kind},
    node::Node,
};
use crate::keys::SLOTS;

const IMPORTER_LIFE: Duration = Duration::from_secs(30);

/// What a deployment says of itself: which primary has which slots.
pub struct Shards {
    pub is_cluster: bool,
    pub ranges: Vec<(Range<u16>, Endpoint)>,
}

impl Shards {
    pub fn single(primary: Endpoint) -> Self {
        Self {
            is_cluster: false,
            ranges: vec![(0..SLOTS, primary)],
        }
    }
}

/// The nodes in use, and their slots.
#[derive(Default)]
pub struct Layout {
    pub nodes: Vec<Arc<Node>>,
    /// Nodes that have no slot yet, but that a redirection has named, and when one last did.
    importers: Vec<(Arc<Node>, Instant)>,
    /// Sorted, with indexes into `nodes`.
    ranges: Vec<(Range<u16>, usize)>,
    /// Why the last look-up failed, if it did.
    pub fault: Option<Fault>,
}

impl Layout {
    /// Keeps the nodes that are still primaries, with their connections.
    pub fn update(&mut self, shards: Shards, context: &Arc<Context>) {
        context.is_cluster.store(shards.is_cluster, Relaxed);
        let mut nodes = Vec::<Arc<Node>>::new();
        let mut ranges = Vec::new();
        for (slots, endpoint) in shards.ranges {
            let known = nodes
                .iter()
                .position(|node| node.status.endpoint == endpoint);
            let index = known.unwrap_or_else(|| {
                nodes.push(self.node_at(endpoint, context));
                nodes.len() - 1
            });
            ranges.push((slots, index));
        }
        ranges.sort_by_key(|(slots, _)| slots.start);

        let is_primary = |node: &Arc<Node>| nodes.iter().any(|other| Arc::ptr_eq(node, other));
        self.importers
            .retain(|(node, named)| !is_primary(node) && named.elapsed() < IMPORTER_LIFE);
        for node in self.nodes.iter().filter(|node| !is_primary(node)) {
            context.failed_over.store(true, Relaxed);
            tracing::info!(server = %node.status.endpoint, "a Redis server is no longer a primary");
        }
        if ranges != self.ranges
            || !self
                .nodes
                .iter()
                .zip(&nodes)
                .all(|(a, b)| Arc::ptr_eq(a, b))
        {
            context.wake_follower.notify_one();
            context.wake_lineage.notify_one();
        }
        (self.nodes, self.ranges) = (nodes, ranges);
    }

    pub fn all_nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes
            .iter()
            .chain(self.importers.iter().map(|(node, _)| node))
    }

    /// The node at `endpoint`, which is started if there is none.
    pub fn node_at(&mut self, endpoint: Endpoint, context: &Arc<Context>) -> Arc<Node> {
        let is_there = |node: &Node| node.status.endpoint == endpoint;
        if let Some(node) = self.nodes.iter().find(|node| is_there(node)) {
            return Arc::clone(node);
        }
        let known = self.importers.iter().position(|(node, _)| is_there(node));
        let node = known.map_or_else(
            || Node::start(endpoint, context),
            |index| self.importers.swap_remove(index).0,
        );
        self.importers.push((Arc::clone(&node), Instant::now()));
        node
    }

    pub fn shard(&self, slot: u16) -> Option<usize> {
        let (slots, index) = self
            .ranges
            .get(self.ranges.partition_point(|(slots, _)| slots.end <= slot))?;
        slots.contains(&slot).then_some(*index)
    }

    pub fn any_slot_of(&self, node: &Arc<Node>) -> Option<u16> {
        let mut ranges = self.ranges.iter();
        let (slots, _) = ranges.find(|(_, index)| Arc::ptr_eq(&self.nodes[*index], node))?;
        Some(slots.start)
    }

    pub fn node(&self, slot: u16) -> Result<&Arc<Node>, Fault> {
        let unserved = || Fault::new(Kind::Down, "no Redis primary is known for the key");
        let index = self
            .shard(slot)
            .ok_or_else(|| self.fault.clone().unwrap_or_else(unserved))?;
        Ok(&self.nodes[index])
    }

    pub fn is_available(&self) -> bool {
        let served: usize = self.ranges.iter().map(|(slots, _)| slots.len()).sum();
        self.fault.is_none()
            && served == usize::from(SLOTS)
            && self
                .nodes
                .iter()
                .all(|node| node.status.availability().is_ok())
    }
}
