"""Train a small language model three times: in f32, in plain bf16, and in bf16 with narrowcast.

The model predicts the next character of Python's reference manual, which comes with Python. With
the name of an SVG file as its argument, this also plots the loss there, which needs matplotlib.
"""

import sys
from pydoc_data.topics import topics

import torch
from torch import nn

import narrowcast as nc

STEPS, BATCH, RATE, POINTS = 1500, 64, 1e-3, 15
CHARACTERS, CONTEXT, WIDTH, HIDDEN = 128, 6, 16, 128
RUNS = {
    "f32": (torch.float32, torch.optim.AdamW),
    "bf16": (torch.bfloat16, torch.optim.AdamW),
    "bf16 with narrowcast": (torch.bfloat16, nc.optim.AdamW),
}

words = " ".join(dict.fromkeys(topics.values())).split()
text = torch.frombuffer(bytearray(" ".join(words), "ascii", "ignore"), dtype=torch.uint8).long()
samples = text.unfold(0, CONTEXT + 1, 1)
samples = samples[torch.randperm(len(samples), generator=torch.Generator().manual_seed(0))]
held_out, *batches = samples[: 2048 + STEPS * BATCH].split([2048, *[BATCH] * STEPS])


def loss(model: nn.Module, batch: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(model(batch[:, :-1]).float(), batch[:, -1])


def train(dtype: torch.dtype, kind: type[torch.optim.Optimizer]) -> dict[int, float]:
    """The loss on held-out samples, by step."""
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Embedding(CHARACTERS, WIDTH),
        nn.Flatten(),
        nn.Linear(CONTEXT * WIDTH, HIDDEN),
        nn.ReLU(),
        nn.Linear(HIDDEN, CHARACTERS),
    ).to(dtype)
    optimizer = kind(model.parameters(), lr=RATE, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    losses = {}
    for step, batch in enumerate(batches, 1):
        optimizer.zero_grad()
        loss(model, batch).backward()
        optimizer.step()
        schedule.step()
        if step % (STEPS // POINTS) == 0:
            losses[step] = loss(model, held_out).item()
    return losses


def plot(curves: dict[str, dict[int, float]], path: str) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "loss"})
    figure, axes = plt.subplots(figsize=(6.4, 3.4), layout="constrained")
    for (name, losses), style in zip(curves.items(), ("-", "-", "--"), strict=True):
        axes.plot(list(losses), list(losses.values()), style, label=name)
    axes.set(xlabel="step", ylabel="loss on held-out samples")
    axes.legend()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


torch.set_num_threads(1)
curves = {name: train(*run) for name, run in RUNS.items()}
for name, losses in curves.items():
    print(f"{name:21} {losses[STEPS]:.3f}")
if len(sys.argv) > 1:
    plot(curves, sys.argv[1])
