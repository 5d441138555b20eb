"""The optimizers among the rest of PyTorch, and what they refuse."""

import copy
import doctest
import inspect

import pytest
import torch
from training import METHODS, all_bits, bits, give_gradients, held, parameters, tensors, train

import narrowcast as nc
from narrowcast.optim import SGD, AdamW

each_class = pytest.mark.parametrize("kind", [AdamW, SGD])
each_method = pytest.mark.parametrize(("kind", "settings"), METHODS.values(), ids=METHODS)


def theirs(kind):
    return getattr(torch.optim, kind.__name__)


def assert_close(ours, expected):
    torch.testing.assert_close(tensors(ours), tensors(expected), rtol=1e-5, atol=2e-6)


@each_class
def test_the_arguments_are_pytorchs(kind):
    def arguments(kind):
        return [(p.name, p.kind, p.default) for p in inspect.signature(kind).parameters.values()]

    own = [(name, inspect.Parameter.KEYWORD_ONLY, None) for name in ("threads", "seed")]
    assert arguments(kind) == arguments(theirs(kind)) + own
    assert isinstance(kind(parameters(1), fused=True), torch.optim.Optimizer)


@each_class
def test_the_example_in_the_docstring(kind):
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(kind), {"nc": nc}, "", None, 0)
    assert any(example.want for example in test.examples)
    assert doctest.DocTestRunner(verbose=False).run(test).failed == 0


@pytest.mark.parametrize(("kind", "settings"), [(AdamW, {}), (SGD, {"momentum": 0.9})])
def test_groups_schedulers_closures_and_clipping(kind, settings):
    def run(kind):
        first, second, unused = parameters(40, 40, 5, dtype=torch.float32)
        groups = [{"params": [unused, first]}, {"params": [second], "weight_decay": 0.5}]
        optimizer = kind(groups, **settings)
        # This one changes the momentum too.
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.1, 0.02], total_steps=12)

        def closure():
            optimizer.zero_grad()
            loss = (first * second - 1).square().sum()
            loss.backward()
            assert torch.nn.utils.clip_grad_norm_([first, second], 1.0) > 1
            return loss

        losses = []
        for _ in range(10):
            losses.append(optimizer.step(closure).item())
            schedule.step()
        return optimizer, losses

    (ours, losses), (expected, expected_losses) = run(kind), run(theirs(kind))
    assert losses == pytest.approx(expected_losses, rel=1e-5)
    assert_close(ours, expected)


def test_a_momentum_that_starts_late_begins_with_the_whole_gradient():
    def run(kind):
        optimizer = train(kind(parameters(40, dtype=torch.float32), dampening=0.5))
        optimizer.param_groups[0]["momentum"] = 0.9
        return train(optimizer)

    assert_close(run(SGD), run(torch.optim.SGD))


def test_settings_may_be_tensors():
    lr, *betas = torch.tensor([0.25, 0.5, 0.75])
    expected = train(AdamW(parameters(40), 0.25, (0.5, 0.75), seed=1))
    assert all_bits(train(AdamW(parameters(40), lr, tuple(betas), seed=1))) == all_bits(expected)


def test_a_gradient_scaler_unscales_and_skips_a_step_that_overflowed():
    scaled, plain = (AdamW(parameters(40), seed=1) for _ in range(2))
    scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    for factor in (1.0, float("inf"), 3.0):
        scaled.zero_grad(), plain.zero_grad()
        scaler.scale(held(scaled)[0].float().square().sum() * factor).backward()
        scaler.step(scaled)
        scaler.update()
        if factor != float("inf"):
            (held(plain)[0].float().square().sum() * factor).backward()
            plain.step()
    assert scaler.get_scale() == 512
    assert all_bits(scaled) == all_bits(plain)


@each_method
@pytest.mark.parametrize("is_ours_first", [True, False])
def test_a_checkpoint_passes_between_ours_and_pytorchs(kind, settings, is_ours_first):
    first, second = (kind, theirs(kind))[:: 1 if is_ours_first else -1]
    saved = train(first(parameters(40, dtype=torch.float32), **settings))
    loaded = second(copy.deepcopy(held(saved)))
    loaded.load_state_dict(copy.deepcopy(saved.state_dict()))
    assert_close(train(loaded), train(saved))


def test_autograd_sees_the_change():
    optimizer = AdamW(parameters(4))
    loss = held(optimizer)[0].square().sum()
    train(optimizer)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_compiled_function_may_step():
    compiled, plain = (AdamW(parameters(40), seed=1) for _ in range(2))
    give_gradients(compiled, 1)
    torch.compile(lambda: compiled.step(), backend="eager")()
    assert all_bits(compiled) == all_bits(train(plain, [1]))


@pytest.mark.parametrize(
    ("kind", "settings", "words"),
    [
        (AdamW, {"amsgrad": True}, "amsgrad is not supported; leave it out"),
        (AdamW, {"capturable": True}, "capturable is not supported"),
        (SGD, {"differentiable": True}, "differentiable is not supported.*torch.optim.SGD"),
        (AdamW, {"lr": -1}, "lr must be finite and at least 0, not -1"),
        (AdamW, {"eps": float("nan")}, "eps must be finite"),
        (AdamW, {"betas": (0.9, 1)}, "betas must be at least 0 and below 1"),
        (AdamW, {"weight_decay": float("inf")}, "weight_decay must be finite"),
        (AdamW, {"seed": -1}, "seed must be an integer from 0"),
        (SGD, {"momentum": -0.5}, "momentum must be finite"),
        (SGD, {"dampening": 2}, "dampening must be from 0 to 1"),
        (SGD, {"nesterov": True}, "nesterov needs a momentum"),
    ],
)
def test_a_wrong_setting_is_refused_wherever_it_comes_in(kind, settings, words):
    optimizer = train(kind([{"params": [weight]} for weight in parameters(4, 4)]))
    before, saved = all_bits(optimizer), optimizer.state_dict()
    saved["param_groups"][1] |= settings
    for call in (
        lambda: kind(parameters(4), **settings),
        lambda: optimizer.add_param_group({"params": parameters(4), **settings}),
        lambda: optimizer.load_state_dict(saved),
        lambda: optimizer.param_groups[1].update(settings) or optimizer.step(),
    ):
        with pytest.raises(ValueError, match=words):
            call()
    assert all_bits(optimizer) == before


def test_wrong_threads_are_refused():
    with pytest.raises(ValueError, match="threads must be a positive integer"):
        AdamW(parameters(4), threads=-1)


def with_gradient(values, gradient=None):
    parameter = torch.nn.Parameter(values)
    parameter.grad_dtype = None
    parameter.grad = torch.ones_like(values) if gradient is None else gradient
    return parameter


def freed(_):
    parameter = with_gradient(torch.ones(9)[1:])
    parameter.untyped_storage().resize_(0)
    return parameter


def ones(dtype=torch.bfloat16):
    return torch.ones(4, dtype=dtype)


FAULTS = {
    "the gradient of parameter 1 is sparse.*SparseAdam": (
        TypeError,
        lambda _: with_gradient(ones(), ones().to_sparse()),
    ),
    "parameter 1 is torch.float16.*takes bfloat16 and float32": (
        TypeError,
        lambda _: with_gradient(ones(torch.float16)),
    ),
    "parameter 1 is torch.float64": (TypeError, lambda _: with_gradient(ones(torch.float64))),
    "parameter 1 is torch.complex64": (TypeError, lambda _: with_gradient(ones(torch.complex64))),
    "the gradient of parameter 1 is float32.*but the parameter is bfloat16": (
        TypeError,
        lambda _: with_gradient(ones(), ones(torch.float32)),
    ),
    "parameter 1 is on meta": (ValueError, lambda _: with_gradient(ones().to("meta"))),
    "parameter 1 is expanded": (ValueError, lambda _: with_gradient(ones().expand(2, 4))),
    "the storage of parameter 1 does not hold": (ValueError, freed),
    "parameters 0 and 1, or their .* share memory": (
        ValueError,
        lambda other: with_gradient(other.detach()[2:]),
    ),
    "parameters . and ., or their gradients": (
        ValueError,
        lambda other: with_gradient(ones(), other.detach()[3:7]),
    ),
}


@pytest.mark.parametrize("words", FAULTS)
@pytest.mark.parametrize("steps", [[], [1]])
def test_a_wrong_tensor_is_refused_before_anything_has_changed(words, steps):
    (exception, make), optimizer = FAULTS[words], train(AdamW(parameters(8)), steps)
    give_gradients(optimizer, 2)
    before, counts = all_bits(optimizer), [state["step"] for state in optimizer.state.values()]
    optimizer.add_param_group({"params": [make(held(optimizer)[0])]})
    with pytest.raises(exception, match=words):
        optimizer.step()
    optimizer.param_groups.pop()
    assert all_bits(optimizer) == before
    assert [state["step"] for state in optimizer.state.values()] == counts


def test_the_state_of_another_model_is_refused():
    optimizer = AdamW(parameters(8))
    optimizer.load_state_dict(train(AdamW(parameters(7))).state_dict())
    with pytest.raises(ValueError, match=r"state of parameter 0 is bfloat16 of the shape \[7\]"):
        train(optimizer)


def test_parameters_may_share_a_gradient():
    first, second = (with_gradient(ones()) for _ in range(2))
    second.grad = first.grad
    SGD([first, second], lr=0.5).step()
    assert bits(first) == bits(second) == bits(ones() / 2)
