//! Signing in and out, and the tenant of each request.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::middleware::Next;
use axum::response::{NoContent, Response};
use cache_core::cached;
use cache_sqlx::Db;

use crate::error::Error;
use crate::model::Login;

/// Answers with the new session's token.
pub async fn sign_in(State(db): State<Db>, Json(login): Json<Login>) -> Result<String, Error> {
    let query = sqlx::query_scalar(
        "INSERT INTO sessions (email)
         SELECT email FROM accounts WHERE email = lower($1) AND password_hash = crypt($2, password_hash)
         RETURNING token",
    );
    query.bind(login.email.trim()).bind(login.password).fetch_optional(&db).await?.ok_or(Error::NotSignedIn)
}

pub async fn sign_out(State(db): State<Db>, headers: HeaderMap) -> Result<NoContent, Error> {
    sqlx::query("DELETE FROM sessions WHERE token = $1").bind(token_in(&headers)?).execute(&db).await?;
    Ok(NoContent)
}

/// Gives the request a `Db` that sees only its tenant's rows.
pub async fn authenticate(State(db): State<Db>, mut request: Request, next: Next) -> Result<Response, Error> {
    let tenant = tenant_of(&db, token_in(request.headers())?).await?.ok_or(Error::NotSignedIn)?;
    request.extensions_mut().insert(db.with_setting("app.tenant", tenant));
    Ok(next.run(request).await)
}

/// Signing out invalidates it, and so does a change to the account.
#[cached(sync, ttl = "1h")]
async fn tenant_of(db: &Db, token: &str) -> sqlx::Result<Option<String>> {
    let query = sqlx::query_scalar("SELECT tenant FROM sessions JOIN accounts USING (email) WHERE token = $1");
    query.bind(token).fetch_optional(db).await
}

fn token_in(headers: &HeaderMap) -> Result<&str, Error> {
    match headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(token.trim()),
        _ => Err(Error::NotSignedIn),
    }
}
