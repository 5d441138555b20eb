use std::fmt;

/// What went wrong, in broad terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The text names no device.
    Option,
    /// The OpenCL or CUDA driver, or NVRTC, is not installed.
    NoDriver,
    /// The driver has no device with that number.
    NoDevice,
    /// The device could not give the CPU's bits.
    Unsupported,
    /// There is too little memory.
    Memory,
    /// A tensor belongs to another [`Device`](crate::Device).
    DifferentDevices,
    /// A shape, layout, type or option that the CPU refuses too.
    Operand,
    /// The driver reported a failure.
    Driver,
}

/// A failure, with its cause in words.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// A result with this crate's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// What went wrong, in broad terms.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<narrowcast::Error> for Error {
    fn from(error: narrowcast::Error) -> Self {
        let kind = match error.kind() {
            narrowcast::ErrorKind::Memory => ErrorKind::Memory,
            _ => ErrorKind::Operand,
        };
        Self::new(kind, error.to_string())
    }
}
