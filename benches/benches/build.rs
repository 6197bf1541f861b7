//! Builds a crate with 200 annotated functions, its dependencies already built.

use std::{fmt::Write, fs, path::Path, process::Command, time::Instant};

use benches::Race;

const FUNCTIONS: usize = 200;

const CACHED: &str = "cached = { version = '=4.2.0', features = ['async', 'redis_tokio'] }";

fn main() {
    let core = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("cache-core");
    let core = &*format!("cache-core = {{ path = {core:?} }}");
    let entrants = [
        ("this crate", core, "cache_core::cached(ttl = 60)"),
        (
            "this crate, `tiers = l1`",
            core,
            "cache_core::cached(ttl = 60, tiers = l1)",
        ),
        (
            "cached, in process",
            CACHED,
            r#"cached::macros::cached(ttl_secs = 60, max_size = 10000, sync_writes = "by_key")"#,
        ),
        (
            "cached, on Redis",
            CACHED,
            "cached::macros::concurrent_cached(ttl_secs = 60, redis = true, map_error = |e| e.to_string())",
        ),
    ];
    let builds = [
        ("check", true),
        ("build", false),
        ("build", true),
        ("build --release", false),
    ];
    for (command, distinct) in builds {
        let values = if distinct {
            "a value type each"
        } else {
            "one value type"
        };
        let mut race = Race::new(format!(
            "`cargo {command}`, {FUNCTIONS} functions, {values}"
        ));
        for (name, dependency, attribute) in entrants {
            // The warm-up round builds only the dependencies.
            let mut sources = ["fn main() {}".into(), source(attribute, distinct)].into_iter();
            race = race.with(name, move || {
                build(command, dependency, &sources.next().unwrap())
            });
        }
        race.rounds(1).run();
    }
}

/// A program that calls every function, so that none is left out of the build.
fn source(attribute: &str, distinct: bool) -> String {
    let (mut items, mut calls) = (String::new(), String::new());
    for n in 0..FUNCTIONS {
        let row = format!("Row{}", if distinct { n } else { 0 });
        if distinct || n == 0 {
            let derive = "#[derive(Clone, serde::Serialize, serde::Deserialize)]";
            writeln!(items, "{derive} struct {row} {{ id: u64, name: String }}").unwrap();
        }
        let body = format!("Ok({row} {{ id: id + {n}, name: id.to_string() }})");
        writeln!(
            items,
            "#[{attribute}] async fn f{n}(id: u64) -> Result<{row}, String> {{ {body} }}"
        )
        .unwrap();
        writeln!(calls, "poll(f{n}(1));").unwrap();
    }
    format!(
        "{items}
        fn poll(future: impl Future) {{
            let mut context = std::task::Context::from_waker(std::task::Waker::noop());
            std::hint::black_box(&std::pin::pin!(future).poll(&mut context));
        }}
        fn main() {{ {calls} }}"
    )
}

fn build(command: &str, dependency: &str, source: &str) -> f64 {
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR")).join("build");
    let dir = scratch.join(dependency.split(' ').next().unwrap());
    let manifest = format!(
        "[package]\nname = 'many'\nedition = '2024'\n[workspace]\n[dependencies]\n{dependency}\n\
         serde = {{ version = '1', features = ['derive'] }}"
    );
    fs::create_dir_all(dir.join("src")).unwrap();
    fs::write(dir.join("Cargo.toml"), manifest).unwrap();
    fs::write(dir.join("src/main.rs"), source).unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(command.split(' '))
        .arg("--quiet")
        .current_dir(dir);
    cargo
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_TARGET_DIR", scratch.join("target"));
    let started = Instant::now();
    assert!(cargo.status().unwrap().success());
    started.elapsed().as_nanos() as f64
}
