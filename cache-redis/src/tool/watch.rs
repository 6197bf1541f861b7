//! `watch`: the log, live.

use std::time::Duration;

use cache_core::{Error, feed::progress_in, l2::Continuity};
use serde_json::json;

use super::{
    connect::Session,
    output::{Output, message_json, note, sender, target_text, time},
};

const PAUSE: Duration = Duration::from_millis(250);

/// Fails only at the start. From then on it outlasts outages, as an instance does.
pub async fn run(Session { store, .. }: &Session, output: Output) -> Result<(), Error> {
    let mut position = store.follow(None).await?.position;
    let mut is_lost = false;
    note("watching the log; press Ctrl-C to stop");
    loop {
        let page = match store.follow(Some(position)).await {
            Ok(page) => page,
            Err(error) => {
                if !is_lost {
                    is_lost = true;
                    note(format_args!("trying again: {error}"));
                }
                tokio::time::sleep(PAUSE).await;
                continue;
            }
        };
        if is_lost {
            is_lost = false;
            note("Redis is back");
        }
        if page.continuity != Continuity::Unbroken {
            let text =
                "gap: Redis lost or trimmed the log, so some invalidations may be missing here";
            output.print(json!({ "kind": "gap" }), [text]);
        }
        for message in &page.messages {
            // It says how far a database's feed has come, and invalidates nothing.
            if progress_in(&message.target).is_some() {
                continue;
            }
            let at = time(message.at);
            let target = target_text(&message.target);
            output.print(
                message_json(message),
                [format!("{at}  {:25}  {target}", sender(message))],
            );
        }
        position = page.position;
    }
}
