#![allow(unused)]
use cache_core::Tag;

#[derive(Tag)]
struct NoText;

#[derive(Tag)]
#[tag("product:{idd}")]
struct Typo {
    id: u64,
}

#[derive(Tag)]
#[tag("product:{id}")]
struct Forgotten {
    tenant: String,
    id: u64,
}

#[derive(Tag)]
enum Enum {}

fn main() {}
