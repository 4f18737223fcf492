//! The publishing service in several pods, on a real Redis and a real PostgreSQL.

mod differential;
mod hit_ratio;
mod operating;
mod pod;
mod program;
mod renaming;
mod site;
mod tenants;
