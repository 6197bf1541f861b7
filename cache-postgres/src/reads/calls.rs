//! Finds the functions that a statement may call, through views, policies and other functions.
//!
//! A plan can't show them all. It hides calls in `VALUES` and `LIMIT`, and the planner itself runs
//! those that have constant arguments. So this goes by names, and comes before the planner. Of
//! several functions with one name, the worst counts.

use std::collections::{BTreeSet, HashSet};

use sqlx::PgConnection;

use crate::sql::{Kind, tokens};

/// Time is left to the TTL.
const CLOCKS: &[&str] = &["clock_timestamp", "timeofday"];
/// Calls that need no brackets.
const OF_SESSION: &[&str] = &[
    "current_user",
    "current_role",
    "current_schema",
    "session_user",
    "system_user",
    "user",
];
/// A built-in function that is not immutable looks at the server or the session if its name has one
/// of these.
const OF_SERVER: &[&str] = &[
    "pg_",
    "_privilege",
    "current_",
    "_user",
    "username",
    "to_reg",
    "_to_xml",
    "txid",
    "_description",
    "inet_",
    "row_security",
    "format_type",
];

pub(super) enum Calls {
    /// The result depends on nothing but the plan's scans, if each of these functions is inlined.
    Known { to_inline: BTreeSet<String> },
    /// With the cause.
    Unknown(String),
}

/// The words of one text.
#[derive(Default)]
struct Words {
    names: Vec<String>,
    called: Vec<String>,
    after_dots: Vec<String>,
    operators: String,
    /// Whether it has a keyword that leads to a relation.
    may_scan: bool,
}

pub(super) async fn find(connection: &mut PgConnection, sql: &str) -> sqlx::Result<Calls> {
    let mut to_inline = BTreeSet::new();
    // Each text, with the function that it is in, if the plan will not show that function's scans.
    let mut unvisited = vec![(sql.to_owned(), None::<String>)];
    let mut seen = HashSet::new();
    while let Some((text, hidden_in)) = unvisited.pop() {
        let words = match Words::of(&text) {
            Ok(words) => words,
            Err(cause) => return Ok(Calls::Unknown(cause)),
        };
        let meanings = sqlx::query_as::<_, (String, String, String)>(include_str!("meanings.sql"))
            .bind(&words.names)
            .bind(&words.called)
            .bind(&words.after_dots)
            .bind(&words.operators);
        for (name, kind, definition) in meanings.fetch_all(&mut *connection).await? {
            let mut hidden_in = hidden_in.clone();
            let cause = match (&*kind, &hidden_in) {
                ("opaque", _) => Some(format!(
                    "it calls {name}, whose reads PostgreSQL does not show"
                )),
                ("unmarked", _) => Some(format!(
                    "it calls {name}, which is volatile; mark it STABLE if it does not write"
                )),
                ("volatile", _) if !CLOCKS.contains(&&*name) => {
                    Some(format!("it calls {name}, which is volatile"))
                }
                ("stable", _) if OF_SERVER.iter().any(|part| name.contains(part)) => {
                    Some(of_session(&name))
                }
                ("relation", Some(function)) if words.may_scan => Some(not_inlined(function)),
                ("relation", Some(_)) => continue,
                ("rows", None) => {
                    to_inline.insert(name);
                    None
                }
                ("expression" | "pure", None) => {
                    hidden_in = Some(name);
                    None
                }
                _ => None,
            };
            if let Some(cause) = cause {
                return Ok(Calls::Unknown(cause));
            }
            if !definition.is_empty() && seen.insert((definition.clone(), hidden_in.is_some())) {
                unvisited.push((definition, hidden_in));
            }
        }
    }
    Ok(Calls::Known { to_inline })
}

pub(super) fn not_inlined(function: &str) -> String {
    format!("it calls {function}, which may read tables and is not inlined")
}

fn of_session(name: &str) -> String {
    format!("it calls {name}, which depends on the session or the server")
}

impl Words {
    fn of(text: &str) -> Result<Self, String> {
        let tokens = Vec::from_iter(tokens(text));
        let mut words = Self::default();
        for (place, token) in tokens.iter().enumerate() {
            let follows = |texts| {
                tokens[..place]
                    .last()
                    .is_some_and(|last| last.is_any(texts))
            };
            match token.kind {
                Kind::Unreadable => return Err("its text can't be read".to_owned()),
                Kind::Operator => words.operators.extend([token.text, " "]),
                _ => {}
            }
            let Some(name) = token.name() else { continue };
            if token.is_any(OF_SESSION) && !follows(&[".", "as"]) {
                return Err(of_session(&name));
            }
            words.may_scan |= token.is_any(&["from", "table"]);
            if tokens.get(place + 1).is_some_and(|next| next.is("(")) {
                words.called.push(name.to_string());
            } else if follows(&["."]) {
                words.after_dots.push(name.to_string());
            }
            words.names.push(name.into_owned());
        }
        Ok(words)
    }
}
