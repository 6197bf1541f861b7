//! The modules import only from those below them in `docs/architecture.md`.

use std::{fs, path::Path};

fn layers() -> Vec<&'static str> {
    let page = include_str!("../../docs/architecture.md");
    let table = page.split("\n## ").find(|part| part.starts_with("Layers"));
    let rows = table.unwrap().lines();
    rows.filter_map(|row| row.strip_prefix("| `")?.split('`').next())
        .collect()
}

/// The first segment of each `crate::` path, also within braces.
fn imports(source: &str) -> Vec<String> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let lines = code.lines().filter(|line| !line.trim().starts_with("//"));
    let code: String = lines.flat_map(str::split_whitespace).collect();
    let mut found = Vec::new();
    for path in code.replace("$crate::", "").split("crate::").skip(1) {
        let (mut depth, mut start) = (0, 0);
        for (at, symbol) in path.char_indices() {
            if depth <= 1 && start <= at && !symbol.is_alphanumeric() && symbol != '_' {
                found.extend((start < at).then(|| path[start..at].to_owned()));
                start = usize::MAX;
            }
            depth += i32::from(symbol == '{') - i32::from(symbol == '}');
            if depth == 1 && (at == 0 || symbol == ',') {
                start = at + 1;
            } else if depth <= 0 && start == usize::MAX {
                break;
            }
        }
    }
    found
}

fn check(folder: &Path, allowed: &[&str]) {
    for item in fs::read_dir(folder).unwrap() {
        let path = item.unwrap().path();
        if path.is_dir() {
            check(&path, allowed);
        } else if path.extension().is_some_and(|ending| ending == "rs") {
            for module in imports(&fs::read_to_string(&path).unwrap()) {
                assert!(allowed.contains(&&*module), "{path:?} imports `{module}`");
            }
        }
    }
}

#[test]
fn imports_point_down() {
    let (source, layers) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), layers());
    let items = fs::read_dir(&source).unwrap().flatten();
    assert_eq!(
        items.filter(|item| item.path().is_dir()).count(),
        layers.len()
    );
    for (place, layer) in layers.iter().enumerate() {
        check(&source.join(layer), &layers[place..]);
    }
}

#[test]
fn grouped_and_inline_imports_are_found() {
    let source = "use crate::{a::{x, y}, b};\n/// crate::c\nfn f() { crate::d::g(1, z) }";
    assert_eq!(imports(source), ["a", "b", "d"]);
}
