//! Work on CUDA arrays, queued on their owner's stream. The package's adapters ask the owner for
//! that stream and for new arrays.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{Mutex, PoisonError};

use narrowcast::{Arithmetic, Cast, DType, Fma, Foreign, Layout, Math, Multiply};
use narrowcast_gpu::{CudaLender, Device, DeviceId, DeviceTensor, Loan};
use numpy::PyArrayDescr;
use pyo3::prelude::*;

use crate::Object;
use crate::dlpack::{self, Exchange};
use crate::dtype::{self, Element};
use crate::elementwise::{Call, Operation, output, wrong_count};
use crate::error::{Error, Result};
use crate::format;
use crate::number::on_gpu;
use crate::operand::{Allocator, ArrayOrNumber, Described};
use crate::options::{Options, configure};
use crate::quantize::{SchemeArguments, builder, check_widened, decoder, parse_scheme};

/// Has the GPU crate look for NVRTC among the installed packages, where PyTorch's is.
pub fn offer_packages(py: Python<'_>) -> PyResult<()> {
    let entries = py.import("sys")?.getattr("path")?.try_iter()?;
    let folders = entries.filter_map(|entry| entry.ok()?.extract::<std::path::PathBuf>().ok());
    narrowcast_gpu::search_python_packages(folders.filter(|folder| folder.is_absolute()).collect());
    Ok(())
}

/// A device stays open, with its compiled kernels, until the process ends.
pub fn open(py: Python<'_>, number: usize) -> Result<Device> {
    static OPEN: Mutex<BTreeMap<usize, Device>> = Mutex::new(BTreeMap::new());
    let devices = || OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(device) = devices().get(&number) {
        return Ok(device.clone());
    }
    offer_packages(py)?;
    let device = py.detach(|| Device::open(DeviceId::Cuda(number)))?;
    Ok(devices().entry(number).or_insert(device).clone())
}

/// Where the elements of another library's array are.
#[pyclass(frozen, module = "narrowcast._native")]
pub struct CudaArray {
    #[pyo3(get)]
    owner: Py<PyAny>,
    /// The address of the lowest element, from which the layout counts.
    start: u64,
    layout: Layout,
    element: Element,
    is_writable: bool,
    /// What DLPack lent.
    _loan: Option<Py<PyAny>>,
}

impl CudaArray {
    fn describing(owner: &Object<'_>, element: Element, elements: Foreign<'_>) -> Result<Self> {
        let (start, layout) = elements.start_and_layout()?;
        let owner = owner.clone().unbind();
        Ok(Self { owner, start: start as u64, layout, element, is_writable: true, _loan: None })
    }
}

#[pymethods]
impl CudaArray {
    /// The elements of a tensor, whose `strides` count items. They must lie within its `storage`,
    /// which is an address and a length.
    #[new]
    fn new(
        owner: &Object<'_>,
        dtype: &Bound<'_, PyArrayDescr>,
        first: usize,
        shape: Vec<usize>,
        strides: Vec<isize>,
        storage: (usize, usize),
    ) -> Result<Self> {
        let (element, _) = dtype::from_numpy(dtype)?;
        let width = element.item_bytes() as isize;
        let strides = &Vec::from_iter(strides.iter().map(|stride| stride.saturating_mul(width)));
        let (first, dtype) = (std::ptr::without_provenance_mut(first), element.dtype());
        let elements = Foreign { first, dtype, shape: &shape, strides, swapped: false };
        let len = if storage.0 == 0 { 0 } else { storage.1 };
        if !elements.lies_within(storage.0..storage.0.saturating_add(len)) {
            return Err(crate::torch::outside_storage(owner));
        }
        Self::describing(owner, element, elements)
    }

    /// Borrows an array through DLPack, which has its owner make it ready for `stream`.
    #[staticmethod]
    fn from_dlpack(owner: &Object<'_>, stream: usize) -> Result<Self> {
        let (elements, loan, is_writable) = dlpack::import_for_stream(owner, stream)?;
        let array = Self::describing(owner, elements.element(), elements.describe())?;
        Ok(Self { is_writable, _loan: Some(loan.unbind()), ..array })
    }
}

impl Described for Bound<'_, CudaArray> {
    fn element(&self) -> Element {
        self.get().element
    }

    fn shape(&self) -> Cow<'_, [usize]> {
        self.get().layout.shape().into()
    }
}

/// The current stream of the library that owns `array`, if its class has DLPack's table.
#[pyfunction]
pub fn exchange_stream(array: &Object<'_>, number: i32) -> Result<Option<usize>> {
    Exchange::of(&array.get_type()).map_or(Ok(None), |table| table.cuda_stream(array.py(), number))
}

/// A new array from the same library, if the class has DLPack's table.
#[pyfunction]
pub fn exchange_empty<'py>(
    array: &Object<'py>,
    number: i32,
    dtype: &Bound<'py, PyArrayDescr>,
    shape: Vec<i64>,
) -> Result<Option<Object<'py>>> {
    let Some(table) = Exchange::of(&array.get_type()) else { return Ok(None) };
    table.cuda_empty(array.py(), number, dtype::from_numpy(dtype)?.0, shape)
}

type Array<'py> = Bound<'py, CudaArray>;

/// A Python function of a NumPy dtype and a shape that gives a `CudaArray`.
#[derive(Clone, Copy)]
struct Empty<'a, 'py>(&'a Object<'py>);

impl<'py> Allocator for Empty<'_, 'py> {
    type Array = Array<'py>;

    fn empty(self, element: Element, shape: &[usize]) -> Result<Array<'py>> {
        let (descr, items) = (dtype::to_numpy(self.0.py(), element)?, element.items(shape)?);
        let array = self.0.call1((descr, items.into_owned()))?;
        Ok(array.cast_into().map_err(PyErr::from)?)
    }
}

#[derive(FromPyObject)]
enum Input<'py> {
    Array(Array<'py>),
    Number(f64),
}

/// A device and one of its streams, for the length of a call. Each method takes the function that
/// allocates its results.
#[pyclass(frozen, module = "narrowcast._native")]
pub struct CudaQueue(Device);

impl CudaQueue {
    fn read(&self, array: &Array<'_>) -> Result<DeviceTensor> {
        let CudaArray { start, layout, .. } = array.get();
        // SAFETY: the array's library vouches for the memory, and frees it in the order of this
        // stream. Where it may not, `narrowcast._cuda` waits before it lets the array go.
        Ok(unsafe { self.0.adopt_cuda(*start, layout.clone()) }?)
    }

    fn write(&self, array: &Array<'_>) -> Result<DeviceTensor> {
        if !array.get().is_writable {
            return Err(Error::value("out is read-only; pass a writable array, or omit out="));
        }
        self.read(array)
    }
}

/// The address of new scratch memory, and the array that keeps it.
fn borrow(scratch: &Py<PyAny>, len: usize) -> std::result::Result<Loan, String> {
    let array = Python::attach(|py| -> PyResult<Py<CudaArray>> {
        Ok(scratch.bind(py).call1((len,))?.cast_into()?.unbind())
    });
    let array = array.map_err(|error| error.to_string())?;
    Ok((array.get().start, Box::new(array)))
}

/// Libraries have no type for FP6, whose codes therefore travel as bytes.
fn travels_as(dtype: DType) -> DType {
    if dtype.format().is_some_and(|format| format.bits() == 6) { DType::U8 } else { dtype }
}

fn retyped(codes: DeviceTensor, dtype: DType) -> Result<DeviceTensor> {
    if codes.dtype() == travels_as(dtype) { viewed_as(codes, dtype) } else { Ok(codes) }
}

fn viewed_as(codes: DeviceTensor, dtype: DType) -> Result<DeviceTensor> {
    let (strides, offset) = (codes.layout().byte_strides(), codes.layout().byte_offset());
    Ok(codes.with_layout(Layout::with_byte_strides(dtype, codes.shape(), strides, offset)?)?)
}

#[pymethods]
impl CudaQueue {
    /// `scratch` is a function of a length, which gives that many bytes as a `CudaArray`. `seed` holds
    /// the seed that replaces that of the options.
    #[new]
    fn new(
        py: Python<'_>,
        number: usize,
        stream: usize,
        scratch: Option<Py<PyAny>>,
        seed: Option<Array<'_>>,
    ) -> Result<Self> {
        let stream = std::ptr::with_exposed_provenance_mut::<c_void>(stream);
        let lender = CudaLender {
            allocate: scratch.map(|scratch| Box::new(move |len| borrow(&scratch, len)) as _),
            seed_address: seed.map(|seed| seed.get().start),
        };
        // SAFETY: this is the current stream of a library that uses CUDA's runtime, and the queue is
        // dropped before the call returns to the user. That library frees the scratch memory and the
        // seed in the order of the stream.
        Ok(Self(unsafe { open(py, number)?.on_lent_cuda_stream(stream, lender) }?))
    }

    #[expect(clippy::too_many_arguments, reason = "they are those of `apply`, and `empty`")]
    fn apply<'py>(
        &self,
        empty: &Object<'py>,
        name: &str,
        operands: Vec<Object<'py>>,
        scale: f64,
        dtype: Option<&Object<'py>>,
        out: Option<Array<'py>>,
        options: &Options,
    ) -> Result<Array<'py>> {
        let (py, device, operation) = (empty.py(), &self.0, Operation::named(name, scale)?);
        let (mut described, mut inputs) = (Vec::new(), Vec::new());
        for operand in operands {
            let (tensor, operand) = if let Ok(array) = operand.cast::<CudaArray>() {
                (self.read(array)?, ArrayOrNumber::Array(array.clone()))
            } else {
                let (single, number) = on_gpu(&operand)?;
                (device.constant(single), ArrayOrNumber::Number(number))
            };
            inputs.push(tensor);
            described.push(operand);
        }
        let call = Call { operation, dtype, out: None, options };
        let result =
            call.result(Empty(empty), &described, dtype.map(format::parse).transpose()?, out)?;
        let dst = &self.write(&result)?;
        match (operation, &*inputs) {
            (Operation::Cast, [x]) => {
                let job = configure!(Cast::new(), options);
                py.detach(|| device.cast(&job, x, dst))
            }
            (Operation::Math(function), [x]) => {
                py.detach(|| device.math(&Math::new(function), x, dst))
            }
            (Operation::Multiply { scale }, [a, b]) => {
                let job = configure!(Multiply::new().scale_f64(scale), options);
                py.detach(|| device.multiply(&job, a, b, dst))
            }
            (Operation::Arithmetic(operator), [a, b]) => {
                let job = configure!(Arithmetic::new(operator), options);
                py.detach(|| device.arithmetic(&job, a, b, dst))
            }
            (Operation::Fma, [a, b, c]) => {
                let job = configure!(Fma::new(), options);
                py.detach(|| device.fma(&job, a, b, c, dst))
            }
            _ => return Err(wrong_count()),
        }?;
        Ok(result)
    }

    /// The codes, the scales, and the global scale if there is one.
    fn quantize<'py>(
        &self,
        empty: &Object<'py>,
        x: &Array<'py>,
        method: SchemeArguments<'py>,
        amax: Option<f64>,
        options: &Options,
    ) -> Result<Vec<Array<'py>>> {
        let (scheme, job) = (parse_scheme(&method.0)?, builder(&method, amax, options)?);
        let src = self.read(x)?;
        let mut layouts =
            vec![scheme.codes_layout(src.shape())?, scheme.scales_layout(src.shape())?];
        if scheme.has_global_scale() {
            layouts.push(Layout::new(DType::F32, [])?);
        }
        let (mut results, mut parts) = (Vec::new(), Vec::new());
        for layout in layouts {
            let element = Element::Number(travels_as(layout.dtype()));
            results.push(Empty(empty).empty(element, layout.shape())?);
            parts.push(retyped(self.write(&results[parts.len()])?, layout.dtype())?);
        }
        x.py().detach(|| self.0.quantize(&job, &src, &parts[0], &parts[1], parts.get(2)))?;
        Ok(results)
    }

    #[expect(clippy::too_many_arguments, reason = "they are those of `fake_quantize`, and `empty`")]
    fn fake_quantize<'py>(
        &self,
        empty: &Object<'py>,
        x: &Array<'py>,
        method: SchemeArguments<'py>,
        amax: Option<f64>,
        dtype: Option<&Object<'py>>,
        out: Option<Array<'py>>,
        options: &Options,
    ) -> Result<Array<'py>> {
        let (job, src) = (builder(&method, amax, options)?, self.read(x)?);
        let asked = dtype.map(format::parse).transpose()?;
        let result = output(Empty(empty), out, asked, || Ok(src.dtype()), src.shape())?;
        let dst = self.write(&result)?;
        x.py().detach(|| self.0.fake_quantize(&job, &src, &dst))?;
        Ok(result)
    }

    fn round_trip<'py>(
        &self,
        empty: &Object<'py>,
        x: &Array<'py>,
        narrow: &Object<'py>,
        dtype: Option<&Object<'py>>,
        out: Option<Array<'py>>,
        options: &Options,
    ) -> Result<Array<'py>> {
        let (src, narrow) = (self.read(x)?, format::parse(narrow)?);
        let asked = dtype.map(format::parse).transpose()?;
        let result = output(Empty(empty), out, asked, || Ok(src.dtype()), src.shape())?;
        let dst = self.write(&result)?;
        check_widened(dst.dtype())?;
        let carrier = if narrow.bits() == 8 { DType::U8 } else { narrow };
        let held = Empty(empty).empty(Element::Number(carrier), src.shape())?;
        let codes = viewed_as(self.write(&held)?, narrow)?;
        let (narrowing, widening) =
            (configure!(Cast::new(), options), configure!(Cast::new(), options.for_widening()));
        x.py().detach(|| {
            self.0.cast(&narrowing, &src, &codes)?;
            self.0.cast(&widening, &codes, &dst)
        })?;
        Ok(result)
    }

    fn dequantize<'py>(
        &self,
        empty: &Object<'py>,
        stored: (Array<'py>, Array<'py>, Option<Input<'py>>),
        scheme: &str,
        shape: Vec<usize>,
        dtype: Option<&Object<'py>>,
        out: Option<Array<'py>>,
    ) -> Result<Array<'py>> {
        let (number, global) = match &stored.2 {
            Some(Input::Array(array)) => (None, Some(self.read(array)?)),
            Some(Input::Number(number)) => (Some(*number), None),
            None => (None, None),
        };
        let (job, element) =
            (decoder(scheme, number)?, parse_scheme(scheme)?.codes_layout(&shape)?);
        let (codes, scales) =
            (retyped(self.read(&stored.0)?, element.dtype())?, self.read(&stored.1)?);
        let asked = dtype.map(format::parse).transpose()?;
        let result = output(Empty(empty), out, asked, || Ok(DType::F32), &shape)?;
        let dst = self.write(&result)?;
        empty.py().detach(|| self.0.dequantize(&job, &codes, &scales, global.as_ref(), &dst))?;
        Ok(result)
    }

    /// Whether the stream records its work in a CUDA graph.
    fn is_capturing(&self) -> Result<bool> {
        Ok(self.0.is_capturing()?)
    }

    fn wait(&self, py: Python<'_>) -> Result<()> {
        Ok(py.detach(|| self.0.wait())?)
    }
}
