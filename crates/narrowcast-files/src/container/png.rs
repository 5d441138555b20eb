//! PNG images as tensors of `u8` or `u16`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::Path;

use narrowcast::{DType, Tensor, View};
use png::{BitDepth, ColorType, Decoder, DecodingError, Encoder, Info, Transformations};

use crate::limits::{self, MAX_PIXELS};
use crate::{Error, ErrorKind, Result, file};

/// The colour types, by their number of channels less one.
const COLOUR_TYPES: [ColorType; 4] =
    [ColorType::Grayscale, ColorType::GrayscaleAlpha, ColorType::Rgb, ColorType::Rgba];

/// An image with its palette applied, its samples at least 8 bits wide, and any transparency as alpha.
pub struct Image {
    /// Rows, columns and channels.
    pixels: Tensor,
    info: Info<'static>,
    /// Whether the file has a colour profile that could not be read.
    has_lost_profile: bool,
}

impl Image {
    pub fn read(path: &Path) -> Result<Self> {
        let explain = |cause| match cause {
            DecodingError::IoError(cause) => Error::reading(path, cause),
            DecodingError::LimitsExceeded => {
                let message = "a row or the metadata is past the limit of 64 MiB; use a .npy file";
                Error::new(ErrorKind::Limit, message)
            }
            _ => Error::malformed(format!(
                "not a valid PNG image ({}); save it as PNG again, since renaming is not enough",
                cause.to_string().trim_end_matches('.')
            )),
        };
        let mut file = BufReader::new(file::open(path)?.0);
        file::refuse_impostor(file.fill_buf().map_err(|cause| Error::reading(path, cause))?)?;
        let mut decoder = Decoder::new(&mut file);
        decoder.set_transformations(Transformations::EXPAND);
        decoder.set_ignore_text_chunk(true);
        let (width, height) = decoder.read_header_info().map_err(explain)?.size();
        limits::check(u64::from(width) * u64::from(height), MAX_PIXELS, "pixels")?;

        let mut reader = decoder.read_info().map_err(explain)?;
        if reader.info().animation_control.is_some_and(|animation| animation.num_frames > 1) {
            return Err(Error::unsupported("the image is animated; save one frame as a still PNG"));
        }
        let (colour_type, depth) = reader.output_color_type();
        let dtype = if depth == BitDepth::Sixteen { DType::U16 } else { DType::U8 };
        let mut pixels =
            Tensor::zeros(dtype, [height as usize, width as usize, colour_type.samples()])?;
        reader.next_frame(pixels.as_bytes_mut()).map_err(explain)?;
        swap_byte_order(dtype, pixels.as_bytes_mut());
        // Exif data may follow the pixels. Damage there does not spoil them.
        let _ = reader.finish();
        let info = reader.info().clone();
        // The decoder passes over a profile that is damaged or too large.
        let has_lost_profile = info.icc_profile.is_none()
            && has_profile(&mut file).map_err(|cause| Error::reading(path, cause))?;
        Ok(Self { pixels, info, has_lost_profile })
    }

    /// How Exif tells a viewer to turn or mirror the image, if it does.
    pub fn exif_turn(&self) -> Option<&'static str> {
        const TURNS: [&str; 7] = [
            "mirrored",
            "turned by 180 degrees",
            "flipped upside down",
            "mirrored and turned counterclockwise by 90 degrees",
            "turned clockwise by 90 degrees",
            "mirrored and turned clockwise by 90 degrees",
            "turned counterclockwise by 90 degrees",
        ];
        TURNS.get(exif_orientation(self.info.exif_metadata.as_deref()?)?.checked_sub(2)?).copied()
    }

    pub fn dtype(&self) -> DType {
        self.pixels.dtype()
    }

    /// Whether all pixels are grey. That includes a palette of greys, which optimisers write.
    pub fn is_grey(&self) -> bool {
        match (self.info.color_type, &self.info.palette) {
            (ColorType::Indexed, Some(palette)) => {
                palette.as_chunks().0.iter().all(|[red, green, blue]| red == green && red == blue)
            }
            (colour_type, _) => is_grey(colour_type),
        }
    }

    /// The samples without alpha: rows and columns, and three channels unless the image is grey.
    pub fn colour(&self) -> Result<View<'_>> {
        let pixels = self.pixels.view();
        Ok(if self.is_grey() { pixels.select(2, 0) } else { pixels.slice(2, ..3, 1) }?)
    }

    /// The alpha samples, as rows, columns and one channel.
    pub fn alpha(&self) -> Result<Option<View<'_>>> {
        let channels = self.pixels.shape()[2];
        let alpha = self.pixels.view().slice(2, channels - 1.., 1)?;
        Ok(channels.is_multiple_of(2).then_some(alpha))
    }
}

/// Whether a chunk before the pixels is a colour profile.
fn has_profile(file: &mut BufReader<File>) -> io::Result<bool> {
    const SIGNATURE_BYTES: u64 = 8;
    const CHECKSUM_BYTES: i64 = 4;
    file.seek(io::SeekFrom::Start(SIGNATURE_BYTES))?;
    loop {
        let [mut length, mut kind] = [[0; 4]; 2];
        file.read_exact(&mut length).and_then(|()| file.read_exact(&mut kind))?;
        if matches!(&kind, b"iCCP" | b"IDAT") {
            return Ok(&kind == b"iCCP");
        }
        file.seek_relative(i64::from(u32::from_be_bytes(length)) + CHECKSUM_BYTES)?;
    }
}

/// The orientation tag in the first directory of Exif data, which is laid out as a TIFF file.
fn exif_orientation(exif: &[u8]) -> Option<usize> {
    const ORIENTATION: usize = 0x0112;
    const ENTRY_BYTES: usize = 12;
    let tiff = exif.strip_prefix(b"Exif\0\0").unwrap_or(exif);
    let number = |at: usize, width: usize| {
        let bytes = tiff.get(at..)?.get(..width)?.iter();
        let append = |number: usize, &byte: &u8| number << 8 | usize::from(byte);
        Some(if tiff.starts_with(b"II") { bytes.rfold(0, append) } else { bytes.fold(0, append) })
    };
    let directory = number(4, 4)?;
    let mut entries = (0..number(directory, 2)?).map(|entry| directory + 2 + entry * ENTRY_BYTES);
    number(entries.find(|&entry| number(entry, 2) == Some(ORIENTATION))? + 8, 2)
}

fn is_grey(colour_type: ColorType) -> bool {
    matches!(colour_type, ColorType::Grayscale | ColorType::GrayscaleAlpha)
}

/// Between PNG's big-endian samples and ours.
fn swap_byte_order(dtype: DType, bytes: &mut [u8]) {
    if dtype == DType::U16 {
        bytes.as_chunks_mut::<2>().0.iter_mut().for_each(|sample| sample.swap(0, 1));
    }
}

/// The description of an image to write.
pub struct Header(Info<'static>);

impl Header {
    /// Checks that PNG holds such an array. The colour space, resolution and Exif data are `like`'s.
    pub fn new(dtype: DType, shape: &[usize], like: Option<&Image>) -> Result<Self> {
        let depth = match dtype {
            DType::U8 => BitDepth::Eight,
            DType::U16 => BitDepth::Sixteen,
            _ => {
                let message =
                    format!("a PNG cannot hold {dtype}; use --to u8 or --to u16, or a .npy file");
                return Err(Error::option(message));
            }
        };
        let (height, width, channels) = match *shape {
            [height @ (1..), width @ (1..)] => (height, width, 1),
            [height @ (1..), width @ (1..), channels @ 1..=4] => (height, width, channels),
            _ => {
                return Err(Error::option(format!(
                    "a PNG cannot hold the shape {shape:?}, only [height, width] or \
                     [height, width, 1 to 4]; use a .npy file"
                )));
            }
        };
        limits::check((height as u64).saturating_mul(width as u64), MAX_PIXELS, "pixels")?;

        let mut info = Info::with_size(width as u32, height as u32);
        (info.bit_depth, info.color_type) = (depth, COLOUR_TYPES[channels - 1]);
        if let Some(Image { info: like, .. }) = like {
            info.pixel_dims = like.pixel_dims;
            info.exif_metadata = like.exif_metadata.clone();
            info.srgb = like.srgb;
            info.source_gamma = like.gamma();
            info.source_chromaticities = like.chromaticities();
            // A profile is for grey or for colour, and readers reject it on the other.
            if is_grey(like.color_type) == is_grey(info.color_type) {
                info.icc_profile = like.icc_profile.clone();
            }
        }
        Ok(Self(info))
    }

    /// Why the output lacks the colour profile of `like`, if it does.
    pub fn lost_profile(&self, like: &Image) -> Option<&'static str> {
        if like.has_lost_profile {
            Some("it is damaged, or past the limit of 64 MiB")
        } else if like.info.icc_profile.is_some() && self.0.icc_profile.is_none() {
            Some("one image is grey and the other in colour")
        } else {
            None
        }
    }

    /// Writes the image that this header was made for.
    pub fn write(self, writer: &mut impl Write, mut pixels: Tensor) -> io::Result<()> {
        swap_byte_order(pixels.dtype(), pixels.as_bytes_mut());
        let mut encoder = Encoder::with_info(writer, self.0)?;
        // The default level would take many times as long as everything else together.
        encoder.set_compression(png::Compression::Fast);
        let mut encoder = encoder.write_header()?;
        encoder.write_image_data(pixels.as_bytes())?;
        Ok(encoder.finish()?)
    }
}
