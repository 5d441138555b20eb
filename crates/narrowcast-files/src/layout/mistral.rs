//! Mistral's own FP8: `weight` and `qscale_weight`, declared in params.json.

use super::compressed_tensors::floats;
use super::parts::Parts;
use super::{Layout, Neighbours, Scaling, SideFile};
use crate::Result;
use crate::container::Stored;

pub static LAYOUT: Layout = Layout {
    maker: "Mistral's FP8 layout",
    find,
    way_out: "from the same model in transformers' layout",
    activation_scales: &[".qscale_act"],
    side_files: &[SideFile::Keys("params.json", &["quantization", "quantization_config"])],
    ..Layout::DEFAULT
};

fn find(codes: &Stored, neighbours: &Neighbours) -> Result<Option<Scaling>> {
    let module = codes.name.strip_suffix(".weight");
    let scales = module.and_then(|module| neighbours.get(module, ".qscale_weight"));
    let parts = scales.map(|scales| Parts::new(&codes.name, codes, scales));
    parts.map_or(Ok(None), |parts| parts.or_refuse(floats(&parts), &LAYOUT))
}
