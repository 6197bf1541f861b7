//! Finds the equalities in the condition of a scan, as a plan prints it.
//!
//! It knows a few exact forms. Anything else is passed over, which only makes a scan less exact.

use crate::{
    schema::KeyType,
    sql::{Kind, Token, tokens},
};

type Tokens<'a> = &'a [Token<'a>];

/// Every row that the scan gives has one of `operands` in `column`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Equality {
    pub column: String,
    pub operands: Vec<Operand>,
    /// The types that either side is cast to. A cast also hides a `COLLATE`.
    pub casts: Vec<KeyType>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Operand {
    Constant(String),
    Parameter(usize),
    /// A parameter that is an array.
    Parameters(usize),
    /// A column of the row that a subquery is run for, by its table's alias and its name.
    Outer(String, String),
}

/// `alias` is the name of the scanned table in the plan.
pub(super) fn equalities(filter: &str, alias: &str) -> Vec<Equality> {
    let tokens = Vec::from_iter(tokens(filter));
    // A plan puts each operation in brackets, so `AND` and `OR` never stand side by side.
    let mut conditions = split(inside(&tokens, "(", ")").unwrap_or_default(), "and");
    if conditions.len() == 1 {
        conditions = vec![&tokens];
    }
    let found = conditions.into_iter().filter_map(|condition| {
        let [left, right] = split(inside(condition, "(", ")")?, "=")[..] else {
            return None;
        };
        equality(left, right, alias).or_else(|| equality(right, left, alias))
    });
    found.collect()
}

fn equality(left: Tokens<'_>, right: Tokens<'_>, alias: &str) -> Option<Equality> {
    let mut casts = Vec::new();
    let (table, column) = column_in(uncast(left, &mut casts)?)?;
    if table != alias {
        return None;
    }
    let operands = match right {
        [any, list @ ..] if any.is("any") => elements(inside(list, "(", ")")?, &mut casts)?,
        _ => Vec::from_iter(operand(right, &mut casts)?),
    };
    Some(Equality {
        column,
        operands,
        casts,
    })
}

fn column_in(tokens: Tokens<'_>) -> Option<(String, String)> {
    match tokens {
        [table, dot, column] if dot.is(".") => Some((table.name()?.into(), column.name()?.into())),
        _ => None,
    }
}

/// The inner `None` is a null, which equals nothing.
fn operand(tokens: Tokens<'_>, casts: &mut Vec<KeyType>) -> Option<Option<Operand>> {
    let tokens = uncast(tokens, casts)?;
    let [token] = tokens else {
        let (table, column) = column_in(tokens)?;
        return Some(Some(Operand::Outer(table, column)));
    };
    match token.kind {
        Kind::Parameter => Some(Some(Operand::Parameter(token.parameter()?))),
        Kind::Number => Some(Some(Operand::Constant(token.text.to_owned()))),
        Kind::Text => Some(Some(Operand::Constant(token.plain_text()?))),
        _ => token.is("null").then_some(None),
    }
}

fn elements(tokens: Tokens<'_>, casts: &mut Vec<KeyType>) -> Option<Vec<Operand>> {
    match uncast(tokens, casts)? {
        [token] if token.kind == Kind::Text => array_constant(&token.plain_text()?),
        [token] => Some(vec![Operand::Parameters(token.parameter()?)]),
        [array, list @ ..] if array.is("array") => {
            let mut operands = Vec::new();
            for element in split(inside(list, "[", "]")?, ",") {
                operands.extend(operand(element, casts)?);
            }
            Some(operands)
        }
        _ => None,
    }
}

/// Reads an array with one dimension, such as `{1,NULL,"a \"b\""}`.
fn array_constant(text: &str) -> Option<Vec<Operand>> {
    let mut characters = text.strip_prefix('{')?.chars();
    let mut operands = Vec::new();
    let mut element = String::new();
    let mut is_in_quotes = false;
    let mut has_quotes = false;
    loop {
        match characters.next()? {
            '\\' => element.push(characters.next()?),
            '"' => {
                is_in_quotes = !is_in_quotes;
                has_quotes = true;
            }
            '{' if !is_in_quotes => return None,
            end @ (',' | '}') if !is_in_quotes => {
                let element = std::mem::take(&mut element);
                if has_quotes || !matches!(&*element, "" | "NULL") {
                    operands.push(Operand::Constant(element));
                }
                if end == '}' {
                    return Some(operands);
                }
                has_quotes = false;
            }
            other => element.push(other),
        }
    }
}

/// Takes off casts, and notes them. `None` if one is not to a [`KeyType`], or limits the length.
fn uncast<'a>(mut tokens: Tokens<'a>, casts: &mut Vec<KeyType>) -> Option<Tokens<'a>> {
    // More would take time that grows with the square of the text.
    for _ in 0..4 {
        let [value, name] = split(tokens, "::")[..] else {
            return Some(tokens);
        };
        let name = Vec::from_iter(name.iter().map(|token| token.text)).join(" ");
        let key_type = KeyType::named(name.trim_end_matches(" [ ]"))?;
        // A constant's own type is printed like a cast, but without brackets.
        let Some(inner) = inside(value, "(", ")") else {
            return Some(value);
        };
        casts.push(key_type);
        tokens = inner;
    }
    None
}

/// What stands between the first and the last token, if those are one pair of brackets.
fn inside<'a>(tokens: Tokens<'a>, open: &str, close: &str) -> Option<Tokens<'a>> {
    let [first, inner @ .., last] = tokens else {
        return None;
    };
    let mut depth = 0;
    for token in inner {
        depth += depth_change(token);
        if depth < 0 {
            return None;
        }
    }
    (first.is(open) && last.is(close) && depth == 0).then_some(inner)
}

/// Splits at each `separator` that is in no brackets.
fn split<'a>(tokens: Tokens<'a>, separator: &str) -> Vec<Tokens<'a>> {
    let mut depth = 0;
    let parts = tokens.split(|token| {
        depth += depth_change(token);
        depth == 0 && token.is(separator)
    });
    parts.collect()
}

fn depth_change(token: &Token<'_>) -> isize {
    match token.text {
        "(" | "[" => 1,
        ")" | "]" => -1,
        _ => 0,
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// Each filter, and what is found in it.
    pub const FILTERS: &[(&str, &str)] = &[
        ("(t.a = $1)", "a: $1"),
        ("(5 = t.a)", "a: 5"),
        (
            r#"((t."A b" = '-5'::integer) AND t.open AND (t.c = $2))"#,
            "A b: -5; c: $2",
        ),
        ("((t.a)::text = ($1)::text)", "a: $1"),
        ("(t.a = 'it''s AND'::text)", "a: it's AND"),
        ("(t.a = ANY ($1))", "a: $1[]"),
        (
            r#"(t.a = ANY ('{x,NULL,"NULL","","a,\"}"}'::text[]))"#,
            "a: x NULL  a,\"}",
        ),
        (
            "(t.a = ANY (ARRAY[$1, NULL::bigint, '2'::bigint]))",
            "a: $1 2",
        ),
        (
            "((t.a)::text = ANY ((ARRAY[($1)::character varying])::text[]))",
            "a: $1",
        ),
        ("((t.a = $1) OR (t.b = $1))", ""),
        ("(((t.a = $1) AND t.b) OR t.c)", ""),
        ("(NOT (t.a = $1))", ""),
        ("((t.a = $1) = false)", ""),
        ("(t.a = ALL ($1))", ""),
        ("(t.a <> $1)", ""),
        ("(t.a = ($1 + 1))", ""),
        ("(other.b = t.a)", "a: other.b"),
        ("(other.a = $1)", ""),
        ("(lower(t.a) = $1)", ""),
        ("((t.a)::numeric = $1)", ""),
        ("((t.a)::character varying(3) = $1)", ""),
        ("(t.a = 'x'::text COLLATE loose)", ""),
        ("(t.a = ANY ('{{1},{2}}'::integer[]))", ""),
        ("(t.a = (InitPlan 1).col1)", ""),
        ("CASE WHEN ((t.a = $1) AND t.b) THEN t.c ELSE true END", ""),
    ];

    #[test]
    fn only_an_equality_that_holds_for_every_row_is_found() {
        let show = |operand: &Operand| match operand {
            Operand::Constant(text) => text.clone(),
            Operand::Parameter(number) => format!("${number}"),
            Operand::Parameters(number) => format!("${number}[]"),
            Operand::Outer(table, column) => format!("{table}.{column}"),
        };
        for (filter, expected) in FILTERS {
            let mut found = Vec::new();
            for Equality {
                column, operands, ..
            } in equalities(filter, "t")
            {
                let operands = Vec::from_iter(operands.iter().map(show));
                found.push(format!("{column}: {}", operands.join(" ")));
            }
            assert_eq!(found.join("; "), *expected, "{filter}");
        }
    }
}
