//! Options that contradict each other, or the cache's types.

use super::{names::NameSource, options::Options};

cache_macros::__option_rules!();

/// What the rules need to know besides the options.
pub(super) struct Facts<'a> {
    pub name: &'a str,
    pub source: NameSource,
    /// The options that were set.
    pub given: &'a [&'static str],
    pub uses_l2: bool,
    /// The names of the output, stored and value types.
    pub types: [&'a str; 3],
}

pub(super) fn fault(options: &Options, facts: &Facts) -> Option<String> {
    let [output, stored, value] = facts.types;
    let fallible = output != stored;
    let optional = stored != value;
    let by_builder = facts.source == NameSource::Builder;
    // The compiler checks the rules about types for the macro, as far as it can.
    let rules = [
        (facts.name.trim().is_empty(), "the name is empty"),
        (
            value.contains("core::result::Result<"),
            "the value holds a `Result`, whose `Err` would be stored; \
             return one `Result`, outermost (on a builder, call `fallible`)",
        ),
        (
            by_builder && !optional && value.starts_with("core::option::Option<"),
            "the value is an `Option`; call `optional`, so that `None` gets `negative_ttl`",
        ),
        (
            !fallible && !options.stale_if_error.is_zero(),
            "`stale_if_error` needs a `Result`",
        ),
        (
            !options.use_l1 && !facts.uses_l2,
            "it would use neither tier",
        ),
    ];
    match rules.into_iter().find(|(is_broken, _)| *is_broken) {
        Some((_, fault)) => Some(fault.into()),
        None => broken_rule(&|option| given(option, options, facts)).map(|(_, fault)| fault),
    }
}

/// Only the numbers that can't work are judged. A `ttl` or `capacity` of zero may come from a
/// configuration, to turn the cache off.
fn given(option: &str, options: &Options, facts: &Facts) -> Given<'static> {
    let number = match option {
        "tiers" if !facts.uses_l2 => return Given::Word("l1"),
        "tiers" if !options.use_l1 => return Given::Word("l2"),
        _ if !facts.given.contains(&option) => return Given::No,
        "max_loads" => options.max_loads.map(|loads| loads as f64),
        "batch" => options.batch.map(|ids| ids as f64),
        "takeover_after" => Some(options.takeover_after.as_secs_f64()),
        "timeout" => options.timeout.map(|timeout| timeout.as_secs_f64()),
        "audit" => Some(options.audit),
        _ => None,
    };
    number.map_or(Given::Yes, Given::Number)
}
