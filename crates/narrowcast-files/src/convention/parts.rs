//! Tells a scheme from the types and shapes of the tensors that hold a weight.

use narrowcast::backend::{Codes, Definition, Groups, Scales};
use narrowcast::{DType, Scheme};

use super::schemes::scales_of;
use super::{Arrangement, Convention, Scaling, tiled};
use crate::Result;
use crate::container::Stored;
use crate::tile::Tile;

/// The tensors that may hold a weight.
#[derive(Clone)]
pub struct Parts<'a> {
    /// The weight's own name, which need not be that of its codes.
    pub name: &'a str,
    /// What the codes stand for, before any exchange of axes.
    pub shape: Vec<usize>,
    pub codes: &'a Stored,
    pub scales: &'a Stored,
    pub global_scale: Option<&'a Stored>,
    pub zero_points: Option<&'a Stored>,
    /// One that only describes the others.
    pub marker: Option<&'a Stored>,
    pub arrangement: Arrangement,
}

impl<'a> Parts<'a> {
    /// Codes that are an element each.
    pub fn new(name: &'a str, codes: &'a Stored, scales: &'a Stored) -> Self {
        Self {
            name,
            shape: codes.shape.clone(),
            codes,
            scales,
            global_scale: None,
            zero_points: None,
            marker: None,
            arrangement: Arrangement::default(),
        }
    }

    /// The same, where each element holds two codes.
    pub fn in_pairs(mut self) -> Self {
        self.shape.last_mut().into_iter().for_each(|columns| *columns *= 2);
        self
    }

    /// The weight in the first of these schemes that the scales fit. The codes suit them all.
    pub fn fit(&self, schemes: impl IntoIterator<Item = Scheme>) -> Option<Scaling> {
        let scheme = schemes.into_iter().find(|&scheme| self.fits(scheme))?;
        let (mut shape, rank) = (self.shape.clone(), self.shape.len());
        if self.arrangement.is_transposed {
            shape.swap(rank - 2, rank - 1);
        }
        Some(Scaling {
            scheme,
            name: self.name.into(),
            shape,
            arrangement: self.arrangement,
            scales: Some(self.scales.clone()),
            global_scale: self.global_scale.cloned(),
            zero_points: self.zero_points.cloned(),
            marker: self.marker.cloned(),
        })
    }

    /// FP8 of either kind, with a float scale for each of one of these `groups`.
    pub fn fit_fp8(&self, groups: &[Groups]) -> Option<Scaling> {
        let is_fp8 = |dtype: &DType| matches!(dtype, DType::E4M3 | DType::E5M2);
        let codes = Codes::Elements(self.codes.encoding.float().filter(is_fp8)?);
        // A small weight may fit several schemes, which then decode to the same values.
        let is_one_tile =
            |groups: &&Groups| matches!(groups, Groups::Tiles(_)) && self.scales.shape == [1, 1];
        let groups = groups.iter().filter(is_one_tile).chain(groups);
        self.fit(groups.filter_map(|&it| Scheme::of(Definition::new(codes, it, Scales::Single))))
    }

    fn fits(&self, scheme: Scheme) -> bool {
        let Some(matrix) = self.shape.last_chunk::<2>() else { return false };
        let (definition, scales) = (scheme.definition(), self.scales);
        let is_exact = |part: &Stored| part.encoding.float().is_some_and(|it| it.bits() <= 32);
        let type_fits = match definition.scales.dtype() {
            DType::F32 => is_exact(scales),
            dtype => scales.is(dtype) || dtype.bits() == 8 && scales.is(DType::U8),
        };
        // Zero points lie in a tensor of their own.
        let mut wanted = scales_of(scheme, &Tile::whole(&self.shape)).whole;
        wanted[self.shape.len() - 1] /= if self.zero_points.is_some() { 2 } else { 1 };
        let shape_fits = match wanted[..] {
            [rows, columns] if self.arrangement.is_tiled => {
                scales.shape == tiled::shape([rows, columns])
            }
            _ if self.arrangement.is_tiled => false,
            _ if definition.groups == Groups::Tensor && scales.len() == 1 => true,
            [rows, 1] if scales.shape == [rows] => true,
            [_, _] if scheme.scales_layout(matrix).is_ok_and(|it| it.shape() == scales.shape) => {
                true
            }
            _ => scales.shape == wanted,
        };
        let global_fits = match self.global_scale {
            Some(global) => scheme.has_global_scale() && global.len() == 1 && is_exact(global),
            None => !scheme.has_global_scale(),
        };
        scheme.codes_layout(matrix).is_ok() && type_fits && shape_fits && global_fits
    }

    /// What was `found`, or else the parts' refusal in `convention`'s name.
    pub fn or_refuse(
        &self,
        found: Option<Scaling>,
        convention: &Convention,
    ) -> Result<Option<Scaling>> {
        let Self { codes, scales, .. } = self;
        found.map(Some).ok_or_else(|| {
            convention.refuse(format_args!(
                "{} codes of shape {:?} and {} scales of shape {:?}",
                codes.encoding, codes.shape, scales.encoding, scales.shape
            ))
        })
    }
}
