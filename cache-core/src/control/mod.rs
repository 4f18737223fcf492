//! The control channel: three kinds of record, through which operators and pods talk.
//!
//! - [`orders`] is one record with the fleet's switches and a revision. Each pod reads it once a second.
//! - An operator changes a switch, or asks a question, by raising the revision.
//! - A pod answers a new revision with its [`report`], after it has handled all notices so far.
//! - [`members`] lists the pods, so that the operator knows whose report is missing.
//!
//! So a pod costs the store one read and at most one report a second, however many operators there are.
//! The records are MessagePack with field names.

pub(crate) mod agent;
pub(crate) mod members;
pub(crate) mod orders;
pub(crate) mod report;
