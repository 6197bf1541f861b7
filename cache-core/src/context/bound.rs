//! Instances that tests have bound to whole runtimes.

use std::{
    any::Any,
    future, mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::RwLock;
use tokio::runtime::{Handle, Id};

/// An instance, whose type belongs to a layer above.
pub(crate) type AnyInstance = Arc<dyn Any + Send + Sync>;

static BOUND: RwLock<Vec<(Id, AnyInstance)>> = RwLock::new(Vec::new());

/// Every hit reads it, so it has a cache line to itself. A service never writes it.
#[repr(align(64))]
struct IsAny(AtomicBool);

static IS_ANY: IsAny = IsAny(AtomicBool::new(false));

#[inline]
pub(super) fn is_any() -> bool {
    IS_ANY.0.load(Relaxed)
}

/// The instance of the caller's runtime.
pub(super) fn instance() -> Option<AnyInstance> {
    if !is_any() {
        return None;
    }
    let runtime = Handle::try_current().ok()?.id();
    let bound = BOUND.read();
    let (_, instance) = bound.iter().rfind(|(id, _)| *id == runtime)?;
    Some(instance.clone())
}

/// Lasts until the runtime shuts down, after which tokio may give its id to another.
pub(crate) fn bind(runtime: &Handle, instance: AnyInstance) {
    let mut bound = BOUND.write();
    bound.push((runtime.id(), instance));
    IS_ANY.0.store(true, Relaxed);
    drop(bound);

    let binding = Binding(runtime.id());
    runtime.spawn(async move {
        let _binding = binding;
        future::pending::<()>().await;
    });
}

struct Binding(Id);

impl Drop for Binding {
    fn drop(&mut self) {
        let mut bound = BOUND.write();
        let all = mem::take(&mut *bound).into_iter();
        let (_ended, kept): (Vec<_>, Vec<_>) = all.partition(|(id, _)| *id == self.0);
        IS_ANY.0.store(!kept.is_empty(), Relaxed);
        *bound = kept;
        // Unlock before the ended instances are dropped. They drop users' values, whose destructors
        // may call the cache.
        drop(bound);
    }
}
