"""The straight-through gradient."""

from collections.abc import Callable
from typing import Any

import torch


def check_gradient(x: torch.Tensor, result: torch.Tensor) -> None:
    if result.shape != x.shape:
        raise ValueError("packed FP4 cannot carry a gradient; pass tensor.detach()")


class _StraightThrough(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(x: torch.Tensor, compute: Callable[[torch.Tensor], torch.Tensor]) -> Any:
        result = compute(x.detach())
        check_gradient(x, result)
        # Autograd forbids changing a view that a custom function returns.
        return result.detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[torch.Tensor, Any], output: torch.Tensor) -> None:
        ctx.dtype, ctx.result_dtype = inputs[0].dtype, output.dtype

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient.to(ctx.dtype), None

    @staticmethod
    def jvp(ctx: Any, tangent: torch.Tensor, _: None) -> torch.Tensor | None:
        if not ctx.result_dtype.is_floating_point:
            return None
        return tangent.to(ctx.result_dtype, copy=True)

    @staticmethod
    def vmap(
        info: Any, axes: tuple[int, None], x: torch.Tensor, compute: Callable[..., torch.Tensor]
    ) -> tuple[torch.Tensor, int]:
        # One at a time, since a sample's scales and random bits must not depend on the others.
        return torch.stack([_StraightThrough.apply(one, compute) for one in x.unbind(axes[0])]), 0


def straight_through(
    x: torch.Tensor, compute: Callable[[torch.Tensor], torch.Tensor]
) -> torch.Tensor:
    """`compute(x)`, whose gradient autograd takes to be that of `x`."""
    return _StraightThrough.apply(x, compute)
