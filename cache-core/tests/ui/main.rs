//! What the attributes refuse, and how they say so.
//!
//! In `refused`, `//~ token => message` expects one error at `token` in the next line of code, and
//! each `//~ advice` after it expects that text in the same error. `//~ !text` forbids it there.
//! Any other error fails the test.
//! The rest of the compiler's wording changes between releases, so it is not compared.

use std::{collections::HashSet, fs, process::Command};

use serde_json::Value;

#[derive(Debug)]
struct Expected<'a> {
    line: usize,
    token: &'a str,
    texts: Vec<&'a str>,
}

impl Expected<'_> {
    fn all_in(source: &str) -> Vec<Expected<'_>> {
        let mut all = Vec::new();
        for (line, text) in (1..).zip(source.lines()) {
            let Some(comment) = text.trim_start().strip_prefix("//~ ") else {
                continue;
            };
            let (token, text) = comment.split_once(" => ").unzip();
            let texts = Vec::new();
            all.extend(token.map(|token| Expected { line, token, texts }));
            let last = all.last_mut().expect("advice follows a message");
            last.line = line + 1;
            last.texts.push(text.unwrap_or(comment));
        }
        all
    }

    fn is_met_by(&self, error: &Value) -> bool {
        let mut spans = error["spans"].as_array().unwrap().iter();
        let span = spans.find(|span| span["is_primary"] == true).unwrap();
        let code = span["text"][0]["text"].as_str().unwrap();
        let column = span["column_start"].as_u64().unwrap() as usize;
        span["line_start"] == self.line
            && code[column - 1..].starts_with(self.token)
            && self.texts.iter().all(|text| says(error, text))
    }
}

/// An error may quote the very comment that expects it.
fn says(error: &Value, text: &str) -> bool {
    if let Some(forbidden) = text.strip_prefix('!') {
        return !says(error, forbidden);
    }
    let mut lines = rendered(error).lines();
    lines.any(|line| line.contains(text) && !line.contains("//~"))
}

fn rendered(error: &Value) -> &str {
    error["rendered"].as_str().unwrap()
}

fn compile_errors(module: &str) -> Vec<Value> {
    let output = Command::new(env!("CARGO"))
        .args(["rustc", "--locked", "-p", "refused", "--profile=check"])
        .args(["--message-format=json", "--", "--cfg", module])
        .output()
        .unwrap();
    let mut seen = HashSet::new();
    let errors: Vec<_> = serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .map(|event| event.unwrap()["message"].take())
        .filter(|message| message["level"] == "error" && message["spans"][0].is_object())
        // Cargo shows identical errors once.
        .filter(|error| seen.insert(rendered(error).to_owned()))
        .collect();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(!errors.is_empty(), "no error in `{module}`:\n{log}");
    errors
}

fn check(module: &str) {
    let source = fs::read_to_string(format!("tests/ui/refused/{module}.rs")).unwrap();
    let mut missing = Expected::all_in(&source);
    let mut unexpected = String::new();
    for error in compile_errors(module) {
        match missing.iter().position(|one| one.is_met_by(&error)) {
            Some(position) => drop(missing.remove(position)),
            None => unexpected += rendered(&error),
        }
    }
    assert!(
        missing.is_empty() && unexpected.is_empty(),
        "missing: {missing:#?}\nunexpected:\n{unexpected}"
    );
}

#[test]
fn bad_options_are_refused_at_their_cause() {
    check("options");
}

#[test]
fn bad_signatures_are_refused_at_their_cause() {
    check("signatures");
}

#[test]
fn bad_types_are_refused_at_their_cause() {
    check("types");
}

#[test]
fn bad_invalidations_are_refused_at_their_cause() {
    check("invalidates");
}
