//! Where background work runs.

use std::{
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

/// The caller's runtime, or the [`background`] one for a caller outside tokio.
pub fn current() -> Handle {
    Handle::try_current().unwrap_or_else(|_| background().clone())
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
