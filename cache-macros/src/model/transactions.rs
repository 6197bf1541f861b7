//! Refuses a skipped argument that is declared as a database transaction.

use syn::{PathSegment, Result, Type};

use super::key::Key;
use crate::{
    parse::{Argument, Function, Options},
    syntax::{bare_type, borrows, refuse, words, wrapped},
};

const NAMES: &[&str] = &[
    "Transaction",
    "PgTransaction",
    "MySqlTransaction",
    "SqliteTransaction",
    "DatabaseTransaction",
];

pub fn check(function: &Function, options: &Options, key: &Key) -> Result<()> {
    for (position, argument) in function.arguments.iter().enumerate() {
        if !key.has_argument(position) && is_transaction(argument, options) {
            let message = "a cached function can't take a transaction, whose rows may never be \
                           committed; pass the pool, as in `db: &PgPool`, or take \
                           `db: impl Executor`, which runs uncached when it is given `&mut *tx`";
            return refuse(&argument.ty, message);
        }
    }
    Ok(())
}

fn is_transaction(argument: &Argument, options: &Options) -> bool {
    let ty = innermost(&argument.ty);
    let Type::Path(path) = ty else {
        return false;
    };
    let Some(PathSegment { ident, .. }) = path.path.segments.last() else {
        return false;
    };
    // A `Transaction` that gives a part of the key, and borrows no connection, is the user's own.
    if ident == "Transaction" && !borrows(ty) && gives_key_part(argument, options) {
        return false;
    }
    NAMES.iter().any(|name| ident == name)
}

fn gives_key_part(argument: &Argument, options: &Options) -> bool {
    let mut used = options.key.iter().flat_map(|part| words(&part.value));
    used.any(|word| argument.bindings.iter().any(|name| name.ident == word))
}

/// Looks through references, and the types that hold one value.
fn innermost(ty: &Type) -> &Type {
    if let Type::Reference(reference) = bare_type(ty) {
        return innermost(&reference.elem);
    }
    let holders = ["Option", "Box", "Arc", "Mutex"];
    match holders.iter().find_map(|holder| wrapped(ty, holder)) {
        Some(held) => innermost(held),
        None => bare_type(ty),
    }
}
