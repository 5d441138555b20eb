"""A CUDA graph does not replay the random bits of stochastic rounding."""

import os

import numpy as np
import pytest
import torch
from arrays import assert_same_bits, normal

import narrowcast as nc

pytestmark = pytest.mark.skipif("CUDA_STAND_IN" in os.environ, reason="this needs a real GPU")

X = normal(512, 1024)
ROUNDINGS = {
    "cast": lambda x, **seed: nc.cast(x, "bf16", rounding="stochastic", **seed),
    "small": lambda x, **seed: nc.cast(x[:4], "bf16", rounding="stochastic", **seed),
    "fma": lambda x, **seed: nc.fma(x, -0.3, x, "bf16", rounding="stochastic", **seed),
    "fake": lambda x, **seed: nc.fake_quantize(x, "nvfp4", rounding="stochastic", **seed),
    "codes": lambda x, **seed: nc.quantize(x, "fp8-block", rounding="stochastic", **seed).codes,
}


def captured(call):
    """A function that replays the call, and returns its result."""
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = call()
    return lambda: graph.replay() or result


def check_fresh_and_repeatable(pytorch, run):
    draws = []
    for _ in range(2):
        torch.manual_seed(5)
        draws.append([pytorch.get(run()).tobytes() for _ in range(3)])
    assert len(set(draws[0])) == 3
    assert draws[0] == draws[1]


@pytest.mark.parametrize("name", ROUNDINGS)
def test_each_replay_draws_a_seed_from_pytorchs_generator(pytorch, name):
    x, rounded = pytorch.put(X), ROUNDINGS[name]
    replay = captured(lambda: rounded(x))
    check_fresh_and_repeatable(pytorch, replay)
    torch.manual_seed(6)
    seed = int(x.new_empty([], dtype=torch.int64).random_())
    torch.manual_seed(6)
    assert pytorch.get(replay()).tobytes() == rounded(X, seed=seed).tobytes()


def test_a_given_seed_holds_for_every_replay(pytorch):
    x, rounded = pytorch.put(X), ROUNDINGS["fake"]
    replay = captured(lambda: rounded(x, seed=7))
    for values in [X, X * 3]:
        x.copy_(torch.from_numpy(values))
        assert_same_bits(pytorch.get(replay()), rounded(values, seed=7))


@pytest.mark.parametrize("name", ["cast", "fma"])
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_call_draws_in_each_replay(pytorch, name, mode):
    torch.compiler.reset()
    x, compiled = pytorch.put(X), torch.compile(ROUNDINGS[name], fullgraph=True, mode=mode)
    run = captured(lambda: compiled(x)) if mode == "default" else lambda: compiled(x)
    # PyTorch records its own graph in the second call.
    for _ in range(3):
        result = pytorch.get(run()).astype(np.float32)
    np.testing.assert_allclose(result, ROUNDINGS[name](X).astype(np.float32), rtol=2**-7)
    check_fresh_and_repeatable(pytorch, run)


def test_another_librarys_capture_needs_a_seed(cupy):
    with cupy.on_new_stream():
        x, out = cupy.put(X), cupy.put(np.zeros(X.shape, np.float16))
        nc.cast(x, out=out, rounding="stochastic", seed=1)
        stream = cupy.cupy.cuda.get_current_stream()
        stream.begin_capture()
        try:
            with pytest.raises(ValueError, match="same random bits"):
                nc.cast(x, out=out, rounding="stochastic")
            nc.cast(x, out=out, rounding="stochastic", seed=2)
        finally:
            graph = stream.end_capture()
        graph.launch(stream)
        assert_same_bits(cupy.get(out), nc.cast(X, "f16", rounding="stochastic", seed=2))
