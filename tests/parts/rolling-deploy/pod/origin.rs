//! The code behind the pod's cache.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

#[derive(Clone, Serialize, Deserialize)]
pub struct Product {
    /// Which load made it. `old-1:2` is the second load in the pod `old-1`.
    pub source: String,
}

#[derive(Clone)]
pub struct Origin {
    pod: Arc<str>,
    loads: Arc<AtomicU64>,
    gate_is_open: watch::Sender<bool>,
}

impl Origin {
    pub fn new(pod: &str) -> Self {
        Self { pod: pod.into(), loads: Arc::default(), gate_is_open: watch::Sender::new(true) }
    }

    /// Counts the load, and then waits while the gate is closed.
    pub async fn load(self) -> anyhow::Result<Product> {
        let number = self.loads.fetch_add(1, SeqCst) + 1;
        self.gate_is_open.subscribe().wait_for(|is_open| *is_open).await?;
        Ok(Product { source: format!("{}:{number}", self.pod) })
    }

    pub fn loads(&self) -> u64 {
        self.loads.load(SeqCst)
    }

    pub fn set_gate(&self, is_open: bool) {
        self.gate_is_open.send_replace(is_open);
    }
}
