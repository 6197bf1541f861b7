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
    /// By slot.
    links: Vec<Link>,
    /// By [`Queue`].
    ends: [Ends; 3],
    ghosts: Ghosts,
    /// The share of the entries that the new queue should hold.
    target: f32,
}

/// Clears a slot's mark, and says whether it was marked as used.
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

    /// Adds the next slot. One that `is_proven` skips the new queue.
    pub fn push(&mut self, hash: u32, is_proven: bool, take_used: TakeUsed<'_>) {
        let slot = self.links.len();
        let ghost = self.ghosts.take(hash);
        let ghost = ghost.filter(|ghost| ghost.age < slot - slot / 10);
        if let Some(ghost) = ghost.as_ref().filter(|ghost| ghost.age <= slot / 10) {
            let step = if ghost.is_from_main { -1.0 } else { 1.0 };
            self.target = (self.target + step / slot as f32).clamp(0.01, 0.99);
        }
        let queue = match is_proven || ghost.is_some() {
            true => Queue::Main,
            false => Queue::Young,
        };
        let (older, newer) = (NONE, NONE);
        column::push(
            &mut self.links,
            Link {
                older,
                newer,
                queue,
            },
        );
        self.link(slot, queue);

        while self.len(Queue::Young) * 10 > self.new_len() * 3 {
            let oldest = self.oldest(Queue::Young);
            take_used(oldest);
            self.requeue(oldest, Queue::New);
        }
    }

    /// The slot to evict, other than `spared`.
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
            let slot = self.oldest(queue);
            if !take_used(slot) && Some(slot) != spared {
                return Some(slot);
            }
            self.requeue(slot, Queue::Main);
        }
    }

    /// The oldest slot of the first queue that has any, and whether that is the main queue.
    pub fn first(&self) -> Option<(usize, bool)> {
        let mut queues = [Queue::Main, Queue::New, Queue::Young].into_iter();
        let queue = queues.find(|queue| self.len(*queue) > 0)?;
        Some((self.oldest(queue), queue == Queue::Main))
    }

    /// Notes that `slot`, which is still here, is being evicted.
    pub fn remember(&mut self, slot: usize, hash: u32) {
        let is_from_main = self.links[slot].queue == Queue::Main;
        self.ghosts.add(hash, is_from_main, self.links.len());
    }

    /// Removes `slot`, and gives its number to the last one.
    pub fn swap_remove(&mut self, slot: usize) {
        self.unlink(slot);
        column::swap_remove(&mut self.links, slot);
        if let Some(&moved) = self.links.get(slot) {
            self.join(moved.queue, moved.older, slot as u32);
            self.join(moved.queue, slot as u32, moved.newer);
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

    fn requeue(&mut self, slot: usize, queue: Queue) {
        self.unlink(slot);
        self.link(slot, queue);
    }

    fn link(&mut self, slot: usize, queue: Queue) {
        self.links[slot].queue = queue;
        self.join(queue, self.ends[queue as usize].newest, slot as u32);
        self.join(queue, slot as u32, NONE);
        self.ends[queue as usize].len += 1;
    }

    fn unlink(&mut self, slot: usize) {
        let link = self.links[slot];
        self.join(link.queue, link.older, link.newer);
        self.ends[link.queue as usize].len -= 1;
    }

    /// Makes two slots neighbours. [`NONE`] stands for an end of the queue.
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
