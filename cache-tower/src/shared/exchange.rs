//! A request that its caller lends to a load.
//!
//! A request can be sent only once, and the load may never run, or be dropped half-way. So the
//! caller always gets the request back, at whatever stage it has reached.

use std::pin::pin;
use std::time::Duration;

use cache_core::raw::{self, Fault, Served};
use futures_util::future::BoxFuture;
use http::{Request, Response, request};
use http_body::Body;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tower::{Service, ServiceExt};

use super::body::ResponseBody;
use super::record::{Limits, Recorder, Recording};
use super::stored::Entry;

/// A body that takes longer than this goes to its own caller while it is being recorded.
pub(crate) const STREAMING_DELAY: Duration = Duration::from_millis(20);

pub(crate) type Outcome<B, E> = Result<Response<ResponseBody<B>>, E>;
pub(crate) type Sent<B, E> = BoxFuture<'static, Outcome<B, E>>;
pub(crate) type LayerJob = raw::Call<Entry, Failed>;

/// Why a load has no entry. The response itself goes back to its own caller.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Failed {
    /// The inner service is in trouble.
    Unwell,
    /// The old response must not be served again.
    Gone,
}

/// A request that has not been sent, with the service that it is for.
pub(crate) struct Call<B: Body, E> {
    pub head: request::Parts,
    send: Box<dyn FnOnce(request::Parts) -> Sent<B, E> + Send>,
}

impl<B: Body + 'static, E: 'static> Call<B, E> {
    pub fn new<S, In>(inner: S, head: request::Parts, body: In) -> Self
    where
        S: Service<Request<In>, Response = Response<B>, Error = E, Future: Send> + Send + 'static,
        In: Send + 'static,
    {
        let send = |head| -> Sent<B, E> {
            let response = inner.oneshot(Request::from_parts(head, body));
            Box::pin(async { Ok(response.await?.map(ResponseBody::streaming)) })
        };
        Self { head, send: Box::new(send) }
    }

    pub fn send(self) -> Sent<B, E> {
        (self.send)(self.head)
    }
}

enum Stage<B: Body, E> {
    Unsent(Call<B, E>),
    Sent(Sent<B, E>),
    Answered(Outcome<B, E>),
    /// The load goes on, and its caller need not wait for it.
    Streaming(Response<ResponseBody<B>>),
}

/// The load's side. Dropping it returns the request.
pub(crate) struct Exchange<B: Body, E> {
    stage: Option<Stage<B, E>>,
    back: Option<oneshot::Sender<Stage<B, E>>>,
}

impl<B: Body, E> Exchange<B, E> {
    pub async fn send(
        &mut self,
        send: impl FnOnce(Call<B, E>) -> Sent<B, E>,
    ) -> Result<&mut Response<ResponseBody<B>>, Failed> {
        if let Some(Stage::Unsent(call)) = self.stage.take() {
            self.stage = Some(Stage::Sent(send(call)));
        }
        if let Some(Stage::Sent(sent)) = &mut self.stage {
            self.stage = Some(Stage::Answered(sent.await));
        }
        self.response().ok_or(Failed::Unwell)
    }

    pub async fn record(&mut self, limits: &Limits, patience: Duration) -> Option<Recording> {
        let mut recording = pin!(Recorder::tap(self.response()?.body_mut(), limits).run(patience));
        if let Ok(recording) = timeout(STREAMING_DELAY, &mut recording).await {
            *self.response()?.body_mut() = recording.as_ref()?.body();
            return recording;
        }
        if let Some(Stage::Answered(Ok(response))) = self.stage.take() {
            _ = self.back.take()?.send(Stage::Streaming(response));
        }
        recording.await
    }

    fn response(&mut self) -> Option<&mut Response<ResponseBody<B>>> {
        if let Some(Stage::Answered(Ok(response))) = &mut self.stage { Some(response) } else { None }
    }
}

impl<B: Body, E> Drop for Exchange<B, E> {
    fn drop(&mut self) {
        // A future that has panicked cannot be polled again.
        if let Some((back, stage)) = self.back.take().zip(self.stage.take()).filter(|_| !std::thread::panicking()) {
            _ = back.send(stage);
        }
    }
}

/// The caller's side.
pub(crate) struct Loan<B: Body, E> {
    back: oneshot::Receiver<Stage<B, E>>,
    returned: Option<Stage<B, E>>,
}

pub(crate) enum Returned<B: Body, E> {
    Unsent(Call<B, E>),
    Answered(Outcome<B, E>),
    /// The inner service panicked on another task.
    Lost,
}

impl<B, E> Loan<B, E>
where
    B: Body<Error: Send> + Send + 'static,
    E: Send + 'static,
{
    /// Runs the read path. It has no answer if this caller's own response is already streaming.
    pub async fn to<F: Future<Output = Result<Entry, Failed>> + Send + 'static>(
        job: &LayerJob,
        call: Call<B, E>,
        load: impl FnOnce(Exchange<B, E>, Entry) -> F + Send + 'static,
    ) -> (Option<Result<Served<Entry>, Fault<Failed>>>, Self) {
        let (sender, back) = oneshot::channel();
        let exchange = Exchange { stage: Some(Stage::Unsent(call)), back: Some(sender) };
        let mut answer = pin!(job.get(|info| load(exchange, info.previous().cloned().flatten())));
        let mut loan = Self { back, returned: None };
        tokio::select! {
            biased;
            answer = &mut answer => return (Some(answer), loan),
            stage = &mut loan.back => loan.returned = stage.ok(),
        }
        if matches!(loan.returned, Some(Stage::Streaming(_))) { (None, loan) } else { (Some(answer.await), loan) }
    }

    pub async fn reclaim(self) -> Returned<B, E> {
        match if self.back.is_terminated() { self.returned } else { self.back.await.ok() } {
            Some(Stage::Unsent(call)) => Returned::Unsent(call),
            Some(Stage::Sent(sent)) => Returned::Answered(sent.await),
            Some(Stage::Answered(outcome)) => Returned::Answered(outcome),
            Some(Stage::Streaming(response)) => Returned::Answered(Ok(response)),
            None => Returned::Lost,
        }
    }
}
