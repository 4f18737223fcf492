use std::sync::Arc;
use std::time::Duration;

use cache_core::Cache;
use example_assistant::answers::{Question, StandInProvider, answer};
use example_assistant::shop::Shop;
use example_assistant::tools::{Tools, text_of};
use serde_json::json;
use test_servers::Redis;

async fn call(tools: &Arc<Tools>, tool: &str, item: &str) -> String {
    text_of(&tools.call(tool, json!({ "name": item })).await.unwrap())
}

#[tokio::test]
async fn tenants_and_scopes_with_equal_arguments_get_their_own_results_on_every_pod() {
    let (redis, acme, globex) = (Redis::start(), Shop::new("acme", 12), Shop::new("globex", 3));
    for _pod in 0..2 {
        let cache = Cache::builder().redis(redis.url()).store_timeout(Duration::from_secs(10)).build().unwrap();
        for (shop, scope, tenant) in [(&acme, "read", "acme"), (&globex, "read", "globex"), (&acme, "admin", "acme")] {
            assert!(call(&shop.connect(&cache, scope).await.unwrap(), "document", "pen").await.starts_with(tenant));
        }
        assert_eq!((acme.calls(), globex.calls()), (2, 1));
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn stock_is_never_stale_documents_last_and_writes_and_errors_are_not_stored() {
    let shop = Shop::new("acme", 12);
    let tools = shop.connect(&Cache::default(), "read").await.unwrap();
    for (tool, item, calls) in [("stock", "pen", 1), ("document", "pen", 2), ("order", "pen", 4), ("stock", "ink", 6)] {
        assert_eq!(call(&tools, tool, item).await, call(&tools, tool, item).await);
        assert_eq!(shop.calls(), calls, "{tool} {item}");
    }
    assert_eq!(call(&tools, "stock", "pen").await, "12 in stock");
    tokio::time::sleep(Duration::from_secs(5)).await;
    assert_eq!(call(&tools, "stock", "pen").await, "10 in stock");
    tokio::time::sleep(Duration::from_hours(5)).await;
    call(&tools, "document", "pen").await;
    assert_eq!(shop.calls(), 7);
}

#[tokio::test]
async fn everything_that_shapes_an_answer_is_in_its_key() {
    let (cache, provider) = (Cache::default(), StandInProvider::default());
    let changes: [fn(&mut Question); 9] = [
        |_| {},
        |question| question.tenant.push('2'),
        |question| question.model.push('2'),
        |question| question.temperature = 0.5,
        |question| question.system_prompt_version += 1,
        |question| question.retrieval_index_version += 1,
        |question| question.tool_schema_version += 1,
        |question| question.prompt.0.make_ascii_uppercase(),
        |question| question.tool_results[0] = "11 in stock".to_owned(),
    ];
    for (calls, change) in (1..).zip(changes) {
        for prompt in ["Any pens?", " Any\n  pens? "] {
            let mut question = Question::new("acme", prompt, vec!["12 in stock".to_owned()]);
            change(&mut question);
            answer(&cache, &provider, &question).await.unwrap();
            assert_eq!(provider.calls(), calls);
        }
    }
}
