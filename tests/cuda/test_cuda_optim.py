"""The optimizers give the CPU's bits on CUDA."""

import os

import numpy as np
import pytest
import torch
from training import METHODS, all_bits, give_gradients, held, parameters, train, with_extremes

import narrowcast as nc
from narrowcast.optim import SGD, AdamW

needs_a_gpu = pytest.mark.skipif("CUDA_STAND_IN" in os.environ, reason="this needs a real GPU")
each_method = pytest.mark.parametrize(("kind", "settings"), METHODS.values(), ids=METHODS)


def moved(pytorch, tensor, skipped=0):
    """A copy with the same order of axes, which starts `skipped` elements into its memory."""
    order = sorted(range(tensor.ndim), key=lambda axis: -tensor.stride(axis))
    stored = nc.from_torch(tensor.detach().permute(order).contiguous())
    back = tuple(np.argsort(order).tolist())

    def view(memory):
        shaped = memory[skipped:].reshape(stored.shape)
        return shaped.permute(back) if torch.is_tensor(shaped) else shaped.transpose(back)

    return pytorch.put(np.concatenate([np.zeros(skipped, stored.dtype), stored.ravel()]), view)


def check_steps(pytorch, on_cpu, skipped=0):
    """Has a copy of an optimizer, with its state and its gradients, take two more steps."""
    weights = [moved(pytorch, weight, skipped) for weight in held(on_cpu)]
    on_gpu = type(on_cpu)([{**on_cpu.param_groups[0], "params": weights}])
    for weight, original in zip(weights, held(on_cpu), strict=True):
        weight.grad = moved(pytorch, original.grad)
        for name, value in on_cpu.state[original].items():
            on_gpu.state[weight][name] = value if name == "step" else moved(pytorch, value)
    for _ in range(2):
        on_cpu.step(), on_gpu.step()
    got = []
    for weight, state in on_gpu.state.items():
        arrays = [weight, *(state[name] for name in sorted(state) if name != "step")]
        got += [pytorch.get(array).tobytes() for array in arrays]
    assert got == all_bits(on_cpu)


@each_method
@pytest.mark.parametrize("skipped", [0, 1])
def test_many_parameters_of_both_types(pytorch, kind, settings, skipped):
    # They need two launches, and end around a vector and a group of threads.
    lengths = [3000, 0, 1, 3, 4, 7, 8, 9, 1023, 1024, 1025, 2047, 2048, 2049, 20_001]
    weights = [*parameters(*lengths), *parameters(*lengths, dtype=torch.float32)]
    optimizer = train(kind(weights, **settings), [1])
    for weight in weights[:: len(lengths)]:
        with_extremes(weight, weight.grad)
    with pytorch.on_new_stream():
        check_steps(pytorch, optimizer, skipped)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_permuted_parameters(pytorch, dtype):
    shapes = [(5, 16, 3, 3), (7, 3, 7, 7), (9, 21, 2, 5), (4, 3, 5, 24), (4, 3, 3, 11)]
    weights = [weight.detach() for weight in parameters(*shapes, dtype=dtype)]
    weights[:3] = [x.contiguous(memory_format=torch.channels_last) for x in weights[:3]]
    weights[3:] = [x.transpose(0, 1) for x in weights[3:]]
    check_steps(pytorch, train(AdamW([*weights, *parameters(100)]), [1]))


@pytest.mark.parametrize("origin", [(3, 0), (2**33 // 37, 0), (1, 5)])
def test_a_shard_takes_the_bits_of_its_place(pytorch, origin):
    def step(weight, gradient):
        settings = nc._native.GroupSettings.sgd((7, 0.01, 0, False), 0, 0, False)
        tile = (origin, (2**40, 37 + origin[1]))
        request = (settings, 0, weight, gradient, {"step": 0}, False, tile)
        nc._native.optimizer_step([request], nc._native.make_options(None), lambda _: 0)

    on_cpu = [weight.detach() for weight in parameters((20, 37), (20, 37))]
    on_gpu = [moved(pytorch, tensor) for tensor in on_cpu]
    step(*on_cpu), step(*on_gpu)
    assert pytorch.get(on_gpu[0]).tobytes() == nc.from_torch(on_cpu[0]).tobytes()


def test_a_freed_storage_is_refused(pytorch):
    weight, gradient = (moved(pytorch, tensor) for tensor in parameters(64, 64))
    weight.grad = gradient
    gradient.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="the storage of the gradient of parameter 0"):
        SGD([weight]).step()


@needs_a_gpu
@each_method
def test_a_model_that_is_partly_on_the_gpu(pytorch, kind, settings):
    def run(device):
        large, with_gaps, other = parameters((2048, 1025), (9, 40), 100)
        weights = [large.detach().to(device), with_gaps.detach().to(device)[:, ::2], other]
        return all_bits(train(kind(weights, **settings, seed=1)))

    assert run(pytorch.gpu.number) == run("cpu")


@needs_a_gpu
def test_a_step_in_a_cuda_graph_is_refused(pytorch):
    weight = parameters(64)[0].detach().to(pytorch.gpu.number)
    optimizer = train(AdamW([weight]))
    give_gradients(optimizer, 4)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        weight.grad.mul_(2)
        with pytest.raises(ValueError, match=r"call step\(\) outside the graph"):
            optimizer.step()
