//! A thread with one connection, so that no runtime's thread waits for the disk or for a lock.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use cache_core::store::StoreError;
use rusqlite::Connection;
use tokio::sync::oneshot;

use crate::error::Failure;
use crate::file::{File, identity_of};
use crate::repair;

/// An idle thread lets go of a deleted file within this time.
const IDLE_CHECK: Duration = Duration::from_millis(250);

type Job = Box<dyn FnOnce(&mut State) + Send>;

/// The thread ends when this is dropped.
#[derive(Debug)]
pub(crate) struct Worker(mpsc::Sender<Job>);

struct State {
    path: Arc<Path>,
    file: Option<File>,
}

impl Worker {
    pub fn start(name: &str, path: Arc<Path>) -> io::Result<Self> {
        let (sender, jobs) = mpsc::channel();
        std::thread::Builder::new().name(name.to_owned()).spawn(move || State { path, file: None }.serve(&jobs))?;
        Ok(Self(sender))
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Fn(&Connection) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (sender, answer) = oneshot::channel();
        let job = move |state: &mut State| {
            // Behind a lock each job takes a second, so those that nobody waits for must not queue up.
            if !sender.is_closed() {
                _ = sender.send(state.run(work).map_err(|failure| failure.into_store_error(&state.path)));
            }
        };
        _ = self.0.send(Box::new(job));
        answer.await.unwrap_or_else(|_| Err(StoreError::outage("the thread for SQLite has ended")))
    }
}

impl State {
    fn serve(mut self, jobs: &mpsc::Receiver<Job>) {
        loop {
            let job = jobs.recv_timeout(IDLE_CHECK);
            if self.file.as_ref().is_some_and(|file| file.has_been_emptied(&self.path)) {
                _ = std::fs::remove_file(&self.path);
            }
            self.file.take_if(|file| !file.is_at(&self.path));
            match job {
                Ok(job) => job(&mut self),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn run<T>(&mut self, work: impl Fn(&Connection) -> Result<T, Failure>) -> Result<T, Failure> {
        let identity = self.file.as_ref().map_or_else(|| identity_of(&self.path), |file| file.identity);
        match self.try_once(&work) {
            Err(failure) if repair::discard(&failure, &self.path, identity) => {
                tracing::warn!(path = ?self.path, cause = %failure, "the cache's file is replaced by an empty one");
                self.try_once(work)
            }
            result => result,
        }
    }

    /// An error closes the connection, which also rolls back its transaction.
    fn try_once<T>(&mut self, work: impl Fn(&Connection) -> Result<T, Failure>) -> Result<T, Failure> {
        let file = match self.file.take() {
            Some(file) => file,
            None => File::open(&self.path)?,
        };
        let answer = work(&file.connection)?;
        self.file = Some(file);
        Ok(answer)
    }
}
