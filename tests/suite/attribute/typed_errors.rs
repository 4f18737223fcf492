//! Waiters get the function's own errors, although those are not `Clone`.

use futures_util::future::join_all;

use super::*;

#[derive(Debug, thiserror::Error)]
enum AppError {
    #[error("not found")]
    NotFound,
    #[error("moved to {to}")]
    Moved { to: String },
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Cache(#[from] cache_core::Error),
}

/// Neither `Clone` nor `Display`, and the cache cannot make one.
struct Foreign(usize);

/// Makes 300 calls, and lets the first one's load end once all the others wait for it.
#[allow(clippy::future_not_send, reason = "all the calls are on one task")]
async fn crowd<T>(pod: &Cache, origin: &Origin, call: impl AsyncFn() -> T) -> Vec<T> {
    let gate = origin.hold_next();
    let before = pod.stats().of("item").loads_coalesced;
    let open = async {
        until("all wait", || pod.stats().of("item").loads_coalesced == before + 299).await;
        gate.open();
    };
    soon(async { tokio::join!(join_all((0..300).map(|_| call())), open).0 }).await
}

on_each! {
    [alone, redis]

    async fn waiters_get_a_clone_of_each_listed_variant(fleet) {
        #[cached(sync, ttl = "1h", stale = "1h", clone_errors(AppError::NotFound, AppError::Moved { to }), cache = pod, skip(pod, origin), name = "item")]
        async fn item(pod: &Cache, origin: &Origin, id: u8) -> Result<u8, AppError> {
            crate::attribute::run(origin).await;
            Err(match id {
                0 => AppError::NotFound,
                1 => AppError::Moved { to: "here".to_owned() },
                _ => std::io::Error::other("down").into(),
            })
        }

        let (pod, origin) = (fleet.cache().await, Origin::default());
        let results = crowd(&pod, &origin, async || item(&pod, &origin, 0).await).await;
        assert!(results.iter().all(|result| matches!(result, Err(AppError::NotFound))));
        let results = crowd(&pod, &origin, async || item(&pod, &origin, 1).await).await;
        assert!(results.iter().all(|result| matches!(result, Err(AppError::Moved { to }) if to == "here")));
        let results = crowd(&pod, &origin, async || item(&pod, &origin, 2).await).await;
        assert_eq!(results.iter().filter(|result| matches!(result, Err(AppError::Cache(_)))).count(), 299);
        assert_eq!(origin.loads(), 3);
    }

    async fn with_own_errors_waiters_load_one_at_a_time_until_one_succeeds(fleet) {
        #[cached(sync, ttl = "1h", own_errors, cache = pod, skip(pod, origin), name = "item")]
        async fn item(pod: &Cache, origin: &Origin) -> Result<usize, Foreign> {
            let loads = crate::attribute::run(origin).await;
            // A load that ran beside this one would be counted meanwhile.
            tokio::time::sleep(ms(2)).await;
            assert_eq!(origin.loads(), loads);
            if loads <= 20 { Err(Foreign(loads)) } else { Ok(loads) }
        }

        let (pod, origin) = (fleet.cache().await, Origin::default());
        let results = crowd(&pod, &origin, async || item(&pod, &origin).await).await;
        let mut errors: Vec<_> = results.iter().filter_map(|result| Some(result.as_ref().err()?.0)).collect();
        errors.sort_unstable();
        assert_eq!(errors, (1..=20).collect::<Vec<_>>());
        assert_eq!(origin.loads(), 21);
    }
}

#[tokio::test]
async fn both_options_together_give_no_caller_an_error_of_the_caches() {
    #[cached(sync, ttl = "1h", error_ttl = "1h", own_errors, clone_errors(AppError::NotFound), cache = pod, skip(pod, origin), name = "item")]
    async fn item(pod: &Cache, origin: &Origin) -> Result<u8, AppError> {
        Err(if run(origin).await <= 3 { std::io::Error::other("down").into() } else { AppError::NotFound })
    }

    let (pod, origin) = (Cache::default(), Origin::default());
    let results = crowd(&pod, &origin, async || item(&pod, &origin).await).await;
    assert_eq!(results.iter().filter(|result| matches!(result, Err(AppError::Io(_)))).count(), 3);
    assert_eq!(results.iter().filter(|result| matches!(result, Err(AppError::NotFound))).count(), 297);
    assert!(matches!(item(&pod, &origin).await, Err(AppError::NotFound)));
    assert_eq!(origin.loads(), 4);
}
