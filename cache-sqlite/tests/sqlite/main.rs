//! The store on real files.

mod eviction;
mod file;
mod repair;
mod support;
