"""Times the jobs that speed.rs names, with the Python package and with PyTorch or torchao.

It prints each name with the two times in seconds. NaN means that no peer can do the job.
"""

import math
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import narrowcast as nc

Call = Callable[[], Any]

TYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "u8": torch.uint8,
    "i16": torch.int16,
}
OPERATORS = {"add": torch.add, "subtract": torch.sub, "divide": torch.div}


def ours(work: str, detail: str, mode: str, inputs: list[torch.Tensor]) -> Call:
    a, b, c = inputs
    options: dict[str, Any] = {"rounding": mode, "seed": 1 if mode == "stochastic" else None}
    if work == "dequantize":
        return partial(nc.dequantize, nc.quantize(a, detail), a.dtype)
    if work == "multiply":
        return partial(nc.multiply, a, b, float(detail), **options)
    operands = (a, b, c) if work == "fma" else (a, b) if work in OPERATORS else (a, detail)
    return partial(getattr(nc, "cast" if work == "transpose" else work), *operands, **options)


def stochastic_bf16(x: torch.Tensor) -> torch.Tensor:
    bits = torch.randint(1 << 16, x.shape, dtype=torch.int32, device=x.device)
    bits.add_(x.view(torch.int32)).bitwise_and_(-(1 << 16))
    return bits.view(torch.float32).to(torch.bfloat16)


def torchao_quantizer(scheme: str) -> Callable[[torch.Tensor], Any] | None:
    from torchao.prototype.mx_formats.mx_tensor import MXTensor
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale
    from torchao.quantization import Float8Tensor, PerBlock, PerRow, PerTensor

    def nvfp4(x: torch.Tensor) -> Any:
        return NVFP4Tensor.to_nvfp4(x, per_tensor_scale=per_tensor_amax_to_scale(x.abs().max()))

    return {
        "fp8-tensor": lambda x: Float8Tensor.from_hp(x, granularity=PerTensor()),
        "fp8-channel": lambda x: Float8Tensor.from_hp(x, granularity=PerRow()),
        "fp8-block": lambda x: Float8Tensor.from_hp(x, granularity=PerBlock([128, 128])),
        "mxfp8": lambda x: MXTensor.to_mx(x, torch.float8_e4m3fn),
        "mxfp4": lambda x: MXTensor.to_mx(x, torch.float4_e2m1fn_x2),
        "nvfp4": nvfp4,
    }.get(scheme)


def peer(work: str, detail: str, mode: str, inputs: list[torch.Tensor]) -> Call | None:
    a, b, c = inputs
    if (work, detail, mode) == ("cast", "bf16", "stochastic"):
        return partial(stochastic_bf16, a)
    if mode != "nearest-even" or not a.is_floating_point():
        return None
    if work in ("cast", "transpose"):
        layout = {"memory_format": torch.contiguous_format, "copy": True}
        return partial(a.to, TYPES[detail], **layout) if detail in TYPES else None
    if work == "multiply":
        return (lambda: a * b) if float(detail) == 1 else lambda: a * b * float(detail)
    if work == "fma":
        return partial(torch.addcmul, c, a, b)
    if work in OPERATORS:
        return partial(OPERATORS[work], a, b)
    if (quantize := torchao_quantizer(detail)) is None:
        return None
    function = {
        "quantize": quantize,
        "dequantize": lambda q: q.dequantize(a.dtype),
        "fake_quantize": lambda x: quantize(x).dequantize(x.dtype),
    }[work]
    # torchao is meant to be compiled. On the CPU that would only slow this check down.
    torch.compiler.reset()
    function = torch.compile(function, disable=not a.is_cuda)
    return partial(function, quantize(a) if work == "dequantize" else a)


def seconds(call: Call, device: torch.device, calls: int, samples: int) -> float:
    """The median, after a sample that compiles."""
    times = []
    for _ in range(samples + 1):
        start = time.perf_counter()
        for _ in range(calls):
            call()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append((time.perf_counter() - start) / calls)
    return statistics.median(times[1:])


def main(device: torch.device, sizes: list[int], names: list[str]) -> None:
    rows, columns, calls, samples = sizes
    for name in names:
        work, dtype, detail, mode = name.split()
        span = (-4, 4) if TYPES[dtype].is_floating_point else (0, 255)
        values = torch.empty(rows, columns, device=device).uniform_(*span).to(TYPES[dtype])
        first = values.view(columns, rows).T if work == "transpose" else values
        inputs = [first, values.clone(), values.clone()]
        own, theirs = seconds(ours(work, detail, mode, inputs), device, calls, samples), math.nan
        try:
            if (call := peer(work, detail, mode, inputs)) is not None:
                theirs = seconds(call, device, calls, samples)
        except Exception as error:  # torchao may be missing, or may not support this GPU.
            print(f"no peer for {name}: {error!r:.200}", file=sys.stderr)
        print(f"{name}\t{own}\t{theirs}")


if __name__ == "__main__":
    main(torch.device(sys.argv[1]), list(map(int, sys.argv[2:6])), sys.argv[6:])
