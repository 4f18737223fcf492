#![allow(unused)]
use cache_core::CacheKey;

struct Pool;

#[derive(CacheKey)]
struct UnkeyedField {
    db: Pool,
}

#[derive(CacheKey)]
struct UnknownOption(#[cache_key(ignore)] u8);

#[derive(CacheKey)]
#[cache_key(skip)]
struct OnTheType;

#[derive(CacheKey)]
enum OnAVariant {
    #[cache_key(skip)]
    A,
}

#[derive(CacheKey)]
union Union {
    a: u8,
}

fn main() {}
