//! What following PostgreSQL costs, and what it keeps up with, on real servers on loopback.
//!
//! ```sh
//! cargo bench -p cache-postgres --bench feed            # every row, in about a minute
//! cargo bench -p cache-postgres --bench feed -- Write   # the rows whose title has this word
//! ```
//!
//! The servers run with `fsync = off`, so a commit is as quick as it can be and hides no cost of
//! ours. All instances share this process. A debug build uses small sizes, and only shows that it runs.

mod changes;
#[path = "../../../benches/src/chart.rs"]
mod chart;
mod costs;
mod fleet;
#[path = "../../../benches/src/race.rs"]
mod race;
mod restart;
mod volume;

use std::sync::LazyLock;

use tokio::runtime::Runtime;

/// What sizes and rates are divided by.
const SHRINK: i32 = if cfg!(debug_assertions) { 20 } else { 1 };

/// A title, and the function that prints its figures under that title.
type Row = (&'static str, fn(&str));

const ROWS: [Row; 10] = [
    // It is first, so that memory which another row has freed can't hide its growth.
    ("One large transaction", volume::large_transaction),
    ("Races on a hot key", changes::races),
    ("From a commit to L1", changes::latency),
    ("Changed rows a second", volume::rates),
    ("Query by primary key", costs::queries),
    ("Write of one row, 1 writer", |title| {
        costs::writes(title, 1)
    }),
    ("Write of one row, 32 writers", |title| {
        costs::writes(title, 32)
    }),
    ("Hit under consistent", costs::consistent_hits),
    ("Restart of three instances", restart::restarts),
    // It is last, since the process's own instance keeps its Redis for good.
    ("Hit in L1", costs::hits),
];

fn main() {
    for (title, run) in ROWS {
        if race::is_wanted(title) {
            run(title);
        }
    }
}

fn block_on<F: Future>(future: F) -> F::Output {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    RUNTIME.block_on(future)
}
