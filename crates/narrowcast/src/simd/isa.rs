//! The instruction set as a value, and dispatch on it.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result, error, list};

/// An instruction set that this processor has. All of them give the same bits.
///
/// ```
/// use narrowcast::{Bf16, Cast, Isa};
///
/// for isa in Isa::available() {
///     let halves: Vec<Bf16> = Cast::new().isa(isa).to_vec(&[0.1f32; 100])?;
///     assert_eq!(halves[99].to_bits(), 0x3dcd, "{isa}");
/// }
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Isa(pub(crate) Token);

/// Holding one proves that the processor has its instructions.
#[derive(Clone, Copy)]
pub(crate) enum Token {
    Scalar,
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::x86::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::x86::Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::aarch64::Neon),
}

/// What `scalar` runs on. Every x86-64 processor has SSE2, which compiles much sooner than
/// the loops over single lanes that other processors get.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(crate) fn baseline() -> fearless_simd::x86::Sse2 {
    fearless_simd::Level::baseline().as_sse2().expect("x86-64 has SSE2")
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
pub(crate) fn baseline() -> fearless_simd::Fallback {
    fearless_simd::Fallback::new()
}

/// Compiles `$body` for each instruction set and runs the one for `$isa`. Whatever the body calls
/// must be `#[inline(always)]`. It captures by value, so that no store can alias its constants.
macro_rules! dispatch {
    ($isa:expr, $simd:ident => $body:expr) => {{
        #[allow(unused_imports, reason = "this module has it in scope")]
        use $crate::simd::dispatch;
        match $isa.0 {
            $crate::simd::Token::Scalar => dispatch!(@on $crate::simd::baseline(), $simd, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Token::Avx2(token) => dispatch!(@on token, $simd, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Token::Avx512(token) => dispatch!(@on token, $simd, $body),
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Token::Neon(token) => dispatch!(@on token, $simd, $body),
        }
    }};
    (@on $token:expr, $simd:ident, $body:expr) => {{
        let $simd = $token;
        fearless_simd::Simd::vectorize($simd, #[inline(always)] move || {
            $crate::simd::align_stack();
            $body
        })
    }};
}
pub(crate) use dispatch;

impl Isa {
    /// The fastest one that this processor has.
    pub fn detect() -> Self {
        Self::each().last().unwrap_or(Self(Token::Scalar))
    }

    /// All that this processor has, from `scalar` to the fastest.
    pub fn available() -> Vec<Self> {
        Self::each().collect()
    }

    /// The one that the `NARROWCAST_ISA` environment variable names, or else the fastest.
    ///
    /// # Errors
    ///
    /// Fails if the variable names an instruction set that is unknown, or that this processor
    /// lacks.
    pub fn from_env() -> Result<Self> {
        match std::env::var_os("NARROWCAST_ISA").filter(|name| !name.is_empty()) {
            Some(name) => (name.to_string_lossy().parse())
                .map_err(|cause| error!(Isa, "NARROWCAST_ISA: {cause}")),
            None => Ok(Self::detect()),
        }
    }

    /// `scalar`, `avx2`, `avx512` or `neon`.
    pub fn name(self) -> &'static str {
        match self.0 {
            Token::Scalar => "scalar",
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(_) => "avx512",
            #[cfg(target_arch = "aarch64")]
            Token::Neon(_) => "neon",
        }
    }

    /// Compiles plain loops for each instruction set, and runs those for this one. `work`, and
    /// whatever it calls, must be `#[inline(always)]`.
    #[doc(hidden)]
    pub fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        dispatch!(self, _simd => work())
    }

    #[inline]
    pub(crate) fn vector_bytes(self) -> usize {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(_) => 32,
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(_) => 64,
            _ => 16,
        }
    }

    /// Whether this is the portable code.
    pub(crate) fn is_scalar(self) -> bool {
        matches!(self.0, Token::Scalar)
    }

    fn each() -> impl Iterator<Item = Self> {
        let tokens = [
            Some(Token::Scalar),
            #[cfg(target_arch = "x86_64")]
            fearless_simd::Level::new().as_avx2().map(Token::Avx2),
            #[cfg(target_arch = "x86_64")]
            fearless_simd::Level::new().as_avx512().map(Token::Avx512),
            #[cfg(target_arch = "aarch64")]
            fearless_simd::Level::new().as_neon().map(Token::Neon),
        ];
        tokens.into_iter().flatten().map(Self)
    }
}

impl Default for Isa {
    fn default() -> Self {
        Self::detect()
    }
}

impl PartialEq for Isa {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Isa {}

impl fmt::Debug for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Isa({self})")
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Isa {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::each().find(|isa| isa.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let choices = list(Self::each());
            error!(Isa, "this processor has no instruction set {name:?}; use one of {choices}")
        })
    }
}
