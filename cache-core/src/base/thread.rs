//! A small number for each thread, which no other live thread has.

use std::{cell::Cell, cmp::Reverse, collections::BinaryHeap};

use parking_lot::Mutex;

const UNSET: usize = usize::MAX;
/// Shared by the threads that are exiting. It is too large to be an index of anything.
const EXITING: usize = UNSET - 1;

struct Numbers {
    /// The lowest number that no thread has had.
    next: usize,
    /// The numbers of threads that have exited, lowest first.
    returned: BinaryHeap<Reverse<usize>>,
}

static NUMBERS: Mutex<Numbers> = Mutex::new(Numbers {
    next: 0,
    returned: BinaryHeap::new(),
});

thread_local! {
    /// It has no destructor, so reading it is one instruction.
    static NUMBER: Cell<usize> = const { Cell::new(UNSET) };
    static OWNER: Owner = Owner::new();
}

#[inline]
pub(crate) fn number() -> usize {
    match NUMBER.get() {
        UNSET => assign(),
        number => number,
    }
}

#[cold]
fn assign() -> usize {
    NUMBER.set(OWNER.try_with(|owner| owner.0).unwrap_or(EXITING));
    NUMBER.get()
}

struct Owner(usize);

impl Owner {
    fn new() -> Self {
        let mut numbers = NUMBERS.lock();
        if let Some(Reverse(number)) = numbers.returned.pop() {
            return Self(number);
        }
        let number = numbers.next;
        numbers.next += 1;
        Self(number)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        NUMBER.set(EXITING);
        NUMBERS.lock().returned.push(Reverse(self.0));
    }
}
