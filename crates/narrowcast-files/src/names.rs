//! Names of files. Windows, macOS and most removable disks ignore their case, and Windows has names
//! that no file may have.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

pub fn folded(name: impl AsRef<OsStr>) -> String {
    name.as_ref().to_string_lossy().to_lowercase()
}

/// Whether two relative paths lead through the same entries below `root`. This asks the disk,
/// since one system may have disks of both kinds.
pub fn are_same(root: &Path, a: &Path, b: &Path) -> bool {
    let mut folder = root.to_owned();
    a.iter().count() == b.iter().count()
        && a.iter().zip(b).all(|(a, b)| {
            let is_same = a == b || folded(a) == folded(b) && are_one_entry(&folder, [a, b]);
            folder.push(a);
            is_same
        })
}

/// A folder that ignores case finds both names, but lists one at most.
fn are_one_entry(folder: &Path, names: [&OsStr; 2]) -> bool {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    names.iter().all(|name| folder.join(name).symlink_metadata().is_ok())
        && entries.filter(|entry| names.contains(&&*entry.file_name())).count() < 2
}

/// Whether `path` is or lies below `other`, once links are followed.
pub fn lies_in(path: &Path, other: &Path) -> bool {
    let (Ok(path), Ok(other)) = (path.canonicalize(), other.canonicalize()) else { return false };
    path.ancestors().any(|ancestor| are_same(Path::new(""), ancestor, &other))
}

/// Why Windows would refuse a name, or make a file that its other programs cannot open.
pub fn fault_on_windows(name: &OsStr) -> Option<&'static str> {
    let name = folded(name);
    let stem = name.split('.').next().unwrap_or_default().trim_end();
    let is_port = ["com", "lpt"].iter().any(|port| {
        stem.strip_prefix(port).is_some_and(|number| matches!(number.as_bytes(), [b'1'..=b'9']))
    });
    if name.contains(|c| c < ' ' || r#"<>:"|?*"#.contains(c)) {
        Some(r#"on Windows a name cannot hold a control character or any of <>:"|?*"#)
    } else if name.ends_with(['.', ' ']) {
        Some("on Windows a name cannot end with a dot or a space")
    } else if is_port || ["con", "prn", "aux", "nul"].contains(&stem) {
        Some("on Windows this is the name of a device")
    } else {
        None
    }
}
