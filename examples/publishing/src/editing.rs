//! The handlers that write. Anyone may call them: a real service would ask who it is first.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::NoContent;
use sqlx::PgPool;

use crate::error::Error;
use crate::model::Draft;
use crate::writes;

/// The new row's id.
type Created = (StatusCode, Json<i64>);

pub async fn add_author(State(db): State<PgPool>, name: String) -> Result<Created, Error> {
    let id = writes::add_author(&db, name).await?;
    Ok((StatusCode::CREATED, Json(id)))
}

pub async fn rename_author(State(db): State<PgPool>, Path(id): Path<i64>, name: String) -> Result<NoContent, Error> {
    writes::rename_author(&db, id, name).await?;
    Ok(NoContent)
}

pub async fn publish(State(db): State<PgPool>, Json(draft): Json<Draft>) -> Result<Created, Error> {
    let id = writes::publish(&db, draft).await?;
    Ok((StatusCode::CREATED, Json(id)))
}

pub async fn retitle(State(db): State<PgPool>, Path(id): Path<i64>, title: String) -> Result<NoContent, Error> {
    writes::retitle(&db, id, title).await?;
    Ok(NoContent)
}

pub async fn delete_articles(State(db): State<PgPool>, Json(ids): Json<Vec<i64>>) -> Result<NoContent, Error> {
    writes::delete_articles(&db, &ids).await?;
    Ok(NoContent)
}

pub async fn feature(State(db): State<PgPool>, Path(id): Path<i64>) -> Result<NoContent, Error> {
    writes::feature(&db, id).await?;
    Ok(NoContent)
}
