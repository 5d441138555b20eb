"""Files that PyTorch and NumPy wrote are read as they read them."""

import argparse
import collections
import json
import os
import pickle
import tarfile
import zipfile

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.utils.serialization
import transformers
from safetensors.torch import load_file, save_file

import narrowcast

both_forms = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def save(contents, path, zipped=True, **options):
    torch.save(contents, path, _use_new_zipfile_serialization=zipped, **options)
    return path


def bytes_of(tensor):
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().flatten())
    return flat.view(torch.uint8).numpy().tobytes()


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        assert (found[name].dtype, found[name].shape) == (tensor.dtype, tensor.shape), name
        assert bytes_of(found[name]) == bytes_of(tensor), name


@both_forms
@pytest.mark.parametrize("protocol", [1, 2, 4])
def test_every_type_and_every_view_of_a_storage(tmp_path, converted, zipped, protocol):
    base, large = torch.randn(6, 10, 8), torch.randn(1500, 1100)
    types = "float64 float32 float16 bfloat16 int64 int32 int16 int8 uint8 bool complex64"
    types += " float8_e4m3fn float8_e5m2 uint16" * zipped
    tensors = {name: (base * 9).abs().to(getattr(torch, name)) for name in types.split()}
    tensors |= {
        "whole": base,
        "tied": base,
        "offset": base[2:],
        "stepped": base[::2, 1::3, 2:5],
        "permuted": base.permute(2, 0, 1),
        "repeated": base[0, 0].expand(5, 8),
        "overlapping": base.flatten().unfold(0, 7, 2),
        "scalar": base[1, 2, 3],
        "empty": base[:0],
        "parameter": torch.nn.Parameter(torch.randn(3, 2)),
        "large_transposed": large.T,
        "large_column": large[:, 5],
        "channels_last": torch.randn(4, 3, 5, 5).to(memory_format=torch.channels_last),
    }
    path = save(tensors, tmp_path / "model.pt", zipped, pickle_protocol=protocol)
    assert_same(converted(path, "bf16", keep="*"), tensors)
    narrowed = {
        name: tensor.bfloat16() if tensor.is_floating_point() else tensor
        for name, tensor in tensors.items()
    }
    assert_same(converted(path, "bf16"), narrowed)


class RunsCode:
    def __init__(self, witness):
        self.witness = str(witness)

    def __reduce__(self):
        return os.mkdir, (self.witness,)


@both_forms
def test_objects_are_listed_and_never_run(cli, tmp_path, zipped):
    layer = torch.nn.Linear(4, 3)
    contents = {
        "epoch": 7,
        "state_dict": layer.state_dict(),
        "arguments": argparse.Namespace(rate=0.1),
        "trap": RunsCode(tmp_path / "witness"),
        "numpy": np.arange(3),
        "optimizer": {"state": {0: {"mean": torch.ones(2)}}, "moments": [torch.zeros(1)]},
    }
    path = save(contents, tmp_path / "last.ckpt", zipped)
    report = cli("convert", path, tmp_path / "out.safetensors", "--to", "f32")
    more = {"optimizer.state.0.mean": torch.ones(2), "optimizer.moments.0": torch.zeros(1)}
    assert_same(load_file(tmp_path / "out.safetensors"), layer.state_dict() | more)
    assert not (tmp_path / "witness").exists()
    assert report["left_out_objects"] == ["epoch", "arguments", "trap", "numpy"]
    assert cli("inspect", path)["left_out_objects"] == report["left_out_objects"]
    assert report["warnings"] == []


class Weights(collections.OrderedDict):
    pass


Pair = collections.namedtuple("Pair", "first second")


@both_forms
@pytest.mark.parametrize("protocol", [1, 2, 4])
def test_tensors_within_objects_are_read(tmp_path, converted, zipped, protocol):
    def read(contents):
        path = save(contents, tmp_path / "a.pt", zipped, pickle_protocol=protocol)
        return converted(path, "f32")

    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    weights, one = model.state_dict(), torch.ones(1)
    assert_same(read(model), weights)
    assert_same(read({"model": model, "step": one}), weights | {"step": one})
    assert_same(
        read({"ema": model, "optimizer": {"mean": one}}),
        {f"ema.{name}": tensor for name, tensor in weights.items()} | {"optimizer.mean": one},
    )
    assert_same(
        read({"model": Weights(weights), "losses": [0.5] * 2500 + [one]}),
        weights | {"losses.2500": one},
    )
    holder = argparse.Namespace(table=one, queue=collections.deque([one + 1]))
    holder.itself = holder
    assert_same(
        read({"holder": holder, "pair": Pair(3, one + 2)}),
        {"holder.table": one, "holder.queue.0": one + 1, "pair.1": one + 2},
    )


@pytest.mark.parametrize(
    ("unread", "words"),
    [
        ({"table": torch.eye(3).to_sparse()}, "to_dense()"),
        ({"table": np.eye(3)}, "NumPy"),
        ({"table": torch.ones(3).untyped_storage()}, "storage"),
        ({"module": {"w": torch.empty(0)}, "ds_version": "0.16"}, "zero_to_fp32.py"),
    ],
)
def test_weights_that_cannot_be_read_are_never_left_out(cli, refusal, tmp_path, unread, words):
    path = save({"bias": torch.ones(2)} | unread, tmp_path / "a.pt")
    assert words in refusal("convert", path, tmp_path / "b.safetensors", "--to", "f32")
    assert words in refusal("compare", path, path)
    assert [words in problem for problem in cli("inspect", path)["problems"]] == [True]


def flipped(path, member, place):
    """A copy of an archive with one wrong bit in the member whose name has this ending."""
    data = bytearray(path.read_bytes())
    with zipfile.ZipFile(path) as archive:
        [contents] = [archive.read(name) for name in archive.namelist() if name.endswith(member)]
    data[data.index(contents) + place % len(contents)] ^= 1
    copy = path.with_stem("flipped")
    copy.write_bytes(data)
    return copy


@pytest.mark.parametrize("place", [0, 1_500_000, -1])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[100:200], np.s_[:, ::2], "transposed"])
def test_a_flipped_bit_in_a_storage_is_found(tmp_path, converted, view, place):
    whole = torch.randn(900, 800)
    tensors = {"w": whole.T if view == "transposed" else whole[view]}
    path = save(tensors, tmp_path / "a.pt")
    assert_same(converted(path, "f32"), tensors)
    with pytest.raises(ValueError, match="checksum"):
        converted(flipped(path, "data/0", place), "f32")


def test_a_flipped_bit_in_a_name_or_an_array_is_found(refusal, tmp_path):
    path = save({"abcdefghijklmnop": torch.ones(2)}, tmp_path / "a.pt")
    assert "checksum" in refusal("inspect", flipped(path, "data.pkl", 20))
    np.savez(tmp_path / "a.npz", w=np.arange(9, dtype="f4"))
    assert "checksum" in refusal("inspect", flipped(tmp_path / "a.npz", "w.npy", -1))


def test_a_file_without_checksums_opens(tmp_path, converted):
    tensors = {"w": torch.randn(9, 9)}
    with torch.utils.serialization.config.patch("save.compute_crc32", False):
        path = save(tensors, tmp_path / "a.pt")
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is not None
    assert_same(converted(path, "f32"), tensors)


@pytest.mark.parametrize("wrapper", ["state_dict", "model", "module", "params_ema"])
def test_a_wrapper_is_not_part_of_the_names(tmp_path, converted, wrapper):
    weights = collections.OrderedDict({"a.weight": torch.randn(2, 2)})
    assert_same(converted(save({wrapper: weights, "step": 3}, tmp_path / "a.pth"), "f32"), weights)


def test_an_archive_that_was_zipped_again_reads_the_same(tmp_path, converted):
    tensors = {"plain": torch.randn(700, 900), "transposed": torch.randn(1300, 1000).T}
    with (
        zipfile.ZipFile(save(tensors, tmp_path / "a.pt")) as old,
        zipfile.ZipFile(tmp_path / "b.pt", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
    ):
        for name in reversed(old.namelist()):
            with new.open("other root/" + name.split("/", 1)[1], "w", force_zip64=True) as member:
                member.write(old.read(name))
    assert_same(converted(tmp_path / "b.pt", "f32"), tensors)


def test_what_is_no_file_of_tensors_is_refused_by_name(refusal, tmp_path):
    with zipfile.ZipFile(tmp_path / "script.pt", "w") as archive:
        for name in ["data.pkl", "code/__torch__.py", "constants.pkl"]:
            archive.writestr(f"script/{name}", pickle.dumps(()))
    with tarfile.open(tmp_path / "old.pth", "w") as archive:
        archive.addfile(tarfile.TarInfo("sys_info"))
    (tmp_path / "pickle.pt").write_bytes(pickle.dumps({"a": 1}))
    (tmp_path / "numbers.bin").write_bytes(np.arange(64, dtype="<f4").tobytes())
    save({"huge": torch.ones(1).expand(1 << 20, 1 << 20)}, tmp_path / "huge.pt")
    zeros = torch.zeros(1 << 22, dtype=torch.uint8)
    save([zeros[start::512] for start in range(500)], tmp_path / "scattered.pt")
    nested = [torch.ones(1)]
    for _ in range(25):
        nested = [nested, nested, nested]
    save(nested, tmp_path / "shared.pt")
    for name, words in {
        "script.pt": "TorchScript",
        "old.pth": "torch.load(OLD, weights_only=False)",
        "pickle.pt": "torch.save",
        "numbers.bin": ".raw",
        "huge.pt": "limit",
        "scattered.pt": "limit",
        "shared.pt": "repeats its objects",
    }.items():
        assert words in refusal("inspect", tmp_path / name)


@pytest.mark.parametrize("name", ["zip.pt", "legacy.pt", "stored.npz", "deflated.npz"])
def test_a_cut_file_is_refused_and_nothing_is_written(tmp_path, name):
    path, tensors = tmp_path / name, {"a": torch.randn(9, 9), "b": torch.randn(20)}
    if name.endswith(".pt"):
        save(tensors, path, name == "zip.pt")
    else:
        (np.savez if name == "stored.npz" else np.savez_compressed)(path, **tensors)
    whole = path.read_bytes()
    for length in range(40, len(whole), 13):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"cut short|damaged"):
            narrowcast.convert(path, tmp_path / "out.safetensors")
    assert [each.name for each in tmp_path.iterdir()] == [name]


def bin_folder(folder, shards):
    """A small model with tied weights, as transformers 4 saved it."""
    config = transformers.LlamaConfig(
        vocab_size=96,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        tie_word_embeddings=True,
    )
    model = transformers.LlamaForCausalLM(config).eval()
    config.save_pretrained(folder)
    (folder / "tf_model.h5").write_bytes(b"another copy")
    save(argparse.Namespace(), folder / "training_args.bin")
    weights = model.state_dict()
    if shards == 1:
        save(weights, folder / "pytorch_model.bin")
        return model
    files = [f"pytorch_model-{number + 1:05}-of-{shards:05}.bin" for number in range(shards)]
    places = {name: files[number % shards] for number, name in enumerate(weights)}
    for file in files:
        save({name: weights[name] for name in weights if places[name] == file}, folder / file)
    index = {"metadata": {"total_size": 0}, "weight_map": places}
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    return model


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize(
    ("options", "most_error"),
    [(["f32"], 0), (["bf16", "--rounding", "stochastic"], 0.02), (["fp8-channel"], 0.1)],
)
def test_a_bin_folder_becomes_one_that_transformers_loads(
    cli, tmp_path, shards, options, most_error
):
    source, target = tmp_path / "bin", tmp_path / "out"
    original = bin_folder(source, shards)
    report = cli("convert", source, target, "--to", *options)
    assert (report["left_out"], report["copied"]) == (["tf_model.h5"], ["training_args.bin"])
    assert not list(target.glob("pytorch_model*"))
    assert cli("inspect", target)["problems"] == []
    assert cli("compare", source, target, "--min-sqnr", 25)["matches"]

    model, loading = type(original).from_pretrained(target, output_loading_info=True)
    assert not any(loading.values())
    assert model.lm_head.weight is model.model.embed_tokens.weight
    ids = torch.arange(20)[None]
    with torch.no_grad():
        assert (model(ids).logits - original(ids).logits).abs().max() <= most_error


@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
def test_npz_is_read_and_written(cli, tmp_path, savez):
    random = np.random.default_rng(0)
    arrays = {
        "large": random.normal(size=(900, 700)).astype(np.float32),
        "fortran": np.asfortranarray(random.normal(size=(1200, 1000)).astype(np.float32)),
        "layer/big-endian é": random.normal(size=5).astype(">f8"),
        "scalar": np.float32(0.1),
        "empty": np.zeros((0, 3)),
        "counts": np.arange(4),
        "mask": np.array([True, False]),
    }
    savez(tmp_path / "a.npz", **arrays, labels=np.array(["cat", "dog"]))
    options = ["convert", tmp_path / "a.npz", tmp_path / "b.npz", "--to", "f16"]
    planned, report = cli(*options, "--dry-run"), cli(*options)
    assert planned["output_bytes"] == report["output_bytes"] == (tmp_path / "b.npz").stat().st_size
    assert report["left_out_objects"] == ["labels"]
    with zipfile.ZipFile(tmp_path / "b.npz") as archive:
        assert archive.testzip() is None
    with np.load(tmp_path / "b.npz") as written:
        assert list(written) == list(arrays)
        for name, array in arrays.items():
            expected = array.astype(np.float16) if array.dtype.kind == "f" else array
            np.testing.assert_array_equal(written[name], expected, strict=True)


def test_narrow_types_pass_through_npz(cli, refusal, tmp_path, converted):
    weights = {"w": torch.randn(8, 4).bfloat16()}
    save_file(weights, tmp_path / "a.safetensors")
    cli("convert", tmp_path / "a.safetensors", tmp_path / "ours.npz", "--to", "bf16")
    assert_same(converted(tmp_path / "ours.npz", "bf16"), weights)

    array = weights["w"].float().numpy().astype(ml_dtypes.bfloat16)
    for stored in (array, array.view(np.uint16)):
        np.savez(tmp_path / "theirs.npz", w=stored)
        assert_same(converted(tmp_path / "theirs.npz", "bf16", source_dtype="bf16"), weights)
    np.savez(tmp_path / "theirs.npz", w=np.zeros(4, "V1"))
    assert "--from" in refusal("inspect", tmp_path / "theirs.npz")


def test_object_arrays_and_wrong_checksums_are_refused(refusal, tmp_path):
    np.savez(tmp_path / "a.npz", w=np.ones(2), things=np.array([{}, 1], dtype=object))
    message = refusal("inspect", tmp_path / "a.npz")
    assert "things" in message
    assert "object" in message

    np.savez_compressed(tmp_path / "b.npz", w=np.random.default_rng(0).integers(0, 256, 9000, "u1"))
    damaged = bytearray((tmp_path / "b.npz").read_bytes())
    damaged[5000] ^= 1
    (tmp_path / "b.npz").write_bytes(damaged)
    assert "damaged" in refusal("inspect", tmp_path / "b.npz")


def test_raw_buffers(cli, refusal, tmp_path):
    values = np.random.default_rng(0).normal(size=(6, 4)).astype(ml_dtypes.bfloat16)
    raw, out = tmp_path / "dump.raw", tmp_path / "out.npy"
    raw.write_bytes(values.tobytes())
    for shape in ["6,4", "6x4", "(6, 4)"]:
        cli("convert", raw, out, "--from", "bf16", "--shape", shape, "--to", "f32", "--force")
        np.testing.assert_array_equal(np.load(out), values.astype(np.float32), strict=True)
    assert cli("inspect", raw, "--from", "bf16")["tensors"][0]["shape"] == [24]
    assert cli("compare", raw, out, "--from", "bf16")["matches"]

    np.save(out, np.asfortranarray(values.astype(np.float32)))
    cli("convert", out, tmp_path / "again.raw", "--to", "bf16")
    assert (tmp_path / "again.raw").read_bytes() == raw.read_bytes()
    narrowcast.convert(raw, out, "f64", source_dtype="bf16", shape=(2, 12), force=True)
    np.testing.assert_array_equal(np.load(out), values.reshape(2, 12).astype(float), strict=True)

    assert "--from" in refusal("inspect", raw)
    assert "takes 50 bytes, but the file has 48" in refusal(
        "inspect", raw, "--from", "bf16", "--shape", "5,5"
    )
    assert "is for a .raw file" in refusal("inspect", out, "--shape", "24")
