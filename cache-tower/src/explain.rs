//! What the layers' `explain` methods share.

use std::{error, fmt};

use cache_core::Explanation;
use cache_core::raw::Served;

use crate::handoff::EngineCall;

/// Why a layer has nothing to explain: it passes such a request through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NotCached {
    /// A word such as `credentials` or `method`, as in the debug log and in `Cache-Status`.
    pub reason: &'static str,
}

impl fmt::Display for NotCached {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the layer passes this request through: {}", self.reason)
    }
}

impl error::Error for NotCached {}

/// A pass marker is left out, since it is no response. `last_unstored` says why there is one.
pub(crate) async fn explain_entry(engine: &EngineCall) -> Explanation {
    let mut explanation = engine.explain().await;
    if let Ok(Some(Served { value: None, .. })) = engine.peek().await {
        explanation.memory = None;
        explanation.store = None;
    }
    explanation
}
