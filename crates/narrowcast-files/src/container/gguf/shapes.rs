//! ComfyUI-GGUF stores a tensor whose rows are no whole blocks in another shape, and its true shape
//! in a field.

use std::collections::HashMap;

use super::super::{Stored, damaged};
use super::{Fields, Value};
use crate::Result;
use crate::limits::MAX_RANK;

pub const KEY_START: &str = "comfy.gguf.orig_shape.";

impl Fields {
    /// By the names of the tensors. `None` where a field is no shape.
    pub fn true_shapes(&self) -> HashMap<&str, Option<Vec<usize>>> {
        let shape = |value: &Value| match value {
            Value::Array(_, lengths) if lengths.len() <= MAX_RANK => {
                lengths.iter().map(Value::count).collect()
            }
            _ => None,
        };
        let each = self.values.iter();
        each.filter_map(|(key, value)| Some((key.strip_prefix(KEY_START)?, shape(value)))).collect()
    }
}

pub fn check(fields: &Fields, tensors: &[Stored]) -> Result<()> {
    let shapes = fields.true_shapes();
    let fits = |tensor: &Stored, shape: &[usize]| {
        shape.iter().try_fold(1usize, |len, &length| len.checked_mul(length.max(1))).is_some()
            && shape.iter().product::<usize>() == tensor.len()
    };
    let is_wrong = |tensor: &&Stored| {
        shapes
            .get(&*tensor.name)
            .is_some_and(|shape| !shape.as_ref().is_some_and(|it| fits(tensor, it)))
    };
    tensors.iter().find(is_wrong).map_or(Ok(()), |tensor| {
        Err(tensor.blame(damaged(format!(
            "its {} is not a shape of its values",
            KEY_START.trim_end_matches('.')
        ))))
    })
}
