//! Drives the read path for one key, with the caller's own future as the body.

use std::{pin::Pin, sync::Arc};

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
        value::{AnyError, AnyOutput, AnyValue},
    },
    config::{shape::Convert, sharing::Share},
};

/// A call that the hit path could not answer.
pub struct Call<R> {
    state: State,
    convert: Convert<R>,
}

enum State {
    Hit(AnyValue),
    Miss(Box<Read>),
    /// A read that has found that it must load.
    Load(Box<Read>),
}

impl State {
    fn new(cache: &Arc<AnyCache>, slot: Slot) -> Self {
        let context = Context::current();
        if !context::is_plain_or_observed()
            && let Some(value) = cache.hit_in(&context, &slot.key)
        {
            return Self::Hit(value);
        }
        let mut read = Read::new(cache.clone(), &context, Mode::Call, [slot]);
        read.deadlines = Deadlines::of_call(cache);
        Self::Miss(read)
    }

    fn write(cache: &Arc<AnyCache>, key: AnyKey) -> Self {
        let slots = [Slot::new(key.clone())];
        let mut read = Read::new(cache.clone(), &Context::current(), Mode::Write, slots);
        read.replacement = Some(Replacement::of_write(cache, key));
        Self::Miss(read)
    }

    /// The read, if it has to run the body.
    async fn advance(&mut self) -> Option<&mut Read> {
        match self {
            Self::Hit(_) => None,
            Self::Miss(read) => read.next().await.then_some(read),
            Self::Load(read) => Some(read),
        }
    }

    /// The call's own `error`, or else the answer that the read has.
    fn finish(self, error: Option<AnyError>) -> AnyOutput {
        match (self, error) {
            (_, Some(error)) => Err(error),
            (Self::Hit(value), None) => Ok(value),
            (Self::Miss(mut read) | Self::Load(mut read), None) => {
                let (_, answer) = read.answers().next().expect("the read is done");
                answer.map_err(|shared| shared())
            }
        }
    }
}

impl<R: 'static> Call<R> {
    pub(crate) fn new(cache: &Arc<AnyCache>, slot: Slot, convert: Convert<R>) -> Self {
        let state = State::new(cache, slot);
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
        Box::pin(drive(self.state, self.convert, body))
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
        let Self { state, convert } = self;
        let owned = move |args: &A, share| -> (KeyCheck, OwnedBody) {
            let (check, body) = owned(args);
            let untyped = async move { of_one_key((convert.untyped)(body.await), share) };
            (check, Box::pin(untyped))
        };
        Box::pin(async move {
            let State::Miss(mut read) = state else {
                return (convert.typed)(state.finish(None));
            };
            let share = read.cache.config.share_error;
            read.allow_background_work();
            if !read.next().await {
                if let Some(jobs) = read.take_jobs() {
                    let (check, body) = owned(&args, share);
                    jobs.spawn(check, Box::new(|_| body));
                }
                (convert.typed)(State::Miss(read).finish(None))
            } else if read.may_move_load() {
                let (check, body) = owned(&args, share);
                let error = read.load_owned(check, body).await;
                (convert.typed)(State::Miss(read).finish(error))
            } else {
                drive(State::Load(read), convert, body(args)).await
            }
        })
    }
}

/// Nothing is awaited while an error is held, so the future is `Send` even if the error is not.
async fn drive<R>(mut state: State, convert: Convert<R>, body: impl Future<Output = R>) -> R {
    if let Some(read) = state.advance().await {
        let values = {
            let output = read.load(body).await.map(convert.untyped);
            match check(read, output) {
                Ok(values) => values,
                Err(error) => return (convert.typed)(state.finish(error)),
            }
        };
        read.store(values).await;
    }
    (convert.typed)(state.finish(None))
}

fn check(read: &mut Read, output: Option<AnyOutput>) -> Result<Values, Option<AnyError>> {
    let share = read.cache.config.share_error;
    read.check(output.map(|output| of_one_key(output, share)))
}

fn of_one_key(output: AnyOutput, share: Share) -> Output {
    Ok(Values {
        values: [output.map_err(|error| Failed::new(error, share))?].into(),
        strays: None,
    })
}
