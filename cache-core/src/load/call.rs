//! Drives the read path for one key, with the caller's own future as the body.

use std::{any::Any, pin::Pin, sync::Arc};

use super::{
    background::{KeyCheck, OwnedBody},
    cache::AnyCache,
    context::{self, Context},
    deadline::Deadlines,
    origin::{Failed, Output, Values},
    read::{Mode, Read},
    replace::Replacement,
    slot::Slot,
};
use crate::{
    base::{
        key::AnyKey,
        value::{AnyValue, copy_error},
    },
    config::shape::Convert,
};

/// A call that the hit path could not answer.
pub struct Call<R> {
    state: State,
    convert: Convert<R>,
}

enum State {
    Hit(AnyValue),
    Miss(Box<Read>),
}

impl State {
    fn new(cache: &Arc<AnyCache>, slot: Slot, deadlines: Deadlines) -> Self {
        let context = Context::current();
        if !context::is_plain()
            && let Some(value) = cache.hit_in(&context, &slot.key)
        {
            return Self::Hit(value);
        }
        let mut read = Read::new(cache.clone(), &context, Mode::Call, [slot]);
        read.deadlines = deadlines;
        Self::Miss(read)
    }

    fn write(cache: &Arc<AnyCache>, key: AnyKey) -> Self {
        let slots = [Slot::new(key.clone())];
        let mut read = Read::new(cache.clone(), &Context::current(), Mode::Write, slots);
        read.replacement = Some(Replacement::of_write(cache, key));
        Self::Miss(read)
    }
}

impl<R: 'static> Call<R> {
    pub(crate) fn new(cache: &Arc<AnyCache>, slot: Slot, convert: Convert<R>) -> Self {
        let state = State::new(cache, slot, Deadlines::of_call(cache, convert));
        Self { state, convert }
    }

    /// A `write_through`, whose body is the write.
    pub(crate) fn write(cache: &Arc<AnyCache>, key: AnyKey, convert: Convert<R>) -> Self {
        Self {
            state: State::write(cache, key),
            convert,
        }
    }

    /// For a body that can't outlive the call. The caller runs any refresh or audit too.
    pub fn run(self, body: impl Future<Output = R>) -> Pin<Box<impl Future<Output = R>>> {
        let convert = self.convert;
        Box::pin(async move {
            let mut read = match self.state {
                State::Hit(value) => return (convert.output)(value),
                State::Miss(read) => read,
            };
            match read.next().await {
                true => load(&mut read, convert, body).await,
                false => answer(&mut read, convert),
            }
        })
    }

    /// `owned` makes a copy of the body that borrows nothing, and is called only if one is needed.
    pub fn run_refreshing<A, F, B>(
        self,
        args: A,
        body: impl FnOnce(A) -> F,
        owned: impl FnOnce(&A) -> (KeyCheck, B),
    ) -> Pin<Box<impl Future<Output = R>>>
    where
        F: Future<Output = R>,
        B: Future<Output = R> + Send + 'static,
    {
        let convert = self.convert;
        let owned = move |args: &A| -> (KeyCheck, OwnedBody) {
            let (check, body) = owned(args);
            (check, Box::pin(async move { untyped(convert, body.await) }))
        };
        Box::pin(async move {
            let mut read = match self.state {
                State::Hit(value) => return (convert.output)(value),
                State::Miss(read) => read,
            };
            read.allow_background_work();
            if !read.next().await {
                if let Some(jobs) = read.take_jobs() {
                    let (check, body) = owned(&args);
                    jobs.spawn(check, Box::new(|_| body));
                }
            } else if read.may_move_load() {
                let (check, body) = owned(&args);
                if let Some(failed) = read.load_owned(check, body).await {
                    return typed(failed);
                }
            } else {
                return load(&mut read, convert, body(args)).await;
            }
            answer(&mut read, convert)
        })
    }
}

/// Nothing is awaited while an `R` is held, so the future is `Send` even if the error is not.
async fn load<R: 'static>(
    read: &mut Read,
    convert: Convert<R>,
    body: impl Future<Output = R>,
) -> R {
    let values = {
        let output = read.load(body).await;
        match read.check(output.map(|output| untyped(convert, output))) {
            Ok(values) => values,
            Err(failed) => return failed.map_or_else(|| answer(read, convert), typed),
        }
    };
    read.store(values).await;
    answer(read, convert)
}

fn answer<R: 'static>(read: &mut Read, convert: Convert<R>) -> R {
    match read.answers().next().expect("the read is done").1 {
        Ok(value) => (convert.output)(value),
        Err(error) => copy_error(&error),
    }
}

fn untyped<R: 'static>(convert: Convert<R>, output: R) -> Output {
    match (convert.stored)(output) {
        Ok(value) => Ok(Values {
            values: [value].into(),
            strays: None,
        }),
        Err(output) => Err(failed(convert, output)),
    }
}

pub(super) fn failed<R: 'static>(convert: Convert<R>, output: R) -> Failed {
    Failed {
        shared: (convert.share)(&output),
        output: Box::new(output),
    }
}

pub(super) fn typed<R: 'static>(output: Box<dyn Any>) -> R {
    *output.downcast().expect("a cache has one output type")
}
