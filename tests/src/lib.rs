//! Compiles and runs the examples in the manual.
#![cfg(doctest)]

macro_rules! pages {
    ($($name:ident = $path:literal)*) => {$(
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme = "README.md"
    guarantees = "docs/guarantees.md"
    invalidation = "docs/invalidation.md"
    keys = "docs/keys.md"
    options = "docs/options.md"
    performance = "docs/performance.md"
    redis = "docs/redis.md"
}
