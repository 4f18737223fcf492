//! A shared response, and its form in Redis.

use std::sync::Arc;

use bytes::Bytes;
use cache_core::__private::Millis;
use cache_core::{Codec, CodecError};
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Response, StatusCode};

use super::ResponseBody;

/// `None` marks a URI whose response may not be shared.
pub(super) type Entry = Option<Arc<Stored>>;

pub(super) struct Stored {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
}

impl Stored {
    pub fn new(status: StatusCode, headers: &HeaderMap, body: Bytes) -> Self {
        let named = headers
            .get_all(header::CONNECTION)
            .iter()
            .filter_map(|value| value.to_str().ok())
            .flat_map(|list| list.split(','));
        let mut end_to_end = headers.clone();
        for name in named.chain(["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"])
        {
            end_to_end.remove(name.trim());
        }
        Self { status, headers: end_to_end, body }
    }

    pub fn replay<B: http_body::Body>(&self, age: Millis) -> Response<ResponseBody<B>> {
        let mut response = Response::new(ResponseBody::whole(self.body.clone()));
        (*response.status_mut(), *response.headers_mut()) = (self.status, self.headers.clone());
        let earlier = self.headers.get(header::AGE).and_then(|age| age.to_str().ok()?.parse::<u32>().ok());
        // A full map has no room for it, and `insert` would panic.
        _ = response
            .headers_mut()
            .try_insert(header::AGE, (i64::from(earlier.unwrap_or(0)) + age.max(0) / 1000).into());
        response
    }
}

pub(super) struct ResponseCodec;

type Wire = Option<(u16, Vec<(String, Bytes)>, Bytes)>;

impl Codec<Entry> for ResponseCodec {
    fn encode(entry: &Entry) -> Result<Vec<u8>, CodecError> {
        let wire: Wire = entry.as_ref().map(|stored| {
            let headers =
                stored.headers.iter().map(|(name, value)| (name.to_string(), Bytes::copy_from_slice(value.as_bytes())));
            (stored.status.as_u16(), headers.collect(), stored.body.clone())
        });
        Ok(rmp_serde::to_vec(&wire)?)
    }

    fn decode(bytes: &[u8]) -> Result<Entry, CodecError> {
        let Some((status, fields, body)) = rmp_serde::from_slice::<Wire>(bytes)? else { return Ok(None) };
        let mut headers = HeaderMap::new();
        for (name, value) in fields {
            headers.try_append(HeaderName::try_from(name)?, HeaderValue::from_maybe_shared(value)?)?;
        }
        Ok(Some(Arc::new(Stored { status: status.try_into()?, headers, body })))
    }

    fn size(entry: &Entry) -> Result<usize, CodecError> {
        let field_size = |(name, value): (&HeaderName, &HeaderValue)| name.as_str().len() + value.len();
        Ok(entry.as_ref().map_or(0, |stored| stored.body.len() + stored.headers.iter().map(field_size).sum::<usize>()))
    }
}
