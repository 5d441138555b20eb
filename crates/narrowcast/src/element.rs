//! The Rust types that slices and tensors hold.

use crate::dtype::{DType, for_each_element};

pub(crate) mod sealed {
    pub trait Sealed: bytemuck::Pod + Send + Sync {}
}

/// A Rust type that has a [`DType`]: the primitive numbers, narrowcast's scalars and, with the
/// `half` feature, that crate's two.
pub trait Element: sealed::Sealed {
    /// The run-time name of this type.
    const DTYPE: DType;
}

macro_rules! element {
    ($type:ty => $dtype:ident) => {
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    };
}
for_each_element!(element);
