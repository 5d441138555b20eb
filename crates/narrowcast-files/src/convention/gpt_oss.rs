//! gpt-oss's MXFP4 experts: `P_blocks` and `P_scales`, or in its original files `P.blocks` and
//! `P.scales`.

use narrowcast::{DType, Scheme};

use super::assemble::missing_parts;
use super::parts::Parts;
use super::{Convention, Neighbours, Scaling};
use crate::Result;
use crate::container::Stored;

pub static CONVENTION: Convention = Convention {
    maker: "gpt-oss's MXFP4",
    find,
    way_out: "load it in transformers with Mxfp4Config(dequantize=True) and save that",
    methods: &["mxfp4"],
    named_formats: |_, _| Ok(vec![Scheme::Mxfp4.name()]),
    ..Convention::DEFAULT
};

const GROUP: usize = 32;

fn find(codes: &Stored, neighbours: &Neighbours) -> Result<Option<Scaling>> {
    let stem = |ending, kind| codes.name.strip_suffix(ending).filter(|stem| stem.ends_with(kind));
    // transformers holds the experts with their inputs first.
    let (name, ending, is_transposed) = match (stem("_blocks", "_proj"), stem(".blocks", "_weight"))
    {
        (Some(name), _) => (name, "_scales", true),
        (_, Some(name)) => (name, ".scales", false),
        _ => return Ok(None),
    };
    let scales = neighbours.get(name, ending).ok_or_else(missing_parts)?;
    let mut parts = Parts::new(name, codes, scales);
    let found = match codes.shape[..] {
        [ref rows @ .., groups, bytes] if bytes * 2 == GROUP && codes.is(DType::U8) => {
            parts.shape = [rows, &[groups * GROUP]].concat();
            parts.arrangement.is_transposed = is_transposed;
            parts.fit([Scheme::Mxfp4])
        }
        _ => None,
    };
    parts.or_refuse(found, &CONVENTION)
}
