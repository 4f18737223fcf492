//! An MCP client that caches the tools which are listed here as read-only.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use cache_core::{Cache, CacheKey, cached};
use rmcp::model::{CallToolRequestParams, CallToolResult, JsonObject, Tool};
use rmcp::service::RunningService;
use rmcp::{RoleClient, ServiceExt};
use serde_json::Value;
use tokio::io::DuplexStream;

#[derive(Clone, Copy)]
struct Lifetime {
    ttl: Duration,
    stale: Duration,
}

/// The application's own list. A server's `readOnlyHint` is only that server's word.
fn lifetime_if_read_only(tool: &str) -> Option<Lifetime> {
    match tool {
        "stock" => Some(Lifetime { ttl: Duration::from_secs(5), stale: Duration::ZERO }),
        "document" => Some(Lifetime { ttl: Duration::from_hours(6), stale: Duration::from_hours(1) }),
        _ => None,
    }
}

/// Whom the server takes this connection for.
#[derive(Clone, CacheKey)]
pub struct Caller {
    pub tenant: String,
    pub scopes: BTreeSet<String>,
}

#[derive(CacheKey)]
struct ToolCall {
    caller: Caller,
    server: String,
    tool: String,
    /// The schemas are their own version, so nobody can forget to raise it.
    schema_version: (Arc<JsonObject>, Option<Arc<JsonObject>>),
    arguments: JsonObject,
}

pub struct Tools {
    cache: Cache,
    caller: Caller,
    server: String,
    client: RunningService<RoleClient, ()>,
    offered: Vec<Tool>,
}

impl Tools {
    pub async fn connect(
        cache: &Cache,
        caller: Caller,
        server: &str,
        transport: DuplexStream,
    ) -> anyhow::Result<Arc<Self>> {
        let client = ().serve(transport).await?;
        let offered = client.list_all_tools().await?;
        Ok(Arc::new(Self { cache: cache.clone(), caller, server: server.to_owned(), client, offered }))
    }

    pub async fn call(self: &Arc<Self>, tool: &str, arguments: Value) -> anyhow::Result<CallToolResult> {
        let offer =
            self.offered.iter().find(|offer| offer.name == tool).with_context(|| format!("no tool `{tool}`"))?;
        let call = ToolCall {
            caller: self.caller.clone(),
            server: self.server.clone(),
            tool: tool.to_owned(),
            schema_version: (offer.input_schema.clone(), offer.output_schema.clone()),
            arguments: serde_json::from_value(arguments)?,
        };
        match lifetime_if_read_only(tool) {
            Some(lifetime) => self.send_once(call, lifetime).await,
            None => self.send(call).await,
        }
    }

    #[cached(
        sync,
        ttl = lifetime.ttl,
        stale = lifetime.stale,
        store_if = |result| result.is_error != Some(true),
        cache = self.cache,
        skip(self, lifetime),
        tags("tenant:{call.caller.tenant}"),
    )]
    async fn send_once(self: &Arc<Self>, call: ToolCall, lifetime: Lifetime) -> anyhow::Result<CallToolResult> {
        self.send(call).await
    }

    async fn send(&self, call: ToolCall) -> anyhow::Result<CallToolResult> {
        Ok(self.client.call_tool(CallToolRequestParams::new(call.tool).with_arguments(call.arguments)).await?)
    }
}

pub fn text_of(result: &CallToolResult) -> String {
    result.content.iter().filter_map(|block| Some(block.as_text()?.text.as_str())).collect()
}
