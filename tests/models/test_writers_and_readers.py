"""Whatever one part of narrowcast writes, every other part reads, with the same values."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest
import torch
from comfy_kitchen.backends.eager import quantization as kitchen
from compressed_tensors.compressors.pack_quantized.helpers import unpack_from_int32
from safetensors.torch import load_file, save_file

import llama_cpp_tools
import narrowcast as nc

FLOATS = ["fp8-tensor", "fp8-channel", "fp8-block", "mxfp8", "mxfp4", "nvfp4"]
INTEGERS = ["int8-channel", "int4", "int4-g64", "int4-g32"]
BLOCKS = [
    "q4_0",
    "q4_1",
    "q5_0",
    "q5_1",
    "q8_0",
    "q2_k",
    "q3_k",
    "q4_k",
    "q5_k",
    "q6_k",
    "iq4_nl",
    "iq4_xs",
]
LAYER = "model.layers.0.mlp.down_proj.weight"


def weights(*shape):
    """Its columns differ in size, so that a scale in the wrong place shows."""
    values = np.random.default_rng(shape).normal(0, 0.02, shape)
    return (values * np.linspace(1, 9, shape[-1])).astype(np.float32)


@pytest.fixture
def read_by_all(tmp_path):
    """A file's one quantized weight, on which `load`, `convert` and `save` must agree."""

    def run(path):
        plain, again = tmp_path / "plain.safetensors", tmp_path / "again.safetensors"
        nc.convert(path, plain, "f32", force=True)
        [values] = (tensor.numpy().copy() for tensor in load_file(plain).values())
        for mmap in (False, True):
            loaded = nc.load(path, mmap=mmap)
            assert loaded.codes.flags.writeable != mmap
            np.testing.assert_array_equal(nc.dequantize(loaded), values, strict=True)
        nc.save(again, loaded, force=True)
        assert nc.load(again).scheme == loaded.scheme
        np.testing.assert_array_equal(nc.dequantize(nc.load(again)), values, strict=True)
        return values

    return run


@pytest.mark.parametrize(
    ("scheme", "shape"),
    [(scheme, (3, 2, 512)) for scheme in [*BLOCKS, *INTEGERS, "int4-g256", "int8-convrot"]]
    + [(scheme, (130, 66)) for scheme in [*FLOATS, "mxfp6-e2m3", "mxfp6-e3m2"]]
    + [("q8_0", (5, columns)) for columns in (50, 100, 300)]
    + [("q8_0", (40,)), ("fp8-tensor", (2, 3, 5)), ("q4_k", (0, 256)), ("q5_1", (600, 512))],
)
def test_what_save_wrote(tmp_path, read_by_all, scheme, shape):
    q, path = nc.quantize(weights(*shape), scheme), tmp_path / "saved.safetensors"
    nc.save(path, q)
    np.testing.assert_array_equal(read_by_all(path), nc.dequantize(q), strict=True)
    mapped = nc.load(path, mmap=True)
    assert (mapped.scheme, mapped.shape) == (scheme, shape)
    assert isinstance(mapped.codes, np.memmap) == (q.codes.size > 0)


@pytest.mark.parametrize("scheme", [*BLOCKS, "mxfp4", "nvfp4"])
def test_what_convert_wrote_into_gguf(tmp_path, read_by_all, scheme):
    x, name, target = weights(350, 768), "blk.0.ffn_up.weight", tmp_path / "b.gguf"
    writer = gguf.GGUFWriter(tmp_path / "a.gguf", "llama")
    writer.add_tensor(name, x)
    source = llama_cpp_tools.finish(writer, tmp_path / "a.gguf")
    nc.convert(source, target, "f16", set={name: scheme})
    blocks, *factor = gguf.GGUFReader(target).tensors
    assert blocks.tensor_type.name.lower() == scheme
    theirs = gguf.dequantize(blocks.data, blocks.tensor_type) * (factor[0].data if factor else 1)
    np.testing.assert_array_equal(read_by_all(target), theirs)
    ours = nc.dequantize(nc.quantize(x, scheme, "best"))
    np.testing.assert_allclose(theirs, ours, rtol=2e-7 * (scheme == "nvfp4"))


@pytest.mark.filterwarnings("ignore:.*:UserWarning")
@pytest.mark.parametrize("scheme", FLOATS + INTEGERS)
def test_what_convert_wrote_into_a_folder(cli, tmp_path, read_by_all, scheme):
    x, source, target = torch.from_numpy(weights(384, 768)), tmp_path / "a", tmp_path / "b"
    source.mkdir()
    (source / "config.json").write_text('{"model_type": "llama", "dtype": "bfloat16"}')
    save_file({LAYER: x.bfloat16()}, source / "model.safetensors")
    nc.convert(source, target, scheme)
    assert cli("inspect", target)["problems"] == []
    assert nc.load(target).scheme == scheme
    values = read_by_all(target / "model.safetensors")
    assert np.linalg.norm(values - x.numpy()) < 0.15 * np.linalg.norm(x)
    if scheme in INTEGERS:
        stored = load_file(target / "model.safetensors")
        scales, shape = stored[LAYER + "_scale"].float(), stored[LAYER + "_shape"].tolist()
        codes = unpack_from_int32(stored[LAYER + "_packed"], int(scheme[3]), torch.Size(shape))
        theirs = codes * scales.repeat_interleave(768 // scales.shape[1], 1)
        np.testing.assert_array_equal(values, theirs)


@pytest.mark.filterwarnings("ignore:.*:UserWarning")
@pytest.mark.parametrize(
    ("scheme", "shape"),
    [(scheme, (128, 128)) for scheme in ["fp8-tensor", "mxfp8", "nvfp4"]]
    + [("int8-convrot", (400, 768))],
)
def test_what_convert_wrote_for_comfyui(tmp_path, read_by_all, scheme, shape):
    x, layer = torch.from_numpy(weights(*shape)), "single_blocks.0.linear1"
    source, target = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    save_file({f"{layer}.weight": x}, source)
    nc.convert(source, target, scheme)
    values = read_by_all(target)
    assert np.linalg.norm(values - x.numpy()) < 0.12 * np.linalg.norm(x)
    if scheme == "int8-convrot":
        stored = load_file(target)
        marker = json.loads(bytes(stored[f"{layer}.comfy_quant"].tolist()))
        assert marker == {"format": "int8_tensorwise", "convrot": True, "convrot_groupsize": 256}
        codes, scales = stored[f"{layer}.weight"], stored[f"{layer}.weight_scale"]
        theirs = kitchen.dequantize_int8_convrot_weight(codes, scales, 256)
        np.testing.assert_allclose(values, theirs, atol=1e-6)
        # Their rotation rounds at each step, so a code near a tie may differ.
        their_codes, their_scales = kitchen.quantize_int8_convrot_weight(x, 256)
        torch.testing.assert_close(scales, their_scales, rtol=1e-5, atol=0)
        assert (codes != their_codes).float().mean() < 1e-3


def test_rotated_codes_are_faked_and_measured_but_not_searched():
    x = weights(4, 512)
    q = nc.quantize(x, "int8-convrot")
    np.testing.assert_array_equal(nc.fake_quantize(x, q.scheme), nc.dequantize(q))
    assert nc.loss(x, q.scheme).max_abs_error == np.abs(nc.dequantize(q).astype(float) - x).max()
    with pytest.raises(ValueError, match="rotated"):
        nc.vecdot(q, x[0])
    with pytest.raises(ValueError, match="multiple of"):
        nc.quantize(x[:, :384], q.scheme)


def test_save_takes_the_longest_name_and_one_of_several_wins(tmp_path):
    q = nc.quantize(weights(64, 512), "q8_0")
    paths = [tmp_path / (f"{number}" * 255) for number in range(10)]
    with ThreadPoolExecutor(4) as pool:
        for path in paths:
            runs = [pool.submit(nc.save, path, q) for _ in range(4)]
            assert [type(run.exception()) for run in runs if run.exception()] == [
                FileExistsError
            ] * 3
    assert sorted(tmp_path.iterdir()) == paths


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a limit on the size of files")
def test_the_next_save_removes_what_a_killed_one_left(tmp_path):
    path = tmp_path / "rows.safetensors"
    program = f"""
import resource, signal, numpy, narrowcast as nc
q = nc.quantize(numpy.ones((512, 512), "f4"), "q8_0")
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
nc.save({str(path)!r}, q)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode < 0
    assert not path.exists()
    nc.save(path, nc.quantize(weights(2, 32), "q8_0"))
    assert list(tmp_path.iterdir()) == [path]
