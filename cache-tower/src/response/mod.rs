//! Recording, storing and replaying responses, for both the HTTP and the gRPC layer.
//!
//! A [`recorder`] reads a [`body`] to its end, within the layer's [`limits`], while the caller still
//! gets every frame through a [`relay`]. The result is a [`stored`] response. The engine holds it as an [`entry`], which
//! the [`codec`] writes to Redis.

pub mod body;
pub mod codec;
pub mod entry;
pub mod hit_fields;
pub mod limits;
pub mod recorder;
mod relay;
pub mod stored;
