//! Lends a request to a load, and gets it back.
//!
//! On a miss, the engine decides whose request reaches the inner service, and runs that load on
//! another task. A request can be sent only once, and its load may never run or may be dropped
//! half-way. So the caller always gets its request back, at whatever [`stage`] it has reached.
//!
//! The caller wraps its request in an [`InnerCall`], and keeps a [`LentRequest`]. The load gets a
//! [`BorrowedRequest`].

mod borrowed;
mod failure;
mod inner_call;
mod lent;
mod stage;

pub(crate) use self::borrowed::BorrowedRequest;
pub(crate) use self::failure::{EngineCall, LoadFailure};
pub(crate) use self::inner_call::{InnerCall, PendingResponse, ResponseResult};
pub(crate) use self::lent::{EngineAnswer, LentRequest, Reclaimed};
