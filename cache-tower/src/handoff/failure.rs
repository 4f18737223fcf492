use std::sync::Arc;

use cache_core::raw::{self, Served};

use crate::response::entry::Entry;
use crate::response::stored::Stored;

/// One request's call to the engine, for one key.
pub(crate) type EngineCall = raw::Call<Entry, LoadFailure>;

/// Why a load produced no entry. The response itself still goes back to the caller that sent the request.
#[derive(Clone)]
pub(crate) enum LoadFailure {
    /// The inner service returned an error, or a status that says it is in trouble.
    ServiceFailed,
    /// The response says nothing about other callers' requests, so it replaces nothing.
    ForOneCaller,
    /// The inner service could not be reached, and this old response may be served for that reason alone.
    Unreachable(Served<Arc<Stored>>),
    /// The response that was stored before must not be served again, so the engine evicts it.
    StoredIsObsolete,
}

impl LoadFailure {
    /// Whether it also holds for the requests that come a while later. An old response has a window of its own.
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::ServiceFailed)
    }
}
