"""Gradients, parameters and `torch.compile`."""

import functools

import pytest
import torch
from arrays import normal, run_python
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import narrowcast as nc


def assert_same(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert torch.equal(got.reshape(-1).view(torch.uint8), expected.reshape(-1).view(torch.uint8))


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager", **options)


def test_a_parameter_is_updated_without_gradients():
    parameter = torch.nn.Parameter(torch.ones(8, dtype=torch.bfloat16))
    with torch.no_grad():
        assert nc.fma(torch.ones(8), -0.5, parameter, out=parameter) is parameter
        assert nc.sum(parameter) == 4
        assert not nc.cast(parameter, "f32").requires_grad
        assert nc.dequantize(nc.quantize(parameter, "mxfp8")).tolist() == [0.5] * 8


@pytest.mark.parametrize("wrap", [lambda function: function, compiled])
@pytest.mark.parametrize(
    "rounded",
    [
        lambda x: nc.cast(x, "bf16"),
        lambda x: nc.cast(nc.cast(x, torch.float16, "stochastic", seed=1), "f64"),
        lambda x: nc.fake_quantize(x, "nvfp4"),
        lambda x: nc.fake_quantize(x, torch.float8_e4m3fn),
    ],
)
def test_the_gradient_passes_straight_through(wrap, rounded):
    x = torch.from_numpy(normal(4, 32)).requires_grad_()
    weights = torch.arange(32.0)
    result = wrap(rounded)(x)
    assert_same(result.detach(), rounded(x.detach()))
    (result.mul_(2) * weights).sum().backward()
    assert_same(x.grad, (2 * weights).repeat(4, 1))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: nc.add(x, 1),
        lambda x: nc.sum(x),
        lambda x: nc.quantize(x, "mxfp4"),
        lambda x: nc.cast(x, out=torch.empty(2)),
        lambda x: nc.cast(x, "e2m1-packed"),
        lambda x: nc.fake_quantize(x, "mxfp4", out=torch.empty(2)),
        lambda x: nc.cast(torch.ones(2), out=x),
    ],
)
def test_no_gradient_is_dropped_silently(call):
    x = torch.ones(2, requires_grad=True)
    with pytest.raises(ValueError, match=r"\.detach\(\)"):
        call(x)
    with pytest.raises(Exception, match=r"\.detach\(\)"):
        compiled(call)(x)


def every_operation(x, y, step):
    halves = nc.cast(x, "bf16", "stochastic", seed=step, offset=2**63 + 1)
    q, tiles = nc.quantize(halves, "nvfp4"), nc.quantize(x, "fp8-block", scale_dtype="bf16")
    updated = halves.clone()
    nc.fma(y, -0.25, updated, out=updated, rounding="stochastic", seed=step)
    return [
        updated,
        nc.cast(nc.cast(x, "e2m1-packed"), torch.float16),
        nc.multiply(nc.cast(x * 20, "u8"), 3, scale=1 / (step + 1)),
        nc.subtract(1.5, nc.add(x, y), "e4m3", overflow="saturate"),
        nc.isnan(nc.sqrt(nc.divide(halves, y, torch.bfloat16))),
        nc.sum(halves),
        nc.mean(halves, 0, "f16", keepdims=True),
        nc.amax(x, (-1,)),
        nc.vecdot(halves, y),
        nc.vecdot(q, y),
        nc.dequantize(q, "bf16"),
        nc.fake_quantize(x, "mxfp4", "best"),
        nc.fake_quantize(halves, "e2m1"),
        tiles.scales,
        nc.quantize(x, "mxfp6-e2m3").codes,
    ]


def test_every_operation_compiles_into_one_graph():
    function = compiled(every_operation)
    for step, rows in enumerate([4, 130, 200], start=2):
        x, y = torch.from_numpy(normal(rows, 64)), torch.from_numpy(normal(64, seed=1))
        # The second call makes the rows and the step variable, so the third needs no new graph.
        with torch.compiler.set_stance("fail_on_recompile" if step == 4 else "default"):
            results = function(x, y, step)
        for got, expected in zip(results, every_operation(x, y, step), strict=True):
            assert_same(got, expected)


def test_the_operators_describe_their_results():
    """A wrong description would go unnoticed until a compiler relied on it."""
    graphs = []
    torch.compiler.reset()
    keep = lambda graph, _: graphs.append(graph) or graph  # noqa: E731
    x, y = torch.from_numpy(normal(130, 64)), torch.from_numpy(normal(64, seed=1))
    results = torch.compile(every_operation, fullgraph=True, backend=keep)(x, y, 1)
    described = [node.meta["example_value"] for node in graphs[0].graph.output_node().args[0]]
    facts = lambda tensors: sorted(str((t.dtype, t.shape, t.stride())) for t in tensors)  # noqa: E731
    assert facts(described) == facts(results)


def test_compiled_calls_without_a_seed_differ():
    x = torch.from_numpy(normal(1000))
    function = compiled(lambda x: [nc.cast(x, "bf16", "stochastic") for _ in range(2)])
    results = [*function(x), *function(x)]
    assert len({result.view(torch.int16).numpy().tobytes() for result in results}) == 4


@pytest.mark.parametrize(
    "call",
    [
        lambda x: nc.cast(x, "bf16", "stochastic"),
        lambda x: nc.cast(x.numpy(), rounding="stochastic", out=torch.empty_like(x).half()),
        lambda x: nc.fma(x, 0.1, x, "bf16", "stochastic"),
        lambda x: nc.sum(x, 1, "bf16", rounding="stochastic"),
        lambda x: nc.vecdot(nc.quantize(x, "mxfp8"), [1] * 32, dtype="bf16", rounding="stochastic"),
        lambda x: nc.quantize(x, "mxfp8", rounding="stochastic").codes,
        lambda x: nc.fake_quantize(x, "mxfp4", rounding="stochastic"),
        lambda x: torch.tensor(nc.loss(x, "bf16", "stochastic").sqnr_db),
    ],
)
def test_pytorch_s_generator_gives_the_seed(call):
    x = torch.from_numpy(normal(100, 32))
    torch.manual_seed(5)
    first, second = call(x), call(x)
    torch.manual_seed(5)
    assert_same(call(x), first)
    assert not torch.equal(first.float(), second.float())


def test_inductor_takes_every_seed():
    x = torch.from_numpy(normal(100))
    rounded = lambda x, seed: nc.cast(x, "bf16", "stochastic", seed=seed, offset=seed)  # noqa: E731
    torch.compiler.reset()
    function = torch.compile(rounded, fullgraph=True)
    for seed in (2**63, 5, 2**64 - 1):
        assert_same(function(x, seed), rounded(x, seed))


def with_tangent(call, x, tangent):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(call(forward_ad.make_dual(x, tangent))))


@pytest.mark.parametrize(
    "call", [lambda x: nc.cast(x, "f16"), lambda x: nc.fake_quantize(x, "nvfp4")]
)
def test_straight_through_under_each_transform(call):
    x, ramp = torch.from_numpy(normal(3, 32)), torch.arange(96.0).reshape(3, 32)
    expected = call(x)
    for result, tangent in with_tangent(call, x, ramp), torch.func.jvp(call, (x,), (ramp,)):
        assert_same(result, expected)
        assert_same(tangent, ramp.to(expected.dtype))
    gradient = torch.func.grad(lambda x, weights: (call(x) * weights).sum())
    assert_same(gradient(x, ramp), ramp)
    assert_same(torch.vmap(gradient)(x, ramp), ramp)
    assert_same(torch.vmap(call, 1)(x.T), torch.stack([call(row) for row in x]))
    assert torch.equal(torch.func.jacfwd(call)(x[0]).float(), torch.eye(32))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: nc.add(x, 1),
        nc.sum,
        lambda x: nc.quantize(x, "mxfp8").scales,
        lambda x: nc.cast(x, out=torch.empty(2)),
        lambda x: nc.cast([1, 2], out=x),
    ],
)
def test_the_other_calls_refuse_each_transform(call):
    x = torch.ones(2)
    with pytest.raises(ValueError, match="tangent"):
        with_tangent(call, x.clone(), x)
    for transformed in (
        lambda: torch.func.jvp(call, (x,), (x,)),
        lambda: torch.func.grad(call)(x),
        lambda: torch.vmap(call)(x[None]),
        lambda: torch.func.functionalize(call)(x),
    ):
        with pytest.raises(TypeError, match="transforms"):
            transformed()


@pytest.mark.filterwarnings("ignore:Dynamo does not know")
def test_no_tangent_is_dropped_in_a_compiled_transform():
    x = torch.ones(2)
    tangent = lambda x: torch.func.jvp(lambda x: nc.cast(x, "f16"), (x,), (x,))[1]  # noqa: E731
    with pytest.raises(Exception, match="omit fullgraph"):
        compiled(tangent)(x)
    torch.compiler.reset()
    assert torch.compile(tangent, backend="aot_eager")(x).tolist() == [1, 1]


@pytest.mark.parametrize(
    "trace",
    [
        torch.jit._get_trace_graph,
        lambda call, x: make_fx(call)(x),
        lambda call, x: make_fx(call, pre_dispatch=True)(x),
    ],
)
@pytest.mark.parametrize("call", [lambda x: nc.cast(x, "bf16"), lambda x: nc.sum(x) + x])
def test_no_trace_keeps_a_result_as_a_constant(trace, call):
    with pytest.raises(ValueError, match=r"torch\.compile"):
        trace(call, torch.ones(2))


def test_the_compiler_may_be_imported_later(tmp_path):
    script = """
import sys, narrowcast as nc
assert "torch" not in sys.modules
import torch
assert "torch._dynamo" not in sys.modules
double = torch.compile(lambda x: nc.add(x, x), fullgraph=True, backend="eager")
assert double(torch.ones(1)).item() == 2
class Double(torch.nn.Module):
    def forward(self, x):
        return nc.add(x, x)
torch.export.save(torch.export.export(Double(), (torch.ones(1),), strict=True), "double.pt2")
"""
    done = run_python("-W", "error::UserWarning", "-c", script, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    script = """
import torch, narrowcast.torch_ops
assert torch.export.load("double.pt2").module()(torch.ones(1)).item() == 2
"""
    done = run_python("-c", script, cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def test_a_function_may_be_compiled_itself_or_in_a_wrapper():
    x = torch.ones(2, dtype=torch.bfloat16)
    assert_same(compiled(nc.exp)(x), nc.exp(x))
    negated = functools.wraps(nc.abs)(lambda x: -nc.abs(x))
    assert_same(compiled(lambda x: negated(x))(x), -x)


@pytest.mark.filterwarnings("ignore:Dynamo does not know")
def test_other_operands_break_the_graph():
    x = torch.ones(2)
    torch.compiler.reset()
    function = torch.compile(lambda x: nc.add(x + 1, [1, 2]) * nc.sum([1, 2]), backend="eager")
    assert function(x).tolist() == [9, 12]
