//! The size of a value, from its `Debug` text. The text is read as it is written, and is not kept.

use std::{any::Any, fmt, mem};

use super::layout::{HANDLE, Layout, block};
use crate::codec::compare::Print;

/// What a number, or any other word, counts as. The text does not show how wide it is.
const WORD: usize = 8;
/// After this many, a word of up to three letters counts as one byte. The value is likely a buffer.
const MOST_SHORT_WORDS: usize = 1 << 20;

/// The text repeats a child for each `Arc` that shares it, and so can double with each level.
/// Only so many brackets are followed below this depth.
const DEEP: usize = 12;
const MOST_DEEP_BRACKETS: usize = 4096;

/// Names count as nothing, so the text has a bound of its own.
const MOST_TEXT_PER_BYTE: usize = 16;

/// If printing fails or is cut short, it is what was seen until then.
pub(super) fn size(print: &Print, value: &dyn Any, most: usize) -> usize {
    let mut scanner = Scanner {
        most,
        ..Scanner::default()
    };
    print.write_to(value, &mut scanner, most.saturating_mul(MOST_TEXT_PER_BYTE));
    scanner.finish()
}

#[derive(Default)]
struct Scanner {
    most: usize,
    heap: usize,
    /// The in-place bytes of all the groups that are open.
    pending: usize,
    group: Group,
    outer_groups: Vec<Group>,
    state: State,
    /// The length of the string, or of the text since the last punctuation.
    length: usize,
    /// How many spaces that text has.
    spaces: usize,
    first_letter: u8,
    short_words: usize,
    deep_brackets: usize,
}

/// What is between two brackets.
#[derive(Default)]
struct Group {
    /// `None` for a struct or a tuple, whose parts are in place.
    layout: Option<Layout>,
    commas: usize,
    in_place: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Outside,
    /// A struct has a space after its brace, and a map or a set has none.
    AfterBrace,
    InString,
    AfterBackslash,
}

impl Scanner {
    fn read(&mut self, byte: u8) {
        if self.state == State::AfterBrace {
            self.state = State::Outside;
            if byte == b' ' {
                self.group.layout = None;
            }
        }
        match (self.state, byte) {
            (State::InString, b'\\') => self.state = State::AfterBackslash,
            (State::InString, b'"') => self.end_string(),
            (State::InString | State::AfterBackslash, _) => {
                self.state = State::InString;
                self.length += 1;
            }
            (_, b'"') => {
                self.end_name();
                self.state = State::InString;
            }
            (_, b'(') => self.open(None),
            (_, b'[') => self.open(Some(Layout::List)),
            (_, b'{') => {
                self.open(Some(Layout::Tree));
                self.state = State::AfterBrace;
            }
            (_, b')' | b']' | b'}') => self.close(),
            (_, b':') if self.group.layout.is_none() => self.end_name(),
            (_, b':') => self.end_word(),
            (_, b',') => {
                self.end_word();
                self.group.commas += 1;
            }
            (_, b' ') if self.length == 0 => {}
            _ => {
                if self.length == 0 {
                    self.first_letter = byte;
                }
                self.length += 1;
                self.spaces += usize::from(byte == b' ');
            }
        }
    }

    fn add_in_place(&mut self, bytes: usize) {
        self.group.in_place += bytes;
        self.pending += bytes;
    }

    fn end_string(&mut self) {
        self.state = State::Outside;
        self.heap += block(mem::take(&mut self.length));
        self.add_in_place(HANDLE);
    }

    /// Ends the text since the last punctuation, and returns its length. If it is too long for a name
    /// or a number, it is a string that is shown without quotes. That is counted here, and gives zero.
    fn end_text(&mut self) -> usize {
        let length = mem::take(&mut self.length);
        let spaces = mem::take(&mut self.spaces);
        if length > 40 || spaces > 1 {
            self.heap += length;
            return 0;
        }
        length
    }

    /// The name of a field or a type takes no room.
    fn end_name(&mut self) {
        self.end_text();
    }

    fn end_word(&mut self) {
        let bytes = match self.end_text() {
            0 => 0,
            1..=3 if self.short_words >= MOST_SHORT_WORDS => 1,
            1..=3 => {
                self.short_words += 1;
                WORD
            }
            // `None` takes the room of what is missing. A space may follow it.
            4 | 5 if self.first_letter == b'N' => HANDLE,
            _ => WORD,
        };
        self.add_in_place(bytes);
    }

    fn open(&mut self, layout: Option<Layout>) {
        self.end_name();
        let group = Group {
            layout,
            ..Group::default()
        };
        self.outer_groups.push(mem::replace(&mut self.group, group));
        if self.outer_groups.len() > DEEP {
            self.deep_brackets += 1;
        }
    }

    fn close(&mut self) {
        self.end_word();
        let Some(outer) = self.outer_groups.pop() else {
            return;
        };
        let group = mem::replace(&mut self.group, outer);
        self.pending -= group.in_place;
        let Some(layout) = group.layout else {
            return self.add_in_place(group.in_place);
        };
        let count = group.commas + 1;
        self.heap += match layout {
            _ if group.in_place == 0 => 0,
            Layout::List => block(group.in_place),
            _ => layout.heap(count, group.in_place.div_ceil(count)),
        };
        self.add_in_place(layout.handle());
    }

    fn total(&self) -> usize {
        self.heap + self.pending + self.length
    }

    fn finish(mut self) -> usize {
        self.end_word();
        self.total()
    }
}

impl fmt::Write for Scanner {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            self.read(byte);
        }
        if self.total() > self.most || self.deep_brackets > MOST_DEEP_BRACKETS {
            return Err(fmt::Error);
        }
        Ok(())
    }
}
