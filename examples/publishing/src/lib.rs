//! A small publishing service with several tenants, and no tag in it.
//!
//! Each query goes through a `Db`, so the cache knows which rows a page was built from. Renaming an author updates the
//! pages that show the name, and signing out takes effect on every pod at once.
//!
//! Start with `reads.rs` and `schema.sql`. Then `sessions.rs` gives each request its tenant, and `routes.rs` puts the pages
//! behind the layer.

pub mod database;
mod editing;
mod error;
mod model;
mod pages;
mod reads;
mod routes;
mod sessions;
mod writes;

pub use crate::routes::router;
