//! What each statement depends on, for people.

use std::fmt;

use super::analysis::{Analysis, Refusal};
use crate::sql::masked;

/// The statements that loads have run since the schema last changed. It prints as a list.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// In the order of their text.
    pub statements: Vec<Statement>,
}

/// One statement in a [`Report`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Statement {
    /// Its text, without its string constants and comments.
    pub sql: String,
    /// The rows whose changes invalidate it, in words. One that covers a whole table says why.
    pub dependencies: Vec<String>,
    /// Why a value that runs it is not stored.
    pub refusal: Option<String>,
    /// SQL that would make it more exact, or have it cached. Run it in this order.
    pub advice: Vec<String>,
}

impl Statement {
    pub(super) fn new(sql: &str, outcome: Result<&Analysis, &Refusal>) -> Self {
        let mut statement = Self {
            sql: masked(sql),
            dependencies: Vec::new(),
            refusal: None,
            advice: Vec::new(),
        };
        match outcome {
            Ok(analysis) => {
                for scan in &analysis.scans {
                    let (dependency, advice) = scan.describe();
                    statement.dependencies.push(dependency);
                    statement.advice.extend(advice);
                }
                for list in [&mut statement.dependencies, &mut statement.advice] {
                    list.sort();
                    list.dedup();
                }
            }
            Err(refusal) => {
                statement.refusal = Some(refusal.cause.clone());
                statement.advice.clone_from(&refusal.advice);
            }
        }
        statement
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for statement in &self.statements {
            writeln!(f, "{}", statement.sql)?;
            for dependency in &statement.dependencies {
                writeln!(f, "  depends on {dependency}")?;
            }
            if let Some(cause) = &statement.refusal {
                writeln!(f, "  is not cached: {cause}")?;
            }
            for sql in &statement.advice {
                writeln!(f, "  try: {sql};")?;
            }
        }
        Ok(())
    }
}
