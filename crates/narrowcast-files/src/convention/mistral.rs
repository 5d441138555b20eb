//! Mistral's own FP8: `weight` and `qscale_weight`, declared in params.json.

use super::compressed_tensors::floats;
use super::parts::Parts;
use super::{Convention, Neighbours, Scaling, SideFile};
use crate::Result;
use crate::container::Stored;

pub static CONVENTION: Convention = Convention {
    maker: "Mistral's FP8 convention",
    find,
    way_out: "from the same model as published for transformers",
    activation_scales: &[".qscale_act"],
    side_files: &[SideFile::Keys("params.json", &["quantization", "quantization_config"])],
    ..Convention::DEFAULT
};

fn find(codes: &Stored, neighbours: &Neighbours) -> Result<Option<Scaling>> {
    let module = codes.name.strip_suffix(".weight");
    let scales = module.and_then(|module| neighbours.get(module, ".qscale_weight"));
    let parts = scales.map(|scales| Parts::new(&codes.name, codes, scales));
    parts.map_or(Ok(None), |parts| parts.or_refuse(floats(&parts), &CONVENTION))
}
