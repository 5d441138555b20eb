"""A tensor whose storage does not hold its elements is refused, and never read."""

import dask.array as da
import numpy as np
import pytest
import torch
from arrays import BF16, assert_same_bits, run_python
from torch._subclasses.fake_tensor import FakeTensorMode

import narrowcast as nc

pytestmark = pytest.mark.filterwarnings("ignore:Accessing the data pointer of FakeTensor")

ONES = np.ones(4, np.float32)
CODES = nc.quantize(ONES, "fp8-tensor")
USES = {
    "cast": lambda t: nc.cast(t, "bf16"),
    "first operand": lambda t: nc.multiply(t, 2),
    "second operand": lambda t: nc.add(ONES, t),
    "beside a list": lambda t: nc.add(t, [1, 2, 3, 4]),
    "beside a masked array": lambda t: nc.add(np.ma.array(ONES), t),
    "beside a Dask array": lambda t: nc.add(da.from_array(ONES), t),
    "in a list": lambda t: nc.cast([t], "bf16"),
    "math": nc.abs,
    "loss": lambda t: nc.loss(t, "bf16"),
    "quantize": lambda t: nc.quantize(t, "mxfp4"),
    "scales": lambda t: nc.dequantize(nc.Quantized("fp8-tensor", (4,), CODES.codes, t)),
    "from_torch": nc.from_torch,
    "out": lambda t: nc.cast(ONES, out=t),
    "out of a list": lambda t: nc.cast([1, 2, 3, 4], out=t),
    "out of dequantize": lambda t: nc.dequantize(CODES, out=t),
}


def shrunk(view, byte_count):
    """A view of eight floats, whose storage then keeps only so many bytes."""
    whole = torch.ones(8)
    tensor = view(whole)
    whole.untyped_storage().resize_(byte_count)
    return tensor


def fake():
    with FakeTensorMode():
        return torch.ones(8)[4:]


class Wrapper(torch.Tensor):
    """As in a DTensor, the storage has a size but no memory."""

    @staticmethod
    def __new__(cls):
        return torch.Tensor._make_wrapper_subclass(cls, (4,), strides=(1,), storage_offset=4)

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise NotImplementedError(function)


class Misleading(torch.Tensor):
    def untyped_storage(self):
        return torch.ones(64).untyped_storage()


HOLLOW = {
    "freed": lambda: shrunk(lambda t: t[:4], 0),
    "slice of freed": lambda: shrunk(lambda t: t[4:], 0),
    "one byte short": lambda: shrunk(lambda t: t[4:], 31),
    "steps beyond the end": lambda: shrunk(lambda t: t[::2], 24),
    "broadcast": lambda: shrunk(lambda t: t[7].expand(4), 28),
    "negated": lambda: shrunk(lambda t: torch._neg_view(t[4:]), 0),
    "fake": fake,
    "wrapper": Wrapper,
    "zero": lambda: torch._efficientzerotensor(8)[4:],
    "functional": lambda: torch._to_functional_tensor(torch.ones(4)),
    "another's storage": lambda: shrunk(lambda t: t[4:].as_subclass(Misleading), 0),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("kind", HOLLOW)
def test_elements_outside_the_storage(kind, use):
    with pytest.raises(ValueError, match="storage does not hold its elements"):
        USES[use](HOLLOW[kind]())


@pytest.mark.parametrize(
    "use",
    [
        lambda t: nc.multiply(ONES, ONES, t),
        lambda t: nc.cast(ONES, "bf16", seed=t),
        lambda t: nc.cast(ONES, t),
        lambda t: nc.quantize(ONES, "nvfp4", amax=t),
    ],
)
@pytest.mark.parametrize("byte_count", [0, 16])
def test_an_option_outside_its_storage(use, byte_count):
    with pytest.raises(ValueError, match="storage does not hold its elements"):
        use(shrunk(lambda t: t[5], byte_count))


@pytest.mark.filterwarnings("ignore:Converting a tensor with requires_grad")
def test_other_tensors_stand_for_numbers():
    for scale in (torch.tensor(3.0), torch.tensor(3.0, requires_grad=True)):
        assert nc.multiply(ONES, ONES, scale).tolist() == [3, 3, 3, 3]
    assert nc.cast([torch.tensor(1.5), 2], "f16").tolist() == [1.5, 2]


def test_a_slice_of_a_dtensor():
    script = """
import pytest, torch, narrowcast as nc
from torch.distributed.tensor import DeviceMesh, DTensor
from torch.testing._internal.distributed.fake_pg import FakeStore
torch.distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
tensor = DTensor.from_local(torch.ones(8), DeviceMesh("cpu", [0]))[4:]
with pytest.raises(ValueError, match="to_local"):
    nc.cast(tensor, "bf16")
with pytest.raises(ValueError, match="to_local"):
    nc.cast(torch.ones(4), out=tensor)
assert nc.cast(tensor.to_local(), "bf16").tolist() == [1, 1, 1, 1]
"""
    done = run_python("-c", script)
    assert done.returncode == 0, done.stderr


def test_a_slice_under_functionalize():
    with pytest.raises(TypeError, match="outside the transform"):
        torch.func.functionalize(lambda t: nc.cast(t[4:], "bf16"))(torch.ones(8))


def test_a_shrunk_storage_that_still_holds_the_elements():
    assert nc.cast(shrunk(lambda t: t[::2], 28), "bf16").tolist() == [1, 1, 1, 1]
    assert nc.cast(shrunk(lambda t: t[4:4], 0), "bf16").shape == (0,)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.bool])
def test_from_torch_fixes_the_size_of_the_storage(dtype):
    tensor = torch.ones(8).to(dtype)
    array = nc.from_torch(tensor[4:])
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.resize_(1 << 25)
    assert array.astype(np.float32).sum() == 4


def test_from_torch_outlives_a_change_of_storage():
    tensor = torch.ones(1 << 24)
    array = nc.from_torch(tensor)
    tensor.set_(torch.zeros(1))
    assert array.sum() == 1 << 24


@pytest.mark.parametrize("use", sorted(USES.keys() - {"from_torch", "scales"}))
def test_a_call_leaves_the_storage_resizable(use):
    tensor = torch.ones(4)
    USES[use](tensor)
    assert tensor.untyped_storage().resize_(0).nbytes() == 0


def test_a_dask_graph_does_not_depend_on_the_storage():
    tensor = torch.ones(1 << 24)
    lazy = nc.add(da.from_array(np.ones((), BF16)), tensor)
    tensor.untyped_storage().resize_(0)
    assert_same_bits(lazy[-4:].compute(), 2 * ONES)


def test_pytorch_without_the_exchange_api():
    """Older versions have only `__dlpack__`."""
    script = """
import pytest, torch, narrowcast as nc
del torch.Tensor.__dlpack_c_exchange_api__
whole = torch.arange(8.0)
tensor = whole[4:]
assert torch.equal(nc.cast(tensor, torch.bfloat16), tensor.bfloat16())
assert nc.add(tensor, 1, out=tensor).tolist() == [5, 6, 7, 8]
whole.untyped_storage().resize_(0)
with pytest.raises(ValueError, match="storage does not hold its elements"):
    nc.cast(tensor, "bf16")
"""
    done = run_python("-c", script)
    assert done.returncode == 0, done.stderr
