//! Real pods of release 0.1.0 and of this tree share one Redis, as they do during a deploy.
//! `tests/mixed-fleet/run` runs these.

mod fleet;
mod invalidations;
mod leases;
mod values;
