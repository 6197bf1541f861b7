use std::collections::HashMap;

use crate::{Server, wait_until};

/// A primary, its replica and three Sentinels that watch them as the service `main`.
pub struct Sentinels {
    /// The first primary, then the first replica.
    pub servers: Vec<Server>,
    /// The Sentinels.
    pub sentinels: Vec<Server>,
}

impl Sentinels {
    /// Starts them all, and waits until they are able to fail over.
    pub fn start() -> Self {
        let primary = Server::start();
        let replica = primary.replica();
        let config = format!(
            "sentinel monitor main 127.0.0.1 {} 2\n\
             sentinel down-after-milliseconds main 1000\n\
             sentinel failover-timeout main 3000",
            primary.port()
        );
        let sentinels: Vec<_> = (0..3).map(|_| Server::sentinel(&config)).collect();
        for sentinel in &sentinels {
            wait_until("the Sentinels know each other and the replica", || {
                let state: HashMap<String, String> =
                    sentinel.query(&["SENTINEL", "MASTER", "main"]);
                state["num-other-sentinels"] == "2" && state["num-slaves"] == "1"
            });
        }
        Self {
            servers: vec![primary, replica],
            sentinels,
        }
    }

    /// `redis+sentinel://<all three>/main`.
    pub fn url(&self) -> String {
        let host = |sentinel: &Server| format!("127.0.0.1:{}", sentinel.port());
        let hosts: Vec<_> = self.sentinels.iter().map(host).collect();
        format!("redis+sentinel://{}/main", hosts.join(","))
    }

    /// Has the Sentinels promote the replica while the primary still runs.
    pub fn fail_over(&self) {
        let replica = self.servers.iter().find(|server| !server.is_primary());
        let replica = replica.expect("there is no replica");
        wait_until("a Sentinel starts the failover", || {
            self.sentinels[0]
                .try_query::<()>(&["SENTINEL", "FAILOVER", "main"])
                .is_ok()
        });
        wait_until("the replica is promoted", || replica.is_primary());
    }
}
