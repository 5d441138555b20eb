"""Bad input gets an exception that names the way out, and never a panic."""

import dataclasses
import random
import sys
import types

import ml_dtypes
import numpy as np
import pytest
from arrays import BF16, FUNCTIONS, MODES, NARROW, SCHEMES

import narrowcast as nc

X = np.ones((2, 32), np.float32)
Q = nc.quantize(X, "nvfp4")
ALL_MODES = ", ".join(MODES)


def changed(**fields):
    return dataclasses.replace(Q, **fields)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nc.cast(X, "bf17"), ValueError, "bf16.*e4m3"),
        (lambda: nc.cast(X, "fp8"), ValueError, "e4m3.*e5m2"),
        (lambda: nc.cast(X, ml_dtypes.float8_e4m3), ValueError, "e4m3"),
        (lambda: nc.cast(X, np.complex64), ValueError, "bf16"),
        (lambda: nc.cast(X, bool), ValueError, "bf16"),
        (lambda: nc.cast(X, np.dtype(">f2")), ValueError, "out="),
        (lambda: nc.cast(X, 16), TypeError, "a format is a name"),
        (lambda: nc.cast(X), TypeError, "needs a format"),
        (lambda: nc.cast(X, "bf16", "nearest"), ValueError, ALL_MODES),
        (lambda: nc.cast(X, "bf16", overflow="clip"), ValueError, "standard, saturate, wrap"),
        (lambda: nc.cast(X, "bf16", overflow="wrap"), ValueError, "integer"),
        (lambda: nc.cast(X, "bf16", seed=3), ValueError, "seed has no effect"),
        (lambda: nc.add(X, X, rounding="up", seed=0), ValueError, "seed has no effect"),
        (lambda: nc.sum(X, offset=1), ValueError, "offset has no effect"),
        (lambda: nc.loss(X, "f16", tile=((0,), (9,))), ValueError, "tile has no effect"),
        (lambda: nc.quantize(X, "mxfp8", seed=3), ValueError, "seed has no effect"),
        (lambda: nc.cast(X, "bf16", seed=-1), ValueError, "seed must be"),
        (lambda: nc.cast(X, "bf16", seed=1.5), TypeError, "seed must be"),
        (lambda: nc.cast(X, "bf16", offset=2**64), ValueError, "offset must be"),
        (lambda: nc.cast(X, "bf16", threads=-1), ValueError, "threads must be"),
        (lambda: nc.cast(X, "bf16", tile=(1, 2)), TypeError, "origin, whole_shape"),
        (lambda: nc.cast(X, "bf16", "stochastic", tile=((1, 0), (2, 32))), ValueError, "tile"),
        (lambda: nc.cast(X[:, :3], "e2m1-packed"), ValueError, "odd length"),
        (lambda: nc.cast(X.astype(object), "bf16"), TypeError, "object.*astype"),
        (lambda: nc.cast(X.astype(complex), "bf16"), TypeError, r"\.real"),
        (lambda: nc.cast(X.astype(ml_dtypes.float8_e4m3), "bf16"), TypeError, "astype"),
        (lambda: nc.cast(X.view("V2"), "f32"), TypeError, r"\.view\("),
        (lambda: nc.cast(np.zeros(2, [("x", "f4")]), "f32"), TypeError, "not supported"),
        (lambda: nc.cast("1.5", "bf16"), TypeError, "not supported"),
        (lambda: nc.cast([1, None], "bf16"), TypeError, "object"),
        (lambda: nc.cast(np.broadcast_to(X[0, 0], (2**30, 2**30)), "u8"), MemoryError, "alloc"),
        (lambda: nc.cast(X, "bf16", out=X), TypeError, "out holds f32 but the result is bf16"),
        (lambda: nc.cast(X, out=X.T), ValueError, "out has shape"),
        (lambda: nc.cast(X, out=X > 0), TypeError, "boolean"),
        (lambda: nc.cast(X, out=X.tolist()), TypeError, "NumPy array or a CPU tensor"),
        (lambda: nc.cast(X, out=np.broadcast_to(X, X.shape)), ValueError, "read-only"),
        (lambda: nc.cast(np.ma.array(X), out=X), TypeError, "filled"),
        (lambda: nc.cast(X, out=np.ma.array(X)), TypeError, r"out\.data"),
        (lambda: nc.loss(np.ma.array(X), "f16"), TypeError, "compressed"),
        (lambda: nc.add(X, X.T), ValueError, "broadcast"),
        (lambda: nc.add(X, X, out=X[0]), ValueError, "broadcast"),
        (lambda: nc.add(X.astype("u8"), X.astype("i2")), TypeError, "type"),
        (lambda: nc.multiply(X, X, np.inf), ValueError, "finite"),
        (lambda: nc.exp(X), TypeError, "bf16"),
        (lambda: nc.quantize(X, "int3"), ValueError, "mxfp4.*nvfp4"),
        (lambda: nc.quantize(X, "mxfp4", "worst"), ValueError, "floor.*best"),
        (lambda: nc.quantize(X, "nvfp4", "floor"), ValueError, "amax"),
        (lambda: nc.quantize(X[:, :5], "mxfp4"), ValueError, "odd length"),
        (lambda: nc.quantize(X.astype(float), "mxfp4"), TypeError, "f32"),
        (lambda: nc.fake_quantize(X, "e4m4"), ValueError, "mxfp4.*e4m3"),
        (lambda: nc.fake_quantize(X, "int8"), ValueError, "int8-channel"),
        (lambda: nc.fake_quantize(X, "e4m3", "best"), ValueError, "no scales"),
        (lambda: nc.fake_quantize(X, "e4m3", dtype="u8"), TypeError, "bf16 or f16"),
        (lambda: nc.loss(X, "f16").merge(1), TypeError, "nc.Loss"),
        (lambda: nc.dequantize(X), TypeError, "Quantized"),
        (lambda: nc.dequantize(changed(scales=Q.scales.T[:1])), ValueError, "shape"),
        (lambda: nc.dequantize(changed(shape=(-2, 32))), ValueError, "shape"),
        (lambda: nc.dequantize(changed(shape=(2**30, 2**30))), ValueError, "shape"),
        (lambda: nc.dequantize(changed(global_scale=None)), ValueError, "global"),
        (lambda: nc.to_torch([1.0]), TypeError, "NumPy array"),
        (lambda: nc.from_torch(X), TypeError, "tensor"),
    ],
)
def test_message(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(("function", "kind"), [(nc.cast, 10), (nc.loss, 2)], ids=["rocm", "cuda"])
def test_a_tensor_on_a_device_that_the_function_lacks(function, kind):
    class OnGpu:
        def __dlpack_device__(self):
            return (kind, 0)

        def __dlpack__(self, **_):
            raise AssertionError("its memory must not be asked for")

    with pytest.raises(ValueError, match="not on the CPU"):
        function(OnGpu(), "bf16")


@pytest.mark.parametrize("call", [nc.abs, nc.sum, lambda x: nc.quantize(x, "mxfp4")])
def test_a_traced_array_of_jax(call, monkeypatch):
    class Tracer:
        def __dlpack__(self, **_):
            raise AssertionError("it has no memory")

        __dlpack_device__ = __dlpack__

    monkeypatch.setitem(sys.modules, "jax.core", types.SimpleNamespace(Tracer=Tracer))
    with pytest.raises(TypeError, match=r"traced array.*jax\.jit.*pure_callback"):
        call(Tracer())


def test_random_calls_never_panic():
    """A panic would be a BaseException, which nothing here catches."""
    pick = random.Random(0).choice
    packed = nc.cast([0, 0], "e2m1-packed").dtype
    dtypes = [*NARROW.values(), BF16, packed, "f4", "f4", "f4", ">f4", "f8", "u1", "i2", "u8", "?"]
    shapes = [(), (0,), (1,), (2,), (33,), (2, 0), (1, 2), (2, 2), (2, 32), (3, 1, 2)]

    def array():
        x = np.ones(pick(shapes), pick(dtypes))
        return pick([x, x, x.T, np.flip(x)[...], np.broadcast_to(x, (2, *x.shape))])

    def options():
        tiles = [None, None, None, ((), ()), ((1,), (2**63,)), ((2**64 - 1, 0), (2**63, 2**63))]
        shared = {"rounding": pick(MODES), "threads": pick([None, 0, 1, 2**63])}
        place = {"offset": pick([0, 1, 2**64 - 1]), "tile": pick(tiles)}
        return shared | place if shared["rounding"] == "stochastic" else shared

    def quantized():
        return nc.Quantized(pick(SCHEMES), pick(shapes), array(), array(), pick([None, 0, np.nan]))

    calls = [
        lambda: nc.cast(array(), pick(dtypes), **options()),
        lambda: nc.cast(array(), out=array(), overflow="wrap", **options()),
        lambda: nc.loss(array(), pick(dtypes), **options()),
        lambda: nc.multiply(array(), array(), pick([1, 0, -1e-45]), pick(dtypes), **options()),
        lambda: nc.divide(array(), array(), out=pick([None, array()]), **options()),
        lambda: getattr(nc, pick(FUNCTIONS))(array(), out=pick([None, array()])),
        lambda: nc.quantize(array(), pick(SCHEMES), amax=pick([None, 0, -1, np.inf]), **options()),
        lambda: nc.fake_quantize(array(), pick(dtypes), out=pick([None, array()]), **options()),
        lambda: nc.dequantize(quantized(), pick(dtypes)),
        lambda: nc.dequantize(nc.quantize(array(), pick(SCHEMES)), out=pick([None, array()])),
    ]
    accepted = 0
    for _ in range(20_000):
        try:
            pick(calls)()
        except (TypeError, ValueError):
            continue
        accepted += 1
    assert accepted > 2000
