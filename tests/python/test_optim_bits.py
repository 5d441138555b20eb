"""The optimizers' bits: those of a plain NumPy program, whatever the threads and the layout."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from training import (
    METHODS,
    all_bits,
    bits,
    give_gradients,
    held,
    parameters,
    random,
    tensors,
    train,
    with_extremes,
)

from narrowcast.optim import SGD, AdamW

F32 = np.float32
each_method = pytest.mark.parametrize(("kind", "settings"), METHODS.values(), ids=METHODS)


def splitmix(seed):
    key = (seed + 0x9E3779B97F4A7C15) % 2**64
    key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    key = (key ^ key >> 27) * 0x94D049BB133111EB % 2**64
    return key ^ key >> 31


def rounded(values, dtype, seed):
    """By the generator of docs/stochastic-rounding.md."""
    codes = np.where(np.isnan(values), np.uint32(0x7FC00000), values.view(np.uint32))
    if dtype == torch.bfloat16:
        index, key = np.arange(len(values), dtype=np.uint32), splitmix(seed)
        h = (index >> 1) * np.uint32(0x9E3779B9) + np.uint32(key % 2**32)
        h = (h ^ h >> 16) * np.uint32(0x7FEB352D) ^ np.uint32(key >> 32)
        h = (h ^ h >> 15) * np.uint32(0x846CA68B)
        codes = (codes + ((h ^ h >> 16) >> 16 * (index % 2) & 0xFFFF)) >> 16 << 16
    return codes.view(F32)


def adamw(group, step, gradient, parameter, first=F32(0), second=F32(0)):  # noqa: B008
    lr, (beta1, beta2) = group["lr"], group["betas"]
    first = first * F32(beta1) + gradient * F32(1 - beta1)
    second = second * F32(beta2) + gradient * F32(1 - beta2) * gradient
    root = np.sqrt(second) * F32((1 - beta2**step) ** -0.5) + F32(group["eps"])
    decayed = parameter * F32(1 - lr * group["weight_decay"])
    return [decayed - first / root * F32(lr / (1 - beta1**step)), first, second]


def sgd(group, step, gradient, parameter, total=F32(0)):  # noqa: B008
    lr, momentum = F32(group["lr"]), F32(group["momentum"])
    if group["weight_decay"]:
        gradient = gradient + parameter * F32(group["weight_decay"])
    if not momentum:
        return [parameter - gradient * lr]
    total = total * momentum + gradient * F32(1 if step == 1 else 1 - group["dampening"])
    return [parameter - (gradient + total * momentum if group["nesterov"] else total) * lr, total]


def widened(tensor):
    return tensor.detach().float().numpy().copy()


@each_method
def test_the_bits_are_those_of_the_plain_formula(kind, settings):
    # Around a step of the kernel, and beyond a thread's piece.
    lengths = [3000, 0, 1, 63, 64, 65, 2**17 + 77]
    weights = [*parameters(*lengths), *parameters(*lengths[:-1], dtype=torch.float32)]
    optimizer = kind(weights, **settings, seed=2**64 - 5)
    group, formula = optimizer.param_groups[0], adamw if kind is AdamW else sgd
    expected = [[widened(weight)] for weight in weights]
    for step in (1, 2, 3):
        give_gradients(optimizer, step)
        for position, weight in enumerate(weights):
            if step == 2 and len(weight) == 3000:
                with_extremes(weight, weight.grad)
                expected[position][0] = widened(weight)
            gradient = widened(-weight.grad if group["maximize"] else weight.grad)
            with np.errstate(all="ignore"):
                results = formula(group, step, gradient, *expected[position])
            seed = splitmix(splitmix(splitmix(group["seed"]) + position) + step)
            expected[position] = [rounded(x, weight.dtype, seed + i) for i, x in enumerate(results)]
        optimizer.step()
        got = [widened(tensor).tobytes() for tensor in tensors(optimizer)]
        assert got == [values.tobytes() for arrays in expected for values in arrays]


@each_method
def test_f32_parameters_follow_pytorchs_optimizer(kind, settings):
    ours, theirs = (
        train(each(parameters((20, 30), (), dtype=torch.float32), **settings), range(1, 30))
        for each in (kind, getattr(torch.optim, kind.__name__))
    )
    torch.testing.assert_close(tensors(ours), tensors(theirs), rtol=1e-5, atol=2e-6)


def test_updates_that_nearest_rounding_loses_add_up_as_in_f32():
    def means(kind, dtype):
        weight = torch.ones(20_000, dtype=dtype, requires_grad=True)
        weight.grad, optimizer = torch.ones_like(weight), kind([weight], lr=2e-4)
        for _ in range(600):
            optimizer.step()
        return [tensor.double().mean().item() for tensor in tensors(optimizer)]

    torch.manual_seed(0)
    exact = means(torch.optim.AdamW, torch.float32)
    assert exact[0] < 0.88
    assert means(AdamW, torch.bfloat16) == pytest.approx(exact, abs=1e-3)
    assert means(torch.optim.AdamW, torch.bfloat16)[0] == 1


def test_arrays_parameters_and_steps_round_independently():
    rounded_up = []
    for step in (0, 1):
        weights = [torch.ones(40_000, dtype=torch.bfloat16, requires_grad=True) for _ in range(2)]
        optimizer = AdamW(weights, lr=0.03, betas=(0.7, 0.9), seed=1)
        for weight in weights:
            weight.grad, optimizer.state[weight]["step"] = torch.ones_like(weight), step
        optimizer.step()
        rounded_up += [(tensor == tensor.max()).double() for tensor in tensors(optimizer)]
    assert all(0.05 < choices.mean() < 0.95 for choices in rounded_up)
    correlations = torch.stack(rounded_up).corrcoef() - torch.eye(len(rounded_up))
    assert correlations.abs().max() < 4.5 / 40_000**0.5


def test_threads_change_no_bit():
    shapes = [300_001, *range(40), (500, 300)]
    runs = [all_bits(train(AdamW(parameters(*shapes), threads=n, seed=1))) for n in (1, 2, 5)]
    assert runs[0] == runs[1] == runs[2]


def test_flushing_subnormals_changes_no_bit():
    def run(flushes):
        (weight,) = parameters(1000)
        weight.grad, optimizer = random(1000, 1) * 1e-18, AdamW([weight], eps=1e-40, seed=1)
        torch.set_flush_denormal(flushes)
        try:
            optimizer.step()
        finally:
            torch.set_flush_denormal(False)
        return all_bits(optimizer)

    assert run(True) == run(False)


def unaligned(x):
    memory = bytearray(x.nbytes + 1)
    return torch.frombuffer(memory, dtype=x.dtype, offset=1).view(x.shape).copy_(x)


LAYOUTS = {
    "channels-last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "transposed": lambda x: x.transpose(0, 3).contiguous().transpose(0, 3),
    "long rows": lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
    "with gaps": lambda x: torch.stack([x, x], dim=-1)[..., 1],
    "negated": lambda x: (-x)._neg_view(),
    "unaligned": unaligned,
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_layout_changes_no_bit(layout, dtype):
    def run(arranged):
        weights = parameters((5, 7, 17, 19), (6, 33, 1, 3), dtype=dtype)
        if arranged == "parameter":
            weights = [torch.nn.Parameter(layout(weight.detach())) for weight in weights]
        optimizer = train(AdamW(weights, seed=3), [1])
        give_gradients(optimizer, 2)
        for weight, state in optimizer.state.items():
            if arranged == "gradient":
                weight.grad = layout(weight.grad)
            if arranged == "state":
                state["exp_avg"] = layout(state["exp_avg"])
        optimizer.step()
        return all_bits(optimizer)

    assert run("parameter") == run("gradient") == run("state") == run(None)


def test_the_default_seed_comes_from_pytorchs_generator():
    def run(seed):
        torch.manual_seed(seed)
        return all_bits(train(AdamW(parameters(100))))

    assert run(1) == run(1) != run(2)


@each_method
def test_a_resumed_run_continues_with_the_same_bits(kind, settings):
    def finish(optimizer):
        optimizer.add_param_group({"params": parameters(50)})
        return all_bits(train(optimizer, [4, 5]))

    optimizer, file = train(kind(parameters(300, (4, 5)), **settings, threads=2)), io.BytesIO()
    torch.save(optimizer.state_dict(), file)
    resumed = kind(copy.deepcopy(held(optimizer)), threads=1)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    resumed.defaults |= settings
    copies = [resumed, copy.deepcopy(optimizer), pickle.loads(pickle.dumps(optimizer))]
    assert [each.threads for each in copies] == [1, 2, 2]
    assert [finish(each) for each in copies] == [finish(optimizer)] * 3


def test_a_missing_gradient_skips_its_parameter_and_leaves_the_others_bits():
    whole, partial = (SGD(parameters(100, 100), momentum=0.9, seed=1) for _ in range(2))
    train(whole, [1])
    give_gradients(partial, 1)
    held(partial)[0].grad = None
    partial.step()
    assert all_bits(partial) == [bits(parameters(100)[0]), *all_bits(whole)[2:]]
    assert len(partial.state) == 1
