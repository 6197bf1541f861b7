//! What a new connection must ask for first: credentials, or the addresses of a name.
//!
//! An answer can take much longer than a connection may. So the question outlives the attempt that
//! asked it, and the answer is kept for later attempts.

use std::{error::Error, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use cache_core::l2::background;
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{sync::watch, time::timeout};

/// How long a connection waits for a new answer if there is an earlier one.
const PATIENCE: Duration = Duration::from_millis(500);
/// A question that is still open after this long is asked again.
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);

/// A function that gives the answer.
pub type Provider<T> =
    Arc<dyn Fn() -> BoxFuture<'static, Result<T, Box<dyn Error + Send + Sync>>> + Send + Sync>;

/// Holds `None` while the question is open. An error is its cause.
type Question<T> = watch::Receiver<Option<Result<T, String>>>;

pub struct Lookup<T> {
    provider: Provider<T>,
    state: Mutex<State<T>>,
}

struct State<T> {
    latest: Option<Question<T>>,
    /// The answer to the question before the latest.
    earlier: Option<T>,
}

impl<T: Clone + Send + Sync + 'static> Lookup<T> {
    pub fn new(provider: Provider<T>) -> Arc<Self> {
        let state = Mutex::new(State {
            latest: None,
            earlier: None,
        });
        Arc::new(Self { provider, state })
    }

    /// A new answer, or the one before if that takes too long.
    pub async fn get(&self) -> Result<T, String> {
        let (mut question, earlier) = self.join_or_ask();
        let answered = async {
            let _ = question.wait_for(Option::is_some).await;
            let answer = question.borrow().clone();
            answer.unwrap_or_else(|| Err("it panicked".into()))
        };
        match earlier {
            Some(earlier) => timeout(PATIENCE, answered).await.unwrap_or(Ok(earlier)),
            None => answered.await,
        }
    }

    /// The open question, and the answer to the one before it.
    fn join_or_ask(&self) -> (Question<T>, Option<T>) {
        let mut state = self.state.lock();
        if let Some(latest) = state.latest.clone() {
            let answer = latest.borrow().clone();
            match answer {
                Some(answer) => state.earlier = answer.ok(),
                None => return (latest, state.earlier.clone()),
            }
        }
        let (sender, question) = watch::channel(None);
        let provider = Arc::clone(&self.provider);
        // A provider may be the user's code, so it must not run on the thread that follows the log.
        background().spawn_blocking(move || {
            let answer = background().block_on(ask(provider));
            sender.send_replace(Some(answer));
        });
        state.latest = Some(question.clone());
        (question, state.earlier.clone())
    }
}

async fn ask<T>(provider: Provider<T>) -> Result<T, String> {
    let asked = AssertUnwindSafe(async { provider().await }).catch_unwind();
    match timeout(GIVE_UP_AFTER, asked).await {
        Ok(Ok(answer)) => answer.map_err(|error| error.to_string()),
        Ok(Err(_)) => Err("it panicked".into()),
        Err(_) => Err("it did not answer within a minute".into()),
    }
}
