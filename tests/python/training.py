"""Parameters with gradients for the optimizers' tests, and their bits."""

import torch

from narrowcast.optim import SGD, AdamW

#: Each path of the kernels, and each setting.
METHODS = {
    "adamw": (AdamW, {}),
    "adamw-tuned": (
        AdamW,
        {"lr": 0.02, "betas": (0.8, 0.95), "eps": 0.01, "weight_decay": 0.3, "maximize": True},
    ),
    "sgd": (SGD, {"lr": 0.02}),
    "sgd-momentum": (SGD, {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.2}),
    "sgd-nesterov": (SGD, {"lr": 0.02, "momentum": 0.8, "nesterov": True, "maximize": True}),
}
EXTREMES = [float("nan"), -float("nan"), float("inf"), -float("inf"), 3.38e38, 1e-39, 1e-20, -0.0]


def random(shape, seed, dtype=torch.bfloat16):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def parameters(*shapes, dtype=torch.bfloat16):
    return [torch.nn.Parameter(random(shape, seed, dtype)) for seed, shape in enumerate(shapes)]


def held(optimizer):
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def give_gradients(optimizer, step):
    for position, parameter in enumerate(held(optimizer)):
        gradient = random(parameter.shape, 1000 * step + position, parameter.dtype)
        parameter.grad = torch.empty_like(parameter).copy_(gradient)


def train(optimizer, steps=(1, 2, 3)):
    for step in steps:
        give_gradients(optimizer, step)
        optimizer.step()
    return optimizer


def tensors(optimizer):
    """Each parameter, followed by the tensors of its state."""
    found = []
    for parameter in held(optimizer):
        state = optimizer.state.get(parameter, {})
        found += [parameter.detach(), *(state[name] for name in sorted(state) if name != "step")]
    return found


def bits(tensor):
    return tensor.detach().cpu().resolve_neg().flatten().clone().view(torch.uint8).numpy().tobytes()


def all_bits(optimizer):
    return [bits(tensor) for tensor in tensors(optimizer)]


def with_extremes(parameter, gradient):
    """Puts each pair of extreme values into two flat tensors, between ordinary ones."""
    values = torch.tensor(EXTREMES)
    pairs = torch.cartesian_prod(*[torch.cat([values, torch.ones(1)])] * 2)
    for tensor, column in zip((parameter.detach(), gradient), pairs.T, strict=True):
        tensor[: 37 * len(column) : 37] = column
