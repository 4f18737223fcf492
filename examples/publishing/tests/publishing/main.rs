//! The publishing service in several pods, on one real Redis.

mod differential;
mod leaving;
mod pod;
mod program;
mod renaming;
mod site;
