//! Options that could not work, and results that could not be stored.

use syn::{ExprPath, Ident, PatIdent, Result, visit::Visit};

use crate::{
    parse::{Function, Options, Setting, Style, Value},
    rules::{Given, broken_rule},
    syntax::{borrows, is_named, refuse, words, wrapped},
};

pub fn check(function: &Function, options: &Options) -> Result<()> {
    check_plain(function, options)?;
    check_combinations(function, options)?;
    check_independent_of_arguments(function, options)?;
    check_output(function, options)
}

/// A plain function stays in process unless it is told otherwise, since Redis would block it.
pub fn given(function: &Function, options: &Options, name: &str) -> Given<'static> {
    match options.given(name) {
        Given::No if name == "tiers" && function.style == Style::Plain => Given::Word("l1"),
        given => given,
    }
}

fn check_plain(function: &Function, options: &Options) -> Result<()> {
    let interrupting = ["timeout", "soft_timeout", "detach"];
    match interrupting.iter().find_map(|name| options.get(name)) {
        Some(Setting { name, .. }) if function.style == Style::Plain => refuse(
            name,
            format!(
                "`{name}` needs an async function, since a caller can't leave a plain one while it runs"
            ),
        ),
        _ => Ok(()),
    }
}

fn check_combinations(function: &Function, options: &Options) -> Result<()> {
    let Some((name, mut message)) = broken_rule(&|name| given(function, options, name)) else {
        return Ok(());
    };
    if message.contains("`tiers = l1`, which") && !options.has("tiers") {
        message += "; that is the default for a function that is not async";
    }
    refuse(options.get(name).map(|setting| &setting.name), message)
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
