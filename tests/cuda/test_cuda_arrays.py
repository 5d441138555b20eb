"""CUDA arrays give the CPU's bits, on their library's stream, as that library's arrays."""

import ctypes
import gc
import os
from dataclasses import replace

import numpy as np
import pytest
import torch
from arrays import BF16, FUNCTIONS, SCHEMES, STOCHASTIC, assert_same_bits, normal
from driver import Gpu
from libraries import Bare, NumpyLike, Played, Standard, exchanging

import narrowcast as nc

X = normal(6, 64)
PIXELS = np.arange(6 * 64).reshape(6, 64).astype(np.uint8)


def check(library, function, *operands, **options):
    uploaded = [library.put(x) if isinstance(x, np.ndarray) else x for x in operands]
    got = library.get(function(*uploaded, **options))
    assert_same_bits(got, function(*operands, **options))


def test_casts(library):
    check(library, nc.cast, X, dtype="bf16", **STOCHASTIC, offset=5)
    check(library, nc.cast, X * 1000, dtype="e4m3", overflow="saturate")
    check(library, nc.cast, X, dtype="e2m1-packed", **STOCHASTIC, tile=((1, 2), (9, 99)))
    check(library, nc.cast, nc.cast(X, "e2m1-packed"), dtype=torch.float64)
    check(library, nc.cast, X[:0], dtype="f16")
    check(library, nc.cast, np.array(0.1), dtype="f16")
    check(library, nc.cast, normal(600, 512), dtype="bf16")


def test_arithmetic_and_math(library):
    narrow = nc.cast(X, "bf16")
    check(library, nc.multiply, PIXELS, PIXELS[0], scale=1 / 255)
    check(library, nc.multiply, narrow, 0.3)
    check(library, nc.subtract, 2**40, X, rounding="up")
    check(library, nc.add, narrow[:, :1], PIXELS[0])
    check(library, nc.divide, PIXELS, 255, dtype="f16")
    check(library, nc.fma, X, -1e-3, narrow, dtype="bf16", **STOCHASTIC)
    for name in FUNCTIONS:
        check(library, getattr(nc, name), narrow)
    check(library, nc.divide, PIXELS, 255)
    check(library, nc.subtract, PIXELS, 127.5)
    for number in (2**40 + 1, 2.0**140, np.float64(0.1)):
        with pytest.raises((TypeError, ValueError), match="a GPU"):
            nc.multiply(library.put(X), number)
    with pytest.raises(TypeError, match=r"on a GPU.*not f64"):
        nc.add(library.put(X), 1, dtype="f64")


def test_views_and_out(library):
    for transform in [lambda x: x.T, lambda x: x[1:5, 3::2]]:
        result = nc.cast(library.put(X, transform), "f16", **STOCHASTIC)
        assert_same_bits(library.get(result), nc.cast(transform(X), "f16", **STOCHASTIC))
    out = library.put(np.zeros((64, 7), BF16), lambda x: x[:, 1:].T)
    assert nc.add(library.put(X[0]), 1.5, out=out) is out
    assert nc.fma(library.put(X), 0.25, out, out=out) is out
    assert_same_bits(library.get(out), nc.fma(X, 0.25, nc.add(X[0], 1.5, "bf16"), "bf16"))


def test_negative_strides_and_an_overlapping_out(gpu):
    library = Played(gpu, NumpyLike)
    x = library.put(X)
    nc.multiply(NumpyLike(x.memory, x.view[::-1, ::-1]), 2.0, out=x)
    assert_same_bits(library.get(x), X[::-1, ::-1] * 2)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_quantization(library, scheme):
    values, options = nc.cast(X, "bf16"), {"scheme": scheme, **STOCHASTIC}
    expected = nc.quantize(values, **options)
    got = nc.quantize(library.put(values), **options)
    assert (got.scheme, got.shape) == (scheme, X.shape)
    assert library.get(got.codes).tobytes() == expected.codes.tobytes()
    assert_same_bits(library.get(got.scales), expected.scales)
    assert_same_bits(library.get(nc.dequantize(got)), nc.dequantize(expected))
    if scheme == "nvfp4":
        assert library.get(got.global_scale).tolist() == expected.global_scale
        got = nc.Quantized(scheme, X.shape, got.codes, got.scales, expected.global_scale)
    else:
        assert got.global_scale is None
    out = library.put(np.zeros_like(values))
    assert nc.dequantize(got, out=out) is out
    assert_same_bits(library.get(out), nc.dequantize(expected, "bf16"))
    check(library, nc.fake_quantize, values, **options)
    amax = 2.0 if scheme in ("fp8-tensor", "nvfp4") else None
    check(library, nc.fake_quantize, X, scheme=scheme, dtype="f64", amax=amax)


@pytest.mark.parametrize("name", ["e4m3", "e2m1", "f16"])
def test_fake_quantize_to_a_plain_format(library, name):
    check(library, nc.fake_quantize, X * 300, scheme=name, **STOCHASTIC)
    check(library, nc.fake_quantize, X, scheme=name, dtype="bf16")


def test_a_call_does_not_wait_unless_the_stream_is_unknown(library, gpu):
    if "CUDA_STAND_IN" not in os.environ:
        pytest.skip("only the stand-in holds work back until it is waited for")
    # These libraries wait when they free memory, so nothing may be freed meanwhile.
    gc.collect()
    x = library.put(X)
    q = nc.quantize(x, "nvfp4")
    kept = [nc.dequantize(q), nc.fake_quantize(x, "fp8-tensor"), nc.add(x, 1.0, out=x)]
    # The stand-in's memory can be read from here. It starts with this byte, until the upload runs.
    is_held_back = ctypes.string_at(x.memory.address, 4) == b"\xcd" * 4
    assert is_held_back == (library.kind is not Standard)
    assert gpu.current_context() is None
    assert_same_bits(library.get(kept[0]), nc.fake_quantize(X, "nvfp4"))


@pytest.mark.parametrize("name", ["cupy", "jax"])
def test_real_libraries(request, name):
    """With the types that both of them have."""
    library = request.getfixturevalue(name)
    with library.on_new_stream():
        check(library, nc.cast, X, dtype="f16", **STOCHASTIC)
        check(library, nc.cast, normal(600, 512), dtype="f16")
        check(library, nc.multiply, PIXELS, PIXELS[0], scale=1 / 255)
        check(library, nc.fma, X, -1e-3, X.astype(np.float16), dtype="f16")
        check(library, nc.fake_quantize, X, scheme="nvfp4")
        quantized = nc.quantize(library.put(X, lambda x: x.T), "mxfp4")
        assert_same_bits(library.get(nc.dequantize(quantized)), nc.fake_quantize(X.T, "mxfp4"))


def test_pytorch_lends_the_scratch_memory(pytorch):
    x, is_real = pytorch.put(X[:, :6]), "CUDA_STAND_IN" not in os.environ
    if is_real:
        torch.cuda.reset_peak_memory_stats(x.device)
    nc.cast(x.T if is_real else type(x)(x.memory, x.view.T), out=x)
    if is_real:
        assert torch.cuda.max_memory_allocated(x.device) > torch.cuda.memory_allocated(x.device)
    else:
        assert [memory.twin.nbytes for memory in x.memory.cached] == [6 * 6 * 4]
    assert_same_bits(pytorch.get(x), X[:, :6].T)


def test_during_a_capture_a_seed_is_drawn_on_the_device(library, monkeypatch):
    if "CUDA_STAND_IN" not in os.environ:
        pytest.skip("test_cuda_graphs.py has real captures")
    monkeypatch.setenv("CUDA_STAND_IN_QUIRK", "says-it-captures")
    check(library, nc.cast, X, dtype="bf16", **STOCHASTIC)
    if not issubclass(library.kind, torch.Tensor):
        with pytest.raises(ValueError, match="same random bits"):
            nc.cast(library.put(X), "bf16", rounding="stochastic")
        return
    torch.manual_seed(6)
    # The first is drawn on the host, before the call knows of the capture.
    _, seed = [int(torch.empty([], dtype=torch.int64).random_()) for _ in range(2)]
    torch.manual_seed(6)
    got = library.get(nc.cast(library.put(X), "bf16", rounding="stochastic"))
    assert_same_bits(got, nc.cast(X, "bf16", rounding="stochastic", seed=seed))


def test_a_tensor_beside_another_librarys_array(pytorch, gpu):
    other = Played(gpu, Standard)
    with pytorch.on_new_stream():
        result = nc.add(other.put(X), pytorch.put(X[0]))
        assert not gpu.is_busy()
        assert_same_bits(pytorch.get(result), nc.add(X, X[0]))


def test_operands_on_different_devices_are_refused(library, gpu):
    x = library.put(X)
    on_cpu = np.zeros_like(X)
    calls = [
        lambda: nc.add(x, X),
        lambda: nc.add(torch.from_numpy(X), x),
        lambda: nc.multiply(x, [1.0]),
        lambda: nc.multiply(x, np.float32(2)),
        lambda: nc.cast(x, out=on_cpu),
        lambda: nc.cast(X, out=x),
        lambda: nc.fake_quantize(X, "mxfp4", out=x),
        lambda: nc.dequantize(nc.quantize(X, "mxfp4"), out=x),
        lambda: nc.dequantize(nc.quantize(x, "mxfp4"), out=on_cpu),
    ]
    if gpu.number == 0 and "cuda:1" in [device["id"] for device in nc.info()["devices"]]:
        calls.append(lambda: nc.add(x, Played(Gpu(1), NumpyLike).put(X)))
    for call in calls:
        with pytest.raises(ValueError, match=r"different devices \(.* on cuda:"):
            call()
    for cpu_only in [lambda: nc.loss(x, "bf16"), lambda: nc.sum(x)]:
        with pytest.raises(ValueError, match=r"not (on )?the CPU"):
            cpu_only()
    assert_same_bits(library.get(x), X)
    assert not on_cpu.any()


def test_bad_calls_raise_what_they_do_on_the_cpu(library):
    calls = [
        lambda x: nc.cast(x),
        lambda x: nc.cast(x, "f16", out=x),
        lambda x: nc.cast(x, overflow="wrap", out=x),
        lambda x: nc.exp(x),
        lambda x: nc.add(x, 1.0, seed=1, out=x),
        lambda x: nc.multiply(x, x, scale=np.inf, out=x),
        lambda x: nc.quantize(nc.cast(x, "u8"), "mxfp4"),
        lambda x: nc.fake_quantize(x, "nvfp4", "ceil", out=x),
        lambda x: nc.dequantize(nc.quantize(x, "mxfp4"), "u8"),
        lambda x: nc.dequantize(replace(nc.quantize(x, "mxfp4"), shape=(-6, 64))),
        lambda x: nc.dequantize(replace(nc.quantize(x, "mxfp4"), shape=(2**30, 2**30))),
    ]
    x = library.put(X)
    for call in calls:
        with pytest.raises((TypeError, ValueError)) as on_cpu:
            call(X.copy())
        with pytest.raises(on_cpu.type) as on_gpu:
            call(x)
        assert str(on_gpu.value) == str(on_cpu.value)
    assert_same_bits(library.get(x), X)


def test_a_library_without_an_allocator_needs_out(gpu):
    library = Played(gpu, Bare)
    x, out = library.put(X), library.put(np.zeros(X.shape, BF16))
    with pytest.raises(TypeError, match="pass out="):
        nc.cast(x, "bf16")
    assert_same_bits(library.get(nc.cast(x, out=out)), nc.cast(X, "bf16"))
    x.flags = 1
    with pytest.raises(ValueError, match="read-only"):
        nc.abs(x, out=x)


def test_the_allocators_error_is_passed_on(gpu):
    with pytest.raises(RuntimeError, match="TypeError: there is no such type"):
        nc.cast(Played(gpu, exchanging(gpu)).put(X), "e5m2")


def test_autograd_sees_what_it_does_on_the_cpu(pytorch):
    x = pytorch.put(X)
    version = x._version
    nc.abs(x, out=x)
    assert x._version > version
    x.requires_grad_()
    with pytest.raises(ValueError, match="requires gradients"):
        nc.add(x, 1.0)
    with torch.no_grad():
        nc.add(x, 1.0, out=x)
    for result in [nc.cast(x, "bf16"), nc.fake_quantize(x, "mxfp4")]:
        assert result.grad_fn is not None
    assert_same_bits(pytorch.get(result), nc.fake_quantize(np.abs(X) + 1, "mxfp4"))


def test_a_tensor_whose_storage_was_freed_is_refused(pytorch):
    x = pytorch.put(X)
    x.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="storage does not hold"):
        nc.cast(x, "bf16")


def test_compiled_calls(pytorch):
    if "CUDA_STAND_IN" in os.environ:
        pytest.skip("torch.compile needs real CUDA tensors")

    def round_trip(x):
        return nc.dequantize(nc.quantize(nc.subtract(1.0, x), "nvfp4"), "bf16")

    compiled = torch.compile(round_trip, fullgraph=True, backend="aot_eager")
    assert_same_bits(pytorch.get(compiled(pytorch.put(X))), round_trip(X))


@pytest.mark.parametrize("to", ["bf16", "fp8-block", "nvfp4"])
def test_convert(gpu, to, tmp_path, pytestconfig):
    model = pytestconfig.rootpath / "samples" / "tiny-model"
    results = []
    for device in ["cpu", f"cuda:{gpu.number}"]:
        report = nc.convert(model, tmp_path / "out", to, device=device, force=True, **STOCHASTIC)
        results.append((report, {it.name: it.read_bytes() for it in (tmp_path / "out").iterdir()}))
    assert results[0] == results[1]
