//! A quantized tensor in a file.

use std::path::PathBuf;

use narrowcast::View;
use narrowcast_files::store::{self, Data, Part, Quantized};
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;

use crate::Object;
use crate::dtype::{self, Element};
use crate::error::Result;
use crate::format;
use crate::options::{isa, to_f32};
use crate::quantize::{decoder, parse_scheme};

/// The bytes of the codes or of the scales, their type and their shape.
type Given<'py> = (PyReadonlyArray1<'py, u8>, Object<'py>, Vec<usize>);
type Loaded<'py> = (Object<'py>, Object<'py>, Vec<usize>);

#[pyfunction]
pub fn save(
    path: PathBuf,
    name: &str,
    facts: (String, Vec<usize>),
    parts: [Given<'_>; 2],
    global_scale: Option<f64>,
    force: bool,
) -> Result<()> {
    let (py, (scheme, shape)) = (parts[0].1.py(), facts);
    let [codes, scales] = parts.each_ref().map(|(bytes, dtype, shape)| -> Result<_> {
        let bytes = bytes.as_slice().map_err(PyErr::from)?;
        Ok((View::from_bytes(bytes, format::parse(dtype)?, shape)?, bytes))
    });
    let parts = [codes?, scales?];
    // The library's own error tells a wrong type from a wrong shape.
    decoder(&scheme, global_scale)?
        .check_parts(parts.each_ref().map(|it| it.0.layout()), &shape)?;
    let (scheme, global_scale) = (parse_scheme(&scheme)?, global_scale.map(to_f32).transpose()?);
    let quantized = Quantized { scheme, shape, parts, global_scale };
    Ok(py.detach(|| store::save(&path, name, &quantized, force))?)
}

/// The scheme, the shape, the parts and the global scale. `map`, if given, makes an array of a
/// file's bytes from a path, an offset and a length.
#[pyfunction]
#[expect(clippy::type_complexity, reason = "it is a plain tuple in Python")]
pub fn load<'py>(
    py: Python<'py>,
    path: PathBuf,
    name: Option<&str>,
    map: Option<&Object<'py>>,
) -> Result<(String, Vec<usize>, [Loaded<'py>; 2], Option<f32>)> {
    let (in_place, isa) = (map.is_some(), isa()?);
    let Quantized { scheme, shape, parts, global_scale } =
        py.detach(|| store::load(&path, name, in_place, isa))?;
    let [codes, scales] = parts.map(|Part { dtype, shape, data }| -> Result<_> {
        let bytes = match (data, map) {
            (Data::Read(bytes), _) => PyArray1::from_vec(py, bytes).into_any(),
            (Data::InFile(place), map) => place.open(|path, offset, length| {
                map.expect("only then are parts left in place").call1((path, offset, length))
            })??,
        };
        Ok((bytes, dtype::to_numpy(py, Element::Number(dtype))?.into_any(), shape))
    });
    Ok((scheme.to_string(), shape, [codes?, scales?], global_scale))
}
