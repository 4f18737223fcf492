//! The loads that take no lease, so that their responses are stored only in this pod.
//!
//! One is for a request with `Authorization`, whose response may turn out to be for its caller alone. The other is for a
//! client's reload, which must leave the stored response in place until there is a better one.

use std::sync::Arc;

use cache_core::raw::UnsharedLoad;
use http::{Response, header};
use http_body::Body;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::cache_status::Storage;
use super::load::Load;
use super::reloads::Turn;
use super::revalidate;
use super::storable::StorableHead;
use crate::handoff::{InnerCall, ResponseResult};
use crate::response::body::ResponseBody;
use crate::response::entry::Entry;
use crate::response::recorder::{Recorder, STREAMING_DELAY};
use crate::response::stored::Stored;
use crate::rules::detail::Detail;
use crate::rules::failure::{blames_service, is_withdrawal};

impl Load {
    pub async fn run_with_authorization<B, E>(self, call: InnerCall<B, E>) -> ResponseResult<B, E>
    where
        B: Body<Error: Send> + Send + 'static,
        E: 'static,
    {
        let unshared = self.engine.load_unshared().await;
        let began = Instant::now();
        let mut response = unshared.run(async { call.send().await }).await?;
        // One caller's error must not replace what anonymous callers get.
        let head = if response.status().as_u16() >= 400 {
            Err(Detail::Credentials)
        } else {
            unshared.run(async { self.storable_head(&mut response, began) }).await
        };
        let storage = match head {
            Ok(head) => self.record(unshared, head, &mut response, None).await,
            Err(detail) => Storage::NotStored(detail),
        };
        if let Storage::NotStored(detail) = storage {
            response.extensions_mut().insert(detail);
        }
        Ok(response)
    }

    /// The caller gets its own response, whatever that is. It replaces or removes the `old` one where a refresh's would.
    pub async fn reload<B, E>(self, call: InnerCall<B, E>, old: &Stored, turn: Turn) -> (ResponseResult<B, E>, Storage)
    where
        B: Body<Error: Send> + Send + 'static,
        E: Send + 'static,
    {
        let unshared = self.engine.load_unshared().await;
        let began = Instant::now();
        let sending = async { revalidate::send(Arc::clone(&self.settings), call, None).await };
        let mut response = match unshared.run(sending).await {
            Ok(response) => response,
            Err(error) => return (Err(error), Storage::Unstated),
        };
        let status = response.status();
        let is_new_error = status.as_u16() >= 400 && status != old.status;
        let storage = if self.asked.may_have_caused(status) || (is_new_error && !is_withdrawal(status)) {
            self.keep_previous(&mut response);
            Storage::NotStored(Detail::Status)
        } else {
            match unshared.run(async { self.storable_head(&mut response, began) }).await {
                Ok(head) if !is_new_error => self.record(unshared, head, &mut response, Some(turn)).await,
                // A withdrawal is not stored, since it may be meant for this caller alone.
                head => {
                    let detail = head.err().unwrap_or(Detail::Status);
                    if !blames_service(status) {
                        self.remove_outdated(detail).await;
                    }
                    Storage::NotStored(detail)
                }
            }
        };
        (Ok(response), storage)
    }

    /// For a reload whose response is newer than the stored one, and cannot take its place.
    async fn remove_outdated(&self, detail: Detail) {
        if !detail.is_bad_luck() {
            // An error is ignored, because this pod drops its copy even if the store does not confirm.
            _ = self.engine.invalidate().await;
        }
    }

    /// A quick body is stored before the caller gets it. A slow one streams while a task goes on. With a reload's turn,
    /// the response replaces the stored one on every pod.
    async fn record<B: Body<Error: Send> + Send + 'static>(
        self,
        unshared: UnsharedLoad<Entry>,
        head: StorableHead,
        response: &mut Response<ResponseBody<B>>,
        reload: Option<Turn>,
    ) -> Storage {
        let recorder = Recorder::attach(response, &self.settings.common.limits);
        let (on_recorded, recorded) = oneshot::channel();
        let task = tokio::spawn(async move {
            let recording = unshared.run(recorder.run(head.body_timeout)).await;
            _ = on_recorded.send(());
            let result = recording.and_then(|recording| head.with_body(&self.settings, recording));
            if let Ok(stored) = &result {
                self.settings.common.hold_seat(self.seat, stored);
            }
            match (result.clone(), &reload) {
                (Ok(stored), Some(_)) => unshared.replace(Some(stored)).await,
                (Ok(stored), None) => unshared.store(Some(stored)).await,
                (Err(detail), Some(_)) => self.remove_outdated(detail).await,
                (Err(_), None) => {}
            }
            result
        });
        if timeout(STREAMING_DELAY, recorded).await.is_err() {
            return Storage::Unstated;
        }
        match task.await {
            Ok(Ok(stored)) => {
                // The cache may have made this tag.
                if let Some(tag) = stored.headers.get(header::ETAG) {
                    _ = response.headers_mut().try_insert(header::ETAG, tag.clone());
                }
                Storage::Stored
            }
            Ok(Err(detail)) => Storage::NotStored(detail),
            Err(_) => Storage::Unstated,
        }
    }
}
