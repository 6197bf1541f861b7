// The rules that a cache's options keep, for `#[cached]` and for `Builder` alike.
//
// cache-core compiles this same text, through `__option_rules!`. So it imports nothing.

/// What is known of one option.
#[derive(Clone, Copy, PartialEq)]
pub enum Given<'a> {
    No,
    /// With a value that is not to be judged.
    Yes,
    /// Seconds, for a duration.
    Number(f64),
    Word(&'a str),
}

/// The first option that breaks a rule, and why.
pub fn broken_rule<'a>(given: &dyn Fn(&str) -> Given<'a>) -> Option<(&'static str, String)> {
    without_effect(given).or_else(|| out_of_range(given))
}

fn without_effect<'a>(given: &dyn Fn(&str) -> Given<'a>) -> Option<(&'static str, String)> {
    const NEED_STORAGE: &[&str] = &[
        "jitter",
        "stale",
        "stale_if_error",
        "early_refresh",
        "negative_ttl",
        "max_age",
        "l1_ttl",
        "max_lag",
        "capacity",
        "weigh",
        "version",
        "codec",
        "audit",
    ];
    let is = |option, word| given(option) == Given::Word(word);
    let is_zero = |option| given(option) == Given::Number(0.0);
    let is_off = |option| given(option) == Given::No || is_zero(option);
    let outlasts_timeout = |option| match (given(option), given("timeout")) {
        (Given::Number(wait), Given::Number(timeout)) => wait >= timeout,
        _ => false,
    };
    let rules: [(bool, &[&str], &str); 8] = [
        (
            is_zero("ttl"),
            NEED_STORAGE,
            "with `ttl = 0`, which stores nothing",
        ),
        (
            is_zero("ttl") && !is("tiers", "l1"),
            &["tiers"],
            "with `ttl = 0`, which only merges calls in this process",
        ),
        (
            is("ttl", "never"),
            &["jitter", "stale", "early_refresh"],
            "with `ttl = never`, under which a value stays fresh",
        ),
        (
            is("tiers", "l1"),
            &["l1_ttl", "version", "codec"],
            "with `tiers = l1`, which keeps nothing in Redis",
        ),
        (
            is("tiers", "l2"),
            &["l1_ttl", "max_lag", "capacity", "weigh"],
            "with `tiers = l2`, which keeps nothing in process",
        ),
        (
            is_off("stale_if_error"),
            &["soft_timeout"],
            "without `stale_if_error`, which lets an old value stand in",
        ),
        (
            outlasts_timeout("soft_timeout"),
            &["soft_timeout"],
            "unless it is shorter than `timeout`",
        ),
        (
            given("batch") == Given::No,
            &["window"],
            "without `batch`, whose calls it merges",
        ),
    ];
    let mut applying = rules.into_iter().filter(|(applies, ..)| *applies);
    applying.find_map(|(_, options, reason)| {
        let option = *options.iter().find(|option| given(option) != Given::No)?;
        Some((option, format!("`{option}` has no effect {reason}")))
    })
}

fn out_of_range<'a>(given: &dyn Fn(&str) -> Given<'a>) -> Option<(&'static str, String)> {
    let number = |option| match given(option) {
        Given::Number(number) => Some(number),
        _ => None,
    };
    let positive = [
        "capacity",
        "max_loads",
        "batch",
        "takeover_after",
        "timeout",
    ]
    .map(|option| {
        let is_broken = number(option).is_some_and(|number| number <= 0.0);
        (is_broken, option, "must be above zero")
    });
    let others = [
        (
            number("audit").is_some_and(|share| !(0.0..=1.0).contains(&share)),
            "audit",
            "is a share of the hits, from 0 to 1",
        ),
        (
            number("window")
                .zip(number("timeout"))
                .is_some_and(|(wait, limit)| wait >= limit),
            "window",
            "must be shorter than `timeout`",
        ),
        (
            given("ttl") == Given::Word("never") && given("tiers") != Given::Word("l1"),
            "ttl",
            "can be `never` only with `tiers = l1`, since every entry in Redis expires",
        ),
    ];
    for (is_broken, option, demand) in positive.into_iter().chain(others) {
        if is_broken {
            return Some((option, format!("`{option}` {demand}")));
        }
    }
    None
}
