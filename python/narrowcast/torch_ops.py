"""The functions as operators of `torch.library`, which `torch.compile` puts in its graphs.

Importing this module registers them. Compiling a call does that by itself, so a program needs the
import only to load a graph that another process exported.

An operator takes its call's tensors and numbers as a list of tensors, a seed and an offset as
a list of integers, and the other arguments as JSON.
"""

import inspect
import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad
from torch.library import custom_op

from . import _cuda, _dispatch, _elementwise, _native, _quantize, _reduce
from ._adapters.torch import numpy_dtype, torch_dtype
from ._autograd import check_gradient
from ._quantized import FP6_CODES, Quantized, values_shape

_REDUCTIONS = ["sum", "mean", "amax", "vecdot"]
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(_elementwise, name) for name in _native.ELEMENTWISE},
    **{name: getattr(_reduce, name) for name in _REDUCTIONS},
    **{name: getattr(_quantize, name) for name in ["quantize", "dequantize", "fake_quantize"]},
}
_PARAMETERS = {name: tuple(inspect.signature(it).parameters) for name, it in _FUNCTIONS.items()}
_UNTRACKED = _native.UNTRACKED
_STRAIGHT_THROUGH = ("cast", "fake_quantize")
_OPERANDS = ("x", "a", "b", "c")
_PARTS = ("codes", "scales", "global_scale")
#: These may change from call to call without another compilation.
_VARIABLES = (*_OPERANDS, "scale", "amax", "importance", "seed", "offset", *_PARTS)
_UNSIGNED = ("seed", "offset")


def _arguments(
    call: dict[str, Any], inputs: Sequence[Any], halves: Sequence[int]
) -> dict[str, Any]:
    """The keywords of the call that an operator stands for."""
    arguments = {**call["constants"], **dict(zip(call["inputs"], inputs, strict=True))}
    for key in call["numbers"]:
        number = arguments[key].item()
        arguments[key] = number % 2**64 if key in _UNSIGNED else number
    for key, high, low in zip(call["halved"], halves[::2], halves[1::2], strict=True):
        arguments[key] = high * 2**32 + low
    if arguments.get("tile") is not None:
        arguments["tile"] = tuple(arguments["tile"])
    if "quantized" in call:
        key, scheme = call["quantized"]
        parts = [arguments.pop(part, None) for part in _PARTS]
        arguments[key] = Quantized(scheme, values_shape(scheme, parts[0].shape), *parts)
    return arguments


def _run(name: str, inputs: list[torch.Tensor], halves: list[int], call: str) -> list[torch.Tensor]:
    arguments, seed = _arguments(json.loads(call), inputs, halves), None
    if isinstance(arguments.get("seed"), torch.Tensor):
        seed, arguments["seed"] = arguments["seed"], 0
    token = _cuda.graph_seed.set(seed)
    try:
        with torch.no_grad():
            result = _FUNCTIONS[name](**arguments)
    finally:
        _cuda.graph_seed.reset(token)
    if not isinstance(result, Quantized):
        return [result]
    global_scale = [] if result.global_scale is None else [result.global_scale]
    return [
        result.codes,
        result.scales,
        *(torch.as_tensor(x, dtype=torch.float32) for x in global_scale),
    ]


def _shape(x: Any) -> list[Any]:
    """In elements, of which a packed byte holds two."""
    if isinstance(x, Quantized):
        return list(x.shape)
    if not isinstance(x, torch.Tensor):
        return []
    return [*x.shape[:-1], *(length * _per_item(x.dtype) for length in x.shape[-1:])]


def _per_item(dtype: torch.dtype) -> int:
    return 2 if dtype == getattr(torch, "float4_e2m1fn_x2", None) else 1


def _result_shape(name: str, arguments: dict[str, Any]) -> list[Any]:
    shapes = [_shape(arguments[key]) for key in (*_OPERANDS, "q") if key in arguments]
    if name in _REDUCTIONS:
        axis = arguments.get("axis", -1 if name == "vecdot" else None)
        axes = _dispatch.read_axes(axis)
        for shape in shapes:
            _native.reduced_shape([[1] * len(shape)], axes)
            places = range(len(shape)) if axes is None else [axis % len(shape) for axis in axes]
            for place in sorted(places, reverse=True):
                shape[place : place + 1] = [1] if arguments.get("keepdims") else []
    return list(torch.broadcast_shapes(*shapes))


def _describe(
    name: str, inputs: list[torch.Tensor], halves: list[Any], text: str
) -> list[torch.Tensor]:
    """Empty results of the right shapes and types."""
    call = json.loads(text)
    pairs = zip(call["inputs"], inputs, strict=True)
    ones = [_one_like(x) if key in call["numbers"] else x for key, x in pairs]
    arguments = _arguments(call, ones, [0] * len(halves))
    shape = _result_shape(name, arguments)
    sample = _FUNCTIONS[name](**_shrunk(arguments))

    def empty(shape: Sequence[Any], dtype: np.dtype[Any]) -> torch.Tensor:
        held, _ = torch_dtype(dtype)
        # A number is a tensor on the CPU, even beside a CUDA tensor.
        return max(inputs, key=lambda x: x.is_cuda).new_empty(
            [*shape[:-1], *(n // _per_item(held) for n in shape[-1:])], dtype=held
        )

    if not isinstance(sample, Quantized):
        return [empty(shape, sample.dtype)]
    scheme = _native.Scheme(sample.scheme)
    extent, (count, items) = scheme.extent([0] * len(shape)), scheme.packing
    scales = (
        [(n + unit - 1) // unit if unit else 1 for n, unit in zip(shape, extent, strict=True)]
        if extent
        else [1]
    )
    scales[-1] *= scheme.record_len
    codes = [*shape[:-1], *(n // count * items for n in shape[-1:])]
    code_dtype = np.dtype(np.uint8) if sample.scheme in FP6_CODES else sample.codes.dtype
    global_scale = [] if sample.global_scale is None else [empty([], np.dtype(np.float32))]
    return [empty(codes, code_dtype), empty(scales, sample.scales.dtype), *global_scale]


def _one_like(number: torch.Tensor) -> np.generic:
    return np.float64(1) if number.is_floating_point() else np.int64(1)


def _shrunk(arguments: dict[str, Any]) -> dict[str, Any]:
    """The same call on small arrays, which has the same types and errors."""

    schemes = [x.scheme for x in arguments.values() if isinstance(x, Quantized)]
    scheme: Any = arguments.get("scheme", next(iter(schemes), None))
    columns = _native.Scheme(scheme).least_columns if _dispatch.is_scheme(scheme) else 2

    def shrink(x: Any) -> Any:
        if isinstance(x, Quantized):
            few = (*(2 for _ in x.shape[1:]), *(columns for _ in x.shape[:1]))
            shapes = _native.Scheme(x.scheme).shapes(few)
            codes, scales = [
                np.zeros(shape, _native.numpy_dtype(part.dtype))
                for shape, part in zip(shapes, (x.codes, x.scales), strict=True)
            ]
            return Quantized(x.scheme, few, codes, scales, None if x.global_scale is None else 1.0)
        if not isinstance(x, torch.Tensor):
            return x
        last_axis = [columns // _per_item(x.dtype)] if x.ndim else []
        return np.zeros([2] * (x.ndim - 1) + last_axis, numpy_dtype(x.dtype))

    small = {key: shrink(value) for key, value in arguments.items() if key != "tile"}
    return {
        key: 1 if key in ("scale", "amax") and value is not None else value
        for key, value in small.items()
    }


def _pass_gradient(ctx: Any, gradients: list[torch.Tensor]) -> tuple[list[Any], Any, None]:
    return [gradients[0].to(ctx.dtype), *[None] * ctx.others], ctx.no_gradients, None


def _remember_input(
    ctx: Any, inputs: tuple[list[torch.Tensor], list[int], str], output: Any
) -> None:
    check_gradient(inputs[0][0], output[0])
    ctx.dtype, ctx.others = inputs[0][0].dtype, len(inputs[0]) - 1
    # PyTorch takes an empty list for a list of tensors, and so wants a list of gradients.
    ctx.no_gradients = None if inputs[1] else []


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _encode(
    constants: dict[str, Any],
    inputs: list[str],
    numbers: list[str],
    halved: list[str],
    quantized: Any,
) -> str:
    for key in ("dtype", "scale_dtype", "scheme"):
        if not isinstance(constants.get(key), str | None):
            constants = {**constants, key: _native.format_of(_native.numpy_dtype(constants[key]))}
    call = {"constants": constants, "inputs": inputs, "numbers": numbers, "halved": halved}
    return json.dumps(call if quantized is None else {**call, "quantized": quantized})


def _halves(key: str, number: int) -> list[int]:
    """A compiler's integers are signed, so they cannot hold a whole seed or offset."""
    if not 0 <= number < 2**64:
        raise ValueError(f"{key} must be an integer from 0 to 2**64 - 1")
    return [number // 2**32, number % 2**32]


def _as_tensor(number: Any) -> torch.Tensor:
    return torch.scalar_tensor(
        number, dtype=torch.int64 if isinstance(number, int) else torch.float64
    )


def _keywords(arguments: dict[str, Any]) -> dict[str, Any]:
    """The public function's keywords, from the arguments of a function in `_dispatch`."""
    parameters = _PARAMETERS[arguments["name"]]
    given = {key: value for key, value in arguments.items() if key in parameters}
    # The default scale would be an input on the CPU, which rules out a CUDA graph.
    if isinstance(given.get("scale"), float) and given["scale"] == 1:
        del given["scale"]
    return {**given, **dict(zip(parameters, arguments.get("operands", ()), strict=False))}


def _trace(arguments: dict[str, Any]) -> Any:
    """What the compiler traces in place of a function in `_dispatch`."""
    if forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
        raise ValueError(
            "narrowcast cannot be compiled under forward-mode AD or torch.func's transforms; "
            "omit fullgraph=True, or do not compile"
        )
    name, given = arguments["name"], _keywords(arguments)
    parameters, operator = _PARAMETERS[name], getattr(torch.ops.narrowcast, name).default
    out, first, quantized = given.pop("out", None), given[parameters[0]], None
    if isinstance(first, Quantized):
        del given[parameters[0]]
        given.update(codes=first.codes, scales=first.scales, global_scale=first.global_scale)
        quantized = (parameters[0], first.scheme)
    if out is not None and "dtype" in parameters and given.get("dtype") is None:
        given["dtype"] = out.dtype
    if out is not None and "b" in given and name != "vecdot":
        # The operands may broadcast to a larger `out`.
        key = [key for key in _OPERANDS if isinstance(given.get(key), torch.Tensor)][0]  # noqa: RUF015
        given[key] = given[key].expand(out.shape)
    if given.get("importance") is not None:
        given["importance"] = torch.as_tensor(given["importance"], dtype=torch.float64)
    halved = [key for key in _UNSIGNED if isinstance(given.get(key), int)]
    halves = [half for key in halved for half in _halves(key, given[key])]
    keys = [key for key in _VARIABLES if given.get(key) is not None and key not in halved]
    numbers = [key for key in keys if key in _UNSIGNED or not isinstance(given[key], torch.Tensor)]
    inputs = [
        given[key] if isinstance(given[key], torch.Tensor) else _as_tensor(given[key])
        for key in keys
    ]
    if given.get("rounding", "").lower() == "stochastic" and given.get("seed") is None:
        # Drawn in the graph, so that the compiler neither merges nor repeats calls. On a GPU
        # it stays a tensor, which a CUDA graph draws again in each replay.
        gpus = [x.device for x in inputs if x.is_cuda]
        keys, numbers = [*keys, "seed"], numbers if gpus else [*numbers, "seed"]
        inputs.append(torch.randint(2**63 - 1, (), device=gpus[0] if gpus else "cpu"))
    tensors = inputs if out is None else [*inputs, out]
    is_tracked = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    if is_tracked and not (name in _STRAIGHT_THROUGH and out is None):
        raise ValueError(_UNTRACKED)
    constants = {key: value for key, value in given.items() if key not in _VARIABLES}
    results = operator(inputs, halves, _encode(constants, keys, numbers, halved, quantized))
    if name == "quantize":
        return Quantized(given["scheme"].lower(), tuple(first.shape), *results)
    if out is not None and out.shape != results[0].shape:
        raise ValueError("out has another shape than the result; pass an out of that shape")
    if out is not None and out.dtype != results[0].dtype:
        raise TypeError("out has another type than the result; pass an out of that type")
    return results[0] if out is None else out.copy_(results[0])


def _register(name: str) -> None:
    operator = custom_op(
        f"narrowcast::{name}",
        partial(_run, name),
        mutates_args=(),
        schema="(Tensor[] inputs, SymInt[] halves, str call) -> Tensor[]",
    )
    operator.register_fake(partial(_describe, name))
    if name in _STRAIGHT_THROUGH:
        operator.register_autograd(_pass_gradient, setup_context=_remember_input)


for _name in _FUNCTIONS:
    _register(_name)
