//! Asks how far the WAL has come: at each beat, and whenever someone waits for the feed.

use std::{convert::Infallible, time::Duration};

use cache_core::Error;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    link::{Generation, Setup},
    server::identity,
};

pub(super) const NUDGE_PREFIX: &str = "cache-postgres";
/// On a busy server, some commit flushes the WAL within this time.
const NUDGE_AFTER: Duration = Duration::from_millis(2);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// It takes the position of the last record, since an asynchronous commit returns before it is flushed.
const POSITION: &str = concat!(
    "SELECT (pg_current_wal_insert_lsn() - '0/0')::int8, (pg_current_wal_flush_lsn() - '0/0')::int8, ",
    identity!()
);

/// Only what is flushed is streamed, and the server may take many seconds to flush by itself. So
/// this commits an empty message if the WAL is not flushed up to `$1`. It waits for no standby.
const NUDGE: &str = "SELECT pg_logical_emit_message(true, $2, '')::text \
    FROM set_config('synchronous_commit', 'local', true) WHERE pg_current_wal_flush_lsn() - '0/0' < $1";

pub(super) async fn ask_for_ever(setup: &Setup, generation: &Generation) -> Infallible {
    let feed = &generation.feed;
    let mut next_beat = Instant::now();
    // The first position that may need a nudge, with the time for that, and the last such position.
    let mut first: Option<(i64, Instant)> = None;
    let mut last = 0;
    loop {
        if let Some((position, due)) = first
            && Instant::now() >= due
        {
            if feed.position().cast_signed() < position {
                _ = nudge(setup, generation, position).await;
            }
            first = (last > position).then(|| (last, Instant::now() + NUDGE_AFTER));
        }
        tokio::select! {
            biased;
            () = feed.until_wanted() => {}
            () = sleep_until(next_beat) => {}
            () = sleep_until(first.map_or(next_beat, |(_, due)| due)) => continue,
        }
        next_beat = Instant::now() + setup.beat();
        match ask(setup, generation).await {
            Ok(None) => {}
            Ok(Some(position)) => {
                last = position;
                first.get_or_insert((position, Instant::now() + NUDGE_AFTER));
            }
            Err(_) => {
                sleep(RETRY_PAUSE).await;
                next_beat = Instant::now();
            }
        }
    }
}

/// Returns the position if the feed may not get there without a nudge.
async fn ask(setup: &Setup, generation: &Generation) -> Result<Option<i64>, Error> {
    let feed = &generation.feed;
    let mut mark = feed.mark();
    if setup.is_test {
        mark = mark.ageless();
    }
    let (inserted, flushed, server): (i64, i64, String) =
        setup.line.row(sqlx::query_as(POSITION)).await?;
    if server != generation.catalog.server {
        feed.close();
        return Ok(None);
    }
    feed.expect(inserted.cast_unsigned(), mark);
    Ok((flushed < inserted || feed.position() == 0).then_some(inserted))
}

async fn nudge(setup: &Setup, generation: &Generation, position: i64) -> Result<(), Error> {
    // An instance that has heard nothing yet would wait for the leader's next beat.
    let up_to = if generation.feed.position() == 0 {
        i64::MAX
    } else {
        position
    };
    let query = sqlx::query_as::<_, (String,)>(NUDGE)
        .bind(up_to)
        .bind(NUDGE_PREFIX);
    setup.line.rows(query).await?;
    Ok(())
}
