//! The ways in which one call can run on this processor.

use std::fmt;
use std::sync::LazyLock;

use narrowcast::{DType, Isa};

use super::flush::{flushing, is_flushing};

/// An instruction set, with or without the caller's flush-to-zero flags.
#[derive(Clone, Copy)]
pub struct Backend {
    pub isa: Isa,
    pub flush: bool,
}

impl Backend {
    /// Every instruction set, and before them the best one flushing, so that tables are built under
    /// the flags too. Valgrind ignores the flags, so it goes without that one.
    pub fn all() -> &'static [Self] {
        static ALL: LazyLock<Vec<Backend>> = LazyLock::new(|| {
            let flushed =
                flushing(is_flushing).then(|| Backend { isa: Isa::detect(), flush: true });
            let plain = Isa::available().into_iter().map(|isa| Backend { isa, flush: false });
            flushed.into_iter().chain(plain).collect()
        });
        &ALL
    }

    pub fn run<T>(self, call: impl FnOnce(Isa) -> T) -> T {
        if self.flush { flushing(|| call(self.isa)) } else { call(self.isa) }
    }
}

/// Whether this is f16 on Bochs 2.7, whose f32-to-f16 instruction rounds ties away from zero,
/// and in the directed modes some exact subnormals too.
pub fn is_misrounded(dtype: DType) -> bool {
    dtype == DType::F16 && f16_instruction_is_faulty()
}

/// Asks the processor itself, so that a fault in narrowcast cannot excuse itself.
#[allow(unsafe_code, reason = "it calls one intrinsic")]
fn f16_instruction_is_faulty() -> bool {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("f16c") {
        use std::arch::x86_64::*;
        let tie = std::hint::black_box(2049.0);
        // SAFETY: the processor has F16C.
        let code = unsafe {
            _mm_extract_epi16::<0>(_mm_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm_set1_ps(tie)))
        };
        return code != 0x6800;
    }
    false
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.isa, if self.flush { " under flush-to-zero" } else { "" })
    }
}

/// Unwraps with the error's message.
#[track_caller]
pub fn ok<T>(result: narrowcast::Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("refused: {error}"),
    }
}
