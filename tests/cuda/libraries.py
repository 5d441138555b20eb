"""Libraries that own CUDA arrays: one for each way to name a stream and to allocate, and PyTorch.

Each has `put(values, transform)`, which uploads an array and views it, and `get(array)`.
"""

import contextlib
import ctypes
import types

import dlpack
import numpy as np
import torch
from driver import Memory

import narrowcast as nc


class Bare:
    """Has DLPack's two methods, and nothing else."""

    flags = 0

    def __init__(self, memory, view):
        self.memory, self.view, self.shape, self.dtype = memory, view, view.shape, view.dtype

    @classmethod
    def empty(cls, gpu, shape, dtype):
        memory = Memory(gpu, np.zeros(shape, dtype))
        return cls(memory, memory.twin)

    def __dlpack_device__(self):
        return dlpack.CUDA, self.memory.gpu.number

    def __dlpack__(self, *, stream=None, max_version=None, **_):
        assert max_version[0] == 1
        if stream != (self.memory.gpu.stream or 1):
            self.memory.gpu.wait()
        return dlpack.capsule(dlpack.lend(self, self.flags), b"dltensor_versioned", None)


class Standard(Bare):
    """Follows the array API, which has no streams. JAX is like this."""

    @property
    def device(self):
        return self.memory.gpu

    def __array_namespace__(self):
        return types.SimpleNamespace(
            empty=lambda shape, dtype, device: self.empty(device, shape, dtype)
        )


class NumpyLike(Bare):
    """Names its stream, and serves NumPy's functions. CuPy is like this."""

    @property
    def __cuda_array_interface__(self):
        return {"version": 3, "stream": self.memory.gpu.stream or 1}

    def __array_function__(self, function, classes, arguments, keywords):
        assert function is np.empty_like
        return self.empty(self.memory.gpu, keywords["shape"], arguments[1])


def exchanging(gpu):
    """A class with DLPack's table of C functions."""

    def allocate(prototype, result, context, set_error):
        wanted = prototype.contents
        shape, kind = wanted.shape[: wanted.ndim], (wanted.code, wanted.bits, wanted.lanes)
        assert (wanted.device_type, wanted.device_id) == (dlpack.CUDA, gpu.number)
        dtypes = [dtype for dtype, known in dlpack.TYPES.items() if known == kind]
        if not dtypes:
            set_error(context, b"TypeError", b"there is no such type")
            return -1
        result[0] = dlpack.lend(Exchanging.empty(gpu, shape, dtypes[0]))
        return 0

    def from_object(array, result):
        result[0] = dlpack.lend(array, array.flags)
        return 0

    def to_object(managed, result):
        array, _ = dlpack.loans.pop(managed)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(array))
        result[0] = id(array)
        return 0

    def current_stream(kind, number, result):
        result[0] = gpu.stream
        return 0

    class Exchanging(Bare):
        table = dlpack.Table(
            (1, 3),
            None,
            dlpack.Allocate(allocate),
            dlpack.FromObject(from_object),
            dlpack.ToObject(to_object),
            None,
            dlpack.CurrentStream(current_stream),
        )
        __dlpack_c_exchange_api__ = dlpack.capsule(
            ctypes.addressof(table), b"dlpack_exchange_api", None
        )

    return Exchanging


class Played:
    """A library whose arrays are of one of the classes above."""

    def __init__(self, gpu, kind):
        self.gpu, self.kind, self.on_new_stream = gpu, kind, gpu.on_new_stream

    def put(self, values, transform=lambda x: x):
        memory = Memory(self.gpu, values)
        return self.kind(memory, transform(memory.twin))

    def get(self, array):
        assert isinstance(array, self.kind)
        return array.memory.read(array.view)


class PosingTensor(torch.Tensor):
    """Answers as a CUDA tensor would. PyTorch makes real ones only with NVIDIA's own driver."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cuda = True

    def __new__(cls, memory, view):
        dtype, strides = nc.to_torch(np.zeros(0, view.dtype)).dtype, np.array(view.strides, int)
        bare = torch.empty_strided(
            view.shape, list(strides // view.itemsize), dtype=dtype, device="meta"
        )
        tensor = torch.Tensor._make_subclass(cls, bare)
        tensor.memory, tensor.view, tensor.held_bytes = memory, view, memory.twin.nbytes
        return tensor

    @property
    def device(self):
        return torch.device("cuda", self.memory.gpu.number)

    def data_ptr(self):
        return self.memory.address_of(self.view)

    def untyped_storage(self):
        return types.SimpleNamespace(
            data_ptr=lambda: self.memory.address,
            nbytes=lambda: self.held_bytes,
            resize_=lambda length: setattr(self, "held_bytes", length),
        )

    def new_empty(self, shape, dtype):
        memory = Memory(self.memory.gpu, nc.from_torch(torch.empty(shape, dtype=dtype)))
        # PyTorch's allocator keeps what is freed, so it does not wait for the device as this would.
        self.memory.cached.append(memory)
        return PosingTensor(memory, memory.twin)

    def random_(self):
        self.view[...] = torch.empty(self.shape, dtype=self.dtype).random_().numpy()
        self.memory.gpu.copy("HtoD", self.data_ptr(), self.view.ctypes.data, self.view.nbytes)
        return self

    def detach(self):
        return PosingTensor(self.memory, self.view)


class RealCupy:
    def __init__(self, gpu, cupy):
        self.gpu, self.cupy, self.kind = gpu, cupy, cupy.ndarray

    @contextlib.contextmanager
    def on_new_stream(self):
        with self.cupy.cuda.Device(self.gpu.number), self.cupy.cuda.Stream(non_blocking=True):
            yield

    def put(self, values, transform=lambda x: x):
        return transform(self.cupy.asarray(np.array(values, order="C")))

    def get(self, array):
        return array.get()


class RealJax:
    def __init__(self, gpu, jax):
        self.jax, self.kind, self.device = jax, jax.Array, jax.devices("cuda")[gpu.number]
        self.on_new_stream = lambda: jax.enable_x64(True)

    def put(self, values, transform=lambda x: x):
        return transform(self.jax.device_put(values, self.device))

    def get(self, array):
        assert array.device == self.device
        return np.asarray(array)


class RealTorch:
    kind = torch.Tensor

    def __init__(self, gpu):
        self.gpu = gpu

    @contextlib.contextmanager
    def on_new_stream(self):
        with self.gpu.on_new_stream():
            stream = torch.cuda.ExternalStream(self.gpu.stream, self.gpu.number)
            with torch.cuda.stream(stream):
                yield
            torch.cuda.empty_cache()

    def put(self, values, transform=lambda x: x):
        return transform(nc.to_torch(np.array(values, order="C")).cuda(self.gpu.number))

    def get(self, tensor):
        assert tensor.device == torch.device("cuda", self.gpu.number)
        return nc.from_torch(tensor.detach().cpu())
