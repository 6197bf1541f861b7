//! The dashboard and the alert rules, against real listeners on loopback.

use std::{
    env, fs,
    io::Write,
    net::SocketAddr,
    process::{Child, Command, Stdio},
};

use metrics_exporter_prometheus::PrometheusBuilder;
use serde_json::{Value, json};
use testkit::{Port, Server, wait_until};

const MONITORING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../monitoring");

#[test]
#[ignore = "needs promtool"]
fn each_alert_fires_when_it_should_and_not_before() {
    promtool(&["check", "rules", "alerts.yml"], "");
    promtool(&["test", "rules", "alerts.test.yml"], "");
}

#[test]
#[ignore = "needs prometheus and promtool"]
fn every_query_has_data_when_prometheus_scrapes_the_example() {
    let (mut redis, example) = (Server::start(), build_example());
    let ports = [Port::reserve(), Port::reserve()];
    let targets = ports.each_ref().map(address);
    let _examples = (targets.each_ref())
        .map(|target| Process::start(Command::new(&example).args([target, &redis.url()])));
    // The example has no database, so this process shows the metrics of a feed.
    let own_port = Port::reserve();
    let own_address: SocketAddr = address(&own_port).parse().unwrap();
    let exporter = PrometheusBuilder::new().with_http_listener(own_address);
    exporter.install().unwrap();
    let _feed = cache_core::feed::open(&cache_core::Instance::current(), "silent");
    let prometheus = Prometheus::start(&[&targets[..], &[address(&own_port)]].concat());

    let dashboard = fs::read_to_string(format!("{MONITORING}/dashboard.json")).unwrap();
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    assert!(!panels.is_empty());
    for target in panels.iter().flat_map(|p| p["targets"].as_array().unwrap()) {
        let query = (target["expr"].as_str().unwrap())
            .replace("$__rate_interval", "1m")
            .replace("$job", "shop")
            .replace("$cache", ".*");
        prometheus.wait_for(&query);
    }
    let rules = fs::read_to_string(format!("{MONITORING}/alerts.yml")).unwrap();
    let words = rules.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    for metric in words.filter(|word| word.starts_with("cache_")) {
        prometheus.wait_for(metric);
    }
    promtool(
        &["check", "metrics"],
        &get(&targets[0], "/metrics").unwrap(),
    );

    redis.kill();
    prometheus.wait_for(r#"count(ALERTS{alertname="CacheInvalidationsStuck"}) == 2"#);
    prometheus.wait_for(r#"rate(cache_l2_errors_total[1m]) > 0"#);
}

struct Process(Child);

impl Process {
    fn start(command: &mut Command) -> Self {
        let child = command.stdout(Stdio::null()).spawn();
        Self(child.unwrap_or_else(|error| panic!("can't run {command:?}: {error}")))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

struct Prometheus {
    _process: Process,
    port: Port,
    _dir: tempfile::TempDir,
}

impl Prometheus {
    fn start(targets: &[String]) -> Self {
        let (port, dir) = (Port::reserve(), tempfile::tempdir().unwrap());
        let config = json!({
            "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
            "rule_files": [format!("{MONITORING}/alerts.yml")],
            "scrape_configs": [{ "job_name": "shop", "static_configs": [{ "targets": targets }] }],
        });
        fs::write(dir.path().join("prometheus.yml"), config.to_string()).unwrap();
        let process = Process::start(Command::new("prometheus").current_dir(&dir).args([
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            "--log.level=error",
            &format!("--web.listen-address={}", address(&port)),
        ]));
        wait_until("Prometheus is ready", || {
            get(&address(&port), "/-/ready").is_some()
        });
        Self {
            _process: process,
            port,
            _dir: dir,
        }
    }

    /// Until the query gives a number. A ratio of nothing is `NaN`, which draws nothing.
    fn wait_for(&self, query: &str) {
        let url = format!("http://{}", address(&self.port));
        wait_until(&format!("`{query}` has data"), || {
            let reply = promtool(&["query", "instant", "--format=json", &url, query], "");
            let samples: Vec<Value> = serde_json::from_str(&reply).unwrap();
            samples.iter().any(|sample| sample["value"][1] != "NaN")
        });
    }
}

fn address(port: &Port) -> String {
    format!("127.0.0.1:{}", port.number())
}

#[tokio::main(flavor = "current_thread")]
async fn get(address: &str, path: &str) -> Option<String> {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let reply = client.get(format!("http://{address}{path}")).send().await;
    reply.ok()?.error_for_status().ok()?.text().await.ok()
}

/// Runs it in `monitoring`, and returns what it printed. It must succeed.
fn promtool(args: &[&str], input: &str) -> String {
    let mut command = Command::new("promtool");
    command.current_dir(MONITORING).args(args);
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut child = child.expect("promtool is installed");
    (child.stdin.take().unwrap().write_all(input.as_bytes())).unwrap();
    let output = child.wait_with_output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "promtool {args:?}: {printed}");
    printed
}

/// Cargo tells a test where binaries are, but not examples.
fn build_example() -> String {
    let build = "build --example metrics --features exporters --message-format json";
    let mut cargo = Command::new(env!("CARGO"));
    let output = cargo
        .args(build.split(' '))
        .stderr(Stdio::inherit())
        .output();
    let messages = String::from_utf8(output.unwrap().stdout).unwrap();
    let executable = |line| {
        let message: Value = serde_json::from_str(line).ok()?;
        Some(message["executable"].as_str()?.to_owned())
    };
    messages.lines().find_map(executable).expect("it builds")
}
