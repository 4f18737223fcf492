use std::pin::pin;

use cache_core::Error;
use cache_core::raw::{Fault, Load, Served};
use http_body::Body;
use tokio::sync::oneshot;

use super::borrowed::BorrowedRequest;
use super::failure::{EngineCall, LoadFailure};
use super::inner_call::{InnerCall, ResponseResult};
use super::stage::Stage;
use crate::response::entry::Entry;

/// The caller's side of a lent request.
pub(crate) struct LentRequest<B: Body, E> {
    from_load: oneshot::Receiver<Stage<B, E>>,
    /// The request, if it came back before the engine answered.
    returned: Option<Stage<B, E>>,
}

/// How the wait for the engine ended.
pub(crate) enum EngineAnswer {
    Entry(Served<Entry>),
    /// This caller's load failed, or the one that it waited for.
    LoadFailed(LoadFailure),
    CacheFailed(Error),
    /// This caller's own response is already streaming, so it did not wait for the engine's answer.
    Streaming,
}

impl From<Result<Served<Entry>, Fault<LoadFailure>>> for EngineAnswer {
    fn from(result: Result<Served<Entry>, Fault<LoadFailure>>) -> Self {
        match result {
            Ok(served) => Self::Entry(served),
            Err(Fault::Origin(failure)) => Self::LoadFailed(failure),
            Err(Fault::Cache(error)) => Self::CacheFailed(error),
        }
    }
}

/// What became of a lent request.
pub(crate) enum Reclaimed<B: Body, E> {
    Unsent(InnerCall<B, E>),
    Answered(ResponseResult<B, E>),
    /// The inner service panicked on another task.
    Lost,
}

impl<B, E> LentRequest<B, E>
where
    B: Body<Error: Send> + Send + 'static,
    E: Send + 'static,
{
    /// Asks the engine for the entry. If the engine needs a load, it runs `load` with the request
    /// and what the engine knows of the previous entry.
    pub async fn get_or_load<F: Future<Output = Result<Entry, LoadFailure>> + Send + 'static>(
        engine: &EngineCall,
        call: InnerCall<B, E>,
        load: impl FnOnce(BorrowedRequest<B, E>, Load<Entry>) -> F + Send + 'static,
    ) -> (EngineAnswer, Self) {
        let (to_caller, from_load) = oneshot::channel();
        let borrowed = BorrowedRequest::new(call, to_caller);
        let mut answer = pin!(engine.get(|info| load(borrowed, info)));
        let mut lent = Self { from_load, returned: None };
        tokio::select! {
            biased;
            result = &mut answer => return (result.into(), lent),
            stage = &mut lent.from_load => lent.returned = stage.ok(),
        }
        if matches!(lent.returned, Some(Stage::Streaming(_))) {
            return (EngineAnswer::Streaming, lent);
        }
        let result = answer.await;
        (result.into(), lent)
    }

    /// Waits for the load to return the request and, if the request was sent, for its response.
    pub async fn reclaim(self) -> Reclaimed<B, E> {
        let stage = if self.from_load.is_terminated() { self.returned } else { self.from_load.await.ok() };
        match stage {
            Some(Stage::Unsent(call)) => Reclaimed::Unsent(call),
            Some(Stage::Sent(pending)) => Reclaimed::Answered(pending.await),
            Some(Stage::Answered(result)) => Reclaimed::Answered(result),
            Some(Stage::Streaming(response)) => Reclaimed::Answered(Ok(response)),
            None => Reclaimed::Lost,
        }
    }
}
