//! Scaled weights: how they lie in a checkpoint, and how their parts are found again.

use std::collections::{HashMap, HashSet};

use narrowcast::{DType, Scheme};
use serde::{Deserialize, Serialize};

use crate::safetensors::Entry;
use crate::stored::{Encoding, Stored};
use crate::tile::Tiling;
use crate::{Error, Result, serde_with};

/// The schemes that checkpoints hold.
pub const SCHEMES: [Scheme; 6] = [
    Scheme::Fp8Tensor,
    Scheme::Fp8Channel,
    Scheme::Fp8Block,
    Scheme::Mxfp8,
    Scheme::Mxfp4,
    Scheme::Nvfp4,
];

/// The side of an `fp8-block` tile.
pub const BLOCK: usize = 128;

/// The endings of the names by which other schemes are recognised without a config.
const FOREIGN: [(&str, &str); 11] = [
    (".qweight", "GPTQ or AWQ"),
    (".weight.absmax", "bitsandbytes"),
    (".SCB", "bitsandbytes"),
    (".weight_zero_point", "zero points"),
    (".weight_shape", "packed integers"),
    (".weight._data", "optimum-quanto"),
    (".weight._scale", "optimum-quanto"),
    (".weight_scale_2", "ModelOpt"),
    (".scale_weight", "ComfyUI's scaled FP8"),
    ("_proj_blocks", "gpt-oss's MXFP4"),
    ("_proj.biases", "MLX"),
];

/// The scales of activations, which mean nothing once the weights are decoded.
const ACTIVATION_SCALES: [&str; 8] = [
    ".input_scale",
    ".input_global_scale",
    ".input_zero_point",
    ".output_scale",
    ".q_scale",
    ".k_scale",
    ".v_scale",
    ".kv_scale",
];

pub fn is_activation_scale(name: &str) -> bool {
    ACTIVATION_SCALES.iter().any(|ending| name.ends_with(ending))
}

pub fn is_fp4(scheme: Scheme) -> bool {
    matches!(scheme, Scheme::Mxfp4 | Scheme::Nvfp4)
}

/// The rows and columns of a weight that share one stored code.
pub fn code_cell(scheme: Scheme) -> [usize; 2] {
    [1, if is_fp4(scheme) { 2 } else { 1 }]
}

/// The rows and columns of a weight that share one scale.
pub fn scale_cell(scheme: Scheme) -> [usize; 2] {
    match (scheme, scheme.group()) {
        (_, Some(group)) => [1, group],
        (Scheme::Fp8Block, _) => [BLOCK, BLOCK],
        (Scheme::Fp8Channel, _) => [1, usize::MAX],
        _ => [usize::MAX, usize::MAX],
    }
}

/// The tensors that hold a weight: its codes, its scales, and NVFP4's global scale.
pub fn entries(
    name: &str,
    shape: &[usize],
    scheme: Scheme,
    fp8_scale: DType,
) -> Result<Vec<Entry>> {
    let entry = |ending: &str, dtype, shape: &[usize]| Entry {
        name: format!("{name}{ending}"),
        encoding: Encoding::Number(dtype),
        shape: shape.to_vec(),
    };
    let (codes, scales) = (scheme.codes_layout(shape)?, scheme.scales_layout(shape)?);
    let scale_dtype = if scheme.group().is_some() { scales.dtype() } else { fp8_scale };
    let mut entries = vec![
        entry(if is_fp4(scheme) { "_packed" } else { "" }, codes.dtype(), codes.shape()),
        entry("_scale", scale_dtype, scales.shape()),
    ];
    entries.extend(scheme.has_global_scale().then(|| entry("_global_scale", DType::F32, &[1])));
    Ok(entries)
}

/// A tensor as a model sees it: a stored one, or codes with their scales.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Values {
    pub data: Stored,
    pub scaling: Option<Box<Scaling>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scaling {
    #[serde(with = "serde_with::name")]
    pub scheme: Scheme,
    pub shape: [usize; 2],
    pub scales: Stored,
    pub global_scale: Option<Stored>,
}

impl Values {
    pub fn plain(data: Stored) -> Self {
        Self { data, scaling: None }
    }

    pub fn name(&self) -> &str {
        let name = &self.data.name;
        name.strip_suffix("_packed").filter(|_| self.scaling.is_some()).unwrap_or(name)
    }

    pub fn shape(&self) -> &[usize] {
        self.scaling.as_ref().map_or(&self.data.shape, |scaling| &scaling.shape)
    }

    /// The name of the scheme or of the type.
    pub fn format(&self) -> String {
        self.scaling
            .as_ref()
            .map_or_else(|| self.data.encoding.to_string(), |scaling| scaling.scheme.to_string())
    }

    pub fn parts(&self) -> impl Iterator<Item = &Stored> {
        let scales = self
            .scaling
            .iter()
            .flat_map(|scaling| [&scaling.scales].into_iter().chain(&scaling.global_scale));
        [&self.data].into_iter().chain(scales)
    }

    pub fn parts_mut(&mut self) -> impl Iterator<Item = &mut Stored> {
        let scales = self
            .scaling
            .iter_mut()
            .flat_map(|scaling| [&mut scaling.scales].into_iter().chain(&mut scaling.global_scale));
        [&mut self.data].into_iter().chain(scales)
    }

    pub fn bytes(&self) -> u64 {
        self.parts().map(|part| part.bytes).sum()
    }

    /// Tiles in which all of `tensors`, which have one shape, can be read.
    pub fn tiling(tensors: &[&Self]) -> Tiling {
        let first = tensors[0];
        let cells = || {
            tensors
                .iter()
                .flat_map(|values| &values.scaling)
                .map(|scaling| scale_cell(scaling.scheme))
        };
        // A scale for a whole axis serves any part of it. The other cells are powers of two.
        let grain = |axis: usize| {
            cells().map(|cell| cell[axis]).filter(|&length| length != usize::MAX).max()
        };
        if cells().next().is_some() {
            Tiling::matrix(first.shape(), [grain(0).unwrap_or(1), grain(1).unwrap_or(2)])
        } else if tensors.iter().any(|values| values.data.column_major) {
            Tiling::transposing(first.shape())
        } else if first.data.encoding.readable().is_some() {
            Tiling::flat(first.data.len())
        } else {
            Tiling::flat(first.data.bytes as usize)
        }
    }
}

/// Joins each scaled weight with its scales, in whichever shards they lie. `declared` says that
/// the model's config calls it quantized, so that FP8 without a scale cannot be plain.
pub fn assemble<'a>(
    tensors: impl Iterator<Item = &'a Stored> + Clone,
    declared: bool,
) -> Result<Vec<Values>> {
    let by_name: HashMap<&str, &Stored> =
        tensors.clone().map(|tensor| (&*tensor.name, tensor)).collect();
    let mut all = Vec::with_capacity(by_name.len());
    let mut scale_names = HashSet::new();
    for tensor in tensors {
        if let Some((_, scheme)) = FOREIGN.iter().find(|(ending, _)| tensor.name.ends_with(ending))
        {
            return Err(tensor.blame(unknown_scheme(scheme)));
        }
        let scaling = find_scaling(tensor, &by_name).map_err(|error| tensor.blame(error))?;
        let values = Values { data: tensor.clone(), scaling: scaling.map(Box::new) };
        scale_names.extend(values.parts().skip(1).map(|part| part.name.clone()));
        all.push(values);
    }
    all.retain(|values| !scale_names.contains(&values.data.name));

    for Values { data, .. } in all.iter().filter(|values| values.scaling.is_none()) {
        let is_codes = data.name.ends_with("weight_packed")
            || declared && data.encoding.float().is_some() && !data.encoding.is_wide_float();
        let is_scale = ["_scale", "_scale_inv", "_global_scale"].iter().any(|ending| {
            let weight =
                data.name.strip_suffix(ending).filter(|weight| weight.ends_with(".weight"));
            weight.is_some_and(|weight| declared || !by_name.contains_key(weight))
        });
        if is_codes || is_scale {
            return Err(data.blame(Error::malformed(
                "it is part of a scaled weight whose other parts are missing; give the whole \
                 model folder, with all of its shards",
            )));
        }
    }
    Ok(all)
}

pub fn unknown_scheme(scheme: &str) -> Error {
    Error::unsupported(format!(
        "quantized with {scheme}, which narrowcast cannot decode; start from the original model, \
         or dequantize it with the library that wrote it"
    ))
}

/// Tells the scheme from the types and shapes of a weight's parts.
fn find_scaling(codes: &Stored, by_name: &HashMap<&str, &Stored>) -> Result<Option<Scaling>> {
    if codes.encoding.is_wide_float() {
        return Ok(None);
    }
    let packed = codes.name.strip_suffix("_packed");
    let part =
        |ending: &str| by_name.get(&*format!("{}{ending}", packed.unwrap_or(&codes.name))).copied();
    // DeepSeek's own inference code names the scale of `P.weight` `P.scale`.
    let sibling = || {
        let module =
            codes.name.strip_suffix(".weight").filter(|_| codes.encoding.float().is_some())?;
        by_name.get(&*format!("{module}.scale")).copied()
    };
    let Some(scales) = part("_scale").or_else(|| part("_scale_inv")).or_else(sibling) else {
        return Ok(None);
    };
    let global_scale = part("_global_scale");

    let fits = |scheme: Scheme| {
        let &[rows, columns] = codes.shape.as_slice() else { return None };
        let shape = [rows, columns * code_cell(scheme)[1]];
        let fp8_scale = scales.encoding.float().unwrap_or(DType::F32);
        let wanted = entries("", &shape, scheme, fp8_scale).ok()?;
        let scales_fit = scales.shape == wanted[1].shape
            || scheme == Scheme::Fp8Tensor && scales.len() == 1
            || scheme == Scheme::Fp8Channel && scales.shape == [rows];
        let global_fits = match global_scale {
            Some(global) => {
                scheme.has_global_scale() && global.len() == 1 && global.encoding.is_wide_float()
            }
            None => !scheme.has_global_scale(),
        };
        let types_fit =
            [codes.encoding, scales.encoding] == [wanted[0].encoding, wanted[1].encoding];
        (types_fit && scales_fit && global_fits && packed.is_some() == is_fp4(scheme))
            .then_some((scheme, shape))
    };
    // Where a small weight fits two schemes, they decode alike.
    let one_tile = scales.shape == [1, 1];
    let Some((scheme, shape)) = one_tile
        .then(|| fits(Scheme::Fp8Block))
        .flatten()
        .or_else(|| SCHEMES.into_iter().find_map(fits))
    else {
        return Err(unknown_scheme(&format!(
            "{} codes of shape {:?} and {} scales of shape {:?}",
            codes.encoding, codes.shape, scales.encoding, scales.shape
        )));
    };
    Ok(Some(Scaling { scheme, shape, scales: scales.clone(), global_scale: global_scale.cloned() }))
}
