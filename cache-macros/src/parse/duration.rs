//! Durations written as text.

use std::time::Duration;

const YEARS: [&str; 5] = ["y", "yr", "yrs", "year", "years"];
const DAYS_AND_WEEKS: [&str; 8] = ["d", "day", "days", "w", "wk", "wks", "week", "weeks"];

pub fn parse(text: &str) -> Option<Duration> {
    let seconds = text.parse().map(Duration::from_secs);
    seconds.or_else(|_| humantime::parse_duration(text)).ok()
}

/// Why a reader could take the text for another duration than [`parse`] does.
pub fn ambiguity(text: &str) -> Option<&'static str> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let words: Vec<_> = text.split_whitespace().collect();
    let splits_number =
        |pair: &[&str]| pair[0].ends_with(is_numeric) && pair[1].starts_with(is_numeric);
    if words.windows(2).any(splits_number) {
        return Some("a space splits a number; give each number its unit, as in `\"1h 30m\"`");
    }

    let units = text.split(|c: char| !c.is_alphabetic());
    let units: Vec<_> = units.filter(|unit| !unit.is_empty()).collect();
    if units.contains(&"M") {
        return Some("`M` could be minutes or months; write `min` or `months`");
    }
    let stands_where_months_do = |pair: &[&str]| match *pair {
        ["m", next] => DAYS_AND_WEEKS.contains(&next),
        [previous, "m"] => YEARS.contains(&previous),
        _ => false,
    };
    let is_unclear = units.windows(2).any(stands_where_months_do);
    is_unclear.then_some("here `m` could be minutes or months; write `min` or `months`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spelling_with_two_readings_is_ambiguous() {
        for text in ["10M", "10 M", "1h30M", "1y 6m", "1m 15d", "1 30m", "1 .5h"] {
            assert!(parse(text).is_some(), "{text}");
            assert!(ambiguity(text).is_some(), "{text}");
        }
    }

    #[test]
    fn a_spelling_with_one_reading_has_it() {
        for (text, seconds) in [
            ("600", 600),
            ("10m", 600),
            ("10 min", 600),
            ("1.5h", 5400),
            ("1h 30m", 5400),
            ("1d 1m", 86_460),
            ("1m 2000ms", 62),
            ("1month", 2_630_016),
        ] {
            assert_eq!(parse(text), Some(Duration::from_secs(seconds)), "{text}");
            assert_eq!(ambiguity(text), None, "{text}");
        }
    }
}
