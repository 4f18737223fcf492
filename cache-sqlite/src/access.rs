//! Makes the file, and keeps it to its owner, since it holds whatever the service caches. SQLite gives its other two files the same mode.

use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};

const MOST_LINKS: usize = 40;

/// Makes the file and its directory, unless they are there.
pub(crate) fn create(path: &Path) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    fs::create_dir_all(directory)?;
    // No thread or process may open the new file before this has ended.
    #[cfg(unix)]
    let _alone = {
        let directory = fs::File::open(directory)?;
        rustix::fs::flock(&directory, rustix::fs::FlockOperation::LockExclusive)?;
        directory
    };
    if path.try_exists()? {
        return Ok(());
    }
    // These are of a file that was deleted, which other connections may still have open. Sharing them would crash those.
    for suffix in ["-wal", "-shm"] {
        _ = fs::remove_file(beside(path, suffix));
    }
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).open(path).map(drop)
}

/// Where a chain of symbolic links ends, even if nothing is there. SQLite keeps its other files beside that.
pub(crate) fn target_of(path: PathBuf) -> PathBuf {
    let follow = |path: &PathBuf| Some(path.parent()?.join(fs::read_link(path).ok()?));
    std::iter::successors(Some(path), follow).take(MOST_LINKS).last().unwrap_or_default()
}

fn beside(path: &Path, suffix: &str) -> OsString {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name
}

/// A group or the world keeps its right to read only if it may write too, since then it shares the cache on purpose.
pub(crate) fn keep_from_readers(path: &Path) {
    #[cfg(unix)]
    for suffix in ["", "-wal", "-shm"] {
        use std::os::unix::fs::PermissionsExt;
        let name = beside(path, suffix);
        let Ok(mode) = fs::metadata(&name).map(|file| file.permissions().mode()) else { continue };
        let mere_readers = mode & 0o044 & !((mode & 0o022) << 1);
        if mere_readers != 0 {
            // It fails if the file is another user's, whose own process then does it.
            _ = fs::set_permissions(&name, fs::Permissions::from_mode(mode & !mere_readers));
        }
    }
}
