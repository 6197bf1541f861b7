//! Options that could not work, and results that could not be stored.

use syn::{ExprPath, Ident, PatIdent, Result, visit::Visit};

use crate::{
    parse::{Function, Options, Value},
    rules::broken_rule,
    syntax::{borrows, is_named, refuse, words, wrapped},
};

pub fn check(function: &Function, options: &Options) -> Result<()> {
    check_combinations(options)?;
    check_independent_of_arguments(function, options)?;
    check_output(function, options)
}

fn check_combinations(options: &Options) -> Result<()> {
    match broken_rule(&|name| options.given(name)) {
        Some((name, message)) => refuse(options.get(name).map(|setting| &setting.name), message),
        None => Ok(()),
    }
}

fn check_independent_of_arguments(function: &Function, options: &Options) -> Result<()> {
    #[derive(Default)]
    struct Variables {
        used: Vec<Ident>,
        bound: Vec<Ident>,
    }
    impl Visit<'_> for Variables {
        fn visit_expr_path(&mut self, expr: &ExprPath) {
            self.used.extend(expr.path.get_ident().cloned());
        }
        fn visit_pat_ident(&mut self, binding: &PatIdent) {
            self.bound.push(binding.ident.clone());
        }
    }

    for setting in &options.settings {
        let (Value::Expr(expr) | Value::DurationExpr(expr)) = &setting.value else {
            continue;
        };
        let mut variables = Variables::default();
        variables.visit_expr(expr);
        let mut free = variables
            .used
            .iter()
            .filter(|name| !variables.bound.contains(name));
        if let Some(name) = free.find(|name| function.arguments.iter().any(|a| a.binds(name))) {
            let option = &setting.name;
            let message =
                format!("`{option}` is evaluated once for all calls, so it can't use `{name}`");
            return refuse(name, message);
        }
    }
    Ok(())
}

fn check_output(function: &Function, options: &Options) -> Result<()> {
    let output = &function.output;
    let mut parameters = function.item.sig.generics.type_params();
    if let Some(parameter) = parameters.find(|p| is_named(output, &p.ident.to_string())) {
        let name = &parameter.ident;
        let message = format!(
            "`{name}` could be a `Result`, and an `Err` must not be stored; \
             return `Result<{name}, E>` or `Option<{name}>`"
        );
        return refuse(output, message);
    }
    if words(output).contains("impl") {
        return refuse(
            output,
            "a cached value needs a type with a name, not `impl Trait`",
        );
    }
    let value = wrapped(output, "Result").unwrap_or(output);
    let is_other_collection = |name| wrapped(value, name).is_some();
    if options.has("batch")
        && ["Vec", "BTreeMap", "Option"]
            .into_iter()
            .any(is_other_collection)
    {
        return refuse(
            value,
            "with `batch`, return a `HashMap` from each id to its value",
        );
    }
    if borrows(value) {
        let message = "a cached value outlives the call, so it can't borrow; return an owned type";
        return refuse(value, message);
    }
    Ok(())
}
