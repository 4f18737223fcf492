use axum_prometheus::PrometheusMetricLayer;
use cache_core::{cached, publish_metrics};

#[cached(ttl = "45s", name = "title")]
async fn title(id: u64) -> String {
    format!("product {id}")
}

#[tokio::test]
async fn axum_prometheus_gets_every_count_although_it_is_installed_late() {
    title(1).await;
    title(1).await;
    publish_metrics();

    let (_layer, recorder) = PrometheusMetricLayer::pair();
    publish_metrics();
    title(1).await;
    title(2).await;
    publish_metrics();
    let page = recorder.render();
    for line in [
        r#"cache_hits_total{name="title",tier="memory"} 2"#,
        r#"cache_misses_total{name="title"} 2"#,
        r#"cache_timeouts_total{name="title"} 0"#,
        r#"cache_load_duration_seconds_count{name="title"} 1"#,
        "cache_entries 2",
    ] {
        assert!(page.lines().any(|other| other == line), "{line} is not in {page}");
    }
}
