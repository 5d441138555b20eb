"""DDP and FSDP2 in two processes, which this file starts by running itself."""

import os
import subprocess
import sys

import pytest
import torch
from training import all_bits, bits, held, random, tensors

from narrowcast.optim import AdamW

STEPS = range(3)


def network():
    """Its shards differ in size, start at odd indices, or are empty."""
    torch.manual_seed(0)
    layers = [torch.nn.Linear(9, 37), torch.nn.Tanh(), torch.nn.Linear(37, 1)]
    return torch.nn.Sequential(*layers).bfloat16()


def train(model, optimizer, rank, steps=STEPS):
    """Returns the whole gradients of each step."""
    gradients = []
    for step in steps:
        optimizer.zero_grad()
        model(random((8, 9), 2 * step + rank)).square().sum().backward()
        gradients.append([whole(parameter.grad) for parameter in held(optimizer)])
        optimizer.step()
    return gradients


def whole(tensor):
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor.clone()


def whole_bits(optimizer):
    return [bits(whole(tensor)) for tensor in tensors(optimizer)]


def work(rank, folder):
    import torch.distributed.checkpoint as checkpoint
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    def seeded_apart(model, **settings):
        torch.manual_seed(rank)
        return AdamW(model.parameters(), **settings)

    early, late, results = network(), network(), {}
    early_optimizer = seeded_apart(early)
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    if rank == 1:
        seeded_apart(network())  # This must not wait for the other process.
    for name, model, optimizer in (
        ("early", early, early_optimizer),
        ("ddp", late, seeded_apart(late)),
    ):
        gradients = train(torch.nn.parallel.DistributedDataParallel(model), optimizer, rank)
        results[name] = gradients, whole_bits(optimizer)

    mesh = torch.distributed.init_device_mesh("cpu", (2,))
    model = fully_shard(network(), mesh=mesh)
    optimizer = seeded_apart(model, seed=5)
    results["fsdp"] = train(model, optimizer, rank), whole_bits(optimizer)

    def states(model, optimizer):
        names = ("model_state_dict", "optim_state_dict")
        return dict(zip(names, get_state_dict(model, optimizer), strict=True))

    checkpoint.save(states(model, optimizer), checkpoint_id=f"{folder}/saved")
    resumed = fully_shard(network(), mesh=mesh)
    resumed_optimizer = seeded_apart(resumed)
    loaded = states(resumed, resumed_optimizer)
    checkpoint.load(loaded, checkpoint_id=f"{folder}/saved")
    set_state_dict(resumed, resumed_optimizer, **loaded)
    train(model, optimizer, rank, [3]), train(resumed, resumed_optimizer, rank, [3])
    results["resumed"] = whole_bits(optimizer), whole_bits(resumed_optimizer)

    # As under tensor parallelism: shards of columns, and gradients that are yet to be summed.
    weights = []
    for plain in network().parameters():
        replica = DTensor.from_local(plain.detach(), mesh, [Replicate()])
        weights.append(torch.nn.Parameter(replica.redistribute(placements=[Shard(plain.ndim - 1)])))
        weights[-1].grad = DTensor.from_local(random(plain.shape, rank), mesh, [Partial()])
    optimizer = AdamW(weights, seed=5)
    optimizer.step()
    results["columns"] = [[whole(weight.grad) for weight in weights]], whole_bits(optimizer)

    torch.save(results, f"{folder}/{rank}.pt")
    torch.distributed.destroy_process_group()


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    commands = [[sys.executable, __file__, str(rank), folder] for rank in range(2)]
    processes = [subprocess.Popen(command, env=environment) for command in commands]
    try:
        assert [process.wait(timeout=300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize(("name", "seed"), [("ddp", 0), ("early", 0), ("fsdp", 5), ("columns", 5)])
def test_both_processes_get_the_bits_of_one_with_the_same_gradients(ranks, name, seed):
    optimizer = AdamW(network().parameters(), seed=seed)
    for gradients in ranks[0][name][0]:
        for parameter, gradient in zip(held(optimizer), gradients, strict=True):
            parameter.grad = gradient
        optimizer.step()
    assert ranks[0][name][1] == ranks[1][name][1] == all_bits(optimizer)


def test_a_sharded_checkpoint_continues_with_the_same_bits(ranks):
    continued, resumed = ranks[0]["resumed"]
    assert continued == resumed != ranks[0]["fsdp"][1]


if __name__ == "__main__":
    work(int(sys.argv[1]), sys.argv[2])
