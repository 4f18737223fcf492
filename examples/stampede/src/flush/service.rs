//! The routes that the pods serve for the second table.

use std::time::SystemTime;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use cache_core::cached;
use example_catalog::{Catalog, Mode};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Spending {
    pub cents: i64,
    /// It tells a client whether it got a hit.
    pub loaded_at: SystemTime,
}

#[cached(ttl = "1h", cache = catalog.cache, skip(catalog))]
async fn check_then_load(catalog: &Catalog, customer: i64) -> anyhow::Result<Spending> {
    load(catalog, customer).await
}

#[cached(sync, ttl = "1h", cache = catalog.cache, skip(catalog))]
async fn single_flight(catalog: &Catalog, customer: i64) -> anyhow::Result<Spending> {
    load(catalog, customer).await
}

async fn load(catalog: &Catalog, customer: i64) -> anyhow::Result<Spending> {
    Ok(Spending { cents: catalog.database.spending(customer).await?, loaded_at: SystemTime::now() })
}

pub fn router(catalog: Catalog, mode: Mode) -> Router {
    let spending = async move |State(catalog): State<Catalog>, Path(customer)| {
        answer(match mode {
            Mode::CheckThenLoad => check_then_load(&catalog, customer).await,
            _ => single_flight(&catalog, customer).await,
        })
    };
    Router::new()
        .route("/customers/{id}", get(spending))
        .route("/uncached", get(async |State(catalog): State<Catalog>| answer(catalog.database.ping().await)))
        .route("/flush", get(async |State(catalog): State<Catalog>| answer(catalog.cache.invalidate_all().await)))
        .with_state(catalog)
}

fn answer<T, E>(result: Result<T, E>) -> Result<Json<T>, StatusCode> {
    result.map(Json).map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
}
