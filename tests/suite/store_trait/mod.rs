//! What the cache builds on a `Store`. Tests that list `postgres` and `sqlite` among their fleets cover the rest.

mod bursts;
mod clocks;
mod polls;
mod races;
mod record_format;
mod rewinds;
mod table;
