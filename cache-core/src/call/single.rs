//! Drives a read of one key, with the caller's own future as the body.

use std::{pin::Pin, sync::Arc};

use super::{
    audience::hit_in,
    deadline::Deadlines,
    read::{Need, Read},
    waiter::{Miss, Waiter},
};
use crate::{
    base::{
        key::AnyKey,
        value::{AnyError, AnyOutput, AnyValue},
    },
    config::{shape::Convert, sharing::Share},
    context::{self, Context},
    load::{AnyCache, Failed, KeyCheck, MakeBody, Output, Values},
};

/// A call that the hit path could not answer.
pub struct Call<R> {
    start: Start,
    convert: Convert<R>,
}

enum Start {
    /// It is a hit all the same, in a context that is not plain.
    Hit(AnyValue),
    Miss(Box<Read>),
}

impl Start {
    fn new(cache: &Arc<AnyCache>, key: AnyKey, miss: Option<Box<Miss>>) -> Self {
        let context = Context::current();
        if !context::is_plain_or_observed()
            && let Some(value) = hit_in(cache, &context, &key)
        {
            return Self::Hit(value);
        }
        let waiters = [Waiter::new(key, miss)];
        Self::Miss(Read::new(
            cache,
            &context,
            Deadlines::of_call(cache),
            waiters,
        ))
    }
}

impl<R: 'static> Call<R> {
    pub(super) fn new(
        cache: &Arc<AnyCache>,
        key: AnyKey,
        miss: Option<Box<Miss>>,
        convert: Convert<R>,
    ) -> Self {
        let start = Start::new(cache, key, miss);
        Self { start, convert }
    }

    /// For a body that can't outlive the call. The caller runs any refresh or audit too.
    pub fn run(self, body: impl Future<Output = R>) -> Pin<Box<impl Future<Output = R>>> {
        Box::pin(drive(self.start, self.convert, body))
    }

    /// `copy` makes a copy of the body that borrows nothing, and is called only if one is needed.
    pub fn run_refreshing<A, F, B>(
        self,
        args: A,
        body: impl FnOnce(A) -> F,
        copy: impl FnOnce(&A) -> (KeyCheck, B),
    ) -> Pin<Box<impl Future<Output = R>>>
    where
        F: Future<Output = R>,
        B: Future<Output = R> + Send + 'static,
    {
        let Self { start, convert } = self;
        let copy = move |args: &A, share| -> (KeyCheck, MakeBody) {
            let (check, body) = copy(args);
            let untyped = async move { of_one_key((convert.untyped)(body.await), share) };
            (check, Box::new(|_| Box::pin(untyped)))
        };
        Box::pin(async move {
            let mut read = match start {
                Start::Hit(value) => return (convert.typed)(Ok(value)),
                Start::Miss(read) => read,
            };
            read.allow_copies();
            match read.next().await {
                Need::Body => return drive(Start::Miss(read), convert, body(args)).await,
                Need::Copy => {
                    let (check, body) = copy(&args, read.party.cache.config.share_error);
                    if let Some(error) = read.load_copy(check, body).await {
                        return (convert.typed)(Err(error));
                    }
                    read.next().await;
                }
                Need::Nothing => {}
            }
            (convert.typed)(answer(read))
        })
    }
}

/// Nothing is awaited while an error is held, so the future is `Send` even if the error is not.
async fn drive<R>(start: Start, convert: Convert<R>, body: impl Future<Output = R>) -> R {
    let mut read = match start {
        Start::Hit(value) => return (convert.typed)(Ok(value)),
        Start::Miss(read) => read,
    };
    if read.next().await == Need::Body {
        {
            let output = read.load(body).await.map(convert.untyped);
            if let Some(error) = end_load(&mut read, output) {
                return (convert.typed)(Err(error));
            }
        }
        read.next().await;
    }
    (convert.typed)(answer(read))
}

fn end_load(read: &mut Read, output: Option<AnyOutput>) -> Option<AnyError> {
    let share = read.party.cache.config.share_error;
    read.end_load(output.map(|output| of_one_key(output, share)))
}

fn of_one_key(output: AnyOutput, share: Share) -> Output {
    let value = output.map_err(|error| Failed::new(error, share))?;
    Ok(Values {
        values: [value].into(),
        strays: None,
    })
}

fn answer(mut read: Box<Read>) -> AnyOutput {
    let mut answer = None;
    let finished = read.finish(&mut |_, value| answer = Some(value));
    finished.map_err(|error| error())?;
    Ok(answer.expect("one run of the body answers a key"))
}
