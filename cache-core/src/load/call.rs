//! Drives the read path for one key, with the caller's own future as the origin.

use std::{pin::Pin, sync::Arc};

use super::{background::Loaded, cache::AnyCache, read::Read, slot::Slot};
use crate::{
    base::value::{AnyValue, copy_error},
    config::shape::Convert,
};

/// A call that L1 could not answer.
pub struct Call<R> {
    read: Box<Read>,
    convert: Convert<R>,
}

impl<R: 'static> Call<R> {
    pub(crate) fn new(cache: &Arc<AnyCache>, slot: Slot, convert: Convert<R>) -> Self {
        Self {
            read: Read::new(cache.clone(), [slot]),
            convert,
        }
    }

    /// For a function with no background work.
    pub fn run(mut self, load: impl Future<Output = R>) -> Pin<Box<impl Future<Output = R>>> {
        Box::pin(async move {
            match self.read.next().await {
                true => self.load(load).await,
                false => self.answer(),
            }
        })
    }

    /// `refresh` makes an owned copy of the load, and is called only if one is to run.
    pub fn run_refreshing<A, F, B>(
        mut self,
        args: A,
        load: impl FnOnce(A) -> F,
        refresh: impl FnOnce(&A) -> B,
    ) -> Pin<Box<impl Future<Output = R>>>
    where
        F: Future<Output = R>,
        B: Future<Output = R> + Send + 'static,
    {
        Box::pin(async move {
            if self.read.next().await {
                return self.load(load(args)).await;
            }
            if let Some(background) = self.read.take_jobs() {
                let (convert, load) = (self.convert, refresh(&args));
                background.spawn(Box::new(move |_| {
                    Box::pin(async move { loaded(convert, load.await) })
                }));
            }
            self.answer()
        })
    }

    /// For a load that borrows, and so can't outlive the call: the caller runs the job.
    pub(crate) async fn run_in_place<F: Future<Output = R>>(
        mut self,
        load: impl FnOnce() -> F,
    ) -> R {
        if self.read.next().await {
            return self.load(load()).await;
        }
        let convert = self.convert;
        if let Some(background) = self.read.take_jobs()
            && let Some(value) = background
                .run_in_place(|_| async { loaded(convert, load().await) })
                .await
        {
            return (convert.output)(value);
        }
        self.answer()
    }

    /// Nothing is awaited while an `R` is held, so the future is `Send` even if the error is not.
    async fn load(&mut self, load: impl Future<Output = R>) -> R {
        let value = {
            let output = self.read.load(load).await;
            match self.value_of(output) {
                Ok(value) => value,
                Err(output) => return output,
            }
        };
        self.read.store([value].into()).await;
        self.answer()
    }

    /// The value to store, or else the call's output.
    fn value_of(&mut self, output: R) -> Result<AnyValue, R> {
        (self.convert.stored)(output).map_err(|failed| {
            let stood_in = self.read.fail((self.convert.share)(&failed));
            if stood_in { self.answer() } else { failed }
        })
    }

    fn answer(&mut self) -> R {
        match self.read.answers().next().expect("the read is done").1 {
            Ok(value) => (self.convert.output)(value),
            Err(error) => copy_error(&error),
        }
    }
}

fn loaded<R>(convert: Convert<R>, output: R) -> Loaded {
    let stored = (convert.stored)(output);
    stored
        .map(|value| [value].into())
        .map_err(|failed| (convert.share)(&failed))
}
