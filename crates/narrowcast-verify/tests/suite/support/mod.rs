//! What the tests share: inputs, memory with guards, and the comparison with the oracle.

mod backend;
mod blocks;
mod buffer;
mod check;
mod flush;
mod samples;

pub use backend::{Backend, is_misrounded, ok};
pub use blocks::{Blocks, ELEMENT_SCHEMES, Job, scale_map, scheme_types, storage};
pub use buffer::{Buffer, indices};
pub use check::{Settings, check_arithmetic, check_cast, check_fma, check_math, operate};
pub use flush::flushing;
pub use samples::{Rng, edges, every_code, mask, operand_types, scaled, thinning, types};

/// Expands `$test!(Type)` for each scalar type.
macro_rules! for_each_scalar {
    ($test:ident) => {
        $crate::support::for_each_scalar!($test: Bf16 F16 E4M3 E5M2 E4M3Fnuz E5M2Fnuz E2M3 E3M2 E2M1 E8M0)
    };
    ($test:ident: $($name:ident)*) => {{ $($test!(narrowcast::$name);)* }};
}
pub(crate) use for_each_scalar;
