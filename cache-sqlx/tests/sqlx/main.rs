//! `Db` on a real PostgreSQL.
#![cfg(feature = "sqlx")]

mod executors;
mod loads;
mod migrations;
mod pooler;
mod precision;
mod races;
mod random;
mod refusals;
mod replicas;
mod support;
mod tenants;
mod tpch;
mod writes;
