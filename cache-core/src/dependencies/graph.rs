//! What each value was built from, so that one invalidation finds all that it covers.
//!
//! A node stands for a name, such as a tag, or for a value. A value's node lists the nodes that it
//! was built from as its sources, and each of those lists it as a dependent. Invalidating a name
//! walks from its node to all dependents, and removes their entries. A hit therefore reads no node.

use std::{
    collections::HashSet,
    hash::BuildHasher,
    mem,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
};

use foldhash::{fast::FixedState, quality::RandomState};
use nohash_hasher::IntMap;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::{
    dependents::{self, Dependents},
    feeds::Reliance,
    history::History,
    trust::Trust,
};
use crate::{
    base::{
        clock::{Time, next_in_order},
        runtime::survives,
    },
    l2::{MAX_TARGETS, Target},
};

/// A walk pauses after this many nodes, so that no call takes long.
const STEP: usize = 256;
/// The estimated size of one source: the links to it, and most of its node, which may be unshared.
const SOURCE_BYTES: u32 = 180;
const VALID: u64 = u64::MAX;
/// Every invalidation marks the node of this name.
const ANY_NAME: Target = Target::Namespace;

/// Finds one entry without its key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct EntryId {
    pub hash: u64,
    /// The place in order at which its flight began.
    pub born: u64,
}

/// The cache that holds a value's entry.
pub(crate) trait Holder: Send + Sync {
    fn remove_entry(self: Arc<Self>, id: EntryId);
}

pub(crate) struct Node {
    /// The place in order of the invalidation that reached it.
    invalid_since: AtomicU64,
    links: Mutex<Links>,
    role: Role,
}

#[derive(Default)]
struct Links {
    /// Each with this node's place among its dependents.
    sources: SmallVec<[(Arc<Node>, usize); 1]>,
    dependents: Dependents<Node>,
    /// The number of links on the longest way from here to a name.
    depth: u8,
    /// The estimated size of its sources. For a group, this is one entry's share.
    bytes: u32,
    /// Whether some entry's size includes this group.
    is_counted: bool,
    /// The fields of its [`Reliance`], which take less room apart. `since` counts only with `feeds`.
    feeds: u16,
    since: u64,
}

impl Links {
    fn reliance(&self) -> Option<Reliance> {
        (self.feeds != 0).then_some(Reliance {
            feeds: self.feeds,
            since: Time(self.since),
        })
    }

    fn rely(&mut self, more: Reliance) {
        let since = self.reliance().map_or(Time::NEVER, |own| own.since);
        self.since = since.min(more.since).0;
        self.feeds |= more.feeds;
    }
}

enum Role {
    /// Shared by all that took the name between two of its invalidations.
    Name {
        name: Target,
        hash: u64,
        shard: Arc<Shard>,
    },
    Entry(Weak<dyn Holder>, EntryId),
    /// The code of some functions. Nothing invalidates it, but another build's differs.
    Code(Vec<u64>),
    /// All that one load has read. The entries of a batch share it.
    Group,
}

impl Node {
    pub fn of_entry(holder: Weak<dyn Holder>, id: EntryId) -> Arc<Self> {
        Self::new(Role::Entry(holder, id))
    }

    pub fn of_code(codes: Vec<u64>) -> Arc<Self> {
        Self::new(Role::Code(codes))
    }

    pub fn group() -> Arc<Self> {
        Self::new(Role::Group)
    }

    fn new(role: Role) -> Arc<Self> {
        Arc::new(Self {
            invalid_since: AtomicU64::new(VALID),
            links: Mutex::default(),
            role,
        })
    }

    /// Call it before anything depends on `self`, since an invalid source marks only `self`.
    pub fn depend_on(self: &Arc<Self>, source: &Arc<Self>) {
        let mut theirs = source.links.lock();
        // The mark is read under the source's lock. Otherwise:
        // 1. This call finds the source unmarked.
        // 2. A walk marks the source, and takes its dependents.
        // 3. This call adds `self` to the dependents, where no walk will find it.
        // With the lock, either this call sees the mark or the walk finds `self`.
        let since = source.invalid_since.load(SeqCst);
        if since != VALID {
            self.mark(since);
            return;
        }
        let place = theirs.dependents.insert(Arc::downgrade(self));
        let depth = theirs.depth.saturating_add(1);
        let share = theirs.bytes;
        let reliance = theirs.reliance();
        drop(theirs);
        let bytes = match (&self.role, &source.role) {
            (Role::Entry(..), Role::Group) => share.max(source.take_uncounted_bytes()),
            _ => SOURCE_BYTES,
        };
        let mut links = self.links.lock();
        links.sources.push((source.clone(), place));
        links.depth = links.depth.max(depth);
        links.bytes = links.bytes.saturating_add(bytes);
        if let Some(reliance) = reliance {
            links.rely(reliance);
        }
    }

    /// Call it before anything depends on `self`.
    pub fn rely(&self, reliance: Reliance) {
        self.links.lock().rely(reliance);
    }

    /// `None` unless some part of the value came from the origin of a feed.
    pub fn reliance(&self) -> Option<Reliance> {
        self.links.lock().reliance()
    }

    /// The size of a group and of the groups under it, less those that an entry has counted already.
    /// If each outer value counted them again, a recursive function would seem far too large.
    fn take_uncounted_bytes(&self) -> u32 {
        if !matches!(self.role, Role::Group) {
            return 0;
        }
        let mut links = self.links.lock();
        if links.is_counted {
            return 0;
        }
        links.is_counted = true;
        let mut bytes = links.bytes;
        for (source, _) in &links.sources {
            bytes = bytes.saturating_add(source.take_uncounted_bytes());
        }
        bytes
    }

    /// An estimate of the memory that an entry keeps alive through it.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.links.lock().bytes as usize
    }

    /// Notes that this many entries share a group.
    pub fn share_among(&self, entries: usize) {
        self.links.lock().bytes /= u32::try_from(entries.max(1)).unwrap_or(u32::MAX);
    }

    pub(super) fn mark(&self, order: u64) {
        self.invalid_since.fetch_min(order, SeqCst);
    }

    pub(super) fn depth(&self) -> u8 {
        self.links.lock().depth
    }

    /// The nodes of the names and the code that it was built from, unless L2 can't take the names.
    pub(super) fn leaves(self: &Arc<Self>) -> Option<Vec<Arc<Self>>> {
        let mut leaves = Vec::new();
        let mut names = 0;
        let is_whole = self.all_sources(|source| {
            if matches!(source.role, Role::Name { .. } | Role::Code(_)) {
                leaves.push(source.clone());
            }
            names += usize::from(source.name().is_some());
            names <= MAX_TARGETS && source.name() != Some(&ANY_NAME)
        });
        is_whole.then_some(leaves)
    }

    /// The names and the codes of its [leaves](Self::leaves), each in a fixed order.
    pub fn names_and_codes(self: &Arc<Self>) -> Option<(Vec<Target>, Vec<u64>)> {
        let mut names = Vec::new();
        let mut codes = Vec::new();
        for leaf in self.leaves()? {
            names.extend(leaf.name().cloned());
            if let Role::Code(own) = &leaf.role {
                codes.extend(own);
            }
        }
        names.sort_unstable();
        names.dedup();
        codes.sort_unstable();
        codes.dedup();
        Some((names, codes))
    }

    fn name(&self) -> Option<&Target> {
        match &self.role {
            Role::Name { name, .. } => Some(name),
            _ => None,
        }
    }

    pub fn is_valid(self: &Arc<Self>, trust: &Trust) -> bool {
        self.was_valid_at(VALID - 1, trust)
    }

    /// Whether no invalidation had reached it by this place in order, and no feed bars it for now.
    pub fn was_valid_at(self: &Arc<Self>, order: u64, trust: &Trust) -> bool {
        // Before the mark is read. A barrier falls only once the feed's invalidations are in force.
        if trust.feeds.is_any_behind()
            && let Some(reliance) = self.reliance()
            && trust.feeds.is_barred(reliance)
        {
            return false;
        }
        // A walk that is under way may not have reached this node, so no mark is proof only if
        // there is no walk. That is read before the mark. Otherwise:
        // 1. This call finds no mark, because a walk has yet to get here.
        // 2. The walk marks this node, and ends.
        // 3. This call finds no walk, and takes the node for valid.
        if !trust.is_walking() && self.invalid_since.load(SeqCst) == VALID {
            return true;
        }
        // A mark that is later than `order` is no proof either, so the sources are checked too:
        // 1. Walk A marks a name, before `order`.
        // 2. Walk B begins after `order`. It gets to a node between that name and this one first,
        //    takes that node's dependents, and marks this node.
        // 3. Walk A finds no dependents there. Only the sources show its earlier mark.
        let is_unmarked = |node: &Self| node.invalid_since.load(SeqCst) > order;
        is_unmarked(self) && self.all_sources(|node| is_unmarked(node))
    }

    /// Whether `accepts` holds for every direct or indirect source. It is asked once for each, and
    /// no more after it returns `false`.
    fn all_sources(self: &Arc<Self>, mut accepts: impl FnMut(&Arc<Self>) -> bool) -> bool {
        let mut unvisited = vec![self.clone()];
        let mut seen = HashSet::<_, FixedState>::default();
        while let Some(node) = unvisited.pop() {
            for (source, _) in &node.links.lock().sources {
                if !seen.insert(Arc::as_ptr(source)) {
                    continue;
                }
                if !accepts(source) {
                    return false;
                }
                if source.name().is_none() {
                    unvisited.push(source.clone());
                }
            }
        }
        true
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        for (source, place) in &self.links.get_mut().sources {
            source.links.lock().dependents.remove(*place);
        }
        if let Role::Name { hash, shard, .. } = &self.role {
            let mut nodes = shard.lock();
            // The shard may hold another node by now, which must stay:
            // 1. The last reference to this node goes.
            // 2. A load asks for the name, finds this node dead, and puts a new one in its place.
            // 3. This drop gets the lock.
            if nodes.get(hash).is_some_and(|node| node.strong_count() == 0) {
                nodes.remove(hash);
            }
        }
    }
}

type Shard = Mutex<IntMap<u64, Weak<Node>>>;

/// The nodes of an instance's names. A node is freed with its last dependent, so no limit is needed.
/// Names are known by a seeded hash. A collision could only invalidate too much.
pub(crate) struct Dependencies {
    hasher: RandomState,
    shards: [Arc<Shard>; 64],
    is_any_name_used: AtomicBool,
    /// The node that stands for any name but this one.
    any_other: Mutex<Option<(Target, Weak<Node>)>>,
    pub(super) trust: Arc<Trust>,
    pub history: History,
}

impl Dependencies {
    pub fn new(trust: Arc<Trust>) -> Self {
        Self {
            hasher: RandomState::default(),
            shards: std::array::from_fn(|_| Arc::default()),
            is_any_name_used: AtomicBool::new(false),
            any_other: Mutex::default(),
            trust,
            history: History::default(),
        }
    }

    fn locate(&self, name: &Target) -> (u64, &Arc<Shard>) {
        let hash = self.hasher.hash_one(name);
        let index = (hash >> 32) as usize % self.shards.len();
        (hash, &self.shards[index])
    }

    pub fn node(&self, name: &Target) -> Arc<Node> {
        let (hash, shard) = self.locate(name);
        let mut nodes = shard.lock();
        let known = nodes.entry(hash).or_default();
        if let Some(node) = known.upgrade() {
            return node;
        }
        let node = Node::new(Role::Name {
            name: name.clone(),
            hash,
            shard: shard.clone(),
        });
        *known = Arc::downgrade(&node);
        node
    }

    /// For a value whose sources are too many to list.
    pub(super) fn node_of_any_name(&self) -> Arc<Node> {
        self.is_any_name_used.store(true, SeqCst);
        self.node(&ANY_NAME)
    }

    /// For a written value whose sources are unknown, and which outlives its own key's invalidation.
    /// There is one at a time, since each write would invalidate the others anyway.
    pub fn node_of_any_name_but(&self, own: Target) -> Arc<Node> {
        self.is_any_name_used.store(true, SeqCst);
        let (hash, shard) = self.locate(&ANY_NAME);
        let node = Node::new(Role::Name {
            name: ANY_NAME,
            hash,
            shard: shard.clone(),
        });
        let mut current = self.any_other.lock();
        let before = current.replace((own, Arc::downgrade(&node)));
        drop(self.walk(before.map(|(_, node)| node), current));
        node
    }

    /// The invalidation is in force once this returns. The returned walks free the entries that it
    /// covers. There are none if nothing depends on the name.
    pub fn invalidate(&self, name: &Target) -> impl Iterator<Item = Walk> + use<> {
        let mut walks = [self.walk_from(name), None, None];
        if self.is_any_name_used.load(SeqCst) {
            walks[1] = self.walk_from(&ANY_NAME);
            let mut current = self.any_other.lock();
            let other = current.take_if(|(own, _)| own != name);
            walks[2] = self.walk(other.map(|(_, node)| node), current);
        }
        walks.into_iter().flatten()
    }

    fn walk_from(&self, name: &Target) -> Option<Walk> {
        let (hash, shard) = self.locate(name);
        let mut nodes = shard.lock();
        self.walk(nodes.remove(&hash), nodes)
    }

    /// Begins a walk from a node that was just taken from under `lock`.
    ///
    /// The walk begins, and marks the node, before the lock is released. Otherwise:
    /// 1. Invalidation A takes the node.
    /// 2. Invalidation B of the same name finds no node, and returns.
    /// 3. B's caller reads an entry. It finds no walk and no mark, and gets the old value.
    fn walk<T>(&self, node: Option<Weak<Node>>, lock: MutexGuard<'_, T>) -> Option<Walk> {
        let node = node?.upgrade()?;
        self.trust.begin_walk();
        let order = next_in_order();
        node.mark(order);
        drop(lock);
        let dependents = mem::take(&mut node.links.lock().dependents);
        Some(Walk {
            order,
            unvisited: vec![dependents.into_iter()],
            trust: self.trust.clone(),
        })
    }
}

/// An invalidation on its way through the dependents. Dropping it does all that is left.
pub(crate) struct Walk {
    order: u64,
    unvisited: Vec<dependents::IntoIter<Node>>,
    trust: Arc<Trust>,
}

impl Walk {
    /// Returns whether there is more to do.
    pub fn step(&mut self) -> bool {
        for _ in 0..STEP {
            let Some(dependents) = self.unvisited.last_mut() else {
                break;
            };
            match dependents.next() {
                None => _ = self.unvisited.pop(),
                // It may free a value, whose `Drop` must not end the walk.
                Some(node) => _ = survives(|| self.visit(&node)),
            }
        }
        !self.unvisited.is_empty()
    }

    fn visit(&mut self, node: &Weak<Node>) {
        let Some(node) = node.upgrade() else { return };
        node.mark(self.order);
        let dependents = mem::take(&mut node.links.lock().dependents);
        if !dependents.is_empty() {
            self.unvisited.push(dependents.into_iter());
        }
        if let Role::Entry(holder, id) = &node.role
            && let Some(holder) = holder.upgrade()
        {
            holder.remove_entry(*id);
        }
    }
}

impl Drop for Walk {
    fn drop(&mut self) {
        while self.step() {}
        self.trust.end_walk();
    }
}
