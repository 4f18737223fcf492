use cache_core::cached;
use futures_util::future::join_all;
use tokio::task::yield_now;

#[tokio::test]
async fn every_caller_gets_a_reqwest_error() {
    #[cached(sync, ttl = "45s", own_errors)]
    async fn fetch(url: &str) -> reqwest::Result<String> {
        yield_now().await;
        reqwest::get(url).await?.text().await
    }
    assert!(join_all((0..5).map(|_| fetch("no URL"))).await.into_iter().all(|result| result.unwrap_err().is_builder()));
}

#[tokio::test]
async fn every_caller_gets_the_status() {
    #[cached(sync, ttl = "45s", stale = "15m")]
    async fn title(id: u64) -> Result<String, tonic::Status> {
        yield_now().await;
        Err(tonic::Status::not_found(format!("no product {id}")))
    }
    assert!(
        join_all((0..5).map(|_| title(7)))
            .await
            .into_iter()
            .all(|result| result.unwrap_err().code() == tonic::Code::NotFound)
    );
}

#[tokio::test]
async fn every_caller_gets_the_reports_text() {
    #[cached(sync, ttl = "45s", stale = "15m")]
    async fn title(id: u64) -> eyre::Result<String> {
        yield_now().await;
        eyre::bail!("no product {id}")
    }
    assert!(
        join_all((0..5).map(|_| title(7)))
            .await
            .into_iter()
            .all(|result| result.unwrap_err().to_string().contains("no product 7"))
    );
}
