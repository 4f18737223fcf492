//! The stores, and the pods on them.

use std::cell::Cell;
use std::process::Command;

use tempfile::TempDir;
use test_servers::{Cluster, Hosted, Postgres, Redis, Rules};

use self::Release::{New, Old};
use crate::pod::Pod;

/// The names whose entries go to the store. `pod/entries.rs` says what each is.
pub const SHARED_NAMES: [&str; 6] = ["attribute", "named", "http", "late", "valued", "heir"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Release {
    Old,
    New,
}

pub const BOTH_DIRECTIONS: [(Release, Release); 2] = [(Old, New), (New, Old)];

/// The releases of the pods that store a value, change it, and read it.
#[derive(Clone, Copy)]
pub struct Roles {
    pub writer: Release,
    pub sender: Release,
    pub reader: Release,
}

/// Every mix of the two releases in which the reader serves the writer's value.
pub const MIXED_ROLES: [Roles; 4] = [
    Roles { writer: Old, sender: New, reader: Old },
    Roles { writer: Old, sender: New, reader: New },
    Roles { writer: Old, sender: Old, reader: New },
    Roles { writer: New, sender: Old, reader: New },
];

#[allow(clippy::large_enum_variant, reason = "a test has one")]
enum Server {
    Redis(Redis),
    Cluster(Cluster),
    Proxy(Hosted),
    Postgres(Postgres),
    Sqlite(TempDir),
}

pub struct Store {
    server: Server,
    fleets: Cell<u32>,
}

impl Store {
    pub fn start(kind: &str) -> Self {
        let server = match kind {
            "redis" => Server::Redis(Redis::start()),
            "cluster" => Server::Cluster(Cluster::start()),
            "proxy" => Server::Proxy(Hosted::start(Rules::ELASTICACHE_SERVERLESS)),
            "postgres" => Server::Postgres(Postgres::start()),
            "sqlite" => Server::Sqlite(TempDir::new().unwrap()),
            _ => panic!("unknown kind of store {kind:?}"),
        };
        Self { server, fleets: Cell::new(0) }
    }

    /// A namespace that no pod has used.
    pub fn fleet(&self) -> Fleet<'_> {
        self.fleets.update(|count| count + 1);
        Fleet { store: self, namespace: format!("fleet-{}", self.fleets.get()), pods: Cell::new(0) }
    }

    fn kind_and_address(&self) -> (&str, String) {
        match &self.server {
            Server::Redis(redis) => ("redis", redis.url()),
            Server::Cluster(cluster) => ("cluster", cluster.nodes[0].url()),
            Server::Proxy(service) => ("proxy", service.url()),
            Server::Postgres(server) => ("postgres", server.url()),
            Server::Sqlite(directory) => ("sqlite", directory.path().join("cache.db").display().to_string()),
        }
    }
}

pub struct Fleet<'a> {
    store: &'a Store,
    namespace: String,
    pods: Cell<u32>,
}

impl Fleet<'_> {
    /// Starts a pod. Its memory is empty, so its first answer shows what is in the store.
    pub fn pod(&self, release: Release) -> Pod {
        self.pods.update(|count| count + 1);
        let (name, program) = match release {
            Old => ("old", env!("CARGO_BIN_EXE_old-pod")),
            New => ("new", env!("CARGO_BIN_EXE_new-pod")),
        };
        let name = format!("{name}-{}", self.pods.get());
        let (kind, address) = self.store.kind_and_address();
        Pod::start(name.clone(), Command::new(program).args([&name, &self.namespace, kind, &address]))
    }

    /// Checks that a pod which starts now gets this value from the store.
    #[track_caller]
    pub fn assert_stored(&self, reader: Release, get: &str, value: &str) {
        let mut reader = self.pod(reader);
        assert_eq!(reader.ask(get), value, "{get}");
        assert_eq!(reader.count("loads"), 0);
    }

    pub fn redis(&self) -> &Redis {
        let Server::Redis(redis) = &self.store.server else { panic!("the store is not a single Redis") };
        redis
    }

    /// The keys in Redis that match this pattern after the namespace.
    pub fn keys(&self, pattern: &str) -> Vec<String> {
        self.redis().keys(&format!("{}:{pattern}", self.namespace))
    }
}

/// Runs `fn name(store: &Store)` once on each kind of store.
macro_rules! on_each_store {
    ($($(#[$doc:meta])* fn $name:ident($store:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            $(#[$doc])*
            fn run($store: &crate::fleet::Store) $body
            on_each_store!(@tests redis cluster proxy postgres sqlite);
        }
    )*};
    (@tests $($kind:ident)*) => {$(
        #[test]
        fn $kind() {
            run(&crate::fleet::Store::start(stringify!($kind)));
        }
    )*};
}
