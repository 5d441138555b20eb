//! How arrays, images and numbers line up, and the type of their product.

use narrowcast::backend::ordinary_f32;
use narrowcast::{DType, Tensor, View, broadcast_shape};

use crate::container::whole::Image;
use crate::limits::{self, MAX_BROADCAST_ELEMENTS};
use crate::{Error, Result};

pub enum LoadedFactor {
    Number(f64),
    Array(Tensor),
    Image(Box<Image>),
}

impl LoadedFactor {
    pub fn image(&self) -> Option<&Image> {
        if let Self::Image(image) = self { Some(image) } else { None }
    }

    fn dtype(&self) -> Option<DType> {
        match self {
            Self::Number(_) => None,
            Self::Array(array) => Some(array.dtype()),
            Self::Image(image) => Some(image.dtype()),
        }
    }

    fn view(&self) -> Result<View<'_>> {
        match self {
            Self::Number(number) => Ok(View::new(std::slice::from_ref(number), [])?),
            Self::Array(array) => Ok(array.view()),
            Self::Image(image) => image.colour(),
        }
    }
}

pub fn usual_dtype(operands: &[LoadedFactor; 2], to_image: bool) -> Result<DType> {
    // Rounding to integers would leave nothing of an image times 1/255.
    let has_fraction =
        operands.iter().any(|it| matches!(it, LoadedFactor::Number(n) if n.fract() != 0.0));
    let promoted = match operands.each_ref().map(LoadedFactor::dtype) {
        [Some(a), Some(b)] => DType::promote(a, b),
        [a, b] => Ok(a.or(b).filter(|it| it.is_float() || !has_fraction).unwrap_or(DType::F32)),
    };
    match (promoted, operands.iter().find_map(LoadedFactor::image)) {
        (Ok(dtype @ (DType::U8 | DType::U16)), _) => Ok(dtype),
        (_, Some(image)) if to_image => Ok(image.dtype()),
        (promoted, _) => promoted.map_err(|error| Error::option(format!("{error} with --to"))),
    }
}

/// The alpha sample that hides what lies behind.
pub fn opaque(dtype: DType) -> f64 {
    let value_bits = dtype.bits() - u32::from(dtype.is_signed());
    if dtype.is_float() { 1.0 } else { 2f64.powi(value_bits as i32) - 1.0 }
}

/// How two operands line up.
pub struct Alignment<'a> {
    operands: &'a [LoadedFactor; 2],
    /// The samples to multiply, in shapes that broadcast.
    pub factors: [View<'a>; 2],
    /// The transparency that the product keeps, as one more channel.
    pub alphas: Vec<View<'a>>,
    /// The product's shape, with the alpha channel.
    pub shape: Vec<usize>,
    /// The image that is not the mask: the one in colour, or else the first.
    pub picture: Option<&'a Image>,
    pub mask: Option<&'a Image>,
}

impl<'a> Alignment<'a> {
    /// The factors that are plain numbers, as f32. They are `None` unless f32 holds the arrays'
    /// types and `product`, and the number is in its normal range.
    pub fn singles(&self, product: DType) -> [Option<f32>; 2] {
        let mut dtypes = self.operands.iter().filter_map(LoadedFactor::dtype).chain([product]);
        let is_narrow = dtypes.all(DType::fits_f32);
        self.operands.each_ref().map(|operand| match operand {
            LoadedFactor::Number(number) if is_narrow => ordinary_f32(*number),
            _ => None,
        })
    }

    pub fn new(operands: &'a [LoadedFactor; 2]) -> Result<Self> {
        let mut images: Vec<_> = operands.iter().filter_map(LoadedFactor::image).collect();
        images.sort_by_key(|image| image.is_grey());
        if let [picture, mask] = images[..]
            && picture.exif_turn() != mask.exif_turn()
        {
            return Err(Error::unsupported(
                "their Exif data has viewers turn them differently, so their pixels may not line \
                 up; save both upright first",
            ));
        }
        let mut alphas = Vec::new();
        for (index, image) in images.iter().enumerate() {
            // Editors save a mask with an alpha channel that hides nothing.
            let counts = |alpha: &View<'_>| {
                let opaque = opaque(alpha.dtype());
                index == 0 || alpha.iter().any(|sample| sample != opaque)
            };
            alphas.extend(image.alpha()?.filter(counts));
        }

        let (a, b) = (operands[0].view()?, operands[1].view()?);
        let is_mask_of = |mask: &View<'_>, other: &View<'_>| {
            let same_size = images.len() == 2 || other.shape().starts_with(mask.shape());
            !images.is_empty() && mask.rank() == 2 && other.rank() == 3 && same_size
        };
        let mut add_axis = [is_mask_of(&a, &b), is_mask_of(&b, &a)];
        let has_channels = add_axis.contains(&true) || images.iter().any(|image| !image.is_grey());
        if !has_channels && !alphas.is_empty() {
            add_axis = [true; 2];
        }
        let lined_up = |view: View<'a>, add_axis: bool| {
            let shape = [view.shape(), if add_axis { &[1] } else { &[] }].concat();
            view.reshape(shape)
        };
        let factors = [lined_up(a, add_axis[0])?, lined_up(b, add_axis[1])?];

        let mut shape =
            broadcast_shape(factors[0].shape(), factors[1].shape()).map_err(|error| {
                let hint = "; an image is [height, width] or [height, width, 3], without its alpha";
                Error::option(format!("{error}{}", if images.is_empty() { "" } else { hint }))
            })?;
        let count = shape.iter().fold(1u64, |count, &len| count.saturating_mul(len as u64));
        if factors.iter().all(|factor| count > factor.len() as u64) {
            let unit = format!("elements, from broadcasting to {shape:?},");
            limits::check(count, MAX_BROADCAST_ELEMENTS, &unit)?;
        }
        if let Some(channels) = shape.last_mut().filter(|_| !alphas.is_empty()) {
            if !matches!(channels, 1 | 3) {
                let message = format!("alpha goes with 1 or 3 channels, not {channels}; remove it");
                return Err(Error::option(message));
            }
            *channels += 1;
        }
        Ok(Self {
            operands,
            factors,
            alphas,
            shape,
            picture: images.first().copied(),
            mask: images.get(1).copied(),
        })
    }
}
