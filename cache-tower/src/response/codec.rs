//! An entry's form in Redis.

use std::sync::Arc;

use bytes::Bytes;
use cache_core::raw::Lifetime;
use cache_core::{Codec, CodecError};
use http::header::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::recorder::Recording;
use super::stored::{Reuse, Stored};

/// This type's name is part of the stored format.
pub(crate) struct ResponseCodec;

type Fields = Vec<(String, Bytes)>;

/// It is written with its field names, so that a later release can add a field.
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
        let wire = entry.as_ref().map(|stored| Wire {
            status: stored.status.as_u16(),
            headers: to_list(&stored.headers),
            body: stored.content.data.clone(),
            trailers: stored.content.trailers.as_deref().map(to_list),
            reuse: stored.reuse.clone(),
        });
        Ok(rmp_serde::to_vec_named(&wire)?)
    }

    fn decode(bytes: &[u8]) -> Result<Entry, CodecError> {
        let Some(wire) = rmp_serde::from_slice::<Option<Wire>>(bytes)? else { return Ok(None) };
        let status = wire.status.try_into()?;
        let headers = to_map(wire.headers)?;
        let trailers = match wire.trailers {
            Some(fields) => Some(Box::new(to_map(fields)?)),
            None => None,
        };
        let content = Recording::new(wire.body, trailers);
        // The engine already has the deadlines of an entry that it reads from Redis.
        let lifetime = Lifetime::fresh_for(0);
        Ok(Some(Arc::new(Stored::new(status, headers, content, wire.reuse, lifetime))))
    }
}

fn to_list(fields: &HeaderMap) -> Fields {
    fields.iter().map(|(name, value)| (name.to_string(), Bytes::copy_from_slice(value.as_bytes()))).collect()
}

fn to_map(fields: Fields) -> Result<HeaderMap, CodecError> {
    let mut map = HeaderMap::new();
    for (name, value) in fields {
        map.try_append(HeaderName::try_from(name)?, HeaderValue::from_maybe_shared(value)?)?;
    }
    Ok(map)
}
