//! One binary, so that it links once. Tests are named as claims and grouped by concern.

#[macro_use]
mod support;

mod attribute;
mod batches;
mod deployments;
mod flights;
mod format;
mod grpc;
mod hit_path;
mod http;
mod invalidation;
mod keys;
mod layer_policies;
mod leases;
mod limits;
mod locks;
mod model;
mod outages;
mod rollout;
mod scopes;
mod stored;
mod subscription;
mod telemetry;
mod warming;
mod windows;
