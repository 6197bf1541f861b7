use std::collections::{HashMap, HashSet};

use crate::{Server, proxy::Proxy, wait_until};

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
        let port = primary.port();
        Self::watch([primary, replica], port)
    }

    /// As [`start`](Self::start), but everyone reaches each server through a proxy. The proxies
    /// are in the order of the servers.
    pub fn behind_proxies() -> (Self, Vec<Proxy>) {
        let servers = [Server::start(), Server::start()];
        let mut proxies = Vec::new();
        for server in &servers {
            let proxy = Proxy::to(server.port());
            server.run(&[
                "CONFIG",
                "SET",
                "replica-announce-port",
                &proxy.port().to_string(),
            ]);
            server.run(&["CONFIG", "REWRITE"]);
            proxies.push(proxy);
        }
        let port = proxies[0].port();
        servers[1].run(&["REPLICAOF", "127.0.0.1", &port.to_string()]);
        wait_until("the replica is in step", || servers[1].is_in_step());
        (Self::watch(servers, port), proxies)
    }

    /// The first server is the primary, and is reached at `port`.
    fn watch(servers: [Server; 2], port: u16) -> Self {
        let config = format!(
            "sentinel monitor main 127.0.0.1 {port} 2\n\
             sentinel down-after-milliseconds main 1000\n\
             sentinel failover-timeout main 3000"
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
            servers: servers.into(),
            sentinels,
        }
    }

    /// `redis+sentinel://<all three>/main`.
    pub fn url(&self) -> String {
        let host = |sentinel: &Server| format!("127.0.0.1:{}", sentinel.port());
        let hosts: Vec<_> = self.sentinels.iter().map(host).collect();
        format!("redis+sentinel://{}/main", hosts.join(","))
    }

    /// Waits until all the Sentinels name one primary, and none is failing over.
    pub fn wait_until_agreed(&self) {
        wait_until("the Sentinels agree", || {
            let mut ports = HashSet::new();
            for sentinel in &self.sentinels {
                let state: HashMap<String, String> =
                    sentinel.query(&["SENTINEL", "MASTER", "main"]);
                if state["flags"].contains("failover_in_progress") {
                    return false;
                }
                ports.insert(state["port"].clone());
            }
            ports.len() == 1
        });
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
