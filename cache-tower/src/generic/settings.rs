use std::fmt;
use std::sync::Arc;

use cache_core::Named;

type KeyOf<Request, K> = Arc<dyn Fn(&Request) -> Option<K> + Send + Sync>;

/// What a layer passes on to each of its services.
pub(super) struct Settings<Request, K, V> {
    pub named: Arc<Named<K, V>>,
    pub key_of: KeyOf<Request, K>,
}

impl<Request, K, V> Clone for Settings<Request, K, V> {
    fn clone(&self) -> Self {
        Self { named: Arc::clone(&self.named), key_of: Arc::clone(&self.key_of) }
    }
}

/// Users know the settings as the layer, so they are printed under its name.
impl<Request, K, V> fmt::Debug for Settings<Request, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GenericCacheLayer").field(&self.named).finish()
    }
}
