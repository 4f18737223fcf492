//! An MCP server in this process, with one tenant's stock. It counts its calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};

use cache_core::Cache;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::{ServiceExt, schemars, tool, tool_router};
use serde::Deserialize;

use crate::tools::{Caller, Tools};

#[derive(Deserialize, schemars::JsonSchema)]
struct Item {
    name: String,
}

#[derive(Clone)]
pub struct Shop {
    tenant: &'static str,
    pens: Arc<AtomicU32>,
    calls: Arc<AtomicUsize>,
}

impl Shop {
    pub fn new(tenant: &'static str, pens: u32) -> Self {
        Self { tenant, pens: Arc::new(pens.into()), calls: Arc::default() }
    }

    pub fn calls(&self) -> usize {
        self.calls.load(SeqCst)
    }

    pub async fn connect(&self, cache: &Cache, scope: &str) -> anyhow::Result<Arc<Tools>> {
        let ((near, far), shop) = (tokio::io::duplex(4096), self.clone());
        tokio::spawn(async move { anyhow::Ok(shop.serve(far).await?.waiting().await?) });
        Tools::connect(
            cache,
            Caller { tenant: self.tenant.to_owned(), scopes: [scope.to_owned()].into() },
            "shop",
            near,
        )
        .await
    }

    fn look_up(&self, item: &Item) -> Result<(), String> {
        self.calls.fetch_add(1, SeqCst);
        if item.name == "pen" { Ok(()) } else { Err(format!("{} sells no {}", self.tenant, item.name)) }
    }
}

#[tool_router(server_handler)]
impl Shop {
    #[tool(description = "How many are in stock")]
    fn stock(&self, Parameters(item): Parameters<Item>) -> Result<String, String> {
        self.look_up(&item).map(|()| format!("{} in stock", self.pens.load(SeqCst)))
    }

    #[tool(description = "The returns policy")]
    fn document(&self, Parameters(item): Parameters<Item>) -> Result<String, String> {
        self.look_up(&item).map(|()| format!("{} takes pens back within 30 days", self.tenant))
    }

    #[tool(description = "Takes one out of stock")]
    fn order(&self, Parameters(item): Parameters<Item>) -> Result<String, String> {
        self.look_up(&item)?;
        let taken = self.pens.fetch_update(SeqCst, SeqCst, |pens| pens.checked_sub(1));
        taken.map(|_| "ordered".to_owned()).map_err(|_| "sold out".to_owned())
    }
}
