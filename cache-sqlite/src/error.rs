use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use cache_core::store::StoreError;
use rusqlite::{ErrorCode, ffi};

/// Why a file cannot be the store. It is left as it was.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the cache cannot use {path:?}: {reason}")]
pub struct Error {
    path: PathBuf,
    reason: String,
}

impl Error {
    pub(crate) fn new(path: &Path, reason: impl ToString) -> Self {
        Self { path: path.to_owned(), reason: reason.to_string() }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("the file was not made by cache-sqlite")]
    NotOurs,
    #[error("the file was not made by cache-sqlite, or is damaged past recognition")]
    NoDatabase,
    #[error("the file is in format {0}, from a later release, and this one reads format 1")]
    LaterFormat(i32),
    #[error("the file cannot be made: {0}")]
    Creation(std::io::Error),
    #[error("the write-ahead log could not be written to the disk: {0}")]
    Disk(std::io::Error),
    #[error(transparent)]
    Sqlite(rusqlite::Error),
}

impl Failure {
    /// Whether another process has a lock.
    pub fn is_busy(&self) -> bool {
        self.code() == Some(ErrorCode::DatabaseBusy)
    }

    /// Whether waiting will not help.
    pub fn needs_attention(&self) -> bool {
        matches!(self, Self::NotOurs | Self::NoDatabase | Self::LaterFormat(_))
            || matches!(self, Self::Creation(error) if error.kind() != ErrorKind::StorageFull)
            || matches!(self.code(), Some(ErrorCode::CannotOpen | ErrorCode::DatabaseCorrupt))
    }

    /// Whether the file's content, or its size, is what is wrong.
    pub fn is_damage_or_full_disk(&self) -> bool {
        let extended =
            if let Self::Sqlite(error) = self { error.sqlite_error().map(|it| it.extended_code) } else { None };
        matches!(self, Self::NoDatabase)
            || matches!(self.code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::DiskFull))
            || matches!(extended, Some(ffi::SQLITE_IOERR_SHMSIZE | ffi::SQLITE_IOERR_SHORT_READ))
    }

    pub fn into_store_error(self, path: &Path) -> StoreError {
        let error = Error::new(path, &self);
        if self.needs_attention() { StoreError::denied(error) } else { StoreError::outage(error) }
    }

    fn code(&self) -> Option<ErrorCode> {
        if let Self::Sqlite(error) = self { error.sqlite_error_code() } else { None }
    }
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        if error.sqlite_error_code() == Some(ErrorCode::NotADatabase) { Self::NoDatabase } else { Self::Sqlite(error) }
    }
}
