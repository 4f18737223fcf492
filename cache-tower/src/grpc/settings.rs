use std::collections::HashMap;
use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;

use cache_core::Policy;
use cache_core::raw::Tags;
use http::Method;
use http::request::Parts;
use tonic::GrpcMethod;

use super::schema::Schema;
use super::{check, wire};
use crate::explain::NotCached;
use crate::rules::detail::Detail;
use crate::rules::fields::lines;
use crate::rules::sharing::Credentials;
use crate::settings::{CommonSettings, RequestKey, Sightings};
use crate::target::hosts;

/// The fields that decide how a message is written, in each direction.
const ENCODING_FIELDS: [&str; 3] = ["content-type", "grpc-encoding", "grpc-accept-encoding"];

/// A longer request is not searched for a map that nobody has declared.
const MAX_SEARCHED_BYTES: usize = 4 << 10;

type TagsOf = Arc<dyn Fn(&Parts, &[u8]) -> Tags + Send + Sync>;

/// What the layer's methods set, and its services read.
#[derive(Clone)]
pub(super) struct Settings {
    pub common: CommonSettings,
    /// The policy of each cached method, by its path.
    pub methods: HashMap<String, Policy>,
    pub tags: Option<TagsOf>,
    pub schema: Arc<Schema>,
    /// Recent requests that missed and have no descriptor, as they were sent and without regard to their order.
    pub undescribed: Arc<[Sightings; 2]>,
}

impl Settings {
    /// Fails if the call must pass through.
    pub fn policy_for(&self, request: &Parts) -> Result<&Policy, NotCached> {
        let common = &self.common;
        let pass = |reason| Err(NotCached { reason });
        let Some(policy) = self.methods.get(request.uri.path()) else { return pass("method") };
        // gRPC-Web has its status in the body, so the layer would mistake a success for a failure.
        if request.method != Method::POST || wire::is_grpc_web(&request.headers) {
            return pass("method");
        }
        let is_outgoing = request.extensions.get::<GrpcMethod<'_>>().is_some() || hosts(request).next().is_none();
        if is_outgoing && !common.is_named {
            common.unnamed_warning.call_once(|| {
                tracing::warn!("a GrpcCacheLayer on a client passes every call through until `.name(…)` tells its backend from others");
            });
            return pass("unnamed");
        }
        if common.sharing.credentials(common.sharing.roles(&request.headers)) != Credentials::None {
            return pass(Detail::Credentials.as_str());
        }
        if !common.is_enabled_for(request) {
            return pass(Detail::When.as_str());
        }
        if !common.sees_whole_path(request) {
            return pass(Detail::NestedRouter.as_str());
        }
        Ok(policy)
    }

    /// Returns `None` if the call has no key, or if its body is not exactly one message.
    pub fn key(&self, request: &Parts, body: &[u8]) -> Option<RequestKey> {
        wire::single_message(body)?;
        let sorted = self.schema.sorted(request.uri.path(), || {
            wire::decompressed_message(&request.headers, body).filter(|_| wire::is_protobuf(&request.headers))
        });
        let sorted = sorted.and_then(|message| wire::body_of(&message));
        let body = sorted.as_deref().unwrap_or(body);
        // tonic's clients add this extension.
        let is_outgoing = request.extensions.get::<GrpcMethod<'_>>().is_some();
        self.common.key(request, self.common.sharing.roles(&request.headers), |key| {
            key.push(&(is_outgoing, body));
            for name in ENCODING_FIELDS {
                key.group(|key| {
                    for line in lines(&request.headers, name) {
                        key.push(line);
                    }
                });
            }
        })
    }

    /// For a call that missed. Warns if an earlier one differed from it only in the order of what looks like a map.
    pub fn look_for_undeclared_map(&self, request: &Parts, body: &[u8]) {
        let method = request.uri.path();
        if body.len() > MAX_SEARCHED_BYTES || self.schema.describes(method) {
            return;
        }
        let Some(message) = wire::decompressed_message(&request.headers, body) else { return };
        if message.len() > MAX_SEARCHED_BYTES {
            return;
        }
        // Any hasher with a secret key would do.
        let hasher = self.methods.hasher();
        let [as_sent, unordered] = &*self.undescribed;
        let (exact, loose) = (hasher.hash_one(&message), check::hash_ignoring_order(&message, hasher));
        // Both hashes pick the same cell, so that a request is forgotten in both tables at once.
        let cell = loose ^ hasher.hash_one(method);
        let is_same = as_sent.is_repeat(exact << 32 | cell & 0xffff_ffff);
        if unordered.is_repeat(cell) && !is_same {
            self.common.entries.advise(&format!(
                "equal calls to {method} seem to get separate entries, because a map's entries come in any order. Give \
                 the layer the service's `descriptors`"
            ));
        }
    }

    /// Returns `None` if the message cannot be read. The call must then not be cached, because
    /// invalidating its tags would not remove its entry.
    pub fn tags_of(&self, request: &Parts, body: &[u8]) -> Option<Tags> {
        let Some(tags) = &self.tags else { return Some(Tags::default()) };
        let message = wire::decompressed_message(&request.headers, body)?;
        Some(tags(request, &message))
    }
}

/// Users know the settings as the layer, so they are printed under its name.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GrpcCacheLayer").field("name", &self.common.entries.name()).finish_non_exhaustive()
    }
}
