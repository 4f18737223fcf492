//! The service in `service.rs`, before a deploy.

mod service;

use cache_core::cached;

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
struct User {
    name: String,
}

#[cached(sync, ttl = "1h", name = "titles", skip(row), tags("all"), handle = titles_entry)]
async fn titles(row: &str) -> String {
    format!("{row}, all of them")
}

/// A `Named` cannot see its loader, so one that changes needs a new version.
const VERSION_OF_LOADER: u8 = 1;

#[cached(sync, ttl = "1h", name = "motto", skip(row))]
async fn motto(row: &str) -> String {
    row.split(' ').map(|word| format!("{word}!")).collect::<Vec<_>>().join(" ")
}

fn main() -> anyhow::Result<()> {
    service::run()
}
