//! The counters that belong to no name. They cover every cache in the process.

use super::stats::Counter;

pub(crate) static INVALIDATIONS: Invalidations =
    Invalidations { key: Counter::new(), tag: Counter::new(), name: Counter::new(), namespace: Counter::new() };

pub(crate) static STORE_ERRORS: StoreErrors =
    StoreErrors { not_sent: Counter::new(), no_reply: Counter::new(), refused: Counter::new() };

pub(crate) struct Invalidations {
    pub key: Counter,
    pub tag: Counter,
    pub name: Counter,
    pub namespace: Counter,
}

pub(crate) struct StoreErrors {
    pub not_sent: Counter,
    pub no_reply: Counter,
    pub refused: Counter,
}
