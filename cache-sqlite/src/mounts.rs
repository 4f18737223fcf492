//! Finds out whether a file is on a network file system.
//!
//! SQLite's processes tell each other of their writes through shared memory. Those of another host would go on
//! reading old records, and could damage the file.

use std::path::Path;

const NETWORK_FILE_SYSTEMS: [&str; 12] = [
    "nfs",
    "nfs4",
    "cifs",
    "smb3",
    "ceph",
    "lustre",
    "afs",
    "fuse.glusterfs",
    "fuse.sshfs",
    "fuse.gcsfuse",
    "fuse.s3fs",
    "fuse.juicefs",
];

/// The kind of network file system that the file is on, or would be made on. Only Linux says.
pub(crate) fn network_file_system_of(file: &Path) -> Option<String> {
    let file = file.ancestors().find_map(|path| path.canonicalize().ok())?;
    let mounts = std::fs::read("/proc/self/mounts").ok()?;
    find_in(&String::from_utf8_lossy(&mounts), &file).map(str::to_owned)
}

/// Each line of `mounts` has a device, a mount point and a kind. A later mount hides an earlier one at the same point.
fn find_in<'a>(mounts: &'a str, file: &Path) -> Option<&'a str> {
    let parse = |line: &'a str| {
        let mut words = line.split(' ').skip(1);
        Some((words.next()?.replace("\\040", " "), words.next()?))
    };
    let above = mounts.lines().filter_map(parse).filter(|(point, _)| file.starts_with(point));
    let (_, kind) = above.max_by_key(|(point, _)| point.len())?;
    NETWORK_FILE_SYSTEMS.contains(&kind).then_some(kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_mount_above_a_file_decides() {
        let mounts = "overlay / overlay rw 0 0\n\
            files:/export /mnt/shared nfs4 rw 0 0\n\
            tmpfs /mnt/shared/local tmpfs rw 0 0\n\
            systemd-1 /mnt/our\\040team autofs rw 0 0\n\
            //files/team /mnt/our\\040team cifs rw 0 0";
        for (file, expected) in [
            ("/var/cache.db", None),
            ("/mnt/shared/app/cache.db", Some("nfs4")),
            ("/mnt/shared-not/cache.db", None),
            ("/mnt/shared/local/cache.db", None),
            ("/mnt/our team/cache.db", Some("cifs")),
        ] {
            assert_eq!(find_in(mounts, Path::new(file)), expected, "{file}");
        }
    }
}
