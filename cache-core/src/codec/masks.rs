//! Tells whether a `Debug` text hides a part of its value, as that of a secret does.

use std::collections::HashMap;

const WORDS: [&str; 4] = ["redacted", "hidden", "masked", "secret"];

/// `encoded` is the value's encoding. A quoted mask that it holds too is the value's own text.
pub(super) fn has_mask(text: &str, encoded: &[u8]) -> bool {
    let mut quoted_masks = HashMap::<&str, usize>::new();
    let mut rest = text;
    while let Some((bare, quoted, after)) = split_at_string(rest) {
        if shows_mask(bare) {
            return true;
        }
        // `.field("key", &"***")` prints its mask as a string.
        if quoted.len() <= 32 && shows_mask(quoted) && !quoted.contains('\\') {
            *quoted_masks.entry(quoted).or_default() += 1;
        }
        rest = after;
    }
    if shows_mask(rest) {
        return true;
    }
    // Each search reads the whole encoding, and only a value's own text comes in many forms.
    let mut quoted_masks = Vec::from_iter(quoted_masks);
    quoted_masks.sort_unstable_by_key(|&(mask, _)| (mask.len(), mask));
    quoted_masks.truncate(8);
    for (mask, times_shown) in quoted_masks {
        let places = encoded.windows(mask.len());
        if places.filter(|bytes| *bytes == mask.as_bytes()).count() < times_shown {
            return true;
        }
    }
    false
}

/// The text before the first string, inside it and after it.
fn split_at_string(text: &str) -> Option<(&str, &str, &str)> {
    let is_char = |at: usize| text[..at].ends_with('\'') && text[at + 1..].starts_with('\'');
    let (start, _) = text.match_indices('"').find(|&(at, _)| !is_char(at))?;
    let mut end = start + 1;
    loop {
        match text.as_bytes().get(end)? {
            b'"' => return Some((&text[..start], &text[start + 1..end], &text[end + 1..])),
            b'\\' => end += 2,
            _ => end += 1,
        }
    }
}

fn shows_mask(text: &str) -> bool {
    for (at, byte) in text.bytes().enumerate() {
        let is_mask = match byte {
            b'*' => text[at..].starts_with("***"),
            b'.' => is_ellipsis(&text[..at], &text[at..]),
            b'<' => is_masking_word(first_word(&text[at + 1..])),
            b'[' => {
                // `[Hidden]` is a list with one variant of an enum.
                let word = first_word(&text[at + 1..]);
                is_masking_word(word) && !is_capitalized(word)
            }
            b'R' => first_word(&text[at..]) == "REDACTED",
            _ => false,
        };
        if is_mask {
            return true;
        }
    }
    false
}

/// The dots of a range touch one of its ends.
fn is_ellipsis(before: &str, from_dot: &str) -> bool {
    let Some(after) = from_dot.strip_prefix("..") else {
        return false;
    };
    if after.starts_with('.') {
        return true;
    }
    // A `Mutex` or an `RwLock` shows all of its data.
    if before.ends_with("poisoned: false, ") {
        return false;
    }
    before.ends_with([' ', '(', '[', '{']) && after.starts_with([' ', ',', ')', ']', '}'])
}

fn first_word(text: &str) -> &str {
    let end = text.find(|c: char| !c.is_alphanumeric() && c != '_');
    &text[..end.unwrap_or(text.len())]
}

fn is_masking_word(word: &str) -> bool {
    WORDS.iter().any(|mask| word.eq_ignore_ascii_case(mask))
}

fn is_capitalized(word: &str) -> bool {
    word.starts_with(char::is_uppercase) && word.ends_with(char::is_lowercase)
}
