use cache_core::raw;

use crate::response::entry::Entry;

/// One request's call to the engine, for one key.
pub(crate) type EngineCall = raw::Call<Entry, LoadFailure>;

/// Why a load produced no entry. The response itself still goes back to the caller that sent the request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LoadFailure {
    /// The inner service returned an error, or a status that says it is in trouble.
    ServiceFailed,
    /// The response that was stored before must not be served again, so the engine evicts it.
    StoredIsObsolete,
}
