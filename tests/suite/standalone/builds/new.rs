//! The service in `service.rs`, after a deploy that changes a struct, a body, and the layout of a function.

mod service;

use cache_core::cached;

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
struct User {
    name: String,
    banned_at: Option<u64>,
}

#[cached(sync, ttl = "1h", name = "titles", skip(row), tags("all"), handle = titles_entry)]
async fn titles(row: &str) -> String {
    format!("{row}, without the banned ones")
}

/// A `Named` cannot see its loader, so one that changes needs a new version.
const VERSION_OF_LOADER: u8 = 2;

/// The code is the same.
#[rustfmt::skip]
#[cached(sync, ttl = "1h", name = "motto", skip(row))]
async fn motto(
    row: &str,
) -> String {
    row.split(' ')
        // Each word is shouted.
        .map(|word| { format!("{word}!",) })
        .collect::<Vec<_>>()
        .join(" ")
}

fn main() -> anyhow::Result<()> {
    service::run()
}
