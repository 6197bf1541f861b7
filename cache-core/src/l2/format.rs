//! The bytes of an entry in L2.
//!
//! All numbers are little-endian. In order:
//!
//! | Bytes | What |
//! |---|---|
//! | 1 | The format |
//! | 8 | The lease's token |
//! | 8 | The XXH3 of all that follows, seeded with the token |
//! | 40 | The identity, the history, and the three durations in nanoseconds |
//! | 4 and more | The entry's own names |
//! | 4 and more | The names of its dependencies |
//! | The rest | The payload |
//!
//! Each list of names starts with its length in bytes. If that is not zero, the stamp (8), the
//! position's epoch (8) and index (16) follow. Then each name has its kind (1), its length (2)
//! and its text.

#[cfg(test)]
mod tests;

use std::{iter, time::Duration};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Claim, Position, Target};
use crate::base::clock::nanos;

const FORMAT: u8 = 2;
const TOKEN: usize = 1;
const CHECKSUM: usize = TOKEN + 8;
const CHECKED: usize = CHECKSUM + 8;

const _: () = assert!(CHECKSUM <= Claim::HEAD, "the token tells entries apart");

/// What an entry says about its value. A duration is cut to 584 years.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The lease's token, which no other entry has.
    pub token: u64,
    /// Tells this build of the function from others.
    pub identity: u64,
    /// The [history](super::Snapshot::history) of the server that it was stored on.
    pub history: u64,
    /// How long the value is fresh.
    pub fresh: Duration,
    /// How long the value may be used, stale windows included.
    pub life: Duration,
    /// How long the load took.
    pub load_time: Duration,
}

/// Some names, with the state that they were in when a value was stored under them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct NameList<'a> {
    /// The stamp of their versions.
    pub stamp: u64,
    /// The log's end when the versions were read.
    pub position: Position,
    names: &'a [u8],
}

/// An entry whose checksum is right.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stored<'a> {
    /// What it says about its value.
    pub header: Header,
    /// Its function, then its tags. Their stamp is the [entry's](super::Snapshot::stamp).
    pub own: NameList<'a>,
    /// What the value was built from, if anything.
    pub dependencies: Option<NameList<'a>>,
    /// The encoded value.
    pub payload: &'a [u8],
}

/// The bytes of a list of names. Names are short, since long ones are hashed.
pub(crate) fn name_list<'a>(
    stamp: u64,
    position: Position,
    names: impl Iterator<Item = (u8, &'a str)>,
) -> Vec<u8> {
    let mut list = Vec::with_capacity(96);
    list.extend(stamp.to_le_bytes());
    list.extend(position.epoch.to_le_bytes());
    list.extend(position.index.to_le_bytes());
    for (kind, name) in names {
        list.push(kind);
        list.extend((name.len() as u16).to_le_bytes());
        list.extend(name.as_bytes());
    }
    list
}

pub(crate) const FUNCTION: u8 = b'f';
pub(crate) const TAG: u8 = b't';
const KEY: u8 = b'k';
const NAMESPACE: u8 = b'n';

/// A name's kind and text, for [`name_list`].
pub(crate) fn name(target: &Target) -> (u8, &str) {
    match target {
        Target::Key(id) => (KEY, id),
        Target::Tag(tag) => (TAG, tag),
        Target::Function(name) => (FUNCTION, name),
        Target::Namespace => (NAMESPACE, ""),
    }
}

/// All but the payload. Append that, then [`seal`] it.
pub(crate) fn begin(header: &Header, own: &[u8], dependencies: &[u8]) -> Vec<u8> {
    let words = [
        header.token,
        0,
        header.identity,
        header.history,
        nanos(header.fresh),
        nanos(header.life),
        nanos(header.load_time),
    ];
    let mut entry = Vec::with_capacity(256 + own.len() + dependencies.len());
    entry.push(FORMAT);
    entry.extend(words.map(u64::to_le_bytes).as_flattened());
    for list in [own, dependencies] {
        entry.extend((list.len() as u32).to_le_bytes());
        entry.extend(list);
    }
    entry
}

/// Fills in the checksum of an entry that came from [`begin`].
pub(crate) fn seal(entry: &mut [u8], header: &Header) {
    let checksum = xxh3_64_with_seed(&entry[CHECKED..], header.token);
    entry[CHECKSUM..CHECKED].copy_from_slice(&checksum.to_le_bytes());
}

/// Reads an entry, unless the bytes are damaged or in another format.
pub fn open(entry: &[u8]) -> Option<Stored<'_>> {
    let mut rest = entry.strip_prefix(&[FORMAT])?;
    let mut word = || take(&mut rest).map(u64::from_le_bytes);
    let (token, checksum) = (word()?, word()?);
    let header = Header {
        token,
        identity: word()?,
        history: word()?,
        fresh: Duration::from_nanos(word()?),
        life: Duration::from_nanos(word()?),
        load_time: Duration::from_nanos(word()?),
    };
    if checksum != xxh3_64_with_seed(&entry[CHECKED..], token) {
        return None;
    }
    let mut list = || {
        let len = u32::from_le_bytes(take(&mut rest)?);
        rest.split_off(..len as usize)
    };
    let own = NameList::open(list()?)?;
    let dependencies = match list()? {
        [] => None,
        bytes => Some(NameList::open(bytes)?),
    };
    Some(Stored {
        header,
        own,
        dependencies,
        payload: rest,
    })
}

impl<'a> NameList<'a> {
    fn open(mut bytes: &'a [u8]) -> Option<Self> {
        Some(Self {
            stamp: u64::from_le_bytes(take(&mut bytes)?),
            position: Position {
                epoch: u64::from_le_bytes(take(&mut bytes)?),
                index: u128::from_le_bytes(take(&mut bytes)?),
            },
            names: bytes,
        })
    }

    /// `None` if one can't be read.
    pub fn names(&self) -> Option<Vec<Target>> {
        let mut rest = self.names;
        iter::from_fn(|| (!rest.is_empty()).then(|| take_name(&mut rest))).collect()
    }
}

fn take_name(bytes: &mut &[u8]) -> Option<Target> {
    let [kind] = take(bytes)?;
    let len = u16::from_le_bytes(take(bytes)?);
    let text = str::from_utf8(bytes.split_off(..usize::from(len))?)
        .ok()?
        .to_owned();
    match kind {
        KEY => Some(Target::Key(text)),
        TAG => Some(Target::Tag(text)),
        FUNCTION => Some(Target::Function(text)),
        NAMESPACE => Some(Target::Namespace),
        _ => None,
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

/// Names and values may be secret.
impl std::fmt::Debug for NameList<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("NameList").finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Stored<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Stored")
            .field(&self.header)
            .finish_non_exhaustive()
    }
}
