//! The StatsD exporter, against a real listener on loopback. It takes the process's one recorder.

use std::{net::UdpSocket, time::Duration};

use metrics_exporter_dogstatsd::DogStatsDBuilder;
use testkit::wait_until;

#[tokio::test]
async fn statsd_gets_counters_gauges_and_timings() -> anyhow::Result<()> {
    #[cache_core::cached(ttl = 600, name = "answer")]
    async fn answer() -> u32 {
        42
    }

    let agent = UdpSocket::bind("127.0.0.1:0")?;
    agent.set_read_timeout(Some(Duration::from_secs(40)))?;
    DogStatsDBuilder::default()
        .with_remote_address(agent.local_addr()?.to_string())?
        .with_flush_interval(Duration::from_millis(100))
        .install()?;
    answer().await;

    let (mut heard, mut packet) = (String::new(), [0; 65_536]);
    for line in [
        "cache_requests_total:1|c|#cache:answer,outcome:miss",
        "cache_entries:1.0|g|#cache:answer",
        "|d|#cache:answer",
    ] {
        wait_until(line, || {
            let length = agent.recv(&mut packet).unwrap();
            heard += str::from_utf8(&packet[..length]).unwrap();
            heard.contains(line)
        });
    }
    Ok(())
}
