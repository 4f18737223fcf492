//! A response that may be shared.

use std::sync::OnceLock;

use bytes::Bytes;
use cache_core::raw::{Lifetime, Millis};
use http::{HeaderMap, Response, StatusCode, header};
use http_body::Body;
use serde::{Deserialize, Serialize};

use super::body::ResponseBody;
use super::hit_fields::HitFields;
use super::recorder::Recording;
use crate::rules::per_request::PerRequestFields;
use crate::rules::vary::{Selection, is_for_any_origin};

/// What a field costs in memory beyond its text, here and among the [`HitFields`].
const FIELD_OVERHEAD: usize = 256;

/// This type's name is part of the stored format.
pub(crate) struct Stored {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub content: Recording,
    pub reuse: Reuse,
    /// The engine reads this when it stores the response, and keeps the time itself from then on.
    pub lifetime: Lifetime,
    /// A pod with other settings may have stored fields that this one does not replay.
    has_per_request_fields: OnceLock<bool>,
    pub hit_fields: HitFields,
}

/// The conditions on serving a response. Its field names are part of the stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Reuse {
    /// Which requests the response suits, if it is one of several variants.
    pub selection: Option<Selection>,
    /// If this is set, every use must be validated first. Should validation fail, the response may
    /// still be served while its age is below this number.
    pub validated: Option<Millis>,
    /// The response answered a request with `Authorization`, and said that it may be shared.
    pub answers_authorization: bool,
}

impl Stored {
    pub fn new(status: StatusCode, headers: HeaderMap, content: Recording, reuse: Reuse, lifetime: Lifetime) -> Self {
        Self {
            status,
            headers,
            content,
            reuse,
            lifetime,
            has_per_request_fields: OnceLock::new(),
            hit_fields: HitFields::default(),
        }
    }

    /// A response that is only compared with a stored one, and so needs no lifetime.
    pub fn for_comparison(status: StatusCode, headers: HeaderMap, content: Recording) -> Self {
        Self::new(status, headers, content, Reuse::default(), Lifetime::fresh_for(0))
    }

    pub fn to_response<B: Body>(&self, per_request: &PerRequestFields) -> Response<ResponseBody<B>> {
        self.with_fields(self.replayed_fields(per_request))
    }

    #[inline]
    pub fn with_fields<B: Body>(&self, fields: HeaderMap) -> Response<ResponseBody<B>> {
        let mut response = Response::new(self.content.body());
        *response.status_mut() = self.status;
        *response.headers_mut() = fields;
        response
    }

    pub fn replayed_fields(&self, per_request: &PerRequestFields) -> HeaderMap {
        let mut fields = self.headers.clone();
        if *self.has_per_request_fields.get_or_init(|| self.headers.keys().any(|name| per_request.contains(name))) {
            per_request.remove_from(&mut fields);
        }
        fields
    }

    /// For the user's own comparison.
    pub fn to_plain_response(&self) -> Response<Bytes> {
        let mut response = Response::new(self.content.data.clone());
        *response.status_mut() = self.status;
        *response.headers_mut() = self.headers.clone();
        response
    }

    /// Whether this is the variant that the request asks for.
    pub fn is_variant_for(&self, request: &HeaderMap) -> bool {
        let selection = self.reuse.selection.as_ref();
        let suits_origin = !request.contains_key(header::ORIGIN)
            || selection.is_some_and(Selection::has_origin)
            || is_for_any_origin(&self.headers);
        suits_origin && self.matches_vary(request)
    }

    pub fn matches_vary(&self, request: &HeaderMap) -> bool {
        self.reuse.selection.as_ref().is_none_or(|selection| selection.matches(request))
    }

    pub fn needs_validation(&self) -> bool {
        self.reuse.validated.is_some()
    }

    /// Whether, at this age, it may be served in place of a validation that failed.
    pub fn may_replace_failed_validation(&self, age: Millis) -> bool {
        self.reuse.validated.is_some_and(|limit| age < limit)
    }

    /// About how many bytes of memory it holds.
    pub fn weight(&self) -> usize {
        let trailers = self.content.trailers.as_deref().map_or(0, weight_of_fields);
        self.content.data.len() + weight_of_fields(&self.headers) + trailers
    }
}

fn weight_of_fields(fields: &HeaderMap) -> usize {
    fields.iter().map(|(name, value)| name.as_str().len() + value.len() + FIELD_OVERHEAD).sum()
}
