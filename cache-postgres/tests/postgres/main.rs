//! The crate against real PostgreSQL, PgBouncer and Redis.

mod connecting;
mod faults;
mod following;
mod schema;
mod store;
mod support;
mod trimming;
mod watching;
