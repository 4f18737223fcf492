use futures_util::future::BoxFuture;
use http::{Request, Response, request};
use http_body::Body;
use tower::{Service, ServiceExt};

use crate::response::body::ResponseBody;

pub(crate) type ResponseResult<B, E> = Result<Response<ResponseBody<B>>, E>;
pub(crate) type PendingResponse<B, E> = BoxFuture<'static, ResponseResult<B, E>>;

/// A request that has not been sent, with the inner service that it is for.
pub(crate) struct InnerCall<B: Body, E> {
    pub head: request::Parts,
    /// It holds the service and the request's body, so that their types need not be named.
    send: Box<dyn FnOnce(request::Parts) -> PendingResponse<B, E> + Send>,
}

impl<B: Body + 'static, E: 'static> InnerCall<B, E> {
    pub fn new<S, In>(inner: S, head: request::Parts, body: In) -> Self
    where
        S: Service<Request<In>, Response = Response<B>, Error = E, Future: Send> + Send + 'static,
        In: Send + 'static,
    {
        let send = |head| -> PendingResponse<B, E> {
            let response = inner.oneshot(Request::from_parts(head, body));
            Box::pin(async { Ok(response.await?.map(ResponseBody::streaming)) })
        };
        Self { head, send: Box::new(send) }
    }

    /// The change is made only to what the inner service gets.
    pub fn changed_on_sending(self, change: impl FnOnce(&mut request::Parts) + Send + 'static) -> Self {
        let Self { head, send } = self;
        let send = move |mut head| {
            change(&mut head);
            send(head)
        };
        Self { head, send: Box::new(send) }
    }

    pub fn send(self) -> PendingResponse<B, E> {
        (self.send)(self.head)
    }
}
