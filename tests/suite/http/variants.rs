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

on_each! { [alone, redis, postgres, sqlite]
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
    let upstream = Upstream::saying("200 | vary: x-secret | cache-control: max-age=3600");
    let cache = fleet.cache().await;
    let app = upstream.behind(CacheLayer::public(cache.clone()));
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

#[tokio::test]
async fn fields_match_across_differences_that_do_not_matter_and_no_others() {
    for (name, first, second, is_same) in [
        ("accept-encoding", "gzip, br;q=0.50", "BR ; Q=0.5 | accept-encoding: gzip;q=1.0", true),
        ("accept-language", "en-GB,de", "DE , en-gb", true),
        ("accept-language", "en, de;q=0.5", "de, en;q=0.5", false),
        ("accept-language", "en;q=0", "en", false),
        ("accept", "Text/HTML; Level=1,*/*", "text/html;level=1 | accept: */*", true),
        ("accept", "text/html;version=A", "text/html;version=a", false),
        ("accept", "text/html, text/csv", "text/csv, text/html", false),
        ("prefer", "a,b", "a , b", true),
        ("x-mine", "a, b", "a | x-mine: b", true),
        ("x-mine", "a", "A", false),
    ] {
        let app = Upstream::saying(&format!("200 | vary: {name} | cache-control: max-age=3600")).proxied();
        let [first, second] = [first, second].map(|value| format!("GET / | {name}: {value}"));
        assert_eq!(app.texts(&[&first, &second, &first]).await, if is_same { "1 1 1" } else { "1 2 1" }, "{second}");
    }
}

on_each! { [alone, redis]
    async fn a_popular_variant_is_merged_and_stored_after_a_flood_of_rare_ones(fleet) {
        let cache = fleet.cache().await;
        let upstream = Upstream::saying("200 | vary: user-agent");
        let app = upstream.cached(&cache);
        for number in 0..2_000 {
            app.send(&format!("GET / | user-agent: bot {number}")).await;
        }
        let popular = "GET / | user-agent: popular";
        assert_eq!(app.send(popular).await.header("cache-status"), "http; fwd=vary-miss; detail=rare-variant");
        assert_eq!(distinct_texts(&app.burst(&cache, &upstream, &[popular; 2_000]).await), 1);
        assert!(app.send(popular).await.header("cache-status").contains("hit"));
        assert_eq!((upstream.calls(), cache.stats().entries()), (2_002, 66));
    }
}

#[tokio::test]
async fn each_site_gets_its_own_cors_grant_in_any_order() {
    let sites = ["", "https://a.test", "https://b.test", "https://refused.test"];
    let upstream =
        Upstream::scripted(|head, number| match head.headers.get("origin").map(|origin| origin.to_str().unwrap()) {
            None | Some("https://refused.test") => response("200", number),
            Some(site) => response(&format!("200 | access-control-allow-origin: {site}"), number),
        });
    for first in 0..sites.len() {
        let app = upstream.cached(&Cache::default());
        let before = upstream.calls();
        for site in sites.iter().cycle().skip(first).take(8) {
            let head = if site.is_empty() { "GET /".to_owned() } else { format!("GET / | origin: {site}") };
            let expected = if site.contains("refused") { "" } else { site };
            assert_eq!(app.send(&head).await.header("access-control-allow-origin"), expected);
        }
        assert_eq!(upstream.calls() - before, 4);
    }

    let heads = ["GET / | origin: https://a.test", "GET /", "GET / | origin: https://b.test"];
    assert_eq!(
        Upstream::saying("200 | access-control-allow-origin: *").cached(&Cache::default()).texts(&heads).await,
        "1 1 1"
    );
    let upstream = Upstream::saying("200");
    assert_eq!(
        upstream.behind(CacheLayer::public(Cache::default()).ttl(HOUR).ignore_origin()).texts(&heads).await,
        "1 1 1"
    );
    assert!(!upstream.last().headers.contains_key("origin"));
}

#[tokio::test]
async fn a_value_that_breaks_its_grammar_does_not_pass_for_a_valid_one() {
    for broken in ["de;q=1.0.0", "de;q=1.0000", "de;q = 1", "de;q=10."] {
        let app = Upstream::saying("200 | vary: accept-language").cached(&Cache::default());
        let heads = [broken, "de", "DE; q=1.0"].map(|value| format!("GET / | accept-language: {value}"));
        assert_eq!(app.texts(&heads.each_ref().map(String::as_str)).await, "1 2 2", "{broken}");
    }
}

#[tokio::test]
async fn an_echo_of_a_star_is_no_grant_for_every_site() {
    let upstream = Upstream::scripted(|head, number| {
        response(&format!("200 | access-control-allow-origin: {}", head.headers["origin"].to_str().unwrap()), number)
    });
    let app = upstream.cached(&Cache::default());
    app.send("GET / | origin: *").await;
    assert_eq!(
        app.send("GET / | origin: https://a.test").await.header("access-control-allow-origin"),
        "https://a.test"
    );
}
