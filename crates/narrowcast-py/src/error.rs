//! The Python exception for each of the library's errors.

use narrowcast::ErrorKind;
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
        use narrowcast_files::ErrorKind::{Exists, Io, NotFound};
        let exception = match error.kind() {
            NotFound => PyFileNotFoundError::new_err,
            Exists => PyFileExistsError::new_err,
            Io => PyOSError::new_err,
            _ => PyValueError::new_err,
        };
        Self(exception(error.to_string()))
    }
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
