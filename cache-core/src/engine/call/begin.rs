//! Makes a call's request, and counts the calls that never reach the read path.

use std::sync::Arc;

use crate::engine::request::description::{Parts, Request};
use crate::engine::request::miss::Miss;
use crate::engine::tags::{context, inherit};
use crate::local::Identity;

pub(crate) fn new_request(miss: Miss, identity: &Identity, parts: Parts) -> Arc<Request> {
    Request::new(miss, identity, parts, context::warming())
}

/// Says whether the call is to be answered uncached, and if so counts and logs it.
pub(crate) fn count_if_bypassed(request: &Request) -> bool {
    let Some(reason) = request.bypass_reason() else { return false };
    inherit::note_call(context::load().as_ref(), request);
    let mut account = request.open_account();
    account.bypass(request.name(), reason);
    request.close_account(&account);
    true
}

/// Counts a key that a batch was given twice. It shares the first one's call.
pub(crate) fn count_repeat(request: &Request) {
    if !count_if_bypassed(request) {
        let mut account = request.open_account();
        account.miss(request.name(), "repeated");
        account.outcome = Some("coalesced");
        request.close_account(&account);
    }
}
