//! Finds files whose tensors are not all that the file stands for.

use crate::Error;
use crate::container::{Header, Stored};

/// The keys that DeepSpeed saves beside a model.
const DEEPSPEED_KEYS: [&str; 3] = ["ds_version", "ds_config", "param_shapes"];

pub fn faults(header: &Header) -> impl Iterator<Item = Error> {
    let unread = header.objects.iter().filter_map(|object| {
        let message = format!(
            "it is of a kind that is not read ({}); save it as a plain tensor, as to_dense(), \
             dequantize() or torch.from_numpy() give one, or save the file without it",
            object.tensor_kind.as_ref()?
        );
        Some(Error::unsupported(message).in_tensor(&object.name))
    });
    let is_deepspeed = header.objects.iter().any(|it| DEEPSPEED_KEYS.contains(&&*it.name));
    // Early releases of DeepSpeed left one element.
    let are_all_stubs = is_deepspeed && header.tensors.len() > 1 && {
        header.tensors.iter().all(|tensor| tensor.len() <= 1)
    };
    let is_placeholder = |tensor: &&Stored| {
        let is_weight =
            is_deepspeed && !tensor.name.ends_with("bias") && tensor.encoding.is_wide_float()
                || tensor.name.rsplit('.').next() == Some("weight");
        is_weight && (tensor.shape == [0] || are_all_stubs)
    };
    let placeholder = header.tensors.iter().find(is_placeholder).map(|tensor| {
        tensor.blame(Error::unsupported(
            "it is a placeholder without the weights, as DeepSpeed ZeRO-3 leaves one; gather the \
             weights with the zero_to_fp32.py in the checkpoint's folder",
        ))
    });
    unread.chain(placeholder)
}
