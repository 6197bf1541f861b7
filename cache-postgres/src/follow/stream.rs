//! Decodes the messages of `pgoutput` about tables and rows, in version 1 of its protocol.

use bytes::Buf;

#[derive(Debug, PartialEq)]
pub(super) enum Message<'a> {
    /// It comes before a table's first change, and again when the table has changed.
    Relation {
        id: u32,
        columns: Vec<Attribute<'a>>,
    },
    Insert {
        id: u32,
        new: Row<'a>,
    },
    /// `old` is left out if the replica identity did not change, unless that is `FULL`.
    Update {
        id: u32,
        old: Option<Row<'a>>,
        new: Row<'a>,
    },
    Delete {
        id: u32,
        old: Row<'a>,
    },
    Truncate {
        ids: Vec<u32>,
    },
    /// It tells of a type, or of where a transaction came from.
    Other,
}

#[derive(Debug, PartialEq)]
pub(super) struct Attribute<'a> {
    pub name: &'a [u8],
    pub is_in_identity: bool,
}

pub(super) type Row<'a> = Vec<Cell<'a>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cell<'a> {
    /// In an old row, it also stands for a column that is not in the replica identity.
    Null,
    /// A large value that the update left alone.
    Unchanged,
    Text(&'a [u8]),
}

/// `None` if the bytes are not a whole message.
pub(super) fn decode(bytes: &[u8]) -> Option<Message<'_>> {
    let mut reader = Reader(bytes);
    let message = match reader.byte()? {
        b'R' => reader.relation()?,
        b'I' | b'U' | b'D' => reader.change(bytes[0])?,
        b'T' => {
            let count = reader.number()?;
            let _options = reader.byte()?;
            let ids = (0..count).map(|_| reader.number());
            Message::Truncate {
                ids: ids.collect::<Option<_>>()?,
            }
        }
        b'Y' | b'O' => return Some(Message::Other),
        _ => return None,
    };
    reader.0.is_empty().then_some(message)
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn relation(&mut self) -> Option<Message<'a>> {
        let id = self.number()?;
        let _schema = self.name()?;
        let _table = self.name()?;
        let _identity = self.byte()?;
        let mut columns = Vec::new();
        for _ in 0..self.0.try_get_u16().ok()? {
            let is_in_identity = self.byte()? & 1 != 0;
            let name = self.name()?;
            let _type_and_modifier = self.0.split_off(..8)?;
            columns.push(Attribute {
                name,
                is_in_identity,
            });
        }
        Some(Message::Relation { id, columns })
    }

    fn change(&mut self, kind: u8) -> Option<Message<'a>> {
        let id = self.number()?;
        let old = self.row_if(b"KO")?;
        let new = self.row_if(b"N")?;
        match (kind, old, new) {
            (b'I', None, Some(new)) => Some(Message::Insert { id, new }),
            (b'U', old, Some(new)) => Some(Message::Update { id, old, new }),
            (b'D', Some(old), None) => Some(Message::Delete { id, old }),
            _ => None,
        }
    }

    /// The inner `None` means that none of these markers comes next.
    fn row_if(&mut self, markers: &[u8]) -> Option<Option<Row<'a>>> {
        if !self.0.first().is_some_and(|next| markers.contains(next)) {
            return Some(None);
        }
        self.byte()?;
        let mut row = Vec::new();
        for _ in 0..self.0.try_get_u16().ok()? {
            row.push(match self.byte()? {
                b'n' => Cell::Null,
                b'u' => Cell::Unchanged,
                b't' => {
                    let len = usize::try_from(self.number()?).ok()?;
                    Cell::Text(self.0.split_off(..len)?)
                }
                _ => return None,
            });
        }
        Some(Some(row))
    }

    fn name(&mut self) -> Option<&'a [u8]> {
        let len = self.0.iter().position(|&byte| byte == 0)?;
        Some(&self.0.split_off(..=len)?[..len])
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.try_get_u8().ok()
    }

    fn number(&mut self) -> Option<u32> {
        self.0.try_get_u32().ok()
    }
}

#[cfg(test)]
mod tests {
    use bytes::BufMut;
    use fastrand::Rng;

    use super::*;

    const TEXTS: [&[u8]; 4] = [b"", b"5", b"N", b"\xff\0t"];

    fn row(random: &mut Rng, marker: u8, bytes: &mut Vec<u8>) -> Row<'static> {
        let len = random.u16(..5);
        bytes.put_u8(marker);
        bytes.put_u16(len);
        let cell = |_| {
            let kind = *random.choice(b"nut").unwrap();
            bytes.put_u8(kind);
            match kind {
                b'n' => Cell::Null,
                b'u' => Cell::Unchanged,
                _ => {
                    let text = random.choice(TEXTS).unwrap();
                    bytes.put_u32(text.len().try_into().unwrap());
                    bytes.put_slice(text);
                    Cell::Text(text)
                }
            }
        };
        (0..len).map(cell).collect()
    }

    fn message(random: &mut Rng) -> (Vec<u8>, Message<'static>) {
        let kind = *random.choice(b"RIUDT").unwrap();
        let id = if kind == b'T' { 1 } else { random.u32(..) };
        let old_marker = *random.choice(b"KO").unwrap();
        let mut bytes = vec![kind];
        bytes.put_u32(id);
        let message = match kind {
            b'R' => {
                bytes.put_slice(b"public\0t\0d\0\x01\x01id\0\0\0\0\x17\xff\xff\xff\xff");
                let columns = vec![Attribute {
                    name: b"id",
                    is_in_identity: true,
                }];
                Message::Relation { id, columns }
            }
            b'I' => Message::Insert {
                id,
                new: row(random, b'N', &mut bytes),
            },
            b'U' => {
                let old = random.bool().then(|| row(random, old_marker, &mut bytes));
                Message::Update {
                    id,
                    old,
                    new: row(random, b'N', &mut bytes),
                }
            }
            b'D' => Message::Delete {
                id,
                old: row(random, old_marker, &mut bytes),
            },
            _ => {
                bytes.put_slice(b"\0\0\0\0\x07");
                Message::Truncate { ids: vec![7] }
            }
        };
        (bytes, message)
    }

    #[test]
    fn a_message_decodes_whole_or_not_at_all() {
        let mut random = Rng::with_seed(3);
        for _ in 0..5000 {
            let (mut bytes, message) = message(&mut random);
            assert_eq!(decode(&bytes).as_ref(), Some(&message));
            for len in 0..bytes.len() {
                assert_eq!(decode(&bytes[..len]), None);
            }
            for _ in 0..10 {
                let place = random.usize(..bytes.len());
                bytes[place] = random.u8(..);
                // A damaged length must not allocate what the message can't hold.
                if let Some(Message::Truncate { ids }) = decode(&bytes) {
                    assert!(ids.len() * 4 < bytes.len());
                }
            }
        }
    }
}
