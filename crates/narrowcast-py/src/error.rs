//! The Python exception for each of the library's errors.

use narrowcast::{ErrorKind, Overflow};
use narrowcast_files::Target;
use pyo3::PyErr;
use pyo3::exceptions::{
    PyFileExistsError, PyFileNotFoundError, PyMemoryError, PyOSError, PyTypeError, PyValueError,
};

/// A Python exception that `?` can make from the library's errors too.
pub struct Error(PyErr);

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn value(message: impl ToString) -> Self {
        Self(PyValueError::new_err(message.to_string()))
    }

    pub fn wrong_type(message: impl ToString) -> Self {
        Self(PyTypeError::new_err(message.to_string()))
    }
}

impl From<narrowcast::Error> for Error {
    fn from(error: narrowcast::Error) -> Self {
        match error.kind() {
            ErrorKind::Type => Self::wrong_type(error),
            ErrorKind::Memory => Self(PyMemoryError::new_err(error.to_string())),
            _ => Self::value(error),
        }
    }
}

impl From<narrowcast_files::Error> for Error {
    fn from(error: narrowcast_files::Error) -> Self {
        use narrowcast_files::ErrorKind::{Exists, Io, Memory, NotFound};
        let exception = match error.kind() {
            NotFound => PyFileNotFoundError::new_err,
            Exists => PyFileExistsError::new_err,
            Io => PyOSError::new_err,
            Memory => PyMemoryError::new_err,
            _ => PyValueError::new_err,
        };
        Self(exception(error.reworded(with_keywords).to_string()))
    }
}

/// Spells the command's flags as `convert`'s keywords, outside the quotes around the user's text.
fn with_keywords(message: &str) -> String {
    let (mut spelled, mut rest, mut quoted) = (String::new(), message, false);
    while let Some(next) = rest.chars().next() {
        if !quoted && let Some((keyword, after)) = keyword(rest) {
            spelled += &keyword;
            rest = after;
            continue;
        }
        quoted ^= next == '"';
        let is_escape = rest.starts_with(r#"\""#) || rest.starts_with(r"\\");
        let (text, after) = rest.split_at(if is_escape { 2 } else { next.len_utf8() });
        spelled += text;
        rest = after;
    }
    spelled
}

/// The keyword for the flag and value that `text` starts with, and the text after them.
fn keyword(text: &str) -> Option<(String, &str)> {
    let (flag, rest) = first_word(text.strip_prefix("--")?);
    let name = match flag {
        "force" => return Some(("force=True".into(), rest)),
        "from" => "source_dtype".into(),
        "to" | "overflow" | "keep" | "scale-rule" | "tensor" => flag.replace('-', "_"),
        _ => return None,
    };
    let next = rest.strip_prefix(' ').unwrap_or_default();
    Some(match first_word(next) {
        (value, rest)
            if value.parse::<Target>().is_ok() || Overflow::from_name(value).is_some() =>
        {
            (format!("{name}={value:?}"), rest)
        }
        _ => (name + "=", if next.starts_with('"') { next } else { rest }),
    })
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '-').unwrap_or(text.len()))
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        error.0
    }
}
