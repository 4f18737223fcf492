//! HTTP's caching rules, from RFC 9110, RFC 9111 and RFC 5861.
//!
//! They work on header fields and status codes, and know nothing of tower or of bodies.
//!
//! | Question | Module |
//! |---|---|
//! | Which requests may share a response? | [`sharing`] |
//! | May this response be stored? | [`storing`] |
//! | For how long may it be served? | [`freshness`] |
//! | Is it the right variant for this request? | [`vary`] |
//! | Is a stored copy, or the client's copy, still current? | [`validation`] |
//!
//! The other modules parse the fields that those rules read.

pub mod cache_control;
pub mod date;
pub mod duration;
pub mod fields;
pub mod freshness;
pub mod sharing;
pub mod storing;
pub mod validation;
pub mod vary;
