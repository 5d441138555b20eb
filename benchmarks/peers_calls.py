"""What one call on 16 elements costs, beside NumPy's and PyTorch's own."""

import timeit
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import torch

import narrowcast as nc

REPEATS, ROUNDS = 1000, 100

# Each call, and the peer's way to do the same. The first peer is the plain cast.
ARRAY_CALLS = {
    'nc.cast(x, "bf16")': "x.astype(bf16)",
    'nc.cast(x, "e4m3")': "x.astype(e4m3)",
    "nc.cast(x, out=out)": "np.copyto(out, x, 'unsafe')",
    "nc.multiply(h, h)": "h * h",
    "nc.add(h, h, out=out)": "np.add(h, h, out=out)",
    "nc.multiply(h, 0.3)": "h * 0.3",
    "nc.add(h, 1, out=out)": "np.add(h, 1, out=out)",
    "nc.exp(h)": "np.exp(h)",
    "nc.exp(h, out=out)": "np.exp(h, out=out)",
    'nc.quantize(x, "mxfp8")': "(x / np.abs(x).max()).astype(e4m3)",
    "nc.dequantize(q)": "q.codes.astype(np.float32) * 2",
}
TENSOR_CALLS = {
    "nc.cast(x, bf16)": "x.to(bf16)",
    "nc.cast(x, out=out)": "out.copy_(x)",
    "nc.multiply(h, h)": "h * h",
    "nc.add(h, h, out=out)": "torch.add(h, h, out=out)",
    "nc.multiply(h, 0.3)": "h * 0.3",
    "nc.add(h, 1, out=out)": "torch.add(h, 1, out=out)",
    "nc.exp(h)": "torch.exp(h)",
    "nc.exp(h, out=out)": "torch.exp(h, out=out)",
}


@dataclass(frozen=True)
class SmallCall:
    ours: str
    seconds: float
    peer: str
    peer_seconds: float


def _measure(calls: dict[str, str], names: dict[str, object]) -> list[SmallCall]:
    """Times statements, since a function around each would flatter the slower one."""
    names = names | {"nc": nc, "np": np, "torch": torch}
    timers = {code: timeit.Timer(code, globals=names) for pair in calls.items() for code in pair}
    rounds = [{code: t.timeit(REPEATS) for code, t in timers.items()} for _ in range(ROUNDS)]
    best = {code: min(times[code] for times in rounds) / REPEATS for code in timers}
    return [SmallCall(ours, best[ours], peer, best[peer]) for ours, peer in calls.items()]


def small_calls() -> dict[str, list[SmallCall]]:
    """The calls on arrays and on tensors. `x` is f32; `h` and `out` are bf16; `q` is quantized."""
    x = np.linspace(1, 2, 16, dtype=np.float32)
    arrays = {"x": x, "h": nc.cast(x, "bf16"), "out": nc.cast(x, "bf16")}
    tensors = {name: nc.to_torch(array).clone() for name, array in arrays.items()}
    formats = {"bf16": ml_dtypes.bfloat16, "e4m3": ml_dtypes.float8_e4m3fn}
    return {
        "arrays": _measure(ARRAY_CALLS, arrays | formats | {"q": nc.quantize(x, "mxfp8")}),
        "tensors": _measure(TENSOR_CALLS, tensors | {"bf16": torch.bfloat16}),
    }
