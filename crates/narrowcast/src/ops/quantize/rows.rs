//! A quantized tensor as rows of codes, each with a row of scales.

use std::ops::Range;

use narrowcast_core::Format;

use super::block_decoder::Decoding;
use super::definition::{Codes, Definition, Groups, Offsets, Scales};
use super::{Dequantize, Scheme};
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::exec::Scratch;
use crate::exec::reduce::Fetcher;
use crate::simd::{Input, Isa, Output};
use crate::view::{Source, Tensor, View};

pub(crate) struct ScaledRows<'a> {
    /// The shape of the values.
    pub shape: Vec<usize>,
    codes: View<'a>,
    /// Its other axes broadcast to those of the codes.
    pub scales: View<'a>,
    pub scale_dtype: DType,
    /// The consecutive elements that share a record of the scales.
    pub width: usize,
    /// With groups that lie within a row.
    pub(super) definition: Definition,
    global: Option<f32>,
}

impl Dequantize {
    pub(crate) fn scheme(&self) -> Scheme {
        self.scheme
    }

    /// What the global scale multiplies all values by, rounded.
    pub(crate) fn factor(&self) -> f64 {
        let global = f64::from(self.global_scale.unwrap_or(1.0));
        if self.scheme.definition().scales == Scales::UnderGlobal { 1.0 / global } else { global }
    }

    /// The same with a global scale of 1.
    pub(crate) fn without_factor(&self) -> Self {
        Self { global_scale: self.global_scale.map(|_| 1.0), ..self.clone() }
    }

    /// The shape of the values. Fails unless `codes` and `scales` fit each other, and can be used
    /// without decoding.
    pub(crate) fn shape_of_rows(&self, codes: &View<'_>, scales: &View<'_>) -> Result<Vec<usize>> {
        let shape = self.scheme.shape_of_codes(codes.shape());
        self.check_parts([codes.layout(), scales.layout()], &shape)?;
        ensure!(
            self.scheme.within_rotation().is_none(),
            Option,
            "the codes of {} are rotated, so dequantize them first",
            self.scheme
        );
        Ok(shape)
    }

    /// Checks `codes` and `scales`, and copies into `copy` the scales that rows share.
    pub(crate) fn rows<'a>(
        &self,
        codes: &View<'a>,
        scales: &View<'a>,
        copy: &'a mut Option<Tensor>,
    ) -> Result<ScaledRows<'a>> {
        let (definition, shape) = (self.scheme.definition(), self.shape_of_rows(codes, scales)?);
        let (width, groups, by_rows) = match (definition.blocks(), scales.shape()) {
            (Groups::Runs(width), _) => (width, definition.groups, scales.clone()),
            (Groups::Tiles([height, width]), &[bands, records]) => {
                let height = height.min(shape[0]);
                let repeated = scales.clone().reshape([bands, 1, records])?;
                let repeated = repeated.broadcast([bands, height, records])?.to_tensor()?;
                let repeated = copy.insert(repeated.reshape([bands * height, records])?);
                (width, Groups::Runs(width), repeated.view().slice(0, ..shape[0], 1)?)
            }
            _ => (usize::MAX, Groups::Rows, scales.clone()),
        };
        Ok(ScaledRows {
            shape,
            codes: codes.clone(),
            scales: by_rows,
            scale_dtype: self.scale_dtype(scales.layout()),
            width,
            definition: Definition { groups, ..definition },
            global: self.global_scale,
        })
    }
}

impl<'a> ScaledRows<'a> {
    /// The codes as plain elements, if each value is an element times its scale, perhaps over a
    /// [divisor](Self::divisor), and that product has at most 29 bits. Codes that cannot be used
    /// where they lie go into `copy`.
    pub fn elements<'c>(&self, copy: &'c mut Option<Tensor>) -> Result<Option<View<'c>>>
    where
        'a: 'c,
    {
        let Definition { codes: Codes::Elements(element), scales, offsets: Offsets::None, .. } =
            self.definition
        else {
            return Ok(None);
        };
        let is_long =
            scales == Scales::TimesGlobal || (element, self.scale_dtype) == (DType::I8, DType::F32);
        if is_long || self.definition.column_multiple() > element.count(1) {
            return Ok(None);
        }
        Ok(Some(match self.codes.clone() {
            codes if !element.is_packed() => codes,
            codes => match codes.into_packed() {
                Ok(elements) => elements,
                Err(_) => copy.insert(self.codes.to_tensor()?).view().into_packed()?,
            },
        }))
    }

    /// The global scale beside [`elements`](Self::elements), or 1.
    pub fn divisor(&self) -> f64 {
        // Not by the processor, which may be set to flush a subnormal.
        Format::F32.decode(self.global.unwrap_or(1.0).to_bits().into())
    }

    /// The codes and the scales, broadcast to the leading axes `outer`, each with its items in a row.
    pub(super) fn sources(&self, outer: &[usize]) -> Result<[(Source<'a>, usize); 2]> {
        let in_rows = |part: &View<'a>| {
            let len = part.shape().last().copied().unwrap_or(1);
            Ok((Source::row_major(&part.clone().broadcast([outer, &[len]].concat())?), len))
        };
        Ok([in_rows(&self.codes)?, in_rows(&self.scales)?])
    }

    /// What decodes the rows to f64, once they are broadcast to the leading axes `outer`.
    pub fn decoder(&self, isa: Isa, outer: &[usize]) -> Result<RowDecoder<'a>> {
        let (columns, dtypes) =
            (self.shape.last().copied().unwrap_or(1), [self.scale_dtype, DType::F64]);
        Ok(RowDecoder {
            isa,
            parts: self.sources(outer)?,
            decoding: Decoding::new(isa, self.definition, dtypes, &[columns.max(1)], self.global),
            columns,
            width: self.width,
        })
    }
}

pub(crate) struct RowDecoder<'a> {
    isa: Isa,
    /// The codes and the scales, each with its items in a row.
    parts: [(Source<'a>, usize); 2],
    decoding: Decoding,
    columns: usize,
    width: usize,
}

impl RowDecoder<'_> {
    /// The most elements that are decoded at a time.
    const PIECE: usize = 2048;

    /// Calls `take` with each of `rows`, and its values in `columns`.
    pub fn for_each(
        &self,
        rows: Range<usize>,
        columns: &Range<usize>,
        take: &mut dyn FnMut(usize, &[f64]),
    ) {
        let (definition, longest) = (self.decoding.definition, Self::PIECE.min(self.columns));
        let [mut codes, mut scales] =
            self.parts.each_ref().map(|(source, _)| Fetcher::new(self.isa, source));
        // Decoding starts with a group, or anywhere within a long one.
        let start = columns.start - columns.start % self.width % Self::PIECE;
        let room = columns.end - start + longest;
        Scratch::on_heap(8 * room + 32 * longest + 4096, |mut scratch| {
            let (values, mut decoder) =
                (scratch.take::<f64>(room), self.decoding.block_decoder(longest, &mut scratch));
            for row in rows {
                let mut piece = start..start;
                while piece.end < columns.end {
                    let len = match Self::PIECE / self.width {
                        0 => Self::PIECE.min(self.width - piece.end % self.width),
                        groups => groups * self.width,
                    };
                    piece = piece.end..self.columns.min(piece.end + len);
                    let [first_code, first_scale] = self.parts.each_ref().map(|(_, len)| row * len);
                    let code = |column| first_code + definition.codes.bytes(column);
                    let record = |block: usize| first_scale + block * definition.record_len();
                    let records =
                        record(piece.start / self.width)..record(piece.end.div_ceil(self.width));
                    let own = Input::cached(codes.run(code(piece.start)..code(piece.end), 0));
                    let output =
                        bytemuck::cast_slice_mut(&mut values[piece.start - start..][..piece.len()]);
                    decoder.run(&piece, own, scales.run(records, 0), Output::cached(output));
                }
                take(row, &values[columns.start - start..columns.end - start]);
            }
        });
    }
}
