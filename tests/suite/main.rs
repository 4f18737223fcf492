//! One binary, so that it links once. Tests are named as claims and grouped by concern.
//!
//! A test that pauses tokio's clock needs `#[cfg(feature = "paused-clock")]`. `tests/run` says why.

#![cfg_attr(
    not(feature = "paused-clock"),
    allow(dead_code, unused_imports, unused_macros, reason = "the build with every test checks these")
)]

// Features are shared by all that one cargo command builds, so this also speaks for the pods, the
// examples and the crates' own tests.
const _: () = assert!(
    test_servers::TOKIO_CAN_PAUSE == cfg!(feature = "paused-clock"),
    "only the feature `paused-clock` may turn on tokio's `test-util`, or the tests in real time lose users' clock. \
     Find what did with: cargo tree --workspace -e features -i tokio"
);

#[macro_use]
mod support;

mod attribute;
mod batches;
mod blocking;
mod confirming;
mod defaults;
mod dependencies;
mod deployments;
mod engine;
mod flights;
mod grpc;
mod grpc_maps;
mod hit_path;
mod http;
mod invalidation;
mod keys;
mod layer_policies;
mod leases;
mod limits;
mod locks;
#[cfg(feature = "paused-clock")]
mod model;
mod operating;
mod outages;
#[cfg(feature = "paused-clock")]
mod overload;
mod plain_reads;
mod redis_contents;
mod redis_format;
mod removals;
mod rollout;
mod scopes;
mod store_trait;
mod subscription;
mod telemetry;
mod traffic;
mod values;
mod warming;
mod windows;
mod writes;
