//! Two tenants ask the same question. Prints each answer, and what the stand-in provider and the
//! MCP servers were asked.

use cache_core::Cache;
use example_assistant::answers::{Question, StandInProvider, answer};
use example_assistant::shop::Shop;
use example_assistant::tools::text_of;
use serde_json::json;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (cache, provider) = (Cache::default(), StandInProvider::default());
    println!("The provider is a local stand-in: it runs no model, and echoes the tool results.\n");
    for (tenant, pens) in [("acme", 12), ("globex", 3)] {
        let shop = Shop::new(tenant, pens);
        let tools = shop.connect(&cache, "catalog:read").await?;
        for prompt in ["Can I buy a pen?", "  Can I buy\na pen? ", "Can I return a pen?"] {
            let mut results = Vec::new();
            for tool in ["stock", "document"] {
                results.push(text_of(&tools.call(tool, json!({ "name": "pen" })).await?));
            }
            let text = answer(&cache, &provider, &Question::new(tenant, prompt, results)).await?;
            println!("{tenant} asks {prompt:?}\n  {text}");
        }
        println!("{tenant}'s MCP server got {} of 6 tool calls.\n", shop.calls());
    }
    println!("The provider got {} of 6 questions.", provider.calls());
    Ok(())
}
