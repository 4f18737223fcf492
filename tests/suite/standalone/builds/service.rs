//! What the two builds have in common. It answers each line of its input, which says how to ask, what for, and what
//! the database has now.

use std::convert::Infallible;
use std::time::Duration;

use cache_core::{Cache, Policy, cached};
use cache_tower::CacheLayer;
use http::{Request, Response};
use http_body_util::BodyExt;
use tower::{Layer, ServiceExt, service_fn};

use crate::{User, VERSION_OF_LOADER, motto, titles, titles_entry};

const HOUR: Duration = Duration::from_secs(3600);

#[allow(clippy::needless_update, reason = "one build has another field")]
fn user_of(row: &str) -> User {
    User { name: row.to_owned(), ..User::default() }
}

#[cached(sync, ttl = "1h", name = "user", skip(row), tags("all"), handle = user_entry)]
async fn user(row: &str) -> Result<Option<User>, Infallible> {
    Ok(Some(user_of(row)))
}

async fn text(what: &str, row: &str) -> String {
    match what {
        "user" => format!("{:?}", user(row).await),
        "titles" => titles(row).await,
        _ => motto(row).await,
    }
}

#[cached(sync, ttl = "1h", name = "above", skip(row))]
async fn above(what: &str, row: &str) -> String {
    text(what, row).await
}

#[tokio::main(flavor = "current_thread")]
pub async fn run() -> anyhow::Result<()> {
    let url = std::env::args().nth(1).unwrap_or_default();
    Cache::builder().redis(url).store_timeout(Duration::from_secs(10)).build()?.install()?;
    let cache = Cache::global();
    let layer = CacheLayer::public(cache.clone()).ttl(HOUR);
    let users = cache.named::<u8, User>("users", Policy::new(HOUR)).tags(|_| ["all"]);
    let lists = cache.named::<u8, String>("lists", Policy::new(HOUR)).tags(|_| ["all"]).version(VERSION_OF_LOADER);
    for line in std::io::stdin().lines() {
        let line: &str = line?.leak();
        let answer = match Vec::from_iter(line.split(' '))[..] {
            ["function", what, row] => text(what, row).await,
            ["above", what, row] => above(what, row).await,
            ["named", "user", row] => format!("{:?}", users.get_or_load(&0, async || anyhow::Ok(user_of(row))).await?),
            ["named", _, row] => lists.get_or_load(&0, async || anyhow::Ok(titles(row).await)).await?,
            ["page", what, row] => {
                let handler =
                    service_fn(move |_| async move { Ok::<_, Infallible>(Response::new(text(what, row).await)) });
                let request = Request::get(format!("http://shop.test/{what}")).body(String::new())?;
                let body = layer.layer(handler).oneshot(request).await?.into_body().collect().await;
                String::from_utf8(body.map_err(|_| anyhow::anyhow!("the body broke off"))?.to_bytes().into())?
            }
            ["invalidate", "tag"] => cache.invalidate_tag("all").await.map(|()| "done".to_owned())?,
            ["invalidate", "keys"] => {
                user_entry().invalidate().await?;
                titles_entry().invalidate().await?;
                users.invalidate(&0).await.map(|()| "done".to_owned())?
            }
            ["count", "loads"] => cache.stats().total().loads_started.to_string(),
            _ => anyhow::bail!("not a command: {line}"),
        };
        println!("{answer}");
    }
    Ok(())
}
