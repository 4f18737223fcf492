//! The publishing service in several pods, on a real Redis and a real PostgreSQL.

mod differential;
mod leaving;
mod operating;
mod pod;
mod program;
mod renaming;
mod site;
