use crate::{Redis, free_port, wait_for};

pub struct Cluster {
    pub nodes: Vec<Redis>,
}

impl Cluster {
    /// Three primaries, which serve their own slots while another is down.
    pub fn start() -> Self {
        let cluster = Self { nodes: (0..3).map(|_| Self::node()).collect() };
        for (node, slots) in cluster.nodes.iter().zip(["0 5460", "5461 10922", "10923 16383"]) {
            node.run::<()>(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
        }
        for (epoch, node) in (1..).zip(&cluster.nodes) {
            node.run::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {epoch}"));
        }
        cluster.introduce();
        cluster
    }

    /// Adds a node with no slots, and returns its index.
    pub fn add_node(&mut self) -> usize {
        self.nodes.push(Self::node());
        self.introduce();
        self.nodes.len() - 1
    }

    /// Returns the new replica's index.
    pub fn add_replica_of(&mut self, primary: usize) -> usize {
        let replica = self.add_node();
        wait_for("REPLICATE", || {
            self.nodes[replica].try_run::<()>(&format!("CLUSTER REPLICATE {}", self.id(primary))).is_ok()
        });
        wait_for("the replica", || {
            self.nodes[replica].run::<String>("INFO replication").contains("master_link_status:up")
        });
        let is_known =
            |node: &Redis| node.run::<String>("CLUSTER NODES").contains(&format!("slave {}", self.id(primary)));
        wait_for("all to know the replica", || self.nodes.iter().all(is_known));
        replica
    }

    pub fn urls(&self) -> Vec<String> {
        self.nodes.iter().map(Redis::url).collect()
    }

    pub fn id(&self, node: usize) -> String {
        self.nodes[node].run("CLUSTER MYID")
    }

    /// Moves a slot as `redis-cli` does, and calls `midway` before and after its keys move.
    pub fn move_slot(&self, slot: u16, from: usize, to: usize, mut midway: impl FnMut()) {
        let (source, target) = (&self.nodes[from], &self.nodes[to]);
        target.run::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", self.id(from)));
        source.run::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", self.id(to)));
        midway();
        while let Some(key) = source.run::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 1")).pop() {
            source.run::<()>(&format!("MIGRATE 127.0.0.1 {} {key} 0 5000 REPLACE", target.port));
        }
        midway();
        for node in [target, source] {
            node.run::<()>(&format!("CLUSTER SETSLOT {slot} NODE {}", self.id(to)));
        }
    }

    fn node() -> Redis {
        let settings = "cluster-enabled yes\ncluster-node-timeout 2000\ncluster-require-full-coverage no\n\
            cluster-allow-replica-migration no";
        Redis::with(&format!("{settings}\ncluster-port {}", free_port()))
    }

    fn introduce(&self) {
        for (index, node) in self.nodes.iter().enumerate() {
            let (_, bus): (String, u16) = node.run("CONFIG GET cluster-port");
            for other in &self.nodes[..index] {
                other.run::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", node.port));
            }
        }
        let is_ready = |node: &Redis| {
            let (info, nodes): (String, String) = (node.run("CLUSTER INFO"), node.run("CLUSTER NODES"));
            let knows_all = nodes.lines().count() == self.nodes.len() && !nodes.contains("handshake");
            knows_all && info.contains("cluster_state:ok") && info.contains("cluster_slots_ok:16384")
        };
        wait_for("the Cluster to form", || self.nodes.iter().all(is_ready));
    }
}
