//! The forms that an option's value takes.

use quote::ToTokens;
use syn::{Expr, ExprLit, Lit, Result, UnOp, parse::Parse};

use crate::syntax::bare_expr;

/// The elements of `[a, b]`, or the one value that stands without brackets.
pub fn elements(expr: &Expr) -> Vec<&Expr> {
    match bare_expr(expr) {
        Expr::Array(array) => array.elems.iter().flat_map(elements).collect(),
        one => vec![one],
    }
}

pub fn literal(expr: &Expr) -> Option<&Lit> {
    match bare_expr(expr) {
        Expr::Lit(ExprLit { lit, .. }) => Some(lit),
        _ => None,
    }
}

pub fn number(expr: &Expr) -> Option<f64> {
    match bare_expr(expr) {
        Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => Some(-number(&unary.expr)?),
        expr => match literal(expr)? {
            Lit::Int(int) => int.base10_parse().ok(),
            Lit::Float(float) => float.base10_parse().ok(),
            _ => None,
        },
    }
}

/// Reads a `T` that may stand in quotes.
pub fn unquoted<T: Parse>(expr: &Expr) -> Result<T> {
    match literal(expr) {
        Some(Lit::Str(text)) => text.parse(),
        _ => syn::parse2(bare_expr(expr).to_token_stream()),
    }
}
