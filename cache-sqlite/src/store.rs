use std::path::Path;
use std::sync::Arc;

use cache_core::store::{Snapshot, StoreError, Swap};

use crate::error::Error;
use crate::recent::RecentReads;
use crate::worker::Worker;
use crate::{access, file, mounts, records, repair};

const DEFAULT_MAX_BYTES: u64 = 256 << 20;

/// Room for the versions of as many tags as one entry may have.
const LEAST_MAX_BYTES: u64 = 4 << 20;

/// Lets the processes of one host share their cache through a file.
///
/// It has two threads of its own, one to read and one to write.
#[derive(Debug)]
pub struct Store {
    reader: Worker,
    writer: Worker,
    max_bytes: u64,
    recent: Arc<RecentReads>,
}

impl Store {
    /// Makes the file and its directory if they are missing. `path` may also be a URL such as `sqlite://cache.db?mode=rwc`.
    /// It reads the file's header, and waits for no lock. A file of its own that is damaged, or fills the disk, is replaced by an
    /// empty one.
    ///
    /// # Errors
    ///
    /// If the file cannot be opened, is on a network file system, belongs to another program, or is from a later release.
    pub fn new(path: impl AsRef<Path>) -> Result<Self, Error> {
        let given = without_scheme(path.as_ref());
        if given == Path::new(":memory:") {
            return Err(Error::new(given, "processes can share only a file. One process needs no store"));
        }
        // The program may change its directory before a thread opens the file.
        let path: Arc<Path> =
            std::path::absolute(given).map(access::target_of).map_err(|error| Error::new(given, error))?.into();
        if let Some(kind) = mounts::network_file_system_of(&path) {
            let fix = "use a local disk, or Redis or PostgreSQL for several hosts";
            return Err(Error::new(
                given,
                format!("it is on a network file system ({kind}), where SQLite is not safe; {fix}"),
            ));
        }
        let content = file::connect(&path).and_then(|connection| file::content_of(&connection));
        if let Some(failure) = content.err().filter(|it| it.needs_attention() && !repair::is_remedy(it, &path)) {
            return Err(Error::new(given, failure));
        }
        let start = |name| Worker::start(name, Arc::clone(&path)).map_err(|error| Error::new(given, error));
        Ok(Self {
            reader: start("cache-sqlite-read")?,
            writer: start("cache-sqlite-write")?,
            max_bytes: DEFAULT_MAX_BYTES,
            recent: Arc::default(),
        })
    }

    /// The size at which records are evicted: 256 MiB by default, and at least 4 MiB. SQLite's write-ahead log
    /// is a second file, which adds about 4 MiB. A value of more than a quarter of this is not shared.
    #[must_use]
    pub fn max_bytes(self, bytes: u64) -> Self {
        Self { max_bytes: bytes.max(LEAST_MAX_BYTES), ..self }
    }
}

/// The parameters of such a URL are for another driver, and are ignored.
fn without_scheme(given: &Path) -> &Path {
    let text = given.to_str().unwrap_or_default();
    let rest = ["sqlite://", "sqlite:", "file://", "file:"].iter().find_map(|scheme| text.strip_prefix(scheme));
    rest.map_or(given, |rest| Path::new(rest.split_once('?').map_or(rest, |(path, _)| path)))
}

/// `None` for a delete.
fn length_of(swap: &Swap) -> Option<u64> {
    match swap {
        Swap::Insert { bytes, .. } | Swap::Replace { bytes, .. } => Some(bytes.len() as u64),
        Swap::Delete { .. } => None,
    }
}

impl cache_core::store::Store for Store {
    async fn read(&self, keys: &[String]) -> Result<Snapshot, StoreError> {
        keys.iter().for_each(|key| self.recent.note(key));
        let keys = keys.to_vec();
        self.reader.run(move |connection| records::read(connection, &keys)).await
    }

    async fn swap(&self, swaps: &[Swap]) -> Result<Vec<bool>, StoreError> {
        let max_bytes = self.max_bytes;
        if let Some(length) = swaps.iter().filter_map(length_of).find(|length| *length > max_bytes / 4) {
            return Err(StoreError::refused(format_args!(
                "{length} bytes are more than a quarter of the store's `max_bytes`"
            )));
        }
        let swaps = swaps.to_vec();
        let recent = Arc::clone(&self.recent);
        self.writer.run(move |connection| records::swap(connection, &swaps, max_bytes, &recent)).await
    }

    async fn persist(&self) -> Result<(), StoreError> {
        self.writer.run(file::sync_log).await
    }

    async fn sweep(&self) -> Result<(), StoreError> {
        while self.writer.run(records::sweep).await? {}
        Ok(())
    }
}
