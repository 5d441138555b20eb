"""Optimizers that train bf16 parameters as well as f32 ones, without an f32 copy.

Each takes the place of PyTorch's class of the same name. A step computes in f32, and rounds the
parameter and its state stochastically. docs/guide-training.md has the details.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from . import _native

__all__ = ["SGD", "AdamW"]

_Group = dict[str, Any]
_Tile = tuple[tuple[int, ...], tuple[int, ...]]

_NO_STATE: dict[str, Any] = {}
_UNSUPPORTED = ("amsgrad", "capturable", "differentiable")
#: The processes of a distributed job may have different generators, and must round alike.
_DISTRIBUTED_SEED = 0


class _Optimizer(torch.optim.Optimizer):  # type: ignore[misc]
    """Keeps the state and the seed, and hands all parameters to one native call."""

    def __init__(
        self, params: Iterable[Any], defaults: _Group, threads: int | None, seed: int | None
    ) -> None:
        _native.make_options(threads)
        self.threads = threads
        self._tiles: dict[torch.Tensor, _Tile] = {}
        #: The default seed, for as long as only this process knows it.
        self._drawn_seed = None
        if seed is None:
            seed = self._drawn_seed = int(torch.randint(2**63 - 1, (), device="cpu"))
        super().__init__(params, defaults | {"seed": seed})
        self._agree_on_seed()

    def _settings(self, group: _Group) -> _native.GroupSettings:
        raise NotImplementedError

    def _common_settings(self, group: _Group) -> tuple[int, float, float, bool]:
        for name in _UNSUPPORTED:
            if group.get(name):
                own = type(self).__name__
                raise ValueError(f"{name} is not supported; leave it out, or use torch.optim.{own}")
        return group["seed"], group["lr"], group["weight_decay"], group["maximize"]

    def _agree_on_seed(self) -> None:
        """Switches to a fixed seed. A broadcast would hang if some process has no optimizer."""
        if self._drawn_seed is not None and _is_distributed():
            for group in (self.defaults, *self.param_groups):
                if group["seed"] == self._drawn_seed:
                    group["seed"] = _DISTRIBUTED_SEED
            self._drawn_seed = None

    def add_param_group(self, param_group: _Group) -> None:
        if isinstance(param_group, dict):
            self._settings(self.defaults | param_group)
        super().add_param_group(param_group)

    def __getstate__(self) -> dict[str, Any]:
        own = {"threads": self.threads, "_drawn_seed": self._drawn_seed}
        return {**super().__getstate__(), **own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Also takes the state of PyTorch's class, which has no seed and counts in tensors."""
        groups, is_copy = state["param_groups"], "defaults" in state
        defaults = state["defaults"] if is_copy else self.defaults
        for group in groups:
            self._settings(defaults | group)
        if not is_copy and "seed" in groups[0]:
            # For the groups that are added later.
            defaults["seed"], self._drawn_seed = groups[0]["seed"], None
        for group in groups:
            group.update(defaults | group)
        for values in state["state"].values():
            values["step"] = int(values.get("step", 0))
        self._tiles = {}
        super().__setstate__(state)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient, and return what `closure` returns.

        Raises:
            TypeError: A gradient is sparse, or a tensor has a wrong type. Nothing has changed.
            ValueError: A setting is wrong, or a tensor's device or memory. Nothing has changed.
        """
        with torch.enable_grad():
            loss = None if closure is None else closure()
        self._agree_on_seed()
        with torch.no_grad():
            self._update()
        return loss

    def _update(self) -> None:
        """New state is kept aside until the step has been taken."""
        requests, stepped, states, new_states, first = [], [], [], {}, 0
        for group in self.param_groups:
            settings = self._settings(group)
            names = settings.state_names
            last_name = names[-1] if names else "step"
            for position, parameter in enumerate(group["params"], first):
                if (gradient := parameter.grad) is None:
                    continue
                state, tile = self.state.get(parameter, _NO_STATE), None
                if is_new := state.get(last_name) is None:
                    zeros = {name: torch.zeros_like(parameter) for name in names}
                    state = new_states[parameter] = {"step": 0} | state | zeros
                stepped.append(parameter)
                states.append(state)
                if hasattr(parameter, "to_local"):
                    tile = self._tile(parameter)
                    parameter, gradient, state = _shards(parameter, gradient, state, names)
                requests.append((settings, position, parameter, gradient, state, is_new, tile))
            first += len(group["params"])
        _native.optimizer_step(requests, _native.make_options(self.threads), _cuda_stream)
        self.state.update(new_states)
        for state in states:
            state["step"] += 1
        # A graph that saved the old values must fail loudly.
        torch.autograd.graph.increment_version(stepped)

    def _tile(self, parameter: torch.Tensor) -> _Tile:
        """Where this process's shard of a DTensor starts, and the shape of the whole."""
        if parameter not in self._tiles:
            chunk = parameter.__create_chunk_list__()[0]
            self._tiles[parameter] = tuple(chunk.offsets), tuple(parameter.shape)
        return self._tiles[parameter]


def _is_distributed() -> bool:
    distributed = torch.distributed
    is_up = distributed.is_available() and distributed.is_initialized()
    return bool(is_up and distributed.get_world_size() > 1)


def _shards(
    parameter: torch.Tensor, gradient: torch.Tensor, state: dict[str, Any], names: list[str]
) -> tuple[torch.Tensor, torch.Tensor, dict[str, Any]]:
    """This process's part of each DTensor. A gradient may still be a sum over the processes."""
    if gradient.placements != parameter.placements:
        gradient = gradient.redistribute(placements=parameter.placements)
    local = {name: state[name].to_local() for name in names}
    return parameter.to_local(), gradient.to_local(), state | local


def _cuda_stream(number: int) -> int:
    if torch.version.hip:
        raise ValueError("this model is on an AMD GPU, which has no CUDA; use torch.optim")
    return int(torch.cuda.current_stream(number).cuda_stream)


class AdamW(_Optimizer):
    """`torch.optim.AdamW` for bf16 and f32 parameters, on the CPU and on CUDA.

    The arguments and their defaults are PyTorch's, and so are the names in the state. A step is
    always one fused pass, whatever `foreach` and `fused` say.

    Args:
        threads: The most threads for a step on the CPU. None means narrowcast's default.
        seed: Decides the random bits, and is part of `state_dict()`. None draws one from
            PyTorch's generator, or means 0 in a distributed job.

    Raises:
        ValueError: A setting is out of range, or is not supported, as `amsgrad` is not.

    Example:
        >>> import torch
        >>> weights = torch.ones(10_000, dtype=torch.bfloat16, requires_grad=True)
        >>> optimizer = nc.optim.AdamW([weights], lr=0.001, weight_decay=0)
        >>> weights.sum().backward()
        >>> optimizer.step()
        >>> print(f"{nc.mean(weights.detach()):.3f}")
        0.999
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | torch.Tensor = 1e-3,
        betas: tuple[float | torch.Tensor, float | torch.Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        threads: int | None = None,
        seed: int | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults, threads, seed)

    def _settings(self, group: _Group) -> _native.GroupSettings:
        common = self._common_settings(group)
        return _native.GroupSettings.adamw(common, group["betas"], group["eps"])


class SGD(_Optimizer):
    """`torch.optim.SGD` for bf16 and f32 parameters, on the CPU and on CUDA.

    The arguments and their defaults are PyTorch's, and `threads` and `seed` are those of `AdamW`.

    Raises:
        ValueError: A setting is out of range, or `differentiable` is set.

    Example:
        >>> import torch
        >>> weights = torch.ones(10_000, dtype=torch.bfloat16, requires_grad=True)
        >>> optimizer = nc.optim.SGD([weights], lr=0.001, momentum=0.9)
        >>> weights.sum().backward()
        >>> optimizer.step()
        >>> print(f"{nc.mean(weights.detach()):.3f}")
        0.999
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | torch.Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float | torch.Tensor = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
        threads: int | None = None,
        seed: int | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "foreach": foreach,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults, threads, seed)

    def _settings(self, group: _Group) -> _native.GroupSettings:
        own = group["momentum"], group["dampening"], bool(group["nesterov"])
        return _native.GroupSettings.sgd(self._common_settings(group), *own)
