//! HTTP's caching rules, from RFC 9110, RFC 9111 and RFC 5861.
//!
//! They work on header fields and status codes, and know nothing of tower or of bodies.
//!
//! | Question | Module |
//! |---|---|
//! | Which requests may share a response? | [`sharing`], [`splitting`] |
//! | What does this request header mean? | [`known_headers`], [`roles`] |
//! | May this response be stored? | [`storing`] |
//! | For how long may it be served? | [`freshness`] |
//! | Is it the right variant for this request? | [`vary`] |
//! | Which part of it does the client want? | [`range`] |
//! | Whose fault is an error, and when may the cache ask again? | [`failure`] |
//! | Is a stored copy, or the client's copy, still current? | [`validation`] |
//!
//! The other modules parse the fields that those rules read.

pub mod cache_control;
pub mod date;
pub mod detail;
pub mod duration;
pub mod failure;
pub mod fields;
pub mod freshness;
pub mod known_headers;
pub mod normal_form;
pub mod per_request;
pub mod range;
pub mod roles;
pub mod sharing;
pub mod splitting;
pub mod storing;
pub mod targeted;
pub mod validation;
pub mod vary;
