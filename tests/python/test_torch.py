"""PyTorch tensors, and other producers of DLPack."""

import gc
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
import torch
from arrays import (
    BF16,
    FUNCTIONS,
    MODES,
    NARROW,
    SCHEMES,
    assert_same_bits,
    every_code,
    normal,
    seeded,
)

import narrowcast as nc

SHARED = ["bf16", "f16", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0"]


def assert_same_tensor(got, expected):
    assert isinstance(got, torch.Tensor)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    bits = getattr(torch, f"int{8 * got.element_size()}")
    assert torch.equal(got.view(bits), expected.view(bits))


@pytest.mark.parametrize("name", SHARED)
def test_views_share_memory_and_meaning(name):
    array = every_code(name).reshape(16, -1).T[1:]
    tensor = nc.to_torch(array)
    assert tensor.dtype == getattr(torch, NARROW[name].name)
    assert tensor.data_ptr() == array.ctypes.data
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(tensor.float().numpy(), array.astype(np.float32))
    back = nc.from_torch(tensor)
    assert (back.ctypes.data, back.strides) == (array.ctypes.data, array.strides)
    assert back.flags.writeable
    assert_same_bits(back, array)


def test_views_keep_the_memory_alive_and_no_longer():
    array = normal(100).astype(BF16)
    owner = weakref.ref(array)
    back = nc.from_torch(nc.to_torch(array))
    del array
    gc.collect()
    assert owner() is not None
    del back
    gc.collect()
    assert owner() is None


def test_a_result_is_freed_by_the_thread_that_drops_it():
    tensor = torch.ones(1 << 20)
    tracemalloc.start()
    results = [nc.cast(tensor, "f32")]
    held, _ = tracemalloc.get_traced_memory()
    dropper = threading.Thread(target=results.clear)
    dropper.start()
    dropper.join()
    left, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held >= tensor.nbytes > 16 * left


@pytest.mark.parametrize(
    "layout",
    [
        lambda t: t,
        lambda t: t.T,
        lambda t: t[3:, 1::2],
        lambda t: t[:, :1].expand(2, 20, 9),
        lambda t: t[:0],
        lambda t: t[2, 3],
        lambda t: torch.complex(t, t).conj().imag,
    ],
)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.float64])
def test_cast_matches_torch(layout, dtype):
    tensor = layout(torch.from_numpy(normal(20, 30)))
    expected = tensor.resolve_neg().to(dtype)
    assert_same_tensor(nc.cast(tensor, dtype), expected)
    assert_same_tensor(nc.cast(expected, "f32"), expected.float())


@pytest.mark.parametrize("name", ["u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64"])
def test_integer_tensors(name):
    tensor = nc.cast(torch.tensor([2.5, 100.0]), name)
    assert tensor.dtype == getattr(torch, name.replace("i", "int").replace("u", "uint"))
    assert nc.cast(tensor, "f32").tolist() == [2, 100]


def test_packed_fp4():
    tensor = nc.cast(torch.tensor([[0.5, -6.0, 1.0, 2.0]]), torch.float4_e2m1fn_x2)
    assert tensor.dtype == torch.float4_e2m1fn_x2
    assert tensor.view(torch.uint8).tolist() == [[0xF1, 0x42]]
    assert nc.cast(tensor, "f32").tolist() == [[0.5, -6, 1, 2]]


def test_arithmetic_math_and_loss():
    a, b = (torch.from_numpy(normal(4, 5, seed=seed)).bfloat16() for seed in (0, 1))
    assert_same_tensor(nc.multiply(a, b), a * b)
    assert_same_tensor(nc.multiply(nc.from_torch(a), b), a * b)
    assert_same_tensor(nc.divide(a, 2), a / 2)
    assert_same_tensor(nc.abs(a), a.abs())
    assert_same_tensor(nc.isnan(nc.sqrt(a)), a < 0)
    assert nc.loss(a, "e4m3") == nc.loss(nc.from_torch(a), "e4m3")


def test_subclasses_give_plain_tensors():
    class Tagged(torch.Tensor):
        pass

    tensor = torch.arange(3.0)
    for subclass in (tensor.as_subclass(Tagged), torch.nn.Parameter(tensor, requires_grad=False)):
        result = nc.cast(subclass, "bf16")
        assert type(result) is torch.Tensor
        assert_same_tensor(result, tensor.bfloat16())


@pytest.mark.parametrize("length", [1, 255, 256, 257])
def test_a_small_result_outlives_its_call(length):
    """Up to 1,024 bytes, its memory is not NumPy's."""
    halves = [torch.full((length, 1), float(value), dtype=torch.half) for value in range(20)]
    results = [nc.cast(tensor, "f32")[:, 0] for tensor in halves]
    gc.collect()
    assert [result.tolist() for result in results] == [[value] * length for value in range(20)]


def test_out():
    tensor = torch.from_numpy(normal(6, 6))
    out = torch.empty(6, 6, dtype=torch.bfloat16).T
    assert nc.cast(tensor, out=out) is out
    assert_same_tensor(out, tensor.bfloat16())
    expected = tensor - tensor.T
    assert_same_tensor(nc.subtract(tensor, tensor.T, out=tensor), expected)
    with torch.inference_mode():
        assert nc.cast([3], out=torch.zeros(1)).item() == 3


def test_autograd_notices_a_write():
    saved = torch.ones(3)
    result = (saved * torch.ones(3, requires_grad=True)).sum()
    nc.add(saved, 1, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.backward()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_quantize(scheme):
    x = normal(4, 64)
    expected, q = nc.quantize(x, scheme), nc.quantize(torch.from_numpy(x), scheme)
    assert nc.from_torch(q.codes).tobytes() == expected.codes.tobytes()
    assert_same_tensor(q.scales, nc.to_torch(expected.scales))
    assert_same_tensor(nc.dequantize(q, torch.half), nc.to_torch(nc.dequantize(expected, "f16")))


def test_other_dlpack_producers_give_numpy_arrays():
    class Foreign:
        def __init__(self, tensor):
            self.__dlpack__ = tensor.__dlpack__
            self.__dlpack_device__ = tensor.__dlpack_device__

    x = normal(3, 4).astype(BF16)
    assert_same_bits(nc.cast(Foreign(nc.to_torch(x).T), "f32"), x.T.astype(np.float32))


@pytest.mark.parametrize(
    ("make", "error", "way_out"),
    [
        (lambda: torch.ones(2, device="meta"), ValueError, r"\.cpu\(\)"),
        (lambda: torch.ones(2).to_sparse(), TypeError, r"\.to_dense\(\)"),
        (lambda: torch.ones(2, dtype=torch.cfloat).conj(), TypeError, r"\.real"),
        (lambda: torch.empty(2, dtype=torch.bits8), TypeError, "float or integer"),
        (lambda: torch._efficientzerotensor(2), (TypeError, ValueError), "memory"),
    ],
)
def test_unusable_tensors(make, error, way_out):
    with pytest.raises(error, match=way_out):
        nc.cast(make(), "bf16")
    with pytest.raises(error, match=way_out):
        nc.cast([1, 2], out=make())


def test_what_a_tensor_cannot_be():
    with pytest.raises(TypeError, match="e2m1-packed"):
        nc.cast(torch.ones(2), "e2m1")
    with pytest.raises(ValueError, match=r"\.copy\(\)"):
        nc.to_torch(np.ones(2, BF16)[::-1])
    with pytest.raises(ValueError, match="byte order"):
        nc.to_torch(np.ones(2, ">f4"))
    with pytest.raises(ValueError, match="resolve_neg"):
        nc.cast([1, 2], out=torch.ones(2, dtype=torch.cfloat).conj().imag)
    with pytest.raises(ValueError, match="overlap"):
        nc.cast([1, 2], out=torch.ones(1).expand(2))


def test_results_hold_where_subnormals_are_flushed():
    rng = np.random.default_rng(0)
    tiny = np.ldexp(normal(512, 512), rng.integers(-150, -120, (512, 1)))
    wide, halves, codes = tiny.astype(np.float64), tiny.astype(BF16), every_code("bf16")
    large = np.full(512, 2.0**100, np.float32)

    def results():
        for mode in MODES:
            for x in (tiny, wide, halves):
                for to in ("f64", "f32", "bf16", "f16", "e4m3", "e8m0", "i16"):
                    yield nc.cast(x, to, **seeded(mode)).tobytes()
            for operation in (nc.add, nc.subtract, nc.multiply, nc.divide):
                yield operation(tiny, halves.T, **seeded(mode)).tobytes()
        yield nc.multiply(tiny, large, 2.0**-100).tobytes()
        yield nc.multiply(large, large[0] / 2**90, 2.0**-140).tobytes()
        yield nc.multiply(large, 2.0**-140).tobytes()
        yield nc.loss(tiny, "bf16")
        for name in FUNCTIONS:
            yield getattr(nc, name)(codes).tobytes()
        for scheme in SCHEMES:
            q = nc.quantize(tiny, scheme)
            yield q.codes.tobytes(), q.scales.tobytes(), nc.dequantize(q).tobytes()

    expected = list(results())
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush subnormals")
    try:
        got = list(results())
        assert not (tiny[np.abs(wide) < 2.0**-126] * np.float32(1)).any(), "the flags are still set"
    finally:
        torch.set_flush_denormal(False)
    assert [i for i, (a, b) in enumerate(zip(got, expected, strict=True)) if a != b] == []
