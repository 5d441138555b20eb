use std::fmt;

/// What went wrong, in broad terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The text names no device.
    Option,
    /// The OpenCL or CUDA driver, or NVRTC, is not installed, or no NVRTC fits the GPU and its driver.
    NoDriver,
    /// The driver has no device with that number.
    NoDevice,
    /// The device lacks subnormals, infinity and NaN, rounding to nearest or little-endian memory, or
    /// its queue runs commands out of order.
    Unsupported,
    /// There is too little memory, or a tensor is larger than OpenCL's largest buffer.
    Memory,
    /// A tensor belongs to another [`Device`](crate::Device), or to another opening or queue of the
    /// same one.
    DifferentDevices,
    /// A shape, layout, type or option is wrong.
    Operand,
    /// The driver reported a failure.
    Driver,
    /// The device gave other bits than the CPU when it was opened.
    SelfTest,
}

/// A failure, with its cause in words.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    of_cpu: Option<narrowcast::ErrorKind>,
}

/// A result with this crate's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), of_cpu: None }
    }

    /// What went wrong, in broad terms.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The kind that the CPU gives, if it refuses the same call. Bindings raise the same exception.
    #[doc(hidden)]
    pub fn kind_on_cpu(&self) -> Option<narrowcast::ErrorKind> {
        self.of_cpu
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
        Self { kind, message: error.to_string(), of_cpu: Some(error.kind()) }
    }
}
