//! The crate against real PostgreSQL, PgBouncer and Redis.

mod connecting;
mod costs;
mod faults;
mod following;
mod migrations;
mod rights;
mod schema;
mod spellings;
mod store;
mod support;
mod tables;
mod trimming;
mod watching;
