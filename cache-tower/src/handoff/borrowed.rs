use std::pin::pin;
use std::time::Duration;

use http::Response;
use http_body::Body;
use tokio::sync::oneshot;

use super::failure::LoadFailure;
use super::inner_call::{InnerCall, PendingResponse};
use super::stage::Stage;
use crate::response::body::ResponseBody;
use crate::response::limits::Limits;
use crate::response::recorder::{Recorder, Recording, STREAMING_DELAY};
use crate::rules::detail::Detail;

/// The load's side of a lent request. Dropping it returns the request to its caller.
pub(crate) struct BorrowedRequest<B: Body, E> {
    to_caller: Option<oneshot::Sender<Stage<B, E>>>,
    stage: Option<Stage<B, E>>,
}

impl<B: Body, E> BorrowedRequest<B, E> {
    pub(super) fn new(call: InnerCall<B, E>, to_caller: oneshot::Sender<Stage<B, E>>) -> Self {
        Self { to_caller: Some(to_caller), stage: Some(Stage::Unsent(call)) }
    }

    /// Sends the request through `send`, which may change it first, and waits for the response's head.
    pub async fn send(
        &mut self,
        send: impl FnOnce(InnerCall<B, E>) -> PendingResponse<B, E>,
    ) -> Result<&mut Response<ResponseBody<B>>, LoadFailure> {
        if let Some(Stage::Unsent(call)) = self.stage.take() {
            self.stage = Some(Stage::Sent(send(call)));
        }
        // The future is awaited in place, so that the caller gets it back if the load is dropped here.
        if let Some(Stage::Sent(pending)) = &mut self.stage {
            let result = pending.await;
            self.stage = Some(Stage::Answered(result));
        }
        self.response().ok_or(LoadFailure::ServiceFailed)
    }

    /// Records the response's body. If the body is slow, the caller gets its response in the meantime.
    pub async fn record(&mut self, limits: &Limits, timeout: Duration) -> Result<Recording, Detail> {
        let recorder = Recorder::attach(self.response().ok_or(Detail::Incomplete)?, limits);
        let mut running = pin!(recorder.run(timeout));
        if let Ok(finished) = tokio::time::timeout(STREAMING_DELAY, &mut running).await {
            let recording = finished?;
            *self.response().ok_or(Detail::Incomplete)?.body_mut() = recording.body();
            return Ok(recording);
        }
        if let Some(Stage::Answered(Ok(response))) = self.stage.take()
            && let Some(to_caller) = self.to_caller.take()
        {
            _ = to_caller.send(Stage::Streaming(response));
        }
        running.await
    }

    /// `None` unless it has arrived, and the caller does not have it yet.
    pub fn response(&mut self) -> Option<&mut Response<ResponseBody<B>>> {
        match &mut self.stage {
            Some(Stage::Answered(Ok(response))) => Some(response),
            _ => None,
        }
    }
}

impl<B: Body, E> Drop for BorrowedRequest<B, E> {
    fn drop(&mut self) {
        // A future that has panicked cannot be polled again, so the caller must not get it back.
        if std::thread::panicking() {
            return;
        }
        if let Some(to_caller) = self.to_caller.take()
            && let Some(stage) = self.stage.take()
        {
            _ = to_caller.send(stage);
        }
    }
}
