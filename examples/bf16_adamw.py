"""AdamW with its weights and both moments in bf16, which halves the memory of training.

bf16 has 8 significant bits, so nearest-even drops an update below about 1/256 of a weight, and a
decay of 0.999 never changes a moment. Stochastic rounding keeps both on average. This trains one
small network three times, and prints its error on new data.
"""

import torch

import narrowcast as nc

STEPS = 1000
RATE, BETAS, EPSILON, DECAY = 3e-4, (0.9, 0.999), 1e-8, 0.01


class NarrowAdamW(torch.optim.Optimizer):
    """Each stored value is the exact `a * b + c`, rounded once to its parameter's type."""

    def __init__(self, parameters: list[torch.Tensor], rounding: str) -> None:
        super().__init__(parameters, {"lr": RATE})
        self.rounding, self.steps = rounding, 0

    def update(self, value: torch.Tensor, change: torch.Tensor, factor: float) -> None:
        nc.fma(change, factor, value, out=value, rounding=self.rounding)

    @torch.no_grad()
    def step(self) -> None:
        self.steps += 1
        (group,) = self.param_groups
        for weight in group["params"]:
            zeros = [torch.zeros_like(weight) for _ in BETAS]
            moments = self.state[weight].setdefault("moments", zeros)
            gradient = weight.grad.float()
            for moment, sample, beta in zip(moments, (gradient, gradient**2), BETAS, strict=True):
                self.update(moment, sample - moment, 1 - beta)
            mean, square = (
                moment.float() / (1 - beta**self.steps)
                for moment, beta in zip(moments, BETAS, strict=True)
            )
            self.update(weight, mean / (square.sqrt() + EPSILON) + DECAY * weight, -group["lr"])


def network() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.Tanh(), torch.nn.Linear(64, 4))


def train(dtype: torch.dtype, rounding: str | None) -> float:
    """Without `rounding`, this uses PyTorch's own AdamW."""
    torch.manual_seed(0)
    teacher, model = network().requires_grad_(False), network().to(dtype)
    if rounding is None:
        optimizer = torch.optim.AdamW(model.parameters(), RATE, BETAS, EPSILON, DECAY)
    else:
        optimizer = NarrowAdamW(list(model.parameters()), rounding)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)

    def error(samples: int) -> torch.Tensor:
        inputs = torch.randn(samples, 16)
        return (model(inputs.to(dtype)) - teacher(2 * inputs)).square().mean()

    for _ in range(STEPS):
        optimizer.zero_grad()
        error(64).backward()
        optimizer.step()
        schedule.step()
    return error(10_000).item()


torch.set_num_threads(1)
print(f"f32                {train(torch.float32, None):.5f}")
for mode in ("nearest-even", "stochastic"):
    print(f"bf16 {mode:13} {train(torch.bfloat16, mode):.5f}")
