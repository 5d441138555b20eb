"""Conversion of checkpoints and model folders."""

import json
import os
from collections.abc import Iterable
from concurrent.futures import Executor, Future, as_completed, wait
from functools import partial
from typing import Any

from . import _native
from ._types import Format


def convert(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    to: Format = "bf16",
    *,
    source_dtype: Format = None,
    rounding: str = "nearest-even",
    overflow: str = "refuse",
    seed: int | None = None,
    keep: str | Iterable[str] = (),
    scale_rule: str | None = None,
    tensor: str | None = None,
    dry_run: bool = False,
    force: bool = False,
    threads: int | None = None,
    executor: Executor | None = None,
) -> dict[str, Any]:
    """Convert a .safetensors file, a .npy file or a model folder, as `narrowcast convert` does.

    The target appears whole or not at all. Keywords mean what the command's flags do.

    Args:
        to: A format, or for a model folder a scheme such as "mxfp4".
        source_dtype: The format of a .npy file that does not state its own (`--from`).
        overflow: "refuse" raises ValueError where a value would overflow or be lost. "standard"
            and "saturate" are as in `cast`.
        seed: For stochastic rounding. None draws a fresh one; the command line uses 0.
        keep: Globs that name tensors to leave as they are.
        scale_rule: As in `quantize`.
        tensor: The one tensor to take from a checkpoint, or the name for a .npy file's array.
        dry_run: Report, and write nothing. A tensor that would be refused raises nothing: its
            "fate" is "refused".
        force: Replace an existing target.
        executor: Converts the shards side by side, to the same bytes. Its workers need narrowcast,
            and must see both paths. For a Dask cluster, pass `client.get_executor()`.

    Returns:
        The report that `--json` prints, with an entry for each tensor under "tensors".
    """
    if not isinstance(executor, Executor | None):
        raise TypeError(
            "executor must be a concurrent.futures.Executor; for Dask, pass client.get_executor()"
        )
    policies = ("refuse", "standard", "saturate")
    if (policy := str(overflow).lower()) not in policies:
        raise ValueError(f"unknown overflow policy {overflow!r}; choose from {', '.join(policies)}")
    refuse = policy == "refuse"
    report: dict[str, Any] = json.loads(
        _native.convert(
            source,
            target,
            to=to,
            source_dtype=source_dtype,
            options=_native.make_options(threads, rounding, "standard" if refuse else policy, seed),
            refuse=refuse,
            keep=[keep] if isinstance(keep, str) else list(keep),
            scale_rule=scale_rule,
            tensor=tensor,
            dry_run=dry_run,
            force=force,
            spread=None if executor is None else partial(_spread, executor),
        )
    )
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
