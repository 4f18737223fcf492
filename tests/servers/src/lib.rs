//! Servers for tests. Each listens on a free loopback port and stops when it is dropped.

mod clock;
mod cluster;
mod haproxy;
mod hosted;
mod memcached;
mod moto;
mod others;
mod pgbouncer;
mod postgres;
mod process;
mod proxy;
mod redis;
mod sentinel;

pub use crate::clock::TOKIO_CAN_PAUSE;
pub use crate::cluster::Cluster;
pub use crate::haproxy::Haproxy;
pub use crate::hosted::{Hosted, Rules};
pub use crate::memcached::Memcached;
pub use crate::moto::Moto;
pub use crate::pgbouncer::PgBouncer;
pub use crate::postgres::Postgres;
pub use crate::process::{Process, free_port, wait_for};
pub use crate::proxy::{Flow, Proxy};
pub use crate::redis::Redis;
pub use crate::sentinel::Sentinel;
