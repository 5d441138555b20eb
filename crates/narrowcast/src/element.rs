//! The Rust types that slices and tensors hold.

use narrowcast_core::{Bf16, E2M1, E2M3, E3M2, E4M3, E4M3Fnuz, E5M2, E5M2Fnuz, E8M0, F16};

use crate::dtype::DType;
use crate::view::{AsView, AsViewMut, View, ViewMut};

mod sealed {
    pub trait Sealed: bytemuck::Pod + Send + Sync {}
}

/// A Rust type that has a [`DType`]: the primitive numbers, narrowcast's scalars and, with the
/// `half` feature, that crate's two.
pub trait Element: sealed::Sealed {
    /// The run-time name of this type.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($type:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }

        impl AsView for $type {
            fn as_view(&self) -> View<'_> {
                View::scalar(self)
            }
        }

        impl AsViewMut for $type {
            fn as_view_mut(&mut self) -> ViewMut<'_> {
                ViewMut::scalar(self)
            }
        }
    )*};
}

elements!(f64 => F64, f32 => F32, F16 => F16, Bf16 => Bf16);
elements!(E4M3 => E4M3, E5M2 => E5M2, E4M3Fnuz => E4M3Fnuz, E5M2Fnuz => E5M2Fnuz);
elements!(E2M3 => E2M3, E3M2 => E3M2, E2M1 => E2M1, E8M0 => E8M0);
elements!(u8 => U8, i8 => I8, u16 => U16, i16 => I16, u32 => U32, i32 => I32, u64 => U64, i64 => I64);
#[cfg(feature = "half")]
elements!(half::f16 => F16, half::bf16 => Bf16);
