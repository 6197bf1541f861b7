//! Splits SQL into tokens as PostgreSQL does. Plans print their conditions in the same way.

use std::{borrow::Cow, iter};

/// PostgreSQL cuts names to this many bytes.
const LONGEST_NAME: usize = 63;
const OPERATOR_CHARACTERS: &str = "+-*/<>=~!@#%^&|`?";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// A keyword, or a name without quotes.
    Word,
    QuotedName,
    /// A string constant, in any of its forms.
    Text,
    Number,
    Parameter,
    Operator,
    /// A bracket, a comma, a dot, a semicolon or `::`.
    Punctuation,
    /// White space or a comment.
    Space,
    /// The rest of a text that can't be split, because of an open quote or an escaped name.
    Unreadable,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
}

impl<'a> Token<'a> {
    /// Whether it is this keyword, operator or punctuation.
    pub fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }

    pub fn is_any(&self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.is(text))
    }

    /// The name that it stands for, as the catalogue has it.
    pub fn name(&self) -> Option<Cow<'a, str>> {
        let text = self.text;
        let mut name = match self.kind {
            Kind::Word if text.bytes().any(|byte| byte.is_ascii_uppercase()) => {
                Cow::Owned(text.to_ascii_lowercase())
            }
            Kind::Word => Cow::Borrowed(text),
            Kind::QuotedName => Cow::Owned(text[1..text.len() - 1].replace("\"\"", "\"")),
            _ => return None,
        };
        if name.len() > LONGEST_NAME {
            let end = name.floor_char_boundary(LONGEST_NAME);
            name.to_mut().truncate(end);
        }
        Some(name)
    }

    /// The value of a string constant in its plain form.
    pub fn plain_text(&self) -> Option<String> {
        let inner = self.text.strip_prefix('\'')?.strip_suffix('\'')?;
        (self.kind == Kind::Text).then(|| inner.replace("''", "'"))
    }

    /// The number of a parameter.
    pub fn parameter(&self) -> Option<usize> {
        self.text.strip_prefix('$')?.parse().ok()
    }
}

/// Leaves out white space and comments.
pub(crate) fn tokens(sql: &str) -> impl Iterator<Item = Token<'_>> {
    all_tokens(sql).filter(|token| token.kind != Kind::Space)
}

/// `sql`, with each token for which `replace` gives a text replaced by that.
pub(crate) fn rewrite(sql: &str, replace: impl Fn(Token<'_>) -> Option<String>) -> String {
    let mut rewritten = String::with_capacity(sql.len());
    for token in all_tokens(sql) {
        rewritten.push_str(replace(token).as_deref().unwrap_or(token.text));
    }
    rewritten
}

/// `sql` on one line, without its string constants and comments, which may hold secrets.
pub(crate) fn masked(sql: &str) -> String {
    let masked = rewrite(sql, |token| match token.kind {
        Kind::Text | Kind::Unreadable => Some("'…'".to_owned()),
        Kind::Space => Some(" ".to_owned()),
        _ => None,
    });
    Vec::from_iter(masked.split_whitespace()).join(" ")
}

fn all_tokens(mut rest: &str) -> impl Iterator<Item = Token<'_>> {
    // A string with backslash escapes keeps them where it goes on after a line break.
    let mut has_escapes = false;
    iter::from_fn(move || {
        let (kind, len) = measure(rest, has_escapes)?;
        let (kind, len) = len.map_or((Kind::Unreadable, rest.len()), |len| (kind, len));
        let (text, after) = rest.split_at(len);
        rest = after;
        match kind {
            Kind::Text => has_escapes |= text.starts_with(['e', 'E']),
            Kind::Space => {}
            _ => has_escapes = false,
        }
        Some(Token { kind, text })
    })
}

/// The kind of the first token, and its length if it has an end.
fn measure(sql: &str, has_escapes: bool) -> Option<(Kind, Option<usize>)> {
    let bytes = sql.as_bytes();
    let run = |from: usize, belongs: fn(u8) -> bool| {
        Some(from + bytes[from..].iter().take_while(|&&b| belongs(b)).count())
    };
    Some(match bytes {
        [] => return None,
        [b'-', b'-', ..] => (Kind::Space, run(0, |b| b != b'\n' && b != b'\r')),
        [b'/', b'*', ..] => (Kind::Space, comment_len(bytes)),
        [b'\'', ..] => (Kind::Text, quoted_len(bytes, 0, has_escapes)),
        [b'e' | b'E', b'\'', ..] => (Kind::Text, quoted_len(bytes, 1, true)),
        [b'u' | b'U', b'&', b'"', ..] => (Kind::QuotedName, None),
        [b'"', ..] => (Kind::QuotedName, quoted_len(bytes, 0, false)),
        [b'$', b'0'..=b'9', ..] => (Kind::Parameter, run(1, |b| b.is_ascii_digit())),
        [b'$', ..] => (Kind::Text, dollar_quoted_len(sql)),
        [b'0'..=b'9', ..] => (Kind::Number, run(0, |b| b.is_ascii_digit() || b == b'.')),
        [b':', b':', ..] => (Kind::Punctuation, Some(2)),
        [b, ..] if is_space(*b) => (Kind::Space, run(0, is_space)),
        [b, ..] if is_in_name(*b) => (Kind::Word, run(0, |b| is_in_name(b) || b == b'$')),
        [b, ..] if is_in_operator(*b) => (Kind::Operator, Some(operator_len(bytes))),
        _ => (Kind::Punctuation, Some(1)),
    })
}

fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0x0b
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

fn is_in_operator(byte: u8) -> bool {
    OPERATOR_CHARACTERS.as_bytes().contains(&byte)
}

fn operator_len(bytes: &[u8]) -> usize {
    let mut len = 1;
    while let [byte, ..] = &bytes[len..]
        && is_in_operator(*byte)
        && !bytes[len..].starts_with(b"--")
        && !bytes[len..].starts_with(b"/*")
    {
        len += 1;
    }
    len
}

/// Comments nest.
fn comment_len(bytes: &[u8]) -> Option<usize> {
    let mut depth = 0_usize;
    let mut len = 0;
    loop {
        match bytes.get(len..len + 2)? {
            b"/*" => depth += 1,
            b"*/" => depth -= 1,
            _ => {
                len += 1;
                continue;
            }
        }
        len += 2;
        if depth == 0 {
            return Some(len);
        }
    }
}

/// The opening quote is at `start`. A doubled quote stands for itself.
fn quoted_len(bytes: &[u8], start: usize, has_escapes: bool) -> Option<usize> {
    let quote = bytes[start];
    let mut len = start + 1;
    loop {
        match *bytes.get(len)? {
            b'\\' if has_escapes => len += 2,
            byte if byte != quote => len += 1,
            _ if bytes.get(len + 1) == Some(&quote) => len += 2,
            _ => return Some(len + 1),
        }
    }
}

fn dollar_quoted_len(sql: &str) -> Option<usize> {
    let label = sql.bytes().skip(1).take_while(|&b| is_in_name(b)).count();
    let (quote, rest) = sql.split_at_checked(label + 2)?;
    if !quote.ends_with('$') {
        return None;
    }
    Some(2 * quote.len() + rest.find(quote)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(sql: &str) -> Vec<String> {
        let names = tokens(sql).filter_map(|token| token.name());
        names.map(Cow::into_owned).collect()
    }

    #[test]
    fn strings_and_comments_hide_their_words_and_nothing_else() {
        for hidden in [
            "'x''y'",
            r"'x\'",
            r"E'x\'y'",
            "e'x'\n'y\\'z'",
            "$$x'$$",
            "$q$ $$ x $q$",
            "-- x'\n",
            "/* x /* ' */ y */",
            "+/* x */",
            "<--x\n",
        ] {
            assert_eq!(names(&format!("a {hidden} b")), ["a", "b"], "{hidden}");
        }
    }

    #[test]
    fn names_are_folded_unquoted_and_cut() {
        assert_eq!(
            names(r#"Ab "Ab" "a""b" a$1 Äb"#),
            ["ab", "Ab", "a\"b", "a$1", "Äb"]
        );
        assert_eq!(names(&"é".repeat(40)), ["é".repeat(31)]);
    }

    #[test]
    fn what_has_no_end_is_unreadable() {
        for sql in ["a 'b", "a \"b", "a /* /* */", "a $x$ b", r#"a U&"\0062"()"#] {
            assert_eq!(tokens(sql).last().unwrap().kind, Kind::Unreadable, "{sql}");
        }
    }

    #[test]
    fn a_masked_statement_shows_no_string() {
        let sql = "SELECT a\n  FROM t -- secret\n WHERE b = 'secret' AND c = $1 AND d = $$secret$$";
        let expected = "SELECT a FROM t WHERE b = '…' AND c = $1 AND d = '…'";
        assert_eq!(masked(sql), expected);
    }

    #[test]
    fn the_tokens_of_any_text_add_up_to_it() {
        let pieces = Vec::from_iter("'\"\\$-/*eU&1.:( \né€a".chars());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let len = random.usize(..12);
            let sql = String::from_iter((0..len).map(|_| random.choice(&pieces).unwrap()));
            assert_eq!(rewrite(&sql, |_| None), sql);
            for token in tokens(&sql) {
                assert!(token.name().is_none() || token.plain_text().is_none());
            }
        }
    }
}
