//! Where an output goes, and what it may replace there.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::privacy::restrict;
use crate::file::{parent, slashed};
use crate::message::{Flag, Message, message};
use crate::model::listing;
use crate::names::{self, lies_in};
use crate::{Error, ErrorKind, Result};

/// What an output is.
#[derive(Debug)]
pub enum Shape {
    File,
    /// `entries` are its files and sub-folders, and `source` is the folder that it is made from.
    Folder {
        source: PathBuf,
        entries: BTreeSet<PathBuf>,
    },
}

/// A place that is free, or whose contents may be replaced.
#[derive(Debug)]
pub struct Destination {
    /// As the user wrote it.
    shown: PathBuf,
    /// The absolute path, which the checks and the rename use. It has no final `/` or `/.`, which
    /// would make the system follow a link or overlook a file.
    path: PathBuf,
    shape: Shape,
    force: bool,
    inputs: Vec<PathBuf>,
}

impl Destination {
    /// `inputs` are never replaced.
    pub fn new(target: &Path, shape: Shape, force: bool, inputs: Vec<PathBuf>) -> Result<Self> {
        let refuse = |kind, message: &str| Err(Error::new(kind, message).in_file(target));
        let name = target.file_name();
        let text = target.as_os_str().as_encoded_bytes();
        if matches!(shape, Shape::File)
            && !name.is_some_and(|name| text.ends_with(name.as_encoded_bytes()))
        {
            return refuse(
                ErrorKind::Option,
                "this names a folder, but the output is a file; end the path with the file's name",
            );
        }
        if let Some(fault) = name.filter(|_| cfg!(windows)).and_then(names::fault_on_windows) {
            return refuse(ErrorKind::Option, &format!("{fault}; choose another name"));
        }
        let Some(holder) = parent(target).canonicalize().ok().filter(|path| path.is_dir()) else {
            return refuse(
                ErrorKind::NotFound,
                "the folder to write into does not exist; create it first",
            );
        };
        let path = match name {
            Some(name) => holder.join(name),
            None => target.canonicalize().map_err(|cause| Error::writing(target, cause))?,
        };
        let destination = Self { shown: target.to_owned(), path, shape, force, inputs };
        destination.check()?;
        if let Shape::Folder { source, .. } = &destination.shape
            && lies_in(&holder, source)
        {
            return refuse(
                ErrorKind::Option,
                "the output would lie inside the input folder; put it beside the input",
            );
        }
        Ok(destination)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn writing(&self, cause: io::Error) -> Error {
        Error::writing(&self.shown, cause)
    }

    /// Closes the hidden folder to those who may not read all of the input.
    pub(super) fn shield(&self, folder: &Path) {
        let source =
            if let Shape::Folder { source, .. } = &self.shape { Some(source) } else { None };
        restrict(folder, self.inputs.iter().chain(source).chain([&self.path]));
    }

    /// Makes each entry of the output as private as the input's entry of the same name, or else as
    /// all inputs. It is also as private as what it replaces.
    pub(super) fn keep_private(&self, staged: &Path) {
        let Shape::Folder { source, entries } = &self.shape else { return self.shield(staged) };
        for entry in entries.iter().map(PathBuf::as_path).chain([Path::new("")]) {
            let (namesake, replaced) = ([source.join(entry)], self.path.join(entry));
            let origins = if namesake[0].exists() { &namesake[..] } else { &self.inputs };
            restrict(&staged.join(entry), origins.iter().chain([&replaced]));
        }
    }

    /// Whether there is something to replace. An error if that may not be replaced.
    pub fn check(&self) -> Result<bool> {
        match fs::symlink_metadata(&self.path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(false),
            found => found.map_err(|cause| self.writing(cause))?,
        };
        match self.reason_to_spare().map_err(|cause| self.writing(cause))? {
            Some(reason) => Err(Error::new(ErrorKind::Exists, reason).in_file(&self.shown)),
            None => Ok(true),
        }
    }

    fn reason_to_spare(&self) -> io::Result<Option<Message>> {
        let path = &self.path;
        // An input that is a link is lost if either the link or its target is replaced.
        let is_lost = |input: &PathBuf| lies_in(input, path) || lies_in(parent(input), path);
        let wrong = |what| {
            message![
                format!("this is not a {what} that "),
                Flag::FORCE,
                format!(" could replace; name a new {what}")
            ]
        };
        let reason = match &self.shape {
            // A link that leads nowhere.
            _ if !path.try_exists().unwrap_or(false) => None,
            _ if self.inputs.iter().any(is_lost) => Some(message![
                "not even ",
                Flag::FORCE,
                " lets the output replace the input; choose another name"
            ]),
            Shape::File => (!path.is_file()).then(|| wrong("file")),
            Shape::Folder { .. } if !path.is_dir() || self.shown.file_name().is_none() => {
                Some(wrong("folder"))
            }
            Shape::Folder { entries, .. } => {
                first_foreign(path, Path::new(""), entries)?.map(|entry| {
                    message![
                        "this folder is not just a checkpoint, so ",
                        Flag::FORCE,
                        format!(" spares it: the output lacks {:?}; ", slashed(&entry)),
                        "move that away, or choose another name",
                    ]
                })
            }
        };
        let unforced = || {
            message![
                "the output exists; use ",
                Flag::FORCE,
                " to replace it, or choose another name"
            ]
        };
        Ok(reason.or_else(|| (!self.force).then(unforced)))
    }
}

/// The first existing entry below `root/folder` that the new `entries` do not replace. A model's
/// weights count as replaced even if they are now sharded differently.
fn first_foreign(
    root: &Path,
    folder: &Path,
    entries: &BTreeSet<PathBuf>,
) -> io::Result<Option<PathBuf>> {
    let mut present = fs::read_dir(root.join(folder))?.collect::<io::Result<Vec<_>>>()?;
    present.sort_by_key(fs::DirEntry::file_name);
    let families: BTreeSet<String> = (entries.iter())
        .filter(|entry| entry.parent() == Some(folder))
        .filter_map(|entry| {
            entry.file_name()?.to_str().filter(|name| listing::is_weights_or_index(name))
        })
        .map(listing::family)
        .collect();
    for entry in present {
        let (name, is_folder) = (entry.file_name(), entry.file_type()?.is_dir());
        let (path, name) = (folder.join(&name), name.to_string_lossy());
        let is_shard =
            listing::is_weights_or_index(&name) && families.contains(&listing::family(&name));
        if !(entries.contains(&path)
            || !is_folder && (is_shard || listing::is_file_managers(&name)))
        {
            return Ok(Some(path));
        }
        if is_folder && let Some(foreign) = first_foreign(root, &path, entries)? {
            return Ok(Some(foreign));
        }
    }
    Ok(None)
}
