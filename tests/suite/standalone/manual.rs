//! Compiles and runs the examples in the manual, some of which pause tokio's clock.
#![cfg(all(doctest, feature = "paused-clock"))]

macro_rules! pages {
    ($($name:ident = $path:literal)*) => {$(
        #[doc = include_str!(concat!("../../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme = "README.md"
    equivalents = "docs/equivalents.md"
    guarantees = "docs/guarantees.md"
    http = "docs/http.md"
    invalidation = "docs/invalidation.md"
    keys = "docs/keys.md"
    metrics = "docs/metrics.md"
    operations = "docs/operations.md"
    options = "docs/options.md"
    performance = "docs/performance.md"
    postgres = "docs/postgres.md"
    redis = "docs/redis.md"
    service = "docs/service.md"
    sql = "docs/sql.md"
    stores = "docs/stores.md"
    testing = "docs/testing.md"
    tuning = "docs/tuning.md"
}

/// The examples of the last release, as `tests/parts/released-docs/run` takes them from git.
#[cfg(feature = "released-docs")]
mod released {
    include!("../../../target/released/doc-examples/modules.rs");
}
