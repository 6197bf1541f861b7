//! Where background work runs.

use std::{
    cell::Cell,
    future,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::LazyLock,
    thread,
    time::Duration,
};

use tokio::runtime::{Builder, Handle};

/// A runtime on a thread of its own, for work that must outlive the runtime that started it.
/// It starts on first use and does not keep the process from exiting.
pub fn background() -> &'static Handle {
    static HANDLE: LazyLock<Handle> = LazyLock::new(|| {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.expect("the cache could not start its runtime");
        let handle = runtime.handle().clone();
        spawn_thread("cache-link", move || runtime.block_on(future::pending()));
        handle
    });
    &HANDLE
}

thread_local! {
    static IS_BLOCKING: Cell<bool> = const { Cell::new(false) };
}

/// The caller's runtime, or the [`background`] one for a caller that is outside tokio or blocks
/// its thread.
pub fn current() -> Handle {
    match Handle::try_current() {
        Ok(runtime) if !is_blocking() => runtime,
        _ => background().clone(),
    }
}

/// Whether this thread is inside [`block_on`], so that its own runtime may stand still.
pub(crate) fn is_blocking() -> bool {
    IS_BLOCKING.get()
}

/// Runs the read path for a function that is not async. Any thread may call it.
pub fn block_on<F: Future>(future: F) -> F::Output {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_BLOCKING.set(self.0);
        }
    }

    let _restore = Restore(IS_BLOCKING.replace(true));
    // A task that has used up its turn is woken by its runtime, which this call may be blocking.
    pollster::block_on(tokio::task::coop::unconstrained(future))
}

/// Has `future` take its timers and tasks from the [`current`] runtime.
pub(crate) async fn on_current<F: Future>(future: F) -> F::Output {
    let mut future = std::pin::pin!(future);
    let poll = |context: &mut std::task::Context<'_>| {
        let _entered = is_blocking().then(|| background().enter());
        future.as_mut().poll(context)
    };
    future::poll_fn(poll).await
}

pub(crate) fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) {
    let spawned = thread::Builder::new().name(name.into()).spawn(work);
    spawned.expect("the cache could not start a thread");
}

/// Whether `work` ended without a panic. Users' code in it, such as a value's `Drop` or a
/// recorder, must not end a task that the whole instance needs. The panic hook reports it.
pub(crate) fn survives(work: impl FnOnce()) -> bool {
    catch_unwind(AssertUnwindSafe(work)).is_ok()
}

/// Sleeps on any executor.
pub(crate) fn sleep(duration: Duration) -> tokio::time::Sleep {
    let runtime = current();
    let _entered = runtime.enter();
    tokio::time::sleep(duration)
}

/// The pause before the next try: `first`, doubled for each `earlier` pause, up to `longest`.
pub(crate) fn backoff(first: Duration, longest: Duration, earlier: u32) -> Duration {
    first
        .saturating_mul(2_u32.saturating_pow(earlier))
        .min(longest)
}
