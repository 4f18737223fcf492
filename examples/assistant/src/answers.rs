//! A model's answer, keyed on everything that shapes it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use cache_core::{Cache, CacheKey, Normalized, cached};

/// A field that is added later is in the key unless it is skipped.
#[derive(Clone, CacheKey)]
pub struct Question {
    pub tenant: String,
    pub model: String,
    pub temperature: f32,
    pub system_prompt_version: u32,
    pub retrieval_index_version: u32,
    pub tool_schema_version: u32,
    pub prompt: Normalized<String>,
    /// With these in the key, an answer cannot outlive the facts that it was built from.
    pub tool_results: Vec<String>,
}

impl Question {
    pub fn new(tenant: &str, prompt: &str, tool_results: Vec<String>) -> Self {
        Self {
            tenant: tenant.to_owned(),
            model: "stand-in".to_owned(),
            temperature: 0.0,
            system_prompt_version: 3,
            retrieval_index_version: 12,
            tool_schema_version: 1,
            prompt: Normalized(prompt.to_owned()),
            tool_results,
        }
    }
}

/// A stand-in for a model provider. It runs no model: it echoes its input and counts its calls.
#[derive(Clone, Default)]
pub struct StandInProvider(Arc<AtomicUsize>);

impl StandInProvider {
    async fn complete(&self, question: &Question) -> anyhow::Result<String> {
        let call = self.0.fetch_add(1, SeqCst) + 1;
        Ok(format!("[stand-in answer {call}] {}", question.tool_results.join("; ")))
    }

    pub fn calls(&self) -> usize {
        self.0.load(SeqCst)
    }
}

#[cached(sync, ttl = "6h", jitter = "30m", load_limit = "5m", cache = cache, skip(cache, provider), tags("tenant:{question.tenant}"))]
pub async fn answer(cache: &Cache, provider: &StandInProvider, question: &Question) -> anyhow::Result<String> {
    provider.complete(question).await
}
