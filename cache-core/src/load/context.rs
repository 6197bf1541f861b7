//! What the code around a call has asked for: an instance, a bypass, or an enclosing load.

use std::{
    any::Any,
    cell::{Cell, RefCell},
    marker::PhantomData,
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    thread::LocalKey,
};

use crate::l1::Leader;

/// An instance, whose type belongs to a layer above.
pub(crate) type AnyInstance = Arc<dyn Any + Send + Sync>;

const HAS_INSTANCE: u8 = 1;
const BYPASSED: u8 = 2;
const IN_LOAD: u8 = 4;

thread_local! {
    /// Mirrors the other two, so that a hit reads one byte.
    static FLAGS: Cell<u8> = const { Cell::new(0) };
    static INSTANCE: RefCell<Option<AnyInstance>> = const { RefCell::new(None) };
    static LOAD: RefCell<Option<Arc<Leader>>> = const { RefCell::new(None) };
}

#[inline]
pub(crate) fn has_instance() -> bool {
    FLAGS.get() & HAS_INSTANCE != 0
}

/// Neither bypassed nor inside a load.
#[inline]
pub(crate) fn is_plain() -> bool {
    FLAGS.get() & (BYPASSED | IN_LOAD) == 0
}

pub(crate) fn is_bypassed() -> bool {
    FLAGS.get() & BYPASSED != 0
}

pub(crate) fn instance() -> Option<AnyInstance> {
    has_instance().then(|| get(&INSTANCE))?
}

pub(crate) fn enclosing_load() -> Option<Arc<Leader>> {
    (FLAGS.get() & IN_LOAD != 0).then(|| get(&LOAD))?
}

/// One part of the context.
pub(crate) enum Layer {
    Instance(Option<AnyInstance>),
    Bypass(bool),
    Load(Option<Arc<Leader>>),
}

impl Layer {
    /// Trades places with the thread's, so doing it twice restores both.
    fn swap(&mut self) {
        let (flag, set) = match self {
            Self::Instance(mine) => (HAS_INSTANCE, trade(&INSTANCE, mine)),
            Self::Load(mine) => (IN_LOAD, trade(&LOAD, mine)),
            Self::Bypass(mine) => (BYPASSED, mem::replace(mine, is_bypassed())),
        };
        FLAGS.set(FLAGS.get() & !flag | if set { flag } else { 0 });
    }

    pub fn around<F: Future>(self, future: F) -> Scoped<F> {
        Scoped {
            layer: self,
            future,
        }
    }

    pub fn enter(mut self) -> Entered {
        self.swap();
        Entered(self, PhantomData)
    }
}

/// It is gone once its thread has begun to exit, when a panic would abort the process.
type Local<T> = LocalKey<RefCell<Option<T>>>;

fn get<T: Clone>(local: &'static Local<T>) -> Option<T> {
    local.try_with(|local| local.borrow().clone()).ok()?
}

fn trade<T>(local: &'static Local<T>, mine: &mut Option<T>) -> bool {
    let set = mine.is_some();
    let traded = local.try_with(|local| *mine = local.replace(mine.take()));
    set && traded.is_ok()
}

/// Keeps an instance current on this thread. See [`Instance::enter`](crate::Instance::enter).
#[must_use = "the instance is left when this is dropped"]
pub struct Entered(Layer, PhantomData<*const ()>);

impl Drop for Entered {
    fn drop(&mut self) {
        self.0.swap();
    }
}

impl std::fmt::Debug for Entered {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Entered").finish_non_exhaustive()
    }
}

pin_project_lite::pin_project! {
    pub(crate) struct Scoped<F> {
        layer: Layer,
        #[pin]
        future: F,
    }
}

impl<F: Future> Future for Scoped<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        struct Restore<'a>(&'a mut Layer);
        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                self.0.swap();
            }
        }

        let this = self.project();
        this.layer.swap();
        let _restore = Restore(this.layer);
        this.future.poll(cx)
    }
}

/// Runs `future` with no cache reads, stores or merging: every cached function runs its body.
///
/// Use it inside a transaction, whose reads must be current and may never be committed.
/// Invalidations still work. Tasks that `future` spawns are not bypassed.
pub fn bypass<F: IntoFuture>(future: F) -> impl Future<Output = F::Output> {
    Layer::Bypass(true).around(future.into_future())
}
