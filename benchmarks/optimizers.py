"""Time a step of AdamW on bf16 parameters beside PyTorch, optimi and torchao, as Markdown.

    python benchmarks/optimizers.py [--device cuda] [--threads N] [--only NAME ...]

It needs a release build, such as the one that scripts/benchmark installs, and leaves out a peer
that is not installed. The optimizers take turns, and the least time of each counts.
"""

import argparse
import importlib
import importlib.util
import time
from functools import partial
from typing import Any

import torch

import narrowcast as nc

TURNS, SECONDS_OF_A_TURN = 5, 0.1
#: The module, the class and the arguments of each.
OPTIMIZERS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "narrowcast": ("narrowcast.optim", "AdamW", {}),
    "fused": ("torch.optim", "AdamW", {"fused": True}),
    "optimi": ("optimi", "AdamW", {"lr": 1e-3, "kahan_sum": True}),
    "torchao": ("torchao.optim", "_AdamW", {"bf16_stochastic_round": True}),
}
#: The number of parameters and their shape. Those of four axes are channels-last.
MODELS = {
    "3 of 2048 x 2048": (3, (2048, 2048)),
    "6 of 4096 x 4096": (6, (4096, 4096)),
    "1,000 of 128 x 128": (1000, (128, 128)),
    "1,000 of 768": (1000, (768,)),
    "20 of 256 x 256 x 3 x 3, channels-last": (20, (256, 256, 3, 3)),
}


def optimizer_of(name: str, count: int, shape: tuple[int, ...], device: str, threads: int) -> Any:
    module, kind, arguments = OPTIMIZERS[name]
    order = torch.channels_last if len(shape) == 4 else torch.contiguous_format
    values = torch.randn(shape).to(device, torch.bfloat16, memory_format=order)
    weights = [torch.nn.Parameter(values.clone()) for _ in range(count)]
    for weight in weights:
        weight.grad = values / 100
    own = {"threads": threads} if name == "narrowcast" else {}
    return getattr(importlib.import_module(module), kind)(weights, **arguments, **own)


def seconds(optimizer: Any, device: str) -> float:
    """The least of a few steps. By the last, the previous optimizer's threads are asleep."""
    wait = partial(torch.cuda.synchronize, device) if device != "cpu" else lambda: None
    # Other programs disturb the processor time of one thread far less than the clock's.
    is_serial = device == "cpu" and torch.get_num_threads() == 1
    clock, times = time.process_time if is_serial else time.perf_counter, []
    while len(times) < 2 or sum(times) < SECONDS_OF_A_TURN:
        wait()
        start = clock()
        optimizer.step()
        wait()
        times.append(clock() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=OPTIMIZERS, default=OPTIMIZERS)
    options = parser.parse_args()
    device, threads = options.device, options.threads
    torch.set_num_threads(threads)
    wanted = [name for name in OPTIMIZERS if name in ("narrowcast", "fused", *options.only)]
    names = [name for name in wanted if importlib.util.find_spec(OPTIMIZERS[name][0].split(".")[0])]

    on_cpu = f"{nc.info()['isa']}, threads: {threads}"
    print(f"{on_cpu if device == 'cpu' else torch.cuda.get_device_name(device)}; ms for a step\n")
    print(f"| Parameters | {' | '.join(names)} | fused / narrowcast |")
    print(f"|---|{'--:|' * (len(names) + 1)}")
    for model, (count, shape) in MODELS.items():
        torch.compiler.reset()  # torchao compiles a step for each shape, up to a limit.
        optimizers = [optimizer_of(name, count, shape, device, threads) for name in names]
        turns = [[seconds(each, device) for each in optimizers] for _ in range(TURNS)]
        best = [min(times) for times in zip(*turns, strict=True)]
        cells = " | ".join(f"{1000 * each:.3g}" for each in best)
        print(f"| {model} | {cells} | {best[1] / best[0]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
