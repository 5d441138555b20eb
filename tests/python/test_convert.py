"""`convert`, alone and with executors, and the `narrowcast` command that the package installs."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
import torch
from arrays import BF16, STOCHASTIC, assert_same_bits, normal, run_python
from safetensors.torch import load_file, save_file

import narrowcast as nc

unix_only = pytest.mark.skipif(os.name != "posix", reason="needs Unix signals")


@pytest.fixture
def model(tmp_path):
    """Three shards. The projections that share NVFP4's global scale lie one in each."""
    folder = tmp_path / "model"
    folder.mkdir()
    weight_map = {}
    for i, part in enumerate("qkv"):
        tensors = {
            f"model.layers.0.self_attn.{part}_proj.weight": normal(48, 64, seed=i) * (i + 1),
            f"model.layers.{i}.mlp.down_proj.weight": normal(64, 160, seed=i + 3),
            f"model.layers.{i}.input_layernorm.weight": normal(64) * 1e5 ** (i == 2),
        }
        shard = f"model-0000{i + 1}-of-00003.safetensors"
        save_file({name: torch.from_numpy(x) for name, x in tensors.items()}, folder / shard)
        weight_map |= dict.fromkeys(tensors, shard)
    index = {"metadata": {}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "config.json").write_text('{"model_type": "llama", "dtype": "float32"}')
    return folder


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture(params=["processes", "cluster"])
def executor(request):
    workers = request.getfixturevalue(request.param)
    return workers.get_executor() if request.param == "cluster" else workers


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_it_does_what_the_command_does(model, tmp_path):
    flags = "--to nvfp4 --scale-rule best --rounding stochastic --seed 7 --keep *.1.* --json"
    done = run_python("-m", "narrowcast", "convert", model, tmp_path / "a", *flags.split())
    assert done.returncode == 0, done.stderr
    report = nc.convert(
        model, tmp_path / "b", "nvfp4", scale_rule="best", keep="*.1.*", **STOCHASTIC
    )
    assert report["tensors"] == json.loads(done.stdout)["tensors"]
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_a_recipe_does_what_the_flags_do(model, tmp_path):
    flags = "--to mxfp4 --set *down*=f16 --set *.1.mlp*=fp8-block --rest bf16 --activations none"
    done = run_python("-m", "narrowcast", "convert", model, tmp_path / "a", *flags.split())
    assert done.returncode == 0, done.stderr
    recipe = {"*down*": torch.float16, "*.1.mlp*": "fp8-block"}
    for target, pairs in [("b", recipe), ("c", recipe.items())]:
        report = nc.convert(
            model, tmp_path / target, "mxfp4", set=pairs, rest=BF16, activations="none"
        )
        assert {row["to"] for row in report["tensors"]} == {"mxfp4", "f16", "fp8-block", "bf16"}
        assert contents(tmp_path / "a") == contents(tmp_path / target)
    with pytest.raises(TypeError, match="map globs to formats"):
        nc.convert(model, tmp_path / "d", "mxfp4", set="*down*=f16")
    with pytest.raises(ValueError, match="expert_global_scale=True finds no experts"):
        nc.convert(model, tmp_path / "d", "mxfp4", expert_global_scale=True)


def test_a_refusal_ends_in_a_call_that_works(model, tmp_path):
    options = {"keep": ["*.1.*", "typo"], "set": {"*down*": "f16"}, **STOCHASTIC}
    with pytest.raises(ValueError, match="matches no tensor") as refusal:
        nc.convert(model, tmp_path / "a", "mxfp4", loader=["vllm", "sglang"], **options)
    report = eval(str(refusal.value).split("this works: ")[1], {"narrowcast": nc})
    assert report["loaders"] == ["vllm", "sglang"]
    assert {row["to"] for row in report["tensors"]} >= {"nvfp4", "f16"}
    assert nc.convert(model, tmp_path / "b", "mxfp4", loader="none")["loaders"] == ["none"]


def test_files(model, tmp_path):
    shard, target = next(model.glob("*1-of-*")), tmp_path / "out.safetensors"
    report = nc.convert(shard, target, torch.bfloat16, dry_run=True)
    assert {tensor["to"] for tensor in report["tensors"]} == {"bf16"}
    assert not target.exists()
    nc.convert(str(shard), str(target))
    for name, tensor in load_file(shard).items():
        assert torch.equal(load_file(target)[name], tensor.bfloat16())

    x = normal(3, 5).astype("float8_e4m3fn")
    np.save(tmp_path / "x.npy", x)
    nc.convert(tmp_path / "x.npy", tmp_path / "y.npy", BF16, source_dtype=x.dtype)
    assert_same_bits(nc.cast(np.load(tmp_path / "y.npy"), "f32"), x.astype(np.float32))
    nc.convert(shard, tmp_path / "y.npy", "f32", tensor=name, force=True)
    assert_same_bits(np.load(tmp_path / "y.npy"), tensor.numpy())


@pytest.mark.parametrize("to", ["bf16", "fp8-tensor", "nvfp4"])
def test_an_executor_writes_the_same_bytes(model, tmp_path, monkeypatch, executor, to):
    monkeypatch.chdir(tmp_path)  # The workers are somewhere else.
    expected = nc.convert("model", "alone", to, **STOCHASTIC)
    report = nc.convert("model", "spread", to, **STOCHASTIC, executor=executor)
    assert report["tensors"] == expected["tensors"]
    assert contents(tmp_path / "spread") == contents(tmp_path / "alone")
    nc.convert("alone", "decoded", "f32")
    nc.convert("alone", "spread", "f32", force=True, executor=executor)
    assert contents(tmp_path / "spread") == contents(tmp_path / "decoded")


def test_each_shard_is_a_task(model, tmp_path):
    submitted = []

    class Counting(ThreadPoolExecutor):
        def submit(self, *call):
            submitted.append(call)
            return super().submit(*call)

    with Counting() as pool:
        nc.convert(model, tmp_path / "out", executor=pool)
    assert len(submitted) == 3


def test_a_failed_shard_leaves_nothing(model, tmp_path, executor):
    with pytest.raises(ValueError, match=r"layers\.2\.input_layernorm.*saturate"):
        nc.convert(model, tmp_path / "out", "f16", executor=executor)
    assert names(tmp_path) == ["model"]
    report = nc.convert(model, tmp_path / "out", "f16", overflow="saturate", executor=executor)
    assert any(tensor["overflowed"] for tensor in report["tensors"])


def test_errors(model, tmp_path):
    out = tmp_path / "out"
    with pytest.raises(FileNotFoundError, match="missing"):
        nc.convert(tmp_path / "missing", out)
    with pytest.raises(ValueError, match="mxfp4"):
        nc.convert(model, out, "fp4")
    with pytest.raises(ValueError, match="refuse, standard, saturate"):
        nc.convert(model, out, overflow="wrap")
    with pytest.raises(TypeError, match="get_executor"):
        nc.convert(model, out, executor=4)
    assert names(tmp_path) == ["model"]
    nc.convert(model, out)
    with pytest.raises(FileExistsError, match="force=True"):
        nc.convert(model, out)


def test_errors_name_keywords_and_leave_the_users_text_alone(tmp_path):
    source, out = tmp_path / 'a" --force.npy', tmp_path / "out.npy"

    def message(**keywords):
        with pytest.raises(ValueError, match="npy") as raised:
            nc.convert(source, out, "f16", **keywords)
        return str(raised.value)

    np.save(source, np.float32([1e6]))
    name = r'"\" --to f16\\"'
    assert message(tensor='" --to f16\\') == (
        f"{source}: tensor {name}: 1 value exceeds f16's 65504 (largest 1000000); "
        f'use to="bf16", keep={name} or overflow="saturate"'
    )
    assert r'use set={"w[[]0[]]\u001b": "bf16"}, keep=' in message(
        tensor="w[0]\x1b", set={"*": "f16"}
    )
    assert message(source_dtype="bf16").endswith("leave out source_dtype=")
    assert "scale_rule= needs" in message(scale_rule="best")
    np.save(source, np.zeros(1, "V1"))
    assert message().endswith('such as source_dtype="e4m3"')


@unix_only
@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["-m", "narrowcast", "convert", "in.npy", "out.npy", "--to", "e2m1"], 2),
        (["-c", "import narrowcast; narrowcast.convert('in.npy', 'out.npy', 'e2m1')"], -2),
    ],
)
def test_ctrl_c_leaves_nothing(tmp_path, arguments, status):
    # A sparse file, which takes no room and many seconds to convert.
    np.lib.format.open_memmap(tmp_path / "in.npy", "w+", np.float64, (1 << 32,))
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while len(names(tmp_path)) == 1 and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(signal.SIGINT)
        errors = process.stderr.read()
    assert process.returncode == status, errors
    assert ("KeyboardInterrupt" in errors) == (arguments[0] == "-c")
    assert names(tmp_path) == ["in.npy"]


def test_the_command_is_quiet_on_a_closed_pipe(model):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "narrowcast", "inspect", model]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_the_command_returns_its_status():
    usage = run_python("-m", "narrowcast", "convert")
    assert usage.returncode == 2
    assert "Usage: narrowcast convert" in usage.stderr
    assert run_python("-m", "narrowcast", "--version").stdout == f"narrowcast {nc.__version__}\n"
