//! Kernels for elements that share a scale: their largest magnitude, the choice of the scale, their
//! quotients, and their products.

mod buckets;
mod codes;
pub mod fields;
pub(crate) mod fit;
mod group_table;
mod levels;
mod limit;
mod maxima;
mod quotient;
mod repeat;
mod search;
mod thresholds;
mod transpose;

pub(crate) use self::buckets::Buckets;
pub(crate) use self::codes::{ScaleCodes, ScaleFormat};
pub(crate) use self::group_table::GroupTable;
pub use self::levels::Levels;
pub(crate) use self::limit::ElementLimit;
pub(crate) use self::maxima::{
    MAXIMA_PER_GROUP, all_finite, group_maxima, magnitudes, update_finite_maxima,
};
pub(crate) use self::quotient::{are_safe_divisors, invert, is_safe_divisor};
pub(crate) use self::repeat::repeat;
pub(crate) use self::search::{Elements, Search, transpose_groups, transpose_weights};
pub(crate) use self::thresholds::Thresholds;
pub(crate) use super::arithmetic::quotient_to_odd;

/// Arrays with a value for each group are padded to a multiple of this, the widest vector.
pub(crate) const GROUP_LANES: usize = 16;
