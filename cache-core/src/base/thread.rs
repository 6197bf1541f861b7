//! A small number for each thread, which no other live thread has.

use std::{cell::Cell, cmp::Reverse, collections::BinaryHeap};

use parking_lot::Mutex;

const UNSET: usize = usize::MAX;
/// Shared by the threads that are exiting. It is too large to be an index of anything.
const EXITING: usize = UNSET - 1;

/// How many numbers were ever handed out, and those that came back.
static NUMBERS: Mutex<(usize, BinaryHeap<Reverse<usize>>)> = Mutex::new((0, BinaryHeap::new()));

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
        let (count, returned) = &mut *NUMBERS.lock();
        let unused = || {
            *count += 1;
            *count - 1
        };
        Self(returned.pop().map_or_else(unused, |Reverse(number)| number))
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        NUMBER.set(EXITING);
        NUMBERS.lock().1.push(Reverse(self.0));
    }
}
