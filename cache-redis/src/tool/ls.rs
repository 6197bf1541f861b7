//! `ls`: what Redis holds, by function.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

use cache_core::{
    Error,
    l2::inspect::{escape_name, split_entry_id, unescape_name},
};
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    connect::LIMIT,
    names::{is_of, is_short_for, suggest},
    output::{Output, note},
    scan::Scan,
};
use crate::{
    namespace::Namespace,
    net::{Deadline, Kind, Request, parse},
};

pub async fn run(
    namespace: &Namespace,
    function: Option<&str>,
    output: Output,
) -> Result<(), Error> {
    match function {
        None => list_functions(namespace, output).await,
        Some(function) => list_entries(namespace, &escape_name(function), output).await,
    }
}

async fn list_functions(namespace: &Namespace, output: Output) -> Result<(), Error> {
    let mut functions = BTreeMap::<String, (u64, u64)>::new();
    let add = |name: &str, _: &str, size| {
        let (entries, bytes) = functions.entry(unescape_name(name)).or_default();
        *entries += 1;
        *bytes += size;
    };
    walk(namespace, "", true, add).await?;
    if functions.is_empty() {
        note("Redis has no entries in this namespace");
    } else if !output.is_json {
        output.print("", [format!("{:>10} {:>13}  function", "entries", "bytes")]);
    }
    for (name, (entries, bytes)) in functions {
        let json = json!({ "function": name, "entries": entries, "bytes": bytes });
        output.print(json, [format!("{entries:>10} {bytes:>13}  {name}")]);
    }
    Ok(())
}

async fn list_entries(namespace: &Namespace, function: &str, output: Output) -> Result<(), Error> {
    let mut is_found = false;
    let mut paths = BTreeSet::new();
    let print = |name: &str, id: &str, bytes| {
        if is_of(name, function) {
            is_found = true;
            output.print(
                json!({ "entry": id, "bytes": bytes }),
                [format!("{bytes:>10} bytes  {id}")],
            );
        } else if is_short_for(name, function) {
            paths.insert(unescape_name(name));
        }
    };
    walk(namespace, function, !io::stdout().is_terminal(), print).await?;
    if !is_found {
        note("Redis has no entries of this function");
        suggest(&paths);
    }
    Ok(())
}

/// Calls `visit` once with the function, the id and the size of each entry whose id has `text`.
async fn walk(
    namespace: &Namespace,
    text: &str,
    shows_progress: bool,
    mut visit: impl FnMut(&str, &str, u64),
) -> Result<(), Error> {
    let Namespace { keys, router, .. } = namespace;
    let mut scan = Scan::new(namespace, keys.entries_with(text));
    let mut seen = foldhash::HashSet::default();
    let mut progress = Progress::default();
    loop {
        if shows_progress {
            progress.show(scan.progress(), seen.len());
        }
        let Some(page) = scan.step().await? else {
            return Ok(());
        };
        let ids = page.iter().filter_map(|key| keys.id_in(key));
        let ids: Vec<_> = ids
            .filter(|id| seen.insert(xxh3_64(id.as_bytes())))
            .collect();
        let requests = ids
            .iter()
            .map(|id| Request::on("STRLEN", &keys.entry(id), None::<u8>));
        let replies = router.send(requests, Deadline::after(LIMIT)).await;
        for (id, reply) in ids.iter().zip(replies) {
            let size = reply.and_then(|reply| parse(reply.value));
            match (split_entry_id(id), size) {
                (Some((name, _)), Ok(bytes @ 1..)) => visit(name, id, bytes),
                (_, Err(fault)) if fault.kind != Kind::Refused => {
                    return Err(Error::unavailable(format_args!("STRLEN failed: {fault}")));
                }
                // It has expired meanwhile, or is another program's.
                _ => {}
            }
        }
    }
}

/// On standard error, for each server and then once a second. A terminal gets one line that changes.
#[derive(Default)]
struct Progress(Option<(usize, Instant)>);

impl Progress {
    fn show(&mut self, (server, servers): (usize, usize), entries: usize) {
        let is_recent =
            |(last, at): (usize, Instant)| last == server && at.elapsed() < Duration::from_secs(1);
        if server > servers || self.0.is_some_and(is_recent) {
            return;
        }
        self.0 = Some((server, Instant::now()));
        let end = if io::stderr().is_terminal() {
            '\r'
        } else {
            '\n'
        };
        _ = write!(
            io::stderr(),
            "scanning server {server} of {servers}: {entries} entries so far{end}"
        );
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.0.is_some() && io::stderr().is_terminal() {
            _ = write!(io::stderr(), "{:60}\r", "");
        }
    }
}
