//! Keeps a loop of calls that never wait from starving the other tasks on its thread.

use std::{
    cell::Cell,
    pin::Pin,
    task::{Context, Poll, Waker},
};

/// That many hits take well under a millisecond.
const CALLS_PER_TURN: u32 = 4096;

thread_local!(static CALLS_LEFT: Cell<u32> = const { Cell::new(CALLS_PER_TURN) });

/// Awaited before each call. Now and then it yields to the executor, whichever that is.
pub struct Turn;

impl Turn {
    /// Makes a test's schedule independent of what ran on its thread before.
    pub(crate) fn reset() {
        CALLS_LEFT.set(CALLS_PER_TURN);
    }
}

impl Future for Turn {
    type Output = ();

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        match CALLS_LEFT.get().checked_sub(1) {
            Some(left) => {
                CALLS_LEFT.set(left);
                Poll::Ready(())
            }
            None => end_turn(cx.waker()),
        }
    }
}

#[cold]
fn end_turn(waker: &Waker) -> Poll<()> {
    Turn::reset();
    // A waker without data wakes nobody. Its caller polls just once, as `now_or_never` does, and
    // would take a yield for a miss.
    if waker.data().is_null() {
        return Poll::Ready(());
    }
    waker.wake_by_ref();
    Poll::Pending
}
