use std::time::Instant;

use crate::{Server, wait_until};

const SLOTS: usize = 16_384;
const CONFIG: &str = "cluster-enabled yes
cluster-node-timeout 2000
cluster-require-full-coverage no
cluster-allow-replica-migration no
cluster-replica-validity-factor 0
repl-ping-replica-period 1";

/// A Redis Cluster of three shards, which keeps serving when one of them is dead.
pub struct Cluster {
    /// The three first primaries, then the replicas in the order they were added.
    pub nodes: Vec<Server>,
}

impl Cluster {
    /// Starts three primaries with a third of the slots each, and waits until they serve.
    pub fn start() -> Self {
        let nodes: Vec<_> = (0..3).map(|_| Server::with(CONFIG)).collect();
        for (index, node) in nodes.iter().enumerate() {
            let slots: Vec<_> = (index * SLOTS / 3..(index + 1) * SLOTS / 3).collect();
            let mut connection = node.connect().unwrap();
            redis::cmd("CLUSTER")
                .arg("ADDSLOTS")
                .arg(slots)
                .exec(&mut connection)
                .unwrap();
            node.run(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
        }
        for (index, node) in nodes.iter().enumerate() {
            nodes[..index].iter().for_each(|other| meet(node, other));
        }
        for node in &nodes {
            wait_until("the cluster serves every slot", || {
                let info: String = node.query(&["CLUSTER", "INFO"]);
                info.contains("cluster_state:ok") && info.contains("cluster_slots_ok:16384")
            });
        }
        Self { nodes }
    }

    /// The URL of the first node.
    pub fn url(&self) -> String {
        self.nodes[0].url()
    }

    /// Adds a replica of `nodes[primary]`, and returns its index once it could take over.
    pub fn add_replica(&mut self, primary: usize) -> usize {
        let replica = Server::with(CONFIG);
        self.nodes.iter().for_each(|other| meet(&replica, other));
        let primary = id(&self.nodes[primary]);
        wait_until("the replica knows its primary", || {
            replica
                .try_query::<()>(&["CLUSTER", "REPLICATE", &primary])
                .is_ok()
        });
        wait_until("the replica is in step", || replica.is_in_step());
        let replica_id = id(&replica);
        for node in &self.nodes {
            wait_until("every node knows the replica", || {
                let replicas: Vec<String> = node.query(&["CLUSTER", "REPLICAS", &primary]);
                replicas.iter().any(|line| line.starts_with(&replica_id))
            });
        }
        self.nodes.push(replica);
        self.nodes.len() - 1
    }

    /// Promotes `nodes[replica]` with `CLUSTER FAILOVER`, which loses no write.
    pub fn hand_over_to(&self, replica: usize) {
        let (replica, mut asked) = (&self.nodes[replica], None::<Instant>);
        wait_until("the replica is promoted", || {
            // A node gives up on a failover after five seconds.
            if asked.is_none_or(|asked| asked.elapsed().as_secs() > 5) {
                asked = replica
                    .try_query::<()>(&["CLUSTER", "FAILOVER"])
                    .ok()
                    .map(|()| Instant::now());
            }
            replica.is_primary()
        });
    }

    /// The index of the running node that serves `key`.
    pub fn owner(&self, key: &str) -> usize {
        let serves = |node: &Server| node.try_query::<bool>(&["EXISTS", key]).is_ok();
        self.nodes
            .iter()
            .position(serves)
            .expect("no node serves the key")
    }

    /// Moves the slot of `key` to `nodes[to]`. `halfway` runs when the keys have moved and the slot
    /// has not, so that clients are redirected with `ASK`.
    pub async fn move_slot(&self, key: &str, to: usize, halfway: impl Future<Output = ()>) {
        let (from, to) = (&self.nodes[self.owner(key)], &self.nodes[to]);
        let slot = from.query::<u16>(&["CLUSTER", "KEYSLOT", key]).to_string();
        to.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(from)]);
        from.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id(to)]);
        let port = to.port().to_string();
        for key in from.query::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", &slot, "1000000"]) {
            from.run(&["MIGRATE", "127.0.0.1", &port, &key, "0", "10000"]);
        }
        halfway.await;
        for node in [to, from] {
            node.run(&["CLUSTER", "SETSLOT", &slot, "NODE", &id(to)]);
        }
    }
}

fn id(node: &Server) -> String {
    node.query(&["CLUSTER", "MYID"])
}

fn meet(node: &Server, other: &Server) {
    node.run(&["CLUSTER", "MEET", "127.0.0.1", &other.port().to_string()]);
}
