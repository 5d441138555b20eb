"""`--imatrix`, the importance that a model gets by default, and `--size`."""

import json
import os
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest
import torch
import transformers

import narrowcast as nc
from llama_cpp_tools import finish

WIDTH, HIDDEN, EXPERTS = 256, 512, 3
QUERY, DOWN = "blk.0.attn_q.weight", "blk.1.ffn_down_exps.weight"


def write_model(path, architecture="llama", spoil=None):
    """Two blocks, the second with experts. Four components of the stream are far larger."""
    generator, writer = np.random.default_rng(0), gguf.GGUFWriter(path, architecture)
    writer.add_block_count(2)
    writer.add_head_count(4)
    writer.add_expert_used_count(2)
    writer.add_string("quantize.imatrix.file", "an earlier one")
    norm = np.ones(WIDTH, np.float32)
    norm[::64] = 30
    shapes = {"token_embd": (96, WIDTH), "output": (96, WIDTH), "blk.1.ffn_gate_inp": (3, WIDTH)}
    for block, (stack, ending) in enumerate([((), ""), ((EXPERTS,), "_exps")]):
        for layer in ("q", "k", "v", "output"):
            shapes[f"blk.{block}.attn_{layer}"] = WIDTH, WIDTH
        for layer in ("gate", "up"):
            shapes[f"blk.{block}.ffn_{layer}{ending}"] = *stack, HIDDEN, WIDTH
        shapes[f"blk.{block}.ffn_down{ending}"] = *stack, WIDTH, HIDDEN
        for layer in ("attn", "ffn"):
            writer.add_tensor(f"blk.{block}.{layer}_norm.weight", norm)
    writer.add_tensor("output_norm.weight", norm if spoil is None else norm * spoil)
    for name, shape in shapes.items():
        values = generator.normal(0, 0.02, shape)
        writer.add_tensor(f"{name}.weight", values.astype("f4" if "inp" in name else "f2"))
    return finish(writer, path)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model") / "model.gguf")


def tensors(path):
    all = gguf.GGUFReader(path).tensors
    return {each.name: gguf.dequantize(each.data, each.tensor_type) for each in all}


def keys(path):
    fields, prefix = gguf.GGUFReader(path).fields, "quantize.imatrix."
    return {key[len(prefix) :]: fields[key].contents() for key in fields if key.startswith(prefix)}


def peaked(columns, *peaks):
    """For each peak, a row in which every 32nd column from that one matters."""
    rows = np.ones((len(peaks), columns), np.float32)
    for row, peak in zip(rows, peaks, strict=True):
        row[peak::32] = 1e4
    return rows


def write_imatrix(path, entries):
    """In the form that the name tells. A row of zeros is an expert that got no token."""
    if path.suffix == ".dat":
        data = struct.pack("<i", len(entries))
        for name, rows in entries.items():
            data += struct.pack(f"<i{len(name)}s2i", len(name), name.encode(), 7, rows.size)
            data += np.where(rows.any(1, keepdims=True), rows * 7, 7).astype("<f4").tobytes()
        path.write_bytes(data + struct.pack("<2i", 12, 14) + b"/home/wiki.txt")
        return path
    writer = gguf.GGUFWriter(path, "")
    writer.add_array("imatrix.datasets", ["/home/wiki.txt"])
    writer.add_uint32("imatrix.chunk_count", 12)
    for name, rows in entries.items():
        writer.add_tensor(f"{name}.in_sum2", rows * 4)
        writer.add_tensor(f"{name}.counts", rows.any(1, keepdims=True) * np.float32(4))
    return finish(writer, path)


def favour(before, after, columns):
    """The squared error of some columns, beside that of all."""
    errors = (after - before) ** 2
    return errors[..., columns].mean() / errors.mean()


@pytest.mark.parametrize("form", ["imatrix.gguf", "imatrix.dat"])
def test_a_file_gives_each_expert_its_row_and_the_probe_the_rest(model, form, tmp_path):
    experts = peaked(HIDDEN, 3, 9, 0) * np.float32([[1], [1], [0]])
    imatrix = write_imatrix(tmp_path / form, {QUERY: peaked(WIDTH, 5), DOWN: experts})
    outputs = [tmp_path / name for name in ("file.gguf", "probe.gguf")]
    report = nc.convert(model, outputs[0], "q4_k_s", imatrix=imatrix)
    nc.convert(model, outputs[1], "q4_k_s")
    before, after, probed = map(tensors, (model, *outputs))
    assert favour(before[QUERY], after[QUERY], slice(5, None, 32)) < 0.2
    for expert, peak in enumerate([3, 9]):
        assert favour(before[DOWN][expert], after[DOWN][expert], slice(peak, None, 32)) < 0.2
    assert (after[DOWN][2] == probed[DOWN][2]).all()
    assert all((after[name] == probed[name]).all() for name in set(after) - {QUERY, DOWN})
    assert report["importance"] == f"from {form}, and from random tokens where that has none"
    expected = {"file": form, "entries_count": 2, "chunks_count": 12}
    assert keys(outputs[0]) == {**expected, "dataset": "wiki.txt, random tokens"}
    assert keys(outputs[1]) == {"dataset": "random tokens"}


@pytest.mark.parametrize("form", ["imatrix.gguf", "imatrix.dat"])
def test_a_wrong_file_is_refused(model, form, tmp_path):
    def refused(imatrix, to="q4_0"):
        with pytest.raises((ValueError, FileNotFoundError)) as error:
            nc.convert(model, tmp_path / "out.gguf", to, imatrix=imatrix)
        assert not (tmp_path / "out.gguf").exists()
        return str(error.value)

    path, good = tmp_path / form, peaked(WIDTH, 5)
    for entries in [{QUERY: peaked(384, 5)}, {QUERY: good, "blk.2.attn_q.weight": good}]:
        assert "another model" in refused(write_imatrix(path, entries))
    assert "another model" in refused(write_imatrix(path, {DOWN: peaked(HIDDEN, 1, 2)}))
    for wrong in (np.nan, np.inf, -1):
        assert "not finite" in refused(write_imatrix(path, {QUERY: good * np.float32(wrong)}))
    assert "no effect" in refused(write_imatrix(path, {QUERY: good}), "f16")
    whole = path.read_bytes()
    for length in (len(whole) - 40, len(whole) // 2, 30):
        path.write_bytes(whole[:length])
        assert "cut short" in refused(path)
    assert "not an importance matrix" in refused(model)
    assert "no such file" in refused(tmp_path / "missing")


def test_by_default_the_large_activations_are_favoured(model, tmp_path):
    before = tensors(model)
    for imatrix, (least, most) in {None: (0, 0.4), "none": (0.8, 1.2)}.items():
        nc.convert(model, tmp_path / "out.gguf", "iq4_xs", imatrix=imatrix, force=True)
        after = tensors(tmp_path / "out.gguf")
        for name in (QUERY, "blk.1.ffn_up_exps.weight"):
            assert least < favour(before[name], after[name], slice(0, None, 64)) < most
    assert keys(tmp_path / "out.gguf") == {}


@pytest.mark.parametrize(
    ("change", "cause"), [({"architecture": "olmo"}, "architecture"), ({"spoil": 1e36}, "finite")]
)
def test_a_model_that_cannot_be_probed_gets_equal_importance(change, cause, tmp_path):
    source = write_model(tmp_path / "model.gguf", **change)
    report = nc.convert(source, tmp_path / "default.gguf", "q4_0")
    nc.convert(source, tmp_path / "none.gguf", "q4_0", imatrix="none")
    assert report["importance"].startswith("equal, as ")
    assert cause in report["importance"]
    assert (tmp_path / "default.gguf").read_bytes() == (tmp_path / "none.gguf").read_bytes()
    assert 0.97e6 < nc.convert(source, tmp_path / "sized.gguf", size="1MB")["output_bytes"] <= 1e6


def test_the_bytes_depend_on_no_machine(model, tmp_path):
    def convert(name, threads, isa=""):
        command = ["narrowcast", "convert", model, tmp_path / name, "--size", "1.2MB"]
        environment = {**os.environ, "NARROWCAST_ISA": isa}
        subprocess.run([*command, "--threads", str(threads)], env=environment, check=True)
        return (tmp_path / name).read_bytes()

    with ThreadPoolExecutor(1) as executor:
        nc.convert(model, tmp_path / "tasks.gguf", size=1_200_000, executor=executor)
    expected = (tmp_path / "tasks.gguf").read_bytes()
    assert convert("one.gguf", 1) == convert("three.gguf", 3, "scalar") == expected


def test_a_size_is_met_and_more_room_gives_less_error(model, tmp_path, cli):
    noises = []
    for size in (800_000, 1_100_000, 1_700_000):
        output = tmp_path / f"{size}.gguf"
        report = cli("convert", model, output, "--size", size)
        assert 0.99 * size <= output.stat().st_size == report["output_bytes"] <= size
        rehearsal = cli("convert", model, tmp_path / "dry.gguf", "--size", size, "--dry-run")
        assert rehearsal["tensors"] == report["tensors"]
        noises.append(-report["total"]["sqnr_db"])
    assert noises == sorted(noises, reverse=True)
    assert not (tmp_path / "dry.gguf").exists()


def test_patterns_hold_and_the_ends_are_told(model, tmp_path, refusal):
    output, how = tmp_path / "out.gguf", {"keep": "output.*", "set": {"*attn_v*": "q8_0"}}
    message = refusal("convert", model, output, "--size", "100kB")
    least = int(message.split("--size ")[1].split()[0])
    assert nc.convert(model, output, size=least)["output_bytes"] <= least
    with pytest.raises(ValueError, match=f"size={least}"):
        nc.convert(model, output, size=least - 1, force=True)
    report = nc.convert(model, output, size="900KiB", force=True, **how)
    types = {tensor["name"]: tensor["to"] for tensor in report["tensors"]}
    assert (types["output.weight"], types["blk.1.attn_v.weight"]) == ("f16", "q8_0")
    assert output.stat().st_size <= 900 * 1024
    nc.convert(model, output, size="1GB", force=True)
    assert output.read_bytes() == model.read_bytes()
    for wrong in ("5G", "-1", "1.5", "many", "99999999999TB"):
        with pytest.raises(ValueError, match="is not a size"):
            nc.convert(model, output, size=wrong)
    with pytest.raises(ValueError, match="either"):
        nc.convert(model, output, "q4_0", size="1MB")


def test_a_folder_of_a_size_runs_in_transformers(tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "intermediate_size": 384, "num_hidden_layers": 4}
    config = transformers.LlamaConfig(vocab_size=64, num_attention_heads=4, **sizes)
    original = transformers.LlamaForCausalLM(config).to(torch.bfloat16).eval()
    original.save_pretrained(tmp_path / "model")
    imatrix = write_imatrix(tmp_path / "imatrix.dat", {QUERY: peaked(256, 5)})
    report = nc.convert(tmp_path / "model", tmp_path / "out", size="1.8MB", imatrix=imatrix)
    assert 0.97 * 1.8e6 < sum(file.stat().st_size for file in (tmp_path / "out").iterdir()) <= 1.8e6
    assert report["importance"].startswith("from imatrix.dat, and")
    declared = json.loads((tmp_path / "out" / "config.json").read_text())["quantization_config"]
    assert len(declared["config_groups"]) > 1
    loaded, tokens = transformers.LlamaForCausalLM.from_pretrained(tmp_path / "out"), [[1, 5, 9]]
    expected, found = (each(torch.tensor(tokens)).logits.float() for each in (original, loaded))
    assert (found - expected).norm() < 0.2 * expected.norm()
