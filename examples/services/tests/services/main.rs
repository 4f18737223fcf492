//! The catalog and the proxy, as processes.

mod catalog;
mod pod;
mod proxy;
