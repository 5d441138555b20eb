//! Keeps an output from those who may not read what it is made from.

use std::path::Path;

/// Takes from `output` the permissions of the group and of others, where they may not read one of
/// `origins`. A file system without permissions refuses, and has nothing to protect them with.
#[cfg(unix)]
pub fn restrict(output: &Path, origins: impl IntoIterator<Item = impl AsRef<Path>>) {
    use std::fs;
    use std::os::unix::fs::{MetadataExt, PermissionsExt};

    let Ok(own) = output.metadata() else { return };
    let mut mode = own.mode();
    for origin in origins.into_iter().filter_map(|origin| origin.as_ref().metadata().ok()) {
        let others_read = origin.mode() & 0o004 != 0;
        let group_reads =
            if origin.gid() == own.gid() { origin.mode() & 0o040 != 0 } else { others_read };
        mode &= if others_read { !0 } else { !0o007 } & if group_reads { !0 } else { !0o070 };
    }
    if mode != own.mode() {
        let _ = fs::set_permissions(output, fs::Permissions::from_mode(mode));
    }
}

#[cfg(not(unix))]
pub fn restrict(_: &Path, _: impl IntoIterator<Item = impl AsRef<Path>>) {}
