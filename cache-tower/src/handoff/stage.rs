use http::Response;
use http_body::Body;

use super::inner_call::{InnerCall, PendingResponse, ResponseResult};
use crate::response::body::ResponseBody;

/// How far a lent request has got.
pub(super) enum Stage<B: Body, E> {
    Unsent(InnerCall<B, E>),
    Sent(PendingResponse<B, E>),
    Answered(ResponseResult<B, E>),
    /// The load is still recording the body, and the caller need not wait for it to finish.
    Streaming(Response<ResponseBody<B>>),
}
