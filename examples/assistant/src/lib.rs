//! Model answers and MCP tool results, cached per tenant. Nothing here uses the network.

pub mod answers;
pub mod shop;
pub mod tools;
