"""As much of CUDA's driver as it takes to play a library that owns device memory."""

import contextlib
import ctypes
import os
import weakref
from ctypes import byref, c_size_t, c_uint64, c_void_p

import numpy as np

NOT_READY = 600


class Gpu:
    """One device, with a stream that is current for the libraries that the tests play."""

    def __init__(self, number):
        name = "libcuda.so" if "CUDA_STAND_IN" in os.environ else "libcuda.so.1"
        self.number, self._library = number, ctypes.CDLL(name)
        self._context, self.stream = c_void_p(), 0
        assert self._library.cuInit(0) == 0
        assert self._library.cuDevicePrimaryCtxRetain(byref(self._context), number) == 0

    def _status(self, name, *arguments):
        assert self._library.cuCtxPushCurrent_v2(self._context) == 0
        status = getattr(self._library, name)(*arguments)
        assert self._library.cuCtxPopCurrent_v2(byref(c_void_p())) == 0
        return status

    def _call(self, name, *arguments):
        assert self._status(name, *arguments) == 0, name

    @contextlib.contextmanager
    def on_new_stream(self):
        stream, non_blocking = c_void_p(), 1
        self._call("cuStreamCreate", byref(stream), non_blocking)
        previous, self.stream = self.stream, stream.value
        try:
            yield
        finally:
            self.wait()
            self.stream = previous
            self._call("cuStreamDestroy_v2", stream)

    def wait(self):
        self._call("cuStreamSynchronize", c_void_p(self.stream))

    def is_busy(self):
        return self._status("cuStreamQuery", c_void_p(self.stream)) == NOT_READY

    def current_context(self):
        context = c_void_p()
        assert self._library.cuCtxGetCurrent(byref(context)) == 0
        return context.value

    def free(self, address):
        self._call("cuCtxSynchronize")
        self._call("cuMemFree_v2", c_uint64(address))

    def allocate(self, length):
        address = c_uint64()
        self._call("cuMemAlloc_v2", byref(address), c_size_t(max(length, 1)))
        return address.value

    def copy(self, direction, to, source, length):
        arguments = (c_uint64(to), c_uint64(source), c_size_t(length), c_void_p(self.stream))
        if length:
            self._call(f"cuMemcpy{direction}Async_v2", *arguments)


class Memory:
    """An allocation with a twin on the host, whose views say where an array's elements are."""

    def __init__(self, gpu, contents):
        self.gpu, self.twin = gpu, np.array(contents, order="C")
        self.address, self.cached = gpu.allocate(self.twin.nbytes), []
        weakref.finalize(self, gpu.free, self.address).atexit = False
        gpu.copy("HtoD", self.address, self.twin.ctypes.data, self.twin.nbytes)

    def address_of(self, view):
        return self.address + (view.ctypes.data - self.twin.ctypes.data if view.size else 0)

    def read(self, view):
        """Waits for the current stream alone."""
        self.gpu.copy("DtoH", self.twin.ctypes.data, self.address, self.twin.nbytes)
        self.gpu.wait()
        return view.copy()
