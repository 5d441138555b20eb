"""Conversion of checkpoints and model folders."""

import json
import os
import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor, Future, as_completed, wait
from functools import partial
from typing import Any

from . import _native
from ._types import Format


def convert(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    to: Format = None,
    *,
    size: int | str | None = None,
    imatrix: str | os.PathLike[str] | None = None,
    loader: str | Iterable[str] = (),
    source_dtype: Format = None,
    shape: Iterable[int] | None = None,
    rounding: str = "nearest-even",
    overflow: str = "refuse",
    seed: int | None = None,
    keep: str | Iterable[str] = (),
    set: Mapping[str, Format] | Iterable[tuple[str, Format]] = (),
    rest: Format = None,
    activations: str | None = None,
    expert_global_scale: bool = False,
    scale_rule: str | None = None,
    tensor: str | None = None,
    dry_run: bool = False,
    force: bool = False,
    threads: int | None = None,
    executor: Executor | None = None,
    device: str = "cpu",
) -> dict[str, Any]:
    """Convert a model folder or a file of tensors, as `narrowcast convert` does.

    It reads safetensors, GGUF, PyTorch, .npz, .npy and .raw files, and writes all but PyTorch's.
    The target appears whole or not at all. Keywords mean what the command's flags do.

    Args:
        to: A format, a scheme such as "nvfp4", or for GGUF a mix such as "q4_k_m".
            Without it and `size`, it is "bf16".
        size: In place of `to`, the most that the output may take: "95MB", "4.5GiB" or a number
            of bytes. Each tensor gets the type that makes the best model within it.
        imatrix: Which columns of the weights matter: a file from llama-imatrix, or "none" for all
            alike. By default a language model is run on random tokens to find out.
        loader: The programs that must run the output (`--for`): "transformers", "vllm", "sglang",
            "diffusers", "comfyui", "llama.cpp", "ollama", or "none" for one of your own. The
            default follows from the kind of output, and the report's "loaders" say what it was.
        source_dtype: The format of a .raw file, of NumPy arrays that do not state their own, or of
            a checkpoint's narrow tensors that have no scale (`--from`).
        shape: The shape of a .raw file. Without one, it is a vector.
        overflow: "refuse" raises ValueError where a value would overflow or be lost. "standard"
            and "saturate" are as in `cast`.
        seed: For stochastic rounding. None draws a fresh one; the command line uses 0.
        keep: Globs that name tensors to leave as they are.
        set: Globs, each with another format or scheme for the tensors that it names. The last
            match wins.
        rest: The format for the float tensors that a scheme leaves alone. None gives 16 bits to
            those that have more.
        activations: "dynamic" or "none": whether engines quantize the inputs of FP8 layers too.
            None means "dynamic" where a loader needs it.
        expert_global_scale: Insist that NVFP4's global scale is fitted to each expert. That is the
            default unless transformers is among the loaders.
        scale_rule: As in `quantize`, but the default is "best".
        tensor: The one tensor to take from a checkpoint, or the name for a lone array.
        dry_run: Report, and write nothing. A tensor that would be refused raises nothing: its
            "fate" is "refused".
        force: Replace an existing target.
        executor: Converts the shards side by side, to the same bytes. Its workers need narrowcast,
            and must see both paths. For a Dask cluster, pass `client.get_executor()`.
        device: "cpu", "cuda[:N]" or "opencl[:N]". The bytes are the same. Not with an executor.

    Returns:
        The report that `--json` prints, with an entry for each tensor under "tensors".

    Warns:
        UserWarning: For each of the report's "warnings", which tell of an unexpected loss.

    Raises:
        FileNotFoundError: `source`, or the folder to write into, does not exist.
        FileExistsError: `target` exists, and may not be replaced.
        OSError: Reading or writing fails.
        ValueError: The input is damaged or unsupported, an option does not suit it or has no
            effect, a loader would not run the output, there is no such device, or a value would
            overflow or be lost.
        RuntimeError: The device's driver is missing or fails.

    Example:
        >>> np.savez("weights.npz", weight=np.ones((2, 3), np.float32))
        >>> report = nc.convert("weights.npz", "weights.safetensors", "bf16")
        >>> [(tensor["name"], tensor["to"]) for tensor in report["tensors"]]
        [('weight', 'bf16')]
    """
    if not isinstance(executor, Executor | None):
        raise TypeError(
            "executor must be a concurrent.futures.Executor; for Dask, pass client.get_executor()"
        )
    if to is not None and size is not None:
        raise ValueError("size chooses the types itself; give either to or size")
    policies = ("refuse", "standard", "saturate")
    if (policy := str(overflow).lower()) not in policies:
        raise ValueError(f"unknown overflow policy {overflow!r}; choose from {', '.join(policies)}")
    refuse = policy == "refuse"
    pairs = list(set.items() if isinstance(set, Mapping) else set)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise TypeError('set must map globs to formats, as in {"*down_proj*": "fp8-channel"}')
    lengths = None if shape is None else list(shape)
    if any(length < 0 for length in lengths or ()):
        raise ValueError(f"a shape has no negative length, as {lengths} does; give every length")
    text, cautions = _native.convert(
        source,
        target,
        to="bf16" if to is None else to,
        size=None if size is None else str(size).removesuffix(".0"),
        imatrix=imatrix,
        loaders=[loader] if isinstance(loader, str) else list(loader),
        source_dtype=source_dtype,
        shape=lengths,
        options=_native.make_options(threads, rounding, "standard" if refuse else policy, seed),
        refuse=refuse,
        keep=[keep] if isinstance(keep, str) else list(keep),
        set=[(pattern, assigned) for pattern, assigned in pairs],
        rest=rest,
        activations=activations,
        expert_global_scale=expert_global_scale,
        scale_rule=scale_rule,
        tensor=tensor,
        dry_run=dry_run,
        force=force,
        device=str(device),
        spread=None if executor is None else partial(_spread, executor),
    )
    for caution in cautions:
        warnings.warn(caution, stacklevel=2)
    report: dict[str, Any] = json.loads(text)
    return report


def _spread(executor: Executor, tasks: list[str]) -> list[str]:
    futures: list[Future[str]] = []
    try:
        for task in tasks:
            futures.append(executor.submit(_run_task, task))
        return [future.result() for future in as_completed(futures)]
    finally:
        # After a failure, let running tasks end before their files are removed.
        wait([future for future in futures if not future.cancel()])


def _run_task(task: str) -> str:
    return _native.run_task(task)
