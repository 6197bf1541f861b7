//! Reads the output of `EXPLAIN (VERBOSE, FORMAT JSON)`.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::filter::{Equality, equalities};
use crate::sql::tokens;

#[derive(Default)]
pub(super) struct Plan {
    pub scans: Vec<PlannedScan>,
    /// The names that stand before a bracket. An inlined function is not among them.
    pub calls: BTreeSet<String>,
    /// Up to PostgreSQL 16, the result of a subquery is printed as a parameter. These are their numbers.
    pub results: BTreeSet<usize>,
    /// Whether it joins the rows of several branches. It prints their column as the first branch's.
    pub has_branches: bool,
}

pub(super) struct PlannedScan {
    /// Its schema and its name.
    pub relation: (String, String),
    pub alias: String,
    pub equalities: Vec<Equality>,
}

impl Plan {
    /// The error says why the statement is not cached.
    pub fn read(json: &str) -> Result<Self, &'static str> {
        const UNREADABLE: &str = "its plan can't be read";
        let whole: Value = serde_json::from_str(json).map_err(|_| UNREADABLE)?;
        // Rules can make several plans of one statement.
        let Some([only]) = whole.as_array().map(Vec::as_slice) else {
            return Err(UNREADABLE);
        };
        let mut plan = Self::default();
        let mut unvisited = vec![&only["Plan"]];
        while let Some(node) = unvisited.pop() {
            let node = node.as_object().ok_or(UNREADABLE)?;
            match text(node, "Node Type").ok_or(UNREADABLE)? {
                "ModifyTable" => return Err("it writes"),
                "LockRows" => return Err("it locks rows"),
                "Sample Scan" => return Err("it takes a sample"),
                "Foreign Scan" => return Err("it reads a foreign table"),
                "Custom Scan" => return Err("an extension runs a part of it"),
                _ => plan.add(node).ok_or(UNREADABLE)?,
            }
            if let Some(children) = node.get("Plans") {
                unvisited.extend(children.as_array().ok_or(UNREADABLE)?);
            }
        }
        Ok(plan)
    }

    fn add(&mut self, node: &Map<String, Value>) -> Option<()> {
        for value in node.values() {
            let list = value
                .as_array()
                .map_or(std::slice::from_ref(value), Vec::as_slice);
            for expression in list.iter().filter_map(Value::as_str) {
                self.add_calls(expression);
            }
        }
        let branching = ["Append", "Merge Append", "Recursive Union", "SetOp"];
        self.has_branches |= branching.contains(&text(node, "Node Type")?);
        let subplan = text(node, "Subplan Name").unwrap_or_default();
        self.results
            .extend(tokens(subplan).filter_map(|token| token.parameter()));
        if node.contains_key("Relation Name") {
            let filter = text(node, "Filter").unwrap_or_default();
            let alias = text(node, "Alias")?;
            self.scans.push(PlannedScan {
                relation: (
                    text(node, "Schema")?.into(),
                    text(node, "Relation Name")?.into(),
                ),
                alias: alias.to_owned(),
                equalities: equalities(filter, alias),
            });
        }
        Some(())
    }

    fn add_calls(&mut self, expression: &str) {
        for (token, next) in tokens(expression).zip(tokens(expression).skip(1)) {
            if next.is("(") {
                self.calls.extend(token.name().map(String::from));
            }
        }
    }
}

fn text<'a>(node: &'a Map<String, Value>, field: &str) -> Option<&'a str> {
    node.get(field)?.as_str()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::filter::tests::FILTERS, *};

    fn plan_with(filter: &str) -> String {
        let scan = |alias| {
            json!({"Node Type": "Seq Scan", "Schema": "s", "Relation Name": "t", "Alias": alias,
                "Filter": filter, "Subplan Name": "InitPlan 1 (returns $0,$1)"})
        };
        let children = [scan("t"), scan("t_1")];
        json!([{"Plan": {"Node Type": "Result", "Output": ["s.f(1)"], "Plans": children}}])
            .to_string()
    }

    #[test]
    fn a_plan_shows_its_scans_calls_and_results() {
        let plan = Plan::read(&plan_with("(t.a = $2)")).unwrap();
        let found = Vec::from_iter(plan.scans.iter().map(|scan| scan.equalities.len()));
        assert_eq!(found, [0, 1]);
        assert!(plan.calls.contains("f"));
        assert_eq!(plan.results, BTreeSet::from([0, 1]));
    }

    #[test]
    fn no_filter_hides_a_scan_and_no_text_panics_the_reader() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut damage = |text: &str| {
            let mut characters = Vec::from_iter(text.chars());
            for _ in 0..random.usize(1..4) {
                let place = random.usize(..characters.len());
                match random.u8(..3) {
                    0 => characters[place] = random.choice(characters.clone()).unwrap(),
                    1 => _ = characters.remove(place),
                    _ => characters.insert(
                        place,
                        random
                            .choice("()[]'\"\\$é,:".as_bytes())
                            .map_or('é', |&b| b.into()),
                    ),
                }
            }
            String::from_iter(characters)
        };
        for (filter, _) in FILTERS.iter().cycle().take(5000) {
            let plan = plan_with(&damage(filter));
            assert_eq!(Plan::read(&plan).unwrap().scans.len(), 2);
            if let Ok(damaged) = Plan::read(&damage(&plan)) {
                assert!(damaged.scans.len() <= 2);
            }
        }
        let deep = format!("{}t.a = $1{}", "(".repeat(50_000), ")::text".repeat(50_000));
        assert!(
            Plan::read(&plan_with(&deep)).unwrap().scans[0]
                .equalities
                .is_empty()
        );
        assert!(Plan::read(&"[".repeat(50_000)).is_err());
    }
}
