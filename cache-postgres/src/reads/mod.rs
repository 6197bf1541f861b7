//! Which rows a query reads. Each statement is analysed once, and each run adds its arguments.

mod analysis;
mod arguments;
mod calls;
mod filter;
mod plan;
mod report;
mod scans;
mod session;
mod statements;

pub(crate) use analysis::Refusal;
pub use report::{Report, Statement};
pub(crate) use session::Session;
pub(crate) use statements::Statements;
