//! The one error type.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

use crate::message::{Message, Spelling};

/// The result of everything in this crate that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// What went wrong, in which file and tensor, and what to do about it.
///
/// ```
/// use narrowcast_files::{ErrorKind, Inspect};
///
/// let error = Inspect::new().run("missing.safetensors").unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::NotFound);
/// assert!(error.to_string().starts_with("missing.safetensors: "));
/// ```
///
/// # Errors of every run
///
/// A run fails if an input is missing, unreadable, damaged, of a kind that narrowcast does not
/// read, or beyond a limit. It also fails if an option does not suit the input, if there is too
/// little memory, or if its [`Monitor`](crate::Monitor) cancels it.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    file: Option<PathBuf>,
    tensor: Option<String>,
    message: Message,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file or folder does not exist.
    NotFound,
    /// Reading or writing failed.
    Io,
    /// The output exists and may not be replaced.
    Exists,
    /// An input breaks the rules of its format, or its parts disagree.
    Malformed,
    /// An input is beyond a limit, such as on the size of a header or the number of tensors.
    Limit,
    /// There is too little memory.
    Memory,
    /// An input is valid, but cannot be read or converted as asked.
    Unsupported,
    /// The options are wrong, alone or for this input.
    Option,
    /// A value would overflow, or an infinity or a NaN would be lost.
    Overflow,
    /// The device failed.
    Device,
    /// [`Monitor::cancel`](crate::Monitor::cancel) was called.
    Cancelled,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<Message>) -> Self {
        Self { kind, file: None, tensor: None, message: message.into() }
    }

    pub(crate) fn malformed(message: impl Into<Message>) -> Self {
        Self::new(ErrorKind::Malformed, message)
    }

    pub(crate) fn unsupported(message: impl Into<Message>) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    pub(crate) fn option(message: impl Into<Message>) -> Self {
        Self::new(ErrorKind::Option, message)
    }

    pub(crate) fn reading(path: &Path, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::NotFound if path.is_symlink() => {
                Self::new(ErrorKind::NotFound, "the link leads nowhere; download the file again")
            }
            io::ErrorKind::NotFound if is_like_a_hub_name(path) => Self::new(
                ErrorKind::NotFound,
                "no such file or folder; check the path, or if this names a model on Hugging Face, \
                 fetch it first with `hf download NAME --local-dir FOLDER`",
            ),
            io::ErrorKind::NotFound => {
                Self::new(ErrorKind::NotFound, "no such file or folder; check the path")
            }
            io::ErrorKind::UnexpectedEof => {
                Self::malformed("the file is cut short; download or save it again")
            }
            io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => Self::malformed(format!(
                "{cause}; the file is damaged, so download or save it again"
            )),
            _ => Self::new(ErrorKind::Io, format!("cannot read: {cause}")),
        }
        .in_file(path)
    }

    pub(crate) fn writing(path: &Path, cause: io::Error) -> Self {
        use io::ErrorKind::{AlreadyExists, FileTooLarge, QuotaExceeded, StorageFull};
        let advice = match cause.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => {
                "free some space or write to another disk"
            }
            // The output's folder is new, so only another of its own files can be in the way.
            AlreadyExists => {
                "if two of the input's names differ only in case, rename one, as this disk cannot \
                 hold both"
            }
            _ if crate::disk::may_be_in_use(&cause) => {
                "close any program that has it open, or write to another place"
            }
            _ => "write to another place",
        };
        Self::new(ErrorKind::Io, format!("cannot write: {cause}; {advice}")).in_file(path)
    }

    /// Names the file, unless one is named already.
    pub(crate) fn in_file(mut self, path: &Path) -> Self {
        self.file.get_or_insert_with(|| path.to_owned());
        self
    }

    /// Names the tensor, unless one is named already.
    pub(crate) fn in_tensor(mut self, name: &str) -> Self {
        self.tensor.get_or_insert_with(|| name.to_owned());
        self
    }

    pub(crate) fn followed_by(mut self, more: impl Into<Message>) -> Self {
        self.message = self.message.then(more);
        self
    }

    /// The error's text, with the options that it suggests as an interface writes them.
    #[doc(hidden)]
    pub fn spelled(&self, spelling: Spelling) -> String {
        let file = self.file.iter().map(|file| format!("{}: ", file.display()));
        let tensor = self.tensor.iter().map(|tensor| format!("tensor {tensor:?}: "));
        file.chain(tensor).chain([self.message.spelled(spelling)]).collect()
    }

    /// Which kind of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spelled(Spelling::Flags))
    }
}

impl std::error::Error for Error {}

impl From<narrowcast::Error> for Error {
    fn from(error: narrowcast::Error) -> Self {
        let is_memory = error.kind() == narrowcast::ErrorKind::Memory;
        Self::new(if is_memory { ErrorKind::Memory } else { ErrorKind::Option }, error.to_string())
    }
}

/// Whether `path` is `ORG/NAME`, where there is no folder `ORG`.
fn is_like_a_hub_name(path: &Path) -> bool {
    path.is_relative() && path.iter().count() == 2 && !path.parent().is_some_and(Path::exists)
}

#[cfg(test)]
mod tests {
    use narrowcast::{DType, Tensor};

    use super::*;

    #[test]
    fn a_failed_allocation_has_its_own_kind() {
        const HUGE: usize = isize::MAX as usize / 16;
        let error = Error::from(Tensor::zeros(DType::U8, [HUGE]).unwrap_err());
        assert_eq!(error.kind(), ErrorKind::Memory);
        let error = crate::container::reader::grown(&mut Vec::new(), HUGE).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Memory);
    }
}
