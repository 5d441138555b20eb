//! Multiplies .npy arrays, PNG images and plain numbers, in memory.

mod alignment;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use narrowcast::{AsView, DType, Multiply, Rounding, Tensor, View, ViewMut};

use self::alignment::{Alignment, LoadedFactor, opaque, usual_dtype};
use super::DeviceResult;
use super::output::OutputFile;
use crate::container::whole::{self, Image, ImageHeader};
use crate::container::{self, Encoding, Stored};
use crate::{Error, ErrorKind, Monitor, Result};

type DeviceMultiply =
    dyn Fn(&Multiply, [&View<'_>; 2], &mut ViewMut<'_>) -> DeviceResult + Send + Sync;

/// One side of a product.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Factor {
    /// A .npy array or a PNG image, by its extension.
    File(PathBuf),
    /// A number, which leaves the product's type to the other side.
    Number(f64),
}

/// What [`MultiplyFiles`] wrote.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Product {
    /// The type of its elements.
    pub dtype: DType,
    /// Its shape. For an image that is the height, the width and, if it has several, the channels.
    pub shape: Vec<usize>,
    /// Whether the last channel is transparency taken from the images, rather than a product.
    pub alpha: bool,
    /// What else the user should know, such as that an image's Exif data turns it.
    pub notes: Vec<String>,
    /// The scale that [`MultiplyFiles::masking`] chose, if it did.
    pub mask_scale: Option<f64>,
}

/// Multiplies two files, or a file and a number, into a .npy or PNG file.
///
/// Shapes broadcast as in NumPy, and a grey image or mask also spreads over colour channels.
/// Transparency is not multiplied but kept.
///
/// ```
/// use narrowcast::{AsView, DType, Multiply};
/// use narrowcast_files::{Factor, MultiplyFiles};
///
/// # let folder = tempfile::tempdir()?;
/// # let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/weights.npy");
/// let (weights, half) = (Factor::File(source.into()), Factor::Number(0.5));
/// let job = MultiplyFiles::new(Multiply::new()).to(DType::Bf16);
/// let product = job.run(&weights, &half, folder.path().join("halved.npy"))?;
/// assert_eq!(product.dtype, DType::Bf16);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct MultiplyFiles {
    multiply: Multiply,
    to: Option<DType>,
    source_dtype: Option<DType>,
    masking: bool,
    force: bool,
    monitor: Monitor,
    device: Option<Arc<DeviceMultiply>>,
}

impl fmt::Debug for MultiplyFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MultiplyFiles")
            .field("multiply", &self.multiply)
            .field("to", &self.to)
            .finish_non_exhaustive()
    }
}

impl MultiplyFiles {
    /// A job with the scale, rounding, overflow policy and threads of `multiply`.
    pub fn new(multiply: Multiply) -> Self {
        let monitor = Monitor::new();
        Self {
            multiply,
            to: None,
            source_dtype: None,
            masking: false,
            force: false,
            monitor,
            device: None,
        }
    }

    /// Sets the product's type. The default is [`DType::promote`]'s, or the image's where a PNG
    /// cannot hold that. Integers times a number with a fraction give f32.
    #[must_use]
    pub fn to(self, dtype: DType) -> Self {
        Self { to: Some(dtype), ..self }
    }

    /// Sets the type of a .npy file that holds untyped bytes. If neither factor is such a file, it
    /// applies to one that holds raw integer words.
    #[must_use]
    pub fn source_dtype(self, dtype: DType) -> Self {
        Self { source_dtype: Some(dtype), ..self }
    }

    /// Whether, of two images, one is a mask whose white keeps a pixel and whose black clears it.
    /// That sets the scale, and the product has the other image's type. A mask that holds only 0
    /// and 1 is taken as it is.
    #[must_use]
    pub fn masking(self, masking: bool) -> Self {
        Self { masking, ..self }
    }

    /// Whether an existing output may be replaced.
    #[must_use]
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Reports to `monitor`, in four steps between which the job can be cancelled.
    #[must_use]
    pub fn monitor(self, monitor: Monitor) -> Self {
        Self { monitor, ..self }
    }

    /// Hands the multiplication to `multiply`, which runs it elsewhere, such as on a GPU.
    #[must_use]
    #[doc(hidden)]
    pub fn device(
        self,
        multiply: impl Fn(&Multiply, [&View<'_>; 2], &mut ViewMut<'_>) -> DeviceResult
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self { device: Some(Arc::new(multiply)), ..self }
    }

    /// Writes the product to `target`, whose extension says what kind of file it is.
    ///
    /// # Errors
    ///
    /// Fails [as every run can](crate::Error#errors-of-every-run), and in these cases:
    ///
    /// - [`Multiply::run`] refuses the shapes, the types or the options;
    /// - `target` exists and [`force`](Self::force) is not set, or `target` is an input;
    /// - `target` cannot be written, or is a PNG file that cannot hold the product.
    pub fn run(&self, a: &Factor, b: &Factor, target: impl AsRef<Path>) -> Result<Product> {
        let target = target.as_ref();
        let to_image = whole::is_image(target)?;
        let inputs = [a, b].into_iter().filter_map(Factor::path).map(Path::to_owned).collect();
        let mut output = OutputFile::create(target, self.force, inputs)?;
        self.monitor.expect(4);
        let [array_a, array_b] = self.open_arrays([a, b])?;
        let operands = [self.read(a, array_a)?, self.read(b, array_b)?];

        let alignment = Alignment::new(&operands).map_err(|error| {
            let [a, b] = [a, b].map(Factor::name);
            Error::new(error.kind(), format!("{a} times {b}: {error}"))
        })?;
        let mask_scale = alignment.mask.filter(|_| self.masking).map(mask_scale).transpose()?;
        let dtype = self
            .to
            .or(mask_scale.and(alignment.picture).map(Image::dtype))
            .map_or_else(|| usual_dtype(&operands, to_image), Ok)?;
        let header = to_image.then(|| ImageHeader::new(dtype, &alignment.shape, alignment.picture));
        let header = header.transpose().map_err(|error| error.in_file(target))?;
        let result = self.compute(&alignment, dtype, mask_scale)?;
        self.step()?;

        let notes = notes([a, b], &operands, &alignment, header.as_ref());
        match header {
            Some(header) => header
                .write(&mut output.writer, result)
                .map_err(|cause| Error::writing(target, cause))?,
            None => whole::write(&mut output.writer, target, &result)?,
        }
        self.step()?;
        output.commit()?;
        Ok(Product {
            dtype,
            alpha: !alignment.alphas.is_empty(),
            shape: alignment.shape,
            notes,
            mask_scale,
        })
    }

    fn step(&self) -> Result<()> {
        self.monitor.advance(1);
        self.monitor.check()
    }

    /// Reads the header of each factor that is a .npy file.
    fn open_arrays(&self, factors: [&Factor; 2]) -> Result<[Option<Stored>; 2]> {
        let open = |factor: &Factor| match factor.path() {
            Some(path) if !whole::is_image(path)? => whole::open(path, self.source_dtype).map(Some),
            _ => Ok(None),
        };
        let mut arrays = [open(factors[0])?, open(factors[1])?];
        let reinterpreted = container::reinterpret(arrays.iter_mut().flatten(), self.source_dtype)?;
        let meant = self.source_dtype.map(Encoding::Number);
        let has_type = |array: &Option<Stored>| array.as_ref().map(|array| array.encoding) == meant;
        // Beside an array of the type of `--from`, integers could be a mask or raw codes.
        if reinterpreted > 0 && arrays.iter().all(has_type) {
            return Err(Error::option(
                "--from could mean either array; leave it out, or give a raw one its type first, \
                 with `narrowcast convert IN.npy OUT.npy --from FORMAT --to FORMAT`",
            ));
        }
        Ok(arrays)
    }

    fn read(&self, factor: &Factor, array: Option<Stored>) -> Result<LoadedFactor> {
        let operand = match (factor, array) {
            (Factor::Number(number), _) => LoadedFactor::Number(*number),
            (Factor::File(path), None) => LoadedFactor::Image(Box::new(
                Image::read(path).map_err(|error| error.in_file(path))?,
            )),
            (Factor::File(_), Some(array)) => LoadedFactor::Array(whole::read(&array)?),
        };
        self.step().map(|()| operand)
    }

    fn compute(
        &self,
        alignment: &Alignment<'_>,
        dtype: DType,
        scale: Option<f64>,
    ) -> Result<Tensor> {
        let mut result = Tensor::zeros(dtype, &alignment.shape)?;
        let mut colour = result.view_mut();
        if let [first, others @ ..] = &alignment.alphas[..] {
            let axis = alignment.shape.len() - 1;
            let last = alignment.shape[axis] - 1;
            // Layers of transparency multiply as fractions of opaque, whatever the options say.
            let opaque_inputs: f64 =
                alignment.alphas.iter().map(|alpha| opaque(alpha.dtype())).product();
            let scale = (opaque(dtype) / opaque_inputs) as f32;
            let second = others.first().cloned().unwrap_or(View::from_slice(&[1u8]));
            let combine =
                self.multiply.clone().scale(scale).rounding(Rounding::NearestEven).offset(0);
            combine.run(first, &second, &mut colour.view_mut().slice(axis, last.., 1)?)?;
            colour = colour.slice(axis, ..last, 1)?;
        }
        let singles = alignment.singles(dtype);
        let [a, b] = &[0, 1].map(|side| match &singles[side] {
            Some(single) => single.as_view(),
            None => alignment.factors[side].clone(),
        });
        let multiply = scale.into_iter().fold(self.multiply.clone(), Multiply::scale_f64);
        match &self.device {
            Some(device) => device(&multiply, [a, b], &mut colour)
                .map_err(|cause| Error::new(ErrorKind::Device, cause.to_string()))?,
            None => multiply.run(a, b, &mut colour)?,
        }
        Ok(result)
    }
}

impl Factor {
    fn path(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            Self::Number(_) => None,
        }
    }

    fn name(&self) -> String {
        match self {
            Self::File(path) => path.display().to_string(),
            Self::Number(number) => number.to_string(),
        }
    }
}

fn mask_scale(mask: &Image) -> Result<f64> {
    let has_greys = mask.colour()?.iter().any(|sample| sample > 1.0);
    Ok(if has_greys { opaque(mask.dtype()).recip() } else { 1.0 })
}

/// What the user would not expect of the images' metadata. `header` is the output's, if an image.
fn notes(
    factors: [&Factor; 2],
    operands: &[LoadedFactor; 2],
    alignment: &Alignment,
    header: Option<&ImageHeader>,
) -> Vec<String> {
    let mut notes = Vec::new();
    for (factor, operand) in factors.into_iter().zip(operands) {
        let Some(image) = operand.image() else { continue };
        let is_picture = alignment.picture.is_some_and(|picture| std::ptr::eq(picture, image));
        let (name, header) = (factor.name(), header.filter(|_| is_picture));
        if let Some(turn) = image.exif_turn() {
            let output = if header.is_some() { "keeps" } else { "lacks" };
            notes.push(format!(
                "{name}: its Exif data has viewers show it {turn}, but its pixels are multiplied \
                 as they are stored, and the output {output} that data; to use it as it is shown, \
                 save it upright first"
            ));
        }
        if let Some(reason) = header.and_then(|header| header.lost_profile(image)) {
            notes.push(format!(
                "{name}: its colour profile is left out, because {reason}; colours may look \
                 different, so convert the image to sRGB first"
            ));
        }
    }
    notes
}
