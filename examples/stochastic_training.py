"""Why stochastic rounding matters: fit a linear model whose weights are stored in bf16.

bf16 has 8 significant bits, so between 1 and 2 its values lie 1/128 apart. Under nearest-even,
an update below half of that changes nothing, and training stalls. Stochastic rounding moves the
weight one step with a probability that matches the update, so the updates add up on average.
"""

import numpy as np

import narrowcast as nc

STEPS = 2000
LEARNING_RATE = 0.004

rng = np.random.default_rng(0)
inputs = rng.standard_normal((256, 32), np.float32)
targets = inputs @ rng.uniform(1, 2, 32).astype(np.float32)


def train(dtype: str, rounding: str) -> list[float]:
    """The mean squared error before each step."""
    weights = nc.cast(np.ones(32), dtype)
    errors = []
    for step in range(STEPS + 1):
        residuals = inputs @ nc.cast(weights, "f32") - targets
        errors.append(float(np.mean(residuals**2)))
        update = LEARNING_RATE * (residuals @ inputs) / len(inputs)
        # Each step needs its own seed, or a weight would get the same random bits every time.
        nc.subtract(weights, update, rounding=rounding, seed=step, out=weights)
    return errors


runs = [("f32", "nearest-even"), ("bf16", "nearest-even"), ("bf16", "stochastic")]
curves = [train(dtype, rounding) for dtype, rounding in runs]
print("step", *(f"{dtype} {rounding}".rjust(18) for dtype, rounding in runs))
for step in range(0, STEPS + 1, STEPS // 4):
    print(f"{step:4}", *(f"{curve[step]:18.4f}" for curve in curves))
