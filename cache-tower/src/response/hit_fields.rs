//! The fields of a hit, with its `Age` and `Cache-Status`. They change once a second, so most hits only copy them.

use http::HeaderMap;
use parking_lot::RwLock;

/// A response's age, and the time for which it is still fresh, in whole seconds.
pub(crate) type Seconds = (i64, i64);

#[derive(Default)]
pub(crate) struct HitFields(RwLock<Option<(Seconds, HeaderMap)>>);

impl HitFields {
    #[inline]
    pub fn get(&self, seconds: Seconds, build: impl FnOnce() -> HeaderMap) -> HeaderMap {
        // A hit never waits: while another one writes, it builds its own.
        if let Some(last) = self.0.try_read()
            && let Some((built_at, fields)) = &*last
            && *built_at == seconds
        {
            return fields.clone();
        }
        let fields = build();
        if let Some(mut last) = self.0.try_write() {
            *last = Some((seconds, fields.clone()));
        }
        fields
    }
}
