"""Tells `torch.compile` what to trace in place of the functions, without importing PyTorch.

The compiler follows a function's `_torchdynamo_inline`, as it does for TorchScript. The public
functions do not carry it, since `functools.wraps` would copy it to a user's wrapper.
"""

import inspect
from collections.abc import Callable
from typing import Any

from . import _dispatch


def _divert(function: Callable[..., Any]) -> None:
    name, parameters = function.__name__, tuple(inspect.signature(function).parameters)

    def traced(*arguments: Any) -> Any:
        # The compiler runs an import for real, so the first trace registers the operators.
        from . import torch_ops

        return torch_ops._trace({"name": name, **dict(zip(parameters, arguments, strict=True))})

    vars(function)["_torchdynamo_inline"] = traced


_divert(_dispatch.elementwise)
_divert(_dispatch.reduce)
_divert(_dispatch.quantize)
_divert(_dispatch.dequantize)
_divert(_dispatch.fake_quantize)
