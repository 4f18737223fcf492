//! Keeps the file to its owner, since it holds whatever the service caches. SQLite gives its other two files the same mode.

use std::fs::{self, OpenOptions};
use std::io;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

/// Makes the file and its directory, unless they are there.
pub(crate) fn create(path: &Path) -> io::Result<()> {
    // Closing the new file would take the locks of a thread that had opened it meanwhile.
    static CREATING: Mutex<()> = Mutex::new(());
    let _alone = CREATING.lock().unwrap_or_else(PoisonError::into_inner);
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    match options.write(true).create_new(true).open(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        created => created.map(drop),
    }
}

/// A group or the world keeps its right to read only if it may write too, since then it shares the cache on purpose.
pub(crate) fn keep_from_readers(path: &Path) {
    #[cfg(unix)]
    for suffix in ["", "-wal", "-shm"] {
        use std::os::unix::fs::PermissionsExt;
        let mut name = path.as_os_str().to_owned();
        name.push(suffix);
        let Ok(mode) = fs::metadata(&name).map(|file| file.permissions().mode()) else { continue };
        let mere_readers = mode & 0o044 & !((mode & 0o022) << 1);
        if mere_readers != 0 {
            // It fails if the file is another user's, whose own process then does it.
            _ = fs::set_permissions(&name, fs::Permissions::from_mode(mode & !mere_readers));
        }
    }
}
