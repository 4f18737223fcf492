//! What becomes of a function's errors.

use std::io;

use cache_core::Error;
use futures_util::future::join_all;

use super::*;

/// Three calls, of which two wait for the first, whose load fails.
async fn fail_together<T>(cache: &Cache, origin: &Origin, call: impl AsyncFn() -> T) -> Vec<T> {
    let gate = origin.hold_next();
    origin.fail_with(io::ErrorKind::NotFound);
    let release = async {
        until("two wait", || cache.stats().total().loads_coalesced == 2).await;
        gate.open();
    };
    tokio::join!(join_all([call(), call(), call()]), release).0
}

#[tokio::test]
async fn an_error_is_not_stored_behind_an_alias_or_a_type_parameter() {
    type ApiResult<T> = Result<T, String>;

    #[cached(sync, ttl = "1h", skip(origin))]
    async fn aliased(origin: &Origin) -> ApiResult<u64> {
        origin.clone().load().await.map_err(|error| error.to_string())
    }

    #[cached(local, ttl = "1h", skip(origin, wrap))]
    async fn generic<T: cache_core::Value>(origin: &Origin, wrap: fn(ApiResult<u64>) -> T) -> T {
        wrap(origin.clone().load().await.map_err(|error| error.to_string()))
    }

    let origin = Origin::default();
    origin.fail_with(io::ErrorKind::Other);
    assert!(aliased(&origin).await.is_err() && generic(&origin, |result| result).await.is_err());
    origin.fail_with(None);
    for _ in 0..2 {
        assert_eq!([aliased(&origin).await, generic(&origin, |result| result).await], [Ok(1), Ok(1)]);
    }
    assert_eq!(origin.loads(), 4);
}

#[tokio::test]
async fn waiters_get_a_clone_of_an_error_that_is_clone() {
    #[cached(sync, ttl = "1h", cache = cache, skip(cache, origin))]
    async fn get(cache: &Cache, origin: &Origin) -> Result<u64, io::ErrorKind> {
        origin.clone().load().await.map_err(|error| error.kind())
    }

    let (cache, origin) = (Cache::default(), Origin::default());
    let answers = fail_together(&cache, &origin, || get(&cache, &origin)).await;
    assert_eq!((answers, origin.loads()), (vec![Err(io::ErrorKind::NotFound); 3], 1));
}

#[tokio::test]
async fn waiters_get_the_text_of_a_boxed_or_anyhow_error() {
    #[cached(sync, ttl = "1h", cache = cache, skip(cache, origin))]
    async fn any(cache: &Cache, origin: &Origin) -> anyhow::Result<u64> {
        Ok(origin.clone().load().await?)
    }

    #[cached(sync, ttl = "1h", cache = cache, skip(cache, origin))]
    async fn boxed(cache: &Cache, origin: &Origin) -> Result<u64, Box<dyn std::error::Error + Send + Sync>> {
        Ok(origin.clone().load().await?)
    }

    let shared = "the shared load failed: the origin is down";
    let (cache, origin) = (Cache::default(), Origin::default());
    let texts = fail_together(&cache, &origin, async || any(&cache, &origin).await.unwrap_err().to_string()).await;
    assert_eq!(texts, ["the origin is down", shared, shared]);
    let cache = Cache::default();
    assert_eq!(
        fail_together(&cache, &origin, async || boxed(&cache, &origin).await.unwrap_err().to_string()).await,
        texts
    );
}

#[tokio::test]
async fn map_err_turns_the_caches_error_into_one_that_has_no_from() {
    enum Foreign {
        Own,
        Cache(Error),
    }

    #[cached(sync, ttl = "1h", cache = cache, skip(cache, origin), map_err = Foreign::Cache)]
    async fn get(cache: &Cache, origin: &Origin) -> Result<u64, Foreign> {
        origin.clone().load().await.map_err(|_| Foreign::Own)
    }

    let (cache, origin) = (Cache::default(), Origin::default());
    let answers = fail_together(&cache, &origin, || get(&cache, &origin)).await;
    assert!(matches!(
        answers[..],
        [Err(Foreign::Own), Err(Foreign::Cache(Error::Load { .. })), Err(Foreign::Cache(_))]
    ));
}
