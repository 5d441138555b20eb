"""These tests need a CUDA device: a real one, or that of crates/narrowcast-gpu/stand-in/run."""

import gc
import os
import types

import pytest

import narrowcast as nc

NAMED = os.environ.get("NARROWCAST_TEST_DEVICE", "")


@pytest.fixture(scope="session")
def gpu():
    from driver import Gpu

    if not NAMED.startswith("cuda") and "cuda:0" not in [it["id"] for it in nc.info()["devices"]]:
        pytest.skip("there is no CUDA device; run these under crates/narrowcast-gpu/stand-in/run")
    return Gpu(int(NAMED.partition("cuda:")[2] or 0))


@pytest.fixture
def pytorch(gpu, monkeypatch):
    import libraries
    import torch

    if "CUDA_STAND_IN" not in os.environ:
        if not torch.cuda.is_available():
            pytest.skip("this PyTorch cannot use the GPU")
        return libraries.RealTorch(gpu)
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda _: types.SimpleNamespace(cuda_stream=gpu.stream)
    )
    return libraries.Played(gpu, libraries.PosingTensor)


def _real(name):
    if "CUDA_STAND_IN" in os.environ:
        pytest.skip(f"{name} needs NVIDIA's own driver")
    return pytest.importorskip(name)


@pytest.fixture
def cupy(gpu):
    import libraries

    return libraries.RealCupy(gpu, _real("cupy"))


@pytest.fixture
def jax(gpu, monkeypatch):
    import libraries

    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return libraries.RealJax(gpu, _real("jax"))


@pytest.fixture(params=["pytorch", "exchanging", "NumpyLike", "Standard"])
def library(request, gpu):
    """Each library, working on a stream of its own, which must get back all that it lends."""
    import dlpack
    import libraries

    if request.param == "pytorch":
        library = request.getfixturevalue("pytorch")
    else:
        kind = getattr(libraries, request.param)
        library = libraries.Played(gpu, kind(gpu) if request.param == "exchanging" else kind)
    with library.on_new_stream():
        yield library
    # A traceback holds the arrays of its call.
    if dlpack.loans:
        gc.collect()
    assert not dlpack.loans
