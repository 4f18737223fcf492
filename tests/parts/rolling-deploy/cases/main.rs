//! Real pods of release 0.1.0 and of this tree share one Redis, as they do during a deploy.
//! `tests/parts/rolling-deploy/run` runs these.

const _: () = assert!(!test_servers::TOKIO_CAN_PAUSE, "with tokio's `test-util`, the pods lose users' clock");

mod control;
mod fleet;
mod invalidations;
mod late_tags;
mod leases;
mod marks;
mod values;
