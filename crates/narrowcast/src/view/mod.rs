//! Layouts, views and the planning of loops over them. Raw pointers live only in this module.

mod access;
mod borrowed;
mod copy;
mod display;
mod element;
mod iter;
mod layout;
#[cfg(feature = "ndarray")]
mod ndarray;
mod plan;
mod shortcut;
mod stream;
mod tensor;
mod transform;
mod walk;

pub use borrowed::{AsView, AsViewMut, View, ViewMut};
pub use iter::Iter;
pub(crate) use layout::PerAxis;
pub use layout::{Layout, MAX_RANK};
pub(crate) use plan::{Indices, Plan};
pub(crate) use stream::{Sink, Source, Target, as_one_block};
pub use tensor::Tensor;
pub(crate) use tensor::zeroed;
pub(crate) use transform::broadcast;
pub use transform::{Slab, broadcast_shape};
pub(crate) use walk::Walk;
