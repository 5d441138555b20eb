//! The one error type.

use std::fmt;

/// The result of a fallible narrowcast call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What was wrong with a call. A call that fails has written nothing.
///
/// ```
/// let error = narrowcast::cast(&[1.0f32, 2.0], &mut [0u8; 3]).unwrap_err();
/// assert_eq!(error.kind(), narrowcast::ErrorKind::Shape);
/// ```
///
/// # Wrong options
///
/// A builder accepts any option, and the call that uses the option checks it. Three checks are
/// common to the builders:
///
/// - [`Overflow::Wrap`](crate::Overflow::Wrap) needs an integer output.
/// - An [`offset`](crate::Cast::offset) or a tile needs stochastic rounding.
/// - A [`tile`](crate::Cast::tile) must lie within its whole array.
#[derive(Clone, Debug)]
pub struct Error(Box<(ErrorKind, String)>);

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Shapes that differ or do not broadcast.
    Shape,
    /// A layout that leaves its buffer, overflows, or overlaps itself where it is written.
    Layout,
    /// An axis, index or range out of bounds.
    Index,
    /// A type that is unknown, or that the operation does not take.
    Type,
    /// An option that is unknown, or that does not apply.
    Option,
    /// An instruction set that is unknown, or that this processor lacks.
    Isa,
    /// An allocation that failed.
    Memory,
    /// A call that a binding stopped, as Ctrl-C does. Its output is partly written.
    #[doc(hidden)]
    Interrupted,
}

impl Error {
    #[cold]
    #[inline(never)]
    pub(crate) fn new(kind: ErrorKind, message: fmt::Arguments<'_>) -> Self {
        Self(Box::new((kind, message.to_string())))
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl std::error::Error for Error {}

/// An [`Error`] of the given kind with a formatted message.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+))
    };
}

/// Returns an [`Error`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        match $condition {
            true => {}
            false => return Err($crate::error::error!($kind, $($message)+)),
        }
    };
}
pub(crate) use {ensure, error};

/// The choices that an error offers, separated by commas.
pub(crate) fn list<T: fmt::Display>(choices: impl IntoIterator<Item = T>) -> String {
    choices.into_iter().map(|choice| choice.to_string()).collect::<Vec<_>>().join(", ")
}

/// Gives an enum with `ALL` and `name` its `Display` and a `FromStr` that lists the choices.
macro_rules! named {
    ($type:ty, $what:literal) => {
        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::Error;

            fn from_str(name: &str) -> $crate::Result<Self> {
                let found = Self::ALL.iter().find(|item| item.name().eq_ignore_ascii_case(name));
                found.copied().ok_or_else(|| {
                    let choices = $crate::error::list(Self::ALL);
                    $crate::error::error!(
                        Option,
                        "unknown {} {name:?}; use one of {choices}",
                        $what
                    )
                })
            }
        }
    };
}
pub(crate) use named;
