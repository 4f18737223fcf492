//! What the control channel asks of a store. The channel is a few records of its own, apart from entries and notices.

use async_trait::async_trait;

use super::protocol::Outage;
use super::records::Records;
use crate::key::Token;

/// The keys of its [`Records`] are short names, which the store puts under the namespace.
#[async_trait]
pub(crate) trait ControlStore: Records {
    /// What the store knows this pod by.
    fn pod(&self) -> Token;

    /// The pods that listen for notices, also one that has stalled and is no longer listed. `None` if the store cannot say.
    async fn listeners(&self) -> Option<Vec<Token>> {
        None
    }

    /// The namespaces that have pods. `None` if the store cannot say.
    async fn namespaces(&self) -> Option<Vec<String>>;

    /// Each pod calls it every few seconds, for a store that must keep its own list of namespaces.
    async fn announce_namespace(&self) -> Result<(), Outage> {
        Ok(())
    }

    /// For each Redis primary, its address and what it does when it is full. `None` is one that does not say.
    async fn eviction_policies(&self) -> Vec<(String, Option<EvictionPolicy>)> {
        Vec::new()
    }
}

pub(crate) struct EvictionPolicy {
    pub name: String,
    pub has_limit: bool,
}
