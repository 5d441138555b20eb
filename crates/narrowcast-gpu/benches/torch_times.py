"""Prints PyTorch's seconds for the jobs of speed.rs, which runs this and times its own alike."""

import statistics
import sys
import time
from collections.abc import Callable

import torch

TYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
}
CASTS = [
    *(("f32", narrow) for narrow in ("bf16", "f16", "e4m3", "e5m2")),
    *((narrow, "f32") for narrow in ("bf16", "f16", "e4m3")),
    ("bf16", "f16"),
    ("bf16", "e4m3"),
    ("e4m3", "bf16"),
]


def stochastic_bf16(x: torch.Tensor) -> torch.Tensor:
    bits = torch.randint(1 << 16, x.shape, dtype=torch.int32, device=x.device)
    bits.add_(x.view(torch.int32)).bitwise_and_(-(1 << 16))
    return bits.view(torch.float32).to(torch.bfloat16)


def main(device: torch.device, length: int, calls: int, samples: int) -> None:
    def wait() -> None:
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    def report(name: str, call: Callable[..., torch.Tensor], *arguments: object) -> None:
        call(*arguments)
        wait()
        times = []
        for _ in range(samples):
            start = time.perf_counter()
            for _ in range(calls):
                call(*arguments)
            wait()
            times.append((time.perf_counter() - start) / calls)
        print(f"{name}\t{statistics.median(times)}")

    def values(name: str) -> torch.Tensor:
        return torch.empty(length, device=device).uniform_(-4, 4).to(TYPES[name])

    for source, target in CASTS:
        report(f"{source} to {target}, nearest-even", values(source).to, TYPES[target])
    report("f32 to bf16, stochastic", stochastic_bf16, values("f32"))
    for name in ("f16", "bf16", "f32"):
        report(f"multiply {name}", lambda a, b: a * b * 0.3, values(name), values(name))


if __name__ == "__main__":
    main(torch.device(sys.argv[1]), *map(int, sys.argv[2:]))
