//! A shared response, and its form in Redis.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use cache_core::raw::{Lifetime, Millis};
use cache_core::{Codec, CodecError};
use http::header::{HeaderMap, HeaderName, HeaderValue};
use http::{Response, StatusCode};
use http_body::Body;
use serde::{Deserialize, Serialize};

use super::body::ResponseBody;
use super::record::Recording;

/// How often one request finds out whether a URI that is not being shared now can be.
const PROBE_INTERVAL: Millis = 1_000;

/// How long a marker lasts without traffic.
const MARKER_LIFE: Millis = 30_000;

/// What a field costs in memory beyond its text.
const FIELD_OVERHEAD: usize = 128;

/// `None` marks a URI whose response may not be shared.
pub(crate) type Entry = Option<Arc<Stored>>;

pub(crate) struct Stored {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub content: Recording,
    pub reuse: Reuse,
    /// For the engine, which keeps the time from then on.
    pub lifetime: Lifetime,
}

/// The conditions on serving a response.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Reuse {
    pub selection: Option<Selection>,
    /// Each use must be validated. Below this age it may stand in if that fails.
    pub validated: Option<Millis>,
    /// It answered a request with `Authorization`, and said that it may be shared.
    pub answers_authorization: bool,
}

/// The request fields that `Vary` names, and the digest of their values.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Selection {
    pub names: Vec<String>,
    pub digest: Bytes,
    /// The values, once this pod has seen them, so that a hit computes no digest.
    #[serde(skip)]
    pub values: OnceLock<Vec<u8>>,
}

pub(crate) fn lifetime_of(entry: &Entry) -> Lifetime {
    entry.as_ref().map_or_else(|| marker_lifetime(MARKER_LIFE), |stored| stored.lifetime)
}

/// Always at hand, so that nobody waits for a load, and due often, so that one request finds out more.
pub(crate) fn marker_lifetime(life: Millis) -> Lifetime {
    let mut lifetime = Lifetime::fresh_for(life);
    lifetime.refresh = PROBE_INTERVAL;
    lifetime
}

/// About how many bytes of memory an entry holds.
pub(crate) fn weight_of(entry: &Entry) -> usize {
    let Some(stored) = entry else { return 0 };
    let fields = stored.headers.iter().chain(stored.content.trailers.as_deref().into_iter().flatten());
    let fields: usize = fields.map(|(name, value)| name.as_str().len() + value.len() + FIELD_OVERHEAD).sum();
    stored.content.data.len() + fields
}

impl Stored {
    pub fn to_response<B: Body>(&self) -> Response<ResponseBody<B>> {
        let mut response = Response::new(self.content.body());
        (*response.status_mut(), *response.headers_mut()) = (self.status, self.headers.clone());
        response
    }
}

pub(crate) struct ResponseCodec;

type Fields = Vec<(String, Bytes)>;

/// Written with its field names, so that a later release can add one.
#[derive(Serialize, Deserialize)]
struct Wire {
    status: u16,
    headers: Fields,
    body: Bytes,
    trailers: Option<Fields>,
    reuse: Reuse,
}

impl Codec<Entry> for ResponseCodec {
    fn encode(entry: &Entry) -> Result<Vec<u8>, CodecError> {
        let list = |fields: &HeaderMap| {
            fields.iter().map(|(name, value)| (name.to_string(), Bytes::copy_from_slice(value.as_bytes()))).collect()
        };
        let wire = entry.as_ref().map(|stored| Wire {
            status: stored.status.as_u16(),
            headers: list(&stored.headers),
            body: stored.content.data.clone(),
            trailers: stored.content.trailers.as_deref().map(list),
            reuse: stored.reuse.clone(),
        });
        Ok(rmp_serde::to_vec_named(&wire)?)
    }

    fn decode(bytes: &[u8]) -> Result<Entry, CodecError> {
        let map = |fields: Fields| {
            fields.into_iter().try_fold(HeaderMap::new(), |mut map, (name, value)| {
                map.try_append(HeaderName::try_from(name)?, HeaderValue::from_maybe_shared(value)?)?;
                Ok::<_, CodecError>(map)
            })
        };
        let Some(wire) = rmp_serde::from_slice::<Option<Wire>>(bytes)? else { return Ok(None) };
        Ok(Some(Arc::new(Stored {
            status: wire.status.try_into()?,
            headers: map(wire.headers)?,
            content: Recording { data: wire.body, trailers: wire.trailers.map(map).transpose()?.map(Box::new) },
            reuse: wire.reuse,
            lifetime: Lifetime::fresh_for(0),
        })))
    }
}
