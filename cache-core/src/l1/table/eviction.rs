//! Which entry of a shard to evict next.
//!
//! Entries pass through two FIFO queues, new and main, and a hit only marks its entry as used. At
//! the end of either queue, a used entry goes to the start of the main queue and an unused one is
//! evicted. So a key that is read once never displaces those that are read again. A key that comes
//! back soon after its eviction shows that its queue was too short, and that queue then grows.

use super::{column, ghosts::Ghosts};

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq)]
enum Queue {
    /// The start of the new queue. Hits come in bursts, so those in here don't count.
    Young,
    /// The rest of the new queue.
    New,
    Main,
}

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Link {
    older: u32,
    newer: u32,
    queue: Queue,
}

#[derive(Clone, Copy)]
struct Ends {
    oldest: u32,
    newest: u32,
    len: usize,
}

pub(super) struct Queues {
    /// By offset.
    links: Vec<Link>,
    /// By [`Queue`].
    ends: [Ends; 3],
    ghosts: Ghosts,
    /// The share of the entries that the new queue should hold.
    target: f32,
}

/// Clears an offset's mark, and says whether it was marked as used.
pub(super) type TakeUsed<'a> = &'a dyn Fn(usize) -> bool;

impl Queues {
    pub fn new() -> Self {
        let empty = Ends {
            oldest: NONE,
            newest: NONE,
            len: 0,
        };
        Self {
            links: Vec::new(),
            ends: [empty; 3],
            ghosts: Ghosts::default(),
            target: 0.1,
        }
    }

    /// Adds the next offset. One that `is_proven` skips the new queue.
    pub fn push(&mut self, hash: u32, is_proven: bool, take_used: TakeUsed<'_>) {
        let offset = self.links.len();
        let entries = self.links.len();
        let ghost = self.ghosts.take(hash);
        // A key that was away for longer would have been evicted from either queue.
        let ghost = ghost.filter(|ghost| ghost.age < entries - entries / 10);
        // A slightly longer queue would have kept this one.
        if let Some(ghost) = &ghost
            && ghost.age <= entries / 10
        {
            let step = if ghost.is_from_main { -1.0 } else { 1.0 };
            self.target = (self.target + step / entries as f32).clamp(0.01, 0.99);
        }
        let queue = if is_proven || ghost.is_some() {
            Queue::Main
        } else {
            Queue::Young
        };
        let link = Link {
            older: NONE,
            newer: NONE,
            queue,
        };
        column::push(&mut self.links, link);
        self.link(offset, queue);

        while self.len(Queue::Young) * 10 > self.new_len() * 3 {
            let oldest = self.oldest(Queue::Young);
            take_used(oldest);
            self.requeue(oldest, Queue::New);
        }
    }

    /// The offset to evict, other than `spared`.
    pub fn victim(&mut self, spared: Option<usize>, take_used: TakeUsed<'_>) -> Option<usize> {
        if self.links.len() <= usize::from(spared.is_some()) {
            return None;
        }
        let target = (self.target * self.links.len() as f32) as usize;
        loop {
            let main_len = self.len(Queue::Main);
            let main_is_spared = main_len == 1 && Some(self.oldest(Queue::Main)) == spared;
            let queue = if self.new_len() <= target && main_len > 0 && !main_is_spared {
                Queue::Main
            } else if self.len(Queue::New) > 0 {
                Queue::New
            } else {
                Queue::Young
            };
            let offset = self.oldest(queue);
            if !take_used(offset) && Some(offset) != spared {
                return Some(offset);
            }
            self.requeue(offset, Queue::Main);
        }
    }

    /// The oldest offset of the first queue that has any, and whether that is the main queue.
    pub fn first(&self) -> Option<(usize, bool)> {
        let mut queues = [Queue::Main, Queue::New, Queue::Young].into_iter();
        let queue = queues.find(|queue| self.len(*queue) > 0)?;
        Some((self.oldest(queue), queue == Queue::Main))
    }

    /// Notes that `offset`, which is still here, is being evicted.
    pub fn remember(&mut self, offset: usize, hash: u32) {
        let is_from_main = self.links[offset].queue == Queue::Main;
        self.ghosts.add(hash, is_from_main, self.links.len());
    }

    /// Removes `offset`, and gives its number to the last one.
    pub fn swap_remove(&mut self, offset: usize) {
        self.unlink(offset);
        column::swap_remove(&mut self.links, offset);
        if let Some(&moved) = self.links.get(offset) {
            self.join(moved.queue, moved.older, offset as u32);
            self.join(moved.queue, offset as u32, moved.newer);
        } else if self.links.is_empty() {
            self.ghosts = Ghosts::default();
        }
    }

    fn len(&self, queue: Queue) -> usize {
        self.ends[queue as usize].len
    }

    fn new_len(&self) -> usize {
        self.len(Queue::Young) + self.len(Queue::New)
    }

    fn oldest(&self, queue: Queue) -> usize {
        self.ends[queue as usize].oldest as usize
    }

    fn requeue(&mut self, offset: usize, queue: Queue) {
        self.unlink(offset);
        self.link(offset, queue);
    }

    fn link(&mut self, offset: usize, queue: Queue) {
        self.links[offset].queue = queue;
        self.join(queue, self.ends[queue as usize].newest, offset as u32);
        self.join(queue, offset as u32, NONE);
        self.ends[queue as usize].len += 1;
    }

    fn unlink(&mut self, offset: usize) {
        let link = self.links[offset];
        self.join(link.queue, link.older, link.newer);
        self.ends[link.queue as usize].len -= 1;
    }

    /// Makes two offsets neighbours. [`NONE`] stands for an end of the queue.
    fn join(&mut self, queue: Queue, older: u32, newer: u32) {
        let ends = &mut self.ends[queue as usize];
        match older {
            NONE => ends.oldest = newer,
            _ => self.links[older as usize].newer = newer,
        }
        match newer {
            NONE => ends.newest = older,
            _ => self.links[newer as usize].older = older,
        }
    }
}
