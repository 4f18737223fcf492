use crate::{Redis, wait_for};

/// A primary, its replica, and one sentinel.
pub struct Sentinel {
    pub servers: [Redis; 2],
    pub sentinel: Redis,
}

impl Sentinel {
    pub const SERVICE: &str = "Shop-Primary";

    pub fn start() -> Self {
        let (primary, service) = (Redis::start(), Self::SERVICE);
        let replica = Redis::with(&format!("replicaof 127.0.0.1 {}", primary.port));
        wait_for("the replica", || is_in_sync(&replica));
        let settings = format!(
            "sentinel monitor {service} 127.0.0.1 {} 1\nsentinel down-after-milliseconds {service} 6000\n\
             sentinel failover-timeout {service} 3000",
            primary.port
        );
        Self { servers: [primary, replica], sentinel: Redis::of("redis-sentinel", &settings) }
    }

    /// The index of the server that the sentinel names.
    pub fn primary(&self) -> usize {
        let (_, port): (String, u16) =
            self.sentinel.run(&format!("SENTINEL GET-MASTER-ADDR-BY-NAME {}", Self::SERVICE));
        usize::from(port == self.servers[1].port)
    }

    /// Returns once the sentinel names the other server. The old primary still takes writes.
    pub fn fail_over(&self) {
        wait_for("the replica", || is_in_sync(&self.servers[1 - self.primary()]));
        self.fail_over_as_it_is();
    }

    /// The same, however far the replica is behind.
    pub fn fail_over_as_it_is(&self) {
        let old = self.primary();
        wait_for("the failover", || {
            self.primary() != old
                || self.sentinel.try_run::<()>(&format!("SENTINEL FAILOVER {}", Self::SERVICE)).is_ok_and(|()| false)
        });
    }

    /// Makes the other server a replica now, which the sentinel would do some seconds later.
    pub fn demote_the_other(&self) {
        let primary = self.primary();
        self.servers[1 - primary].run::<()>(&format!("REPLICAOF 127.0.0.1 {}", self.servers[primary].port));
    }
}

fn is_in_sync(replica: &Redis) -> bool {
    replica.run::<String>("INFO replication").contains("master_link_status:up")
}
