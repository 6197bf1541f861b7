//! Options that contradict each other, or the cache's types.

use super::options::Options;

/// What the rules need to know besides the options.
pub(super) struct Facts {
    pub has_name: bool,
    pub by_builder: bool,
    pub has_weigh: bool,
    pub uses_l2: bool,
}

pub(super) fn fault(
    options: &Options,
    facts: &Facts,
    [output, stored, value]: [&str; 3],
) -> Option<&'static str> {
    let (fallible, optional) = (output != stored, stored != value);
    let stores = options.keeps_old_values()
        || !options.jitter.is_zero()
        || options.negative_ttl.is_some_and(|life| !life.is_zero())
        || options.audit > 0.0;
    let tunes_l1 = options.capacity.is_some() || options.l1_ttl.is_some();
    let rules = [
        (!facts.has_name, "the name is empty"),
        (
            value.contains("core::result::Result<"),
            "the value holds a `Result`, whose `Err` would be stored; \
             return one `Result`, outermost (on a builder, call `fallible`)",
        ),
        (
            facts.by_builder && !optional && value.starts_with("core::option::Option<"),
            "the value is an `Option`; call `optional`, so that `None` gets `negative_ttl`",
        ),
        (
            options.ttl.is_zero() && stores,
            "a `ttl` of 0 stores nothing, so no other lifetime applies",
        ),
        (
            !optional && options.negative_ttl.is_some(),
            "`negative_ttl` needs an `Option`",
        ),
        (
            !fallible && !options.stale_if_error.is_zero(),
            "`stale_if_error` needs a `Result`",
        ),
        (
            facts.has_weigh && options.capacity.is_none(),
            "`weigh` needs `capacity`",
        ),
        (
            !options.use_l1 && tunes_l1,
            "`capacity` and `l1_ttl` need L1",
        ),
        (
            !options.use_l1 && !facts.uses_l2,
            "it would use neither tier",
        ),
        (
            !facts.uses_l2 && options.l1_ttl.is_some(),
            "`l1_ttl` needs L2; use `ttl`",
        ),
        (options.capacity == Some(0), "`capacity` must be at least 1"),
        (
            options.max_loads == Some(0),
            "`max_loads` must be at least 1",
        ),
        (
            options.takeover_after.is_zero(),
            "`takeover_after` must be above 0",
        ),
        (
            !(0.0..=1.0).contains(&options.audit),
            "`audit` is a share, from 0 to 1",
        ),
    ];
    rules
        .into_iter()
        .find_map(|(broken, fault)| broken.then_some(fault))
}
