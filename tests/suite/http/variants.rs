//! Section 4.1: `Vary`.

use super::*;

/// Answers with the request's language and the number of the call.
fn multilingual(vary: &'static str) -> Upstream {
    Upstream::scripted(move |request, number| {
        let language = request.headers.get("accept-language").map_or("none", |language| language.to_str().unwrap());
        response(&format!("200 | {vary}"), format!("{language}:{number}"))
    })
}

fn asking(language: impl std::fmt::Display) -> String {
    format!("GET / | accept-language: {language}")
}

on_each! { [alone, redis]
    async fn each_caller_gets_its_own_variant_in_turn_and_on_another_pod(fleet) {
        let upstream = multilingual("vary: x-other, ACCEPT-language");
        let heads = [&*asking("de"), &asking("fr, en"), "GET /", &asking("")];
        assert_eq!(upstream.cached(&fleet.cache().await).texts(&heads).await, "de:1 fr, en:2 none:3 :4");
        let heads = [heads[3], heads[2], &(asking("FR") + "| accept-language: en"), &asking("fr ,en"), heads[0]];
        assert_eq!(upstream.cached(&fleet.cache().await).texts(&heads).await, ":4 none:3 fr, en:2 fr, en:2 de:1");
    }

    async fn a_cold_burst_loads_each_variant_once(fleet) {
        let cache = fleet.cache().await;
        let upstream = multilingual("vary: accept-language");
        let languages = ["de", "fr", "en"].repeat(10);
        let heads = Vec::from_iter(languages.iter().map(asking));
        let replies = upstream.cached(&cache).burst(&cache, &upstream, &Vec::from_iter(heads.iter().map(String::as_str))).await;
        assert!(replies.iter().zip(languages).all(|(reply, language)| reply.text.starts_with(language)), "{replies:?}");
        assert_eq!(upstream.calls(), 3);
    }
}

#[tokio::test]
async fn a_star_or_an_unreadable_vary_matches_no_other_request() {
    for vary in ["vary: *", "vary: accept-language | vary: , *", "vary: two words"] {
        let cache = Cache::default();
        let upstream = multilingual(vary);
        assert_eq!(distinct_texts(&upstream.cached(&cache).burst(&cache, &upstream, &["GET /"; 4]).await), 4, "{vary}");
    }
}

#[tokio::test]
async fn an_encoded_body_varies_on_the_encoding_even_if_it_does_not_say_so() {
    let app = Upstream::saying("200 | content-encoding: br").cached(&Cache::default());
    assert_eq!(app.texts(&["GET / | accept-encoding: br", "GET /", "GET / | accept-encoding: BR"]).await, "1 2 1");
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn each_stale_variant_refreshes_in_the_background_and_replaces_errors_only_for_its_own_callers() {
    let upstream =
        multilingual("vary: accept-language | cache-control: max-age=10, stale-while-revalidate=10, stale-if-error=99");
    let app = upstream.proxied();
    let heads = [&*asking("fr"), &asking("de")];
    assert_eq!(app.texts(&[heads[1], heads[0]]).await, "de:1 fr:2");
    advance(secs(11)).await;
    assert_eq!(app.texts(&heads).await, "fr:2 de:1");
    settle().await;
    assert_eq!(app.texts(&heads).await, "fr:3 de:4");

    advance(secs(30)).await;
    upstream.origin.fail_with(std::io::ErrorKind::Other);
    assert_eq!((&*app.texts(&heads).await, app.send(&asking("en")).await.status), ("fr:3 de:4", 502));
}

#[tokio::test]
async fn variants_are_bounded_and_their_values_stay_out_of_redis() {
    let fleet = Fleet::redis();
    let upstream = Upstream::saying("200 | vary: x-secret");
    let cache = fleet.cache().await;
    let app = upstream.cached(&cache);
    for number in 1..=300 {
        assert_eq!(app.text(&format!("GET / | x-secret: hunter{number}")).await, number.to_string());
    }
    let keys = fleet.server().keys("*:value");
    assert!((50..=65).contains(&keys.len()) && cache.stats().entries() == keys.len(), "{}", keys.len());
    for key in keys {
        assert!(
            !String::from_utf8_lossy(&fleet.server().run::<Vec<Vec<u8>>>(&format!("HVALS {key}")).concat())
                .contains("hunter")
        );
    }
}
