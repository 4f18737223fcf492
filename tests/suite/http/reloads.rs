//! A client's `no-cache`, in a layer that honors it.

use futures_util::stream;

use super::*;

const RELOAD: &str = "GET / | cache-control: no-cache";

fn honoring(cache: &Cache) -> CacheLayer {
    CacheLayer::public(cache.clone()).ttl(HOUR).honor_client_no_cache()
}

#[tokio::test]
async fn a_reload_that_meets_an_error_costs_nobody_else_the_page() {
    for reload in [RELOAD, "GET / | pragma: no-cache", "GET / | cache-control: max-age=0"] {
        for (status, stale_if_error) in [(500, HOUR), (500, ms(0)), (503, HOUR), (429, HOUR), (400, HOUR), (405, HOUR)]
        {
            let (fleet, upstream) = (Fleet::memory(), Upstream::saying("200"));
            let pod = async || upstream.behind(honoring(&fleet.cache().await).stale_if_error(stale_if_error));
            let app = pod().await;
            app.get().await;
            upstream.say(&format!("{status} | cache-control: max-age=60"));
            assert_eq!(app.send(reload).await.status, status);
            assert_eq!((&*app.get().await, &*pod().await.get().await, upstream.calls()), ("1", "1", 2), "{status}");
        }
    }
}

#[tokio::test]
async fn a_reload_whose_body_breaks_off_or_whose_client_leaves_keeps_the_page() {
    let upstream = Upstream::scripted(|_, number| {
        let cut = (number == "2").then(|| Err(std::io::Error::other("cut")));
        response("200", Body::from_stream(stream::iter([Ok(number)].into_iter().chain(cut))))
    });
    let app = upstream.behind(honoring(&Cache::default()));
    app.get().await;
    assert!(app.open(RELOAD).await.collect().await.is_err());
    assert_eq!(app.get().await, "1");

    let gate = upstream.origin.hold_next();
    let leaving = app.spawn(RELOAD);
    gate.reached().await;
    leaving.abort();
    assert!(leaving.await.unwrap_err().is_cancelled());
    assert_eq!(app.texts(&["GET /", RELOAD, "GET /"]).await, "1 4 4");
}

on_each! { [redis, cluster, postgres, sqlite]
    async fn a_reload_that_succeeds_or_finds_the_page_withdrawn_removes_the_old_one_from_every_pod(fleet) {
        let (here, there) = (fleet.cache().await, fleet.cache().await);
        for (path, answer, next_here) in [(1, "200", "2"), (2, "404", "3"), (3, "403", "3"), (4, "200 | cache-control: private", "3")] {
            let upstream = Upstream::saying("200");
            let [near, far] = [&here, &there].map(|cache| upstream.behind(honoring(cache)));
            let get = format!("GET /{path}");
            assert_eq!([near.text(&get).await, far.text(&get).await], ["1", "1"]);
            upstream.say(answer);
            assert_eq!(near.text(&format!("{get} | cache-control: no-cache")).await, "2");
            hear(&there, &here).await;
            assert_eq!(near.text(&get).await, next_here, "{answer}");
            assert_ne!(far.text(&get).await, "1", "{answer}");
        }
    }
}

#[tokio::test]
async fn during_a_reload_others_get_the_stored_page_and_other_reloads_wait_for_it() {
    for (answer, after) in [("200", "2"), ("500", "1")] {
        let upstream = Upstream::saying("200");
        let app = upstream.behind(honoring(&Cache::default()));
        app.get().await;
        upstream.say(answer);
        let gate = upstream.origin.hold_next();
        let first = app.spawn(RELOAD);
        gate.reached().await;
        let mut others = Box::pin(futures_util::future::join_all([(); 20].map(|()| app.text(RELOAD))));
        assert!(futures_util::FutureExt::now_or_never(&mut others).is_none());
        assert_eq!(app.get().await, "1");
        gate.open();
        assert_eq!(others.await, [after; 20]);
        assert_eq!((&*first.await.unwrap().text, upstream.calls()), ("2", 2));
    }
}

on_each! { [alone, redis]
    async fn a_reload_that_an_invalidation_overtakes_is_not_stored(fleet) {
        let (cache, upstream) = (fleet.cache().await, Upstream::saying("200 | cache-tag: late"));
        let app = upstream.behind(honoring(&cache).response_tags());
        for tag in ["uri:/", "late"] {
            app.get().await;
            let gate = upstream.origin.hold_next();
            let reload = app.spawn(RELOAD);
            gate.reached().await;
            cache.invalidate_tag(tag).await.unwrap();
            gate.open();
            assert_ne!(reload.await.unwrap().text, app.get().await, "{tag}");
        }
    }
}

#[tokio::test]
async fn reloads_wait_for_retry_after() {
    let upstream = Upstream::saying("200");
    let app = upstream.behind(honoring(&Cache::default()));
    app.get().await;
    upstream.say("503 | retry-after: 600");
    assert_eq!(app.texts(&[RELOAD; 3]).await, "2 1 1");
}
