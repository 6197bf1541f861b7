use std::{process::Command, time::Instant};

use crate::{server::Server, wait::wait_until};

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
            for other in &nodes[..index] {
                meet(node, other);
            }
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
        for other in &self.nodes {
            meet(&replica, other);
        }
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
        let replica = &self.nodes[replica];
        let mut asked = None::<Instant>;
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
        let moving = self.begin_move(key, to);
        moving.carry_all();
        halfway.await;
        moving.finish();
    }

    /// Opens the slot of `key` for a move to `nodes[to]`. No key has moved yet.
    pub fn begin_move(&self, key: &str, to: usize) -> SlotMove<'_> {
        let from = &self.nodes[self.owner(key)];
        let to = &self.nodes[to];
        let slot = from.query::<u16>(&["CLUSTER", "KEYSLOT", key]).to_string();
        to.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(from)]);
        from.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id(to)]);
        SlotMove { from, to, slot }
    }

    /// Runs `redis-cli --cluster fix`. Where two nodes have a key, the one that had moved wins.
    pub fn fix(&self) {
        let seed = format!("127.0.0.1:{}", self.nodes[0].port());
        let output = Command::new("redis-cli")
            .args([
                "--cluster",
                "fix",
                &seed,
                "--cluster-yes",
                "--cluster-replace",
            ])
            .output()
            .expect("can't run redis-cli");
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success(), "{report}");
    }
}

/// A slot on its way from one primary to another.
pub struct SlotMove<'a> {
    from: &'a Server,
    to: &'a Server,
    slot: String,
}

impl SlotMove<'_> {
    /// Moves one key, which must exist.
    pub fn carry(&self, key: &str) {
        let port = self.to.port().to_string();
        let reply: String = self
            .from
            .query(&["MIGRATE", "127.0.0.1", &port, key, "0", "10000"]);
        assert_eq!(reply, "OK", "{key}");
    }

    /// Moves the keys that are left.
    pub fn carry_all(&self) {
        let port = self.to.port().to_string();
        let keys: Vec<String> =
            self.from
                .query(&["CLUSTER", "GETKEYSINSLOT", &self.slot, "1000000"]);
        for key in keys {
            self.from
                .run(&["MIGRATE", "127.0.0.1", &port, &key, "0", "10000"]);
        }
    }

    /// Moves the keys that are left, and then the slot.
    pub fn finish(self) {
        self.carry_all();
        for node in [self.to, self.from] {
            node.run(&["CLUSTER", "SETSLOT", &self.slot, "NODE", &id(self.to)]);
        }
    }

    /// The source serves the slot again. The keys that have moved stay on the target, out of reach.
    pub fn abandon(self) {
        self.from.run(&["CLUSTER", "SETSLOT", &self.slot, "STABLE"]);
    }
}

fn id(node: &Server) -> String {
    node.query(&["CLUSTER", "MYID"])
}

fn meet(node: &Server, other: &Server) {
    node.run(&["CLUSTER", "MEET", "127.0.0.1", &other.port().to_string()]);
}
