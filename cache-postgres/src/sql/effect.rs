//! What a statement may do to the database. Every statement is asked, so this takes no request.

use std::collections::BTreeSet;

use super::tokens::{Kind, tokens};

const QUERIES: &[&str] = &["select", "with", "values", "table", "("];
const HARMLESS: &[&str] = &["reset", "show", "savepoint", "release", "lock"];
const SCHEMA_CHANGES: &[&str] = &["create", "alter", "drop", "grant", "revoke", "do"];
const WRITES: &[&str] = &["insert", "update", "delete", "merge", "into"];

/// In doubt, a statement has the greater one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effect {
    /// It changes a setting, and reads nothing.
    Setting,
    Read,
    Write,
    SchemaChange,
}

impl Effect {
    /// `writers` are the names of the functions and views that may write.
    pub fn of(sql: &str, writers: &BTreeSet<String>) -> Self {
        let mut effect = Self::Setting;
        let mut is_first = true;
        for token in tokens(sql) {
            let of_token = if !is_first {
                let is_writer = || token.name().is_some_and(|name| writers.contains(&*name));
                // `SET TRANSACTION SNAPSHOT` shows what others no longer see, as a write does.
                let is_import = effect == Self::Setting && token.is("snapshot");
                let may_write = token.kind == Kind::Unreadable
                    || token.is_any(WRITES)
                    || is_import
                    || !writers.is_empty() && is_writer();
                if may_write { Self::Write } else { effect }
            } else if token.is_any(QUERIES) {
                Self::Read
            } else if token.is("set") || token.is(";") {
                Self::Setting
            } else if token.is_any(HARMLESS) {
                Self::Read
            } else if token.is_any(SCHEMA_CHANGES) {
                Self::SchemaChange
            } else {
                Self::Write
            };
            effect = effect.max(of_token);
            is_first = token.is(";");
        }
        effect
    }
}

/// Whether the planner can be asked about `sql`.
pub(crate) fn is_one_query(sql: &str) -> bool {
    let mut tokens = tokens(sql);
    if !tokens.next().is_some_and(|first| first.is_any(QUERIES)) {
        return false;
    }
    let mut has_ended = false;
    for token in tokens {
        if token.is(";") {
            has_ended = true;
        } else if has_ended || token.is("into") || token.kind == Kind::Unreadable {
            return false;
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_statement_has_the_greatest_effect_that_it_may_have() {
        let writers = BTreeSet::from(["close_issue".to_owned()]);
        for (sql, effect) in [
            ("SET LOCAL statement_timeout = 5", Effect::Setting),
            (
                "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE;",
                Effect::Setting,
            ),
            ("/* update */ (SELECT 'delete', \"insert\");", Effect::Read),
            ("SET x = 1; SHOW x", Effect::Read),
            ("SET TRANSACTION SNAPSHOT '3-1B'", Effect::Write),
            ("update t set a = 1", Effect::Write),
            ("WITH gone AS (DELETE FROM t) SELECT 1", Effect::Write),
            ("SELECT app.Close_Issue($1)", Effect::Write),
            ("SELECT 1; TRUNCATE t", Effect::Write),
            ("CALL anything()", Effect::Write),
            (
                "INSERT INTO t VALUES (1); DROP TABLE t",
                Effect::SchemaChange,
            ),
        ] {
            assert_eq!(Effect::of(sql, &writers), effect, "{sql}");
        }
    }

    #[test]
    fn only_a_single_query_goes_to_the_planner() {
        assert!(is_one_query("select ';' ; -- done"));
        for sql in [
            "",
            "SELECT 1; SELECT 2",
            "SELECT 1 INTO t",
            "DELETE FROM t",
            "SELECT '",
        ] {
            assert!(!is_one_query(sql), "{sql}");
        }
    }
}
