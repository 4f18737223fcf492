//! The handlers that write.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::NoContent;
use axum::{Extension, Json};
use cache_sqlx::Db;

use crate::error::Error;
use crate::model::Draft;
use crate::writes;

/// The new row's id.
type Created = (StatusCode, Json<i64>);

pub async fn add_author(Extension(db): Extension<Db>, name: String) -> Result<Created, Error> {
    let id = writes::add_author(&db, name).await?;
    Ok((StatusCode::CREATED, Json(id)))
}

pub async fn rename_author(
    Extension(db): Extension<Db>,
    Path(id): Path<i64>,
    name: String,
) -> Result<NoContent, Error> {
    writes::rename_author(&db, id, name).await?;
    Ok(NoContent)
}

pub async fn publish(Extension(db): Extension<Db>, Json(draft): Json<Draft>) -> Result<Created, Error> {
    let id = writes::publish(&db, draft).await?;
    Ok((StatusCode::CREATED, Json(id)))
}

pub async fn retitle(Extension(db): Extension<Db>, Path(id): Path<i64>, title: String) -> Result<NoContent, Error> {
    writes::retitle(&db, id, title).await?;
    Ok(NoContent)
}

pub async fn delete_articles(Extension(db): Extension<Db>, Json(ids): Json<Vec<i64>>) -> Result<NoContent, Error> {
    writes::delete_articles(&db, &ids).await?;
    Ok(NoContent)
}

pub async fn feature(Extension(db): Extension<Db>, Path(id): Path<i64>) -> Result<NoContent, Error> {
    writes::feature(&db, id).await?;
    Ok(NoContent)
}
