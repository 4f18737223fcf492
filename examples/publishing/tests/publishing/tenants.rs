//! Who sees which paper.

use axum::http::StatusCode;

use crate::site::Site;

#[tokio::test]
async fn a_paper_neither_reads_nor_changes_anothers_pages() {
    let site = Site::start().await;
    let (times, post) = (&site.pods[0], site.pods[0].with_token("post"));
    assert!(times.get("/articles/1").await.page.text.contains("Ada"));
    assert!(times.get("/").await.page.text.contains("Ada"));
    assert_eq!(post.get("/articles/1").await.page.status, StatusCode::NOT_FOUND);
    assert!(!post.get("/").await.page.text.contains("Ada"));

    assert_eq!(post.send("PUT", "/authors/1/name", "Nobody").await.page.status, StatusCode::NOT_FOUND);
    assert_eq!(post.send("PUT", "/authors/4/name", "Liskov").await.page.status, StatusCode::NO_CONTENT);
    assert!(post.get("/").await.page.text.contains("Liskov"));
    assert!(times.get("/").await.is_hit);
}

#[tokio::test]
async fn signing_out_takes_effect_on_every_pod_at_once() {
    let site = Site::start().await;
    let sign_in = async |password| {
        let login = serde_json::json!({ "email": "editor@times.example", "password": password });
        site.pods[0].send("POST", "/session", &login.to_string()).await.page
    };
    assert_eq!(sign_in("guess").await.status, StatusCode::UNAUTHORIZED);
    let token = sign_in("secret").await.text;

    site.pods[0].get("/").await;
    for pod in &site.pods {
        assert!(pod.with_token(&token).get("/").await.is_hit, "the paper's users share its pages");
    }
    site.pods[0].with_token(&token).send("DELETE", "/session", "").await;
    for pod in &site.pods {
        assert_eq!(pod.with_token(&token).get("/").await.page.status, StatusCode::UNAUTHORIZED);
    }
}
