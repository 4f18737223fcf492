//! The store on real files.

mod eviction;
mod file;
mod support;
