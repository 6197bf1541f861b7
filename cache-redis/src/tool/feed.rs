//! What to invalidate, from arguments or from the lines of standard input.

use std::{
    io::{self, BufRead, Read},
    thread,
};

use cache_core::{
    Error,
    l2::{Target, inspect::bounded},
};
use tokio::sync::mpsc;

use super::names::{self, is_entry};

/// The most lines in one batch, and the most that are read ahead of it.
pub const BATCH: usize = 500;
const LONGEST_LINE: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Kind {
    /// A function, then its keys. Or whole entries, such as 'app::price(5)'
    Key,
    /// Tags
    Tag,
    /// Functions, each with all of its entries
    Function,
}

/// One thing to invalidate: every name in Redis that the typed text may stand for.
pub type Readings = Vec<Target>;

/// The words that come before each name.
#[derive(Clone)]
pub struct Prefix {
    pub kind: Option<Kind>,
    pub function: Option<String>,
}

impl Prefix {
    pub fn complete(&self, text: &str) -> Result<Readings, Error> {
        let keys = |ids: Vec<String>| ids.into_iter().map(Target::Key).collect();
        match (self.kind, &self.function) {
            (Some(Kind::Key), Some(function)) => names::ids(function, Some(text)).map(keys),
            _ if text.is_empty() => Err(Error::invalid("the name is empty")),
            (Some(Kind::Key), None) => match first_word(text) {
                (function, key) if !key.is_empty() && !is_entry(text) => {
                    names::ids(function, Some(key)).map(keys)
                }
                _ => names::ids(text, None).map(keys),
            },
            (Some(Kind::Tag), _) => Ok(vec![Target::Tag(bounded(text.into()))]),
            (Some(Kind::Function), _) => Ok(names::functions(text)
                .into_iter()
                .map(Target::Function)
                .collect()),
            (None, _) => {
                let (kind, rest) = first_word(text);
                let kind = clap::ValueEnum::from_str(kind, false);
                let kind = kind
                    .map_err(|_| Error::invalid("it must start with `key`, `tag` or `function`"))?;
                Self {
                    kind: Some(kind),
                    function: None,
                }
                .complete(rest)
            }
        }
    }

    /// Reads standard input on a thread of its own, and gives each line with its number at once.
    pub fn read_lines(self) -> mpsc::Receiver<(u64, Result<Readings, Error>)> {
        let (sender, receiver) = mpsc::channel(BATCH);
        thread::spawn(move || {
            let mut input = io::stdin().lock();
            for number in 1.. {
                let (line, is_last) = match read_line(&mut input) {
                    Ok(None) => return,
                    Ok(Some(Ok(line))) if line.trim().is_empty() => continue,
                    Ok(Some(line)) => (line.and_then(|line| self.complete(line.trim())), false),
                    Err(error) => (Err(Error::invalid(error)), true),
                };
                if sender.blocking_send((number, line)).is_err() || is_last {
                    return;
                }
            }
        });
        receiver
    }
}

fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}

/// `None` at the end of the input. After the inner error, the next line can still be read.
fn read_line(input: &mut impl BufRead) -> io::Result<Option<Result<String, Error>>> {
    let mut line = Vec::new();
    let len = input.take(LONGEST_LINE).read_until(b'\n', &mut line)?;
    if len as u64 == LONGEST_LINE && !line.ends_with(b"\n") {
        input.skip_until(b'\n')?;
        return Ok(Some(Err(Error::invalid("it is longer than 4 MiB"))));
    }
    if len == 0 {
        return Ok(None);
    }
    let line = String::from_utf8(line).map_err(|_| Error::invalid("it is not UTF-8"));
    Ok(Some(line))
}
