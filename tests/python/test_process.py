"""How the package behaves in its process: imports, threads, `fork` and the environment."""

import json
import multiprocessing
import sys
import threading

import numpy as np
import pytest
from arrays import BF16, STOCHASTIC, assert_same_bits, normal, run_python

import narrowcast as nc

LARGE = 1 << 22


def test_optional_packages_are_not_imported():
    script = """
import sys, narrowcast as nc
nc.dequantize(nc.quantize(nc.add(nc.cast([1, 2], "bf16"), 1), "mxfp4"))
assert not {"torch", "dask"} & set(sys.modules)
"""
    done = run_python("-c", script)
    assert done.returncode == 0, done.stderr


def test_the_import_changes_nothing_else():
    script = """
import gc, os, signal, sys, threading, warnings
import dask.array as da, ml_dtypes, numpy as np, torch
from distributed.protocol import dask_serialize
def state():
    return [
        list(sys.meta_path), list(sys.path_hooks), list(sys.path), dict(os.environ),
        list(warnings.filters), threading.enumerate(), gc.isenabled(), np.geterr(),
        [signal.getsignal(number) for number in signal.valid_signals()],
        dask_serialize.dispatch(np.ndarray), hasattr(torch.ops.narrowcast, "cast"),
        {name for name in sys.modules if name.startswith("torch")},
        torch.get_rng_state().tolist(),
    ]
lazy, before = da.ones(2, dtype="f4"), state()
import narrowcast as nc
assert state() == before
nc.cast(lazy, "bf16").compute(scheduler="sync"), nc.cast(torch.ones(2), "e5m2")
assert state() == before
"""
    done = run_python("-c", script)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "call",
    [
        lambda x: nc.cast(x, "e4m3"),
        lambda x: nc.add(x, x),
        nc.exp,
        lambda x: nc.loss(x, "e4m3"),
        lambda x: nc.quantize(x, "mxfp4"),
    ],
)
def test_the_gil_is_released(call):
    """With switching turned off, the other thread can only run while a call lets go of the GIL."""
    x = np.ones(LARGE, BF16)
    call(x)
    go, seen = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: go.wait() and seen.set())
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        ran_meanwhile = any(call(x) is not None and seen.is_set() for _ in range(1000))
    finally:
        sys.setswitchinterval(interval)
        other.join()
    assert ran_meanwhile


def test_any_thread_count_gives_the_same_bits():
    x = normal(LARGE)
    expected = nc.cast(x, "bf16", **STOCHASTIC, threads=1)
    for threads in (2, 3, None):
        assert_same_bits(nc.cast(x, "bf16", **STOCHASTIC, threads=threads), expected)


def test_the_shape_may_be_set_during_a_call():
    """NumPy then frees the shape and the strides, and gives that memory to the next array."""
    script = """
import threading, numpy as np, narrowcast as nc
x, done = np.ones((64, 64, 4), np.float32), threading.Event()
def reshape():
    while not done.is_set():
        x.shape = (-1,)
        other = np.broadcast_to(np.uint8(0), (1 << 30, 1 << 10, 1 << 10))
        x.shape = (64, 64, 4)
thread = threading.Thread(target=reshape, daemon=True)
thread.start()
for _ in range(100):
    assert nc.sum(x) == x.size and (nc.cast(x, "u8") == 1).all()
done.set()
"""
    done = run_python("-W", "ignore::DeprecationWarning", "-c", script)
    assert done.returncode == 0, done.stderr


def test_a_thread_with_a_small_stack(repository, tmp_path):
    script = f"""
import threading, numpy as np, narrowcast as nc
from concurrent.futures import ThreadPoolExecutor
def calls():
    x = np.ones((512, 512), np.float32).T
    nc.exp(nc.fma(nc.cast(x, "e4m3", "stochastic"), 0.3, x, "bf16"))
    nc.quantize(nc.cast(x, "bf16"), "nvfp4"), nc.quantize(x, "q4_k")
    nc.loss(x, "f16"), nc.sum(x, 0), nc.amax(x), nc.divide(x, np.int64(3), "f64")
    for scheme in ("nvfp4", "q8_0", "fp8-block"):
        q = nc.quantize(x, scheme, None if scheme == "fp8-block" else "best")
        nc.dequantize(q, "bf16"), nc.vecdot(q, x), nc.fake_quantize(x, scheme), nc.loss(x, scheme)
    nc.save("q.safetensors", q), nc.load("q.safetensors")
    for number, name in enumerate(["tiny-model", "arrays.npz", "tiny.ckpt"]):
        target = str(number) + ("" if name == "tiny-model" else ".safetensors")
        nc.convert({str(repository / "samples")!r} + "/" + name, target, to="bf16")
threading.stack_size(64 << 10)
with ThreadPoolExecutor() as pool:
    pool.submit(calls).result()
"""
    done = run_python("-c", script, cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def test_a_handler_may_call_in_during_the_first_call():
    """A signal's handler runs wherever Python code does, and so does a profiler."""
    script = """
import faulthandler, sys, numpy as np, narrowcast as nc
faulthandler.dump_traceback_later(60, exit=True)
def calls():
    assert nc.cast(np.ones(2, np.float32), "bf16", "stochastic").tolist() == [1, 1]
    assert nc.sum(nc.add([1], 2)) == 3
def handler(frame, event, _):
    if event == "call" and frame.f_code is not calls.__code__:
        calls()
sys.setprofile(handler)
calls()
sys.setprofile(None)
"""
    done = run_python("-c", script)
    assert done.returncode == 0, done.stderr


def _in_a_child(seed):
    return nc.cast(normal(LARGE), "bf16", "stochastic", seed=seed, threads=2).tobytes()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_and_fresh_seeds_survive_fork():
    from torch.utils.data import DataLoader

    expected = _in_a_child(1)
    _in_a_child(None)
    loader = DataLoader(
        [1, 1, None, None],
        batch_size=None,
        collate_fn=_in_a_child,
        num_workers=2,
        timeout=120,
        multiprocessing_context=multiprocessing.get_context("fork"),
    )
    first, second, *fresh = loader
    assert first == second == expected == _in_a_child(1)
    assert fresh[0] != fresh[1]


def test_info_matches_the_command():
    printed = json.loads(run_python("-m", "narrowcast", "info", "--json").stdout)
    info = nc.info()
    assert "scalar" in info["available"]
    for key in ("version", "isa", "available", "threads"):
        assert info[key] == printed[key]
    assert [device.keys() for device in info["devices"]] == [d.keys() for d in printed["devices"]]


def test_the_environment_picks_the_instruction_set():
    script = (
        "import narrowcast as nc; print('imported'); nc.cast(1, 'f16'); print(nc.info()['isa'])"
    )
    assert run_python("-c", script, NARROWCAST_ISA="scalar").stdout == "imported\nscalar\n"
    missing = next(isa for isa in ("neon", "avx2") if isa not in nc.info()["available"])
    refused = run_python("-c", script, NARROWCAST_ISA=missing)
    assert refused.stdout == "imported\n"
    assert "ValueError" in refused.stderr
    assert missing in refused.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="it forks, and lists threads in /proc")
def test_the_environment_limits_the_threads():
    script = f"""
import os, numpy as np, narrowcast as nc
def starts_threads(**options):
    before = len(os.listdir("/proc/self/task"))
    nc.cast(np.ones({LARGE}, np.float32), "bf16", **options)
    return len(os.listdir("/proc/self/task")) > before
assert not starts_threads()
if os.fork() == 0:
    os.environ["NARROWCAST_THREADS"] = "2"
    os._exit(0 if starts_threads() else 1)
assert os.wait()[1] == 0
assert starts_threads(threads=2)
"""
    done = run_python("-c", script, NARROWCAST_THREADS="", OMP_NUM_THREADS="1")
    assert done.returncode == 0, done.stderr
    refused = run_python("-c", script, NARROWCAST_THREADS="two")
    assert "ValueError: NARROWCAST_THREADS" in refused.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="it has no interval timer")
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "call",
    [
        'nc.loss(endless, "e4m3", threads=threads)',
        'nc.quantize(endless[:1 << 10], "nvfp4", "best", "up", threads=threads)',
        'nc.divide(endless[:1 << 10], 0.3, "f16", "stochastic", threads=threads)',
    ],
)
def test_ctrl_c_stops_a_long_call(call, threads):
    """The second interruption can only come from a call that ran the first one's handler and went
    on. Signals that arrive while no handler can run count as one."""
    script = f"""
import signal, numpy as np, narrowcast as nc
threads, seen = {threads}, []
nc.cast(0.1, "bf16")  # The first call imports modules, which would outlast the timer.
endless = np.broadcast_to(np.ones(1 << 20, np.float32), (1 << 24, 1 << 20))
def handler(*_):
    seen.append(nc.cast(0.1, "bf16"))
    if len(seen) == 2:
        raise KeyboardInterrupt
    signal.setitimer(signal.ITIMER_REAL, 0.01)
signal.signal(signal.SIGALRM, handler)
signal.setitimer(signal.ITIMER_REAL, 0.01)
try:
    {call}
except KeyboardInterrupt:
    print("stopped", nc.add(np.ones(1 << 21, np.uint8), 1, threads=threads).sum())
"""
    done = run_python("-c", script)
    assert (done.stdout.strip(), done.stderr) == (f"stopped {1 << 22}", "")


@pytest.mark.skipif(sys.platform != "linux", reason="it calls the C library's mprotect")
def test_pages_between_rows_are_not_read():
    script = """
import ctypes, mmap, numpy as np, narrowcast as nc
page = mmap.PAGESIZE
rows = np.frombuffer(mmap.mmap(-1, 16 * page), np.uint8).reshape(8, 2 * page)
rows[:] = np.arange(2 * page) % 251
for row in rows:
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(row.ctypes.data + page), page, 0) == 0
x = rows[:, :page]
for view in x[:, ::3], x[:, 1::2], x[:, ::-1], x[:, ::-3], x.reshape(8, -1, 4)[..., 1:], x[:, -3:]:
    assert (nc.cast(view, "f16") == view).all()
"""
    done = run_python("-c", script)
    assert done.returncode == 0, done.stderr
