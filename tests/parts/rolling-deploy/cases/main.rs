//! Real pods of the last release and of this tree share one store, as they do during a deploy.
//! `tests/full rolling-deploy` runs these.
//!
//! A new pod serves what an old one stored. An old pod need not serve what a new one stored, but a
//! change from a pod of either release must reach the values of both.

const _: () = assert!(!test_servers::TOKIO_CAN_PAUSE, "with tokio's `test-util`, the pods lose users' clock");

#[macro_use]
mod fleet;
mod pod;

mod control;
mod following;
mod invalidations;
mod leases;
mod marks;
mod upgrade;
mod values;
