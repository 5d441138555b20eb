"""Fake quantization, and slicing, saving and loading a `Quantized`."""

import json
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import safetensors.torch
import torch
from arrays import BF16, SCHEMES, STOCHASTIC, assert_same_bits, normal, run_python

import narrowcast as nc

IN_CHECKPOINTS = ["fp8-tensor", "fp8-channel", "fp8-block", "mxfp8", "mxfp4", "nvfp4"]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_fake_quantize_and_loss_follow_the_codes(scheme):
    x = normal(140, 70).astype(BF16)
    q = nc.quantize(x, scheme, **STOCHASTIC)
    expected, lazy = nc.dequantize(q, "bf16"), da.from_array(x, (50, 20))
    assert_same_bits(nc.fake_quantize(x, scheme, **STOCHASTIC), expected)
    assert_same_bits(nc.fake_quantize(lazy, scheme, **STOCHASTIC).compute(), expected)
    assert_same_bits(nc.fake_quantize(x, scheme, dtype="f32", **STOCHASTIC), nc.dequantize(q))

    errors = x.astype(np.float64) - nc.dequantize(q)
    sqnr_db = 10 * np.log10((x.astype(np.float64) ** 2).sum() / (errors**2).sum())
    for report in (nc.loss(x, scheme, **STOCHASTIC), nc.loss(lazy, scheme, **STOCHASTIC)):
        assert (report.count, report.max_abs_error) == (x.size, np.abs(errors).max())
        assert report.sqnr_db == pytest.approx(sqnr_db, rel=1e-12)

    tensor = nc.to_torch(x)
    assert nc.fake_quantize(tensor, scheme, out=tensor, **STOCHASTIC) is tensor
    assert_same_bits(x, expected)


@pytest.mark.parametrize("scheme", IN_CHECKPOINTS)
def test_quantize_gives_what_convert_stores(scheme, tmp_path):
    name, x = "model.layers.0.mlp.down_proj.weight", normal(256, 256).astype(BF16)
    source, target = tmp_path / "model", tmp_path / "quantized"
    source.mkdir()
    (source / "config.json").write_text('{"model_type": "llama", "dtype": "bfloat16"}')
    safetensors.torch.save_file({name: nc.to_torch(x)}, source / "model.safetensors")
    nc.convert(source, target, to=scheme)
    stored = nc.load(target / "model.safetensors")
    options = {"scale_dtype": "bf16"} if scheme.startswith("fp8") else {"scale_rule": "best"}
    q = nc.quantize(x, scheme, **options)
    assert (stored.scheme, stored.shape, stored.global_scale) == (scheme, x.shape, q.global_scale)
    assert_same_bits(stored.codes, q.codes)
    assert_same_bits(stored.scales.astype(q.scales.dtype), q.scales)
    assert_same_bits(nc.fake_quantize(x, scheme, **options), nc.dequantize(stored, "bf16"))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, out: nc.fake_quantize(x, "mxfp4", out=out), ValueError, "must be even"),
        (lambda x, out: nc.fake_quantize(x[1:], "mxfp8", out=out), ValueError, "of that shape"),
        (lambda x, out: nc.fake_quantize(x, "mxfp8", dtype="e4m3"), TypeError, "bf16 or f16"),
        (lambda x, out: nc.fake_quantize(x, "q8_0", out=out, scale_dtype="f16"), ValueError, "own"),
        (lambda x, out: nc.loss(x, "mxfp8", overflow="saturate"), ValueError, "omit overflow"),
        (lambda x, out: nc.loss(x, "e4m3", scale_rule="best"), ValueError, "not a scheme"),
    ],
)
def test_a_refusal_leaves_the_output(call, error, message):
    out = np.full(3, 7, np.float32)
    with pytest.raises(error, match=message):
        call(normal(3), out)
    assert (out == 7).all()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_rows(scheme):
    x = normal(300, 64)
    picks = [slice(128, 290), slice(256, None), slice(0, 0)]
    if scheme != "fp8-block":
        picks += [7, -1, slice(3, 200, 5), [9, 2, 2], x[:, 0] > 1]
    whole = nc.dequantize(nc.quantize(x, scheme))
    for q in (nc.quantize(x, scheme), nc.quantize(torch.from_numpy(x), scheme)):
        for rows in picks:
            assert_same_bits(np.asarray(nc.dequantize(q[rows])), whole[rows])
    lazy = nc.quantize(da.from_array(x, 100), scheme)
    assert_same_bits(nc.dequantize(lazy[128:290]).compute(), whole[128:290])


def test_rows_that_cannot_be_taken():
    q = nc.quantize(normal(300, 64), "fp8-block")
    for rows in (slice(1, 5), slice(0, None, 2), 0):
        with pytest.raises(ValueError, match="multiple of 128"):
            q[rows]
    with pytest.raises(IndexError, match="one index"):
        q[:, :32]
    with pytest.raises(IndexError, match="several axes"):
        nc.quantize(normal(64), "mxfp4")[:32]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_save_and_load(scheme, tmp_path):
    path = tmp_path / "stored.safetensors"
    for shape in [(130, 66)] + [(3, 5, 34), (64,), (0, 32)] * (scheme != "fp8-block"):
        q = nc.quantize(normal(*shape), scheme)
        nc.save(path, q, force=True)
        assert safetensors.torch.load_file(path)["values.weight_scale"].numel() == q.scales.size
        for loaded in (nc.load(path), nc.load(path, "values.weight", mmap=True)):
            assert (loaded.scheme, loaded.shape) == (scheme, shape)
            assert loaded.global_scale == q.global_scale
            assert_same_bits(loaded.codes, q.codes)
            assert_same_bits(loaded.scales, q.scales)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("scheme", IN_CHECKPOINTS)
def test_inspect_reads_what_save_wrote(scheme, tmp_path):
    path = tmp_path / "stored.safetensors"
    nc.save(path, nc.quantize(torch.from_numpy(normal(256, 256)), scheme), "search.weight")
    done = run_python("-m", "narrowcast", "inspect", path, "--json")
    assert done.returncode == 0, done.stderr
    (tensor,) = json.loads(done.stdout)["tensors"]
    assert (tensor["name"], tensor["dtype"]) == ("search.weight", scheme)


@pytest.mark.parametrize(("version", "count"), [("0.2.0", 14), ("0.3.0", 13)])
def test_what_a_release_saved_loads(version, count):
    release = Path(__file__).parents[2] / f"crates/narrowcast-cli/tests/release-{version}"
    paths = list((release / "saved").iterdir())
    assert len(paths) == count
    for path in paths:
        q = nc.load(path, mmap=True)
        assert f"{q.scheme}-{'x'.join(map(str, q.shape))}" == path.name
        old = safetensors.torch.load_file(release / f"decoded/saved-{path.name}.safetensors")
        assert_same_bits(nc.dequantize(q), old["values.weight"].numpy())


def test_files_that_cannot_be_written_or_read(tmp_path):
    path, q = tmp_path / "stored.safetensors", nc.quantize(normal(4, 64), "nvfp4")
    nc.save(path, q)
    good = path.read_bytes()
    with pytest.raises(FileNotFoundError, match="create it first"):
        nc.save(tmp_path / "missing" / path.name, q)
    with pytest.raises(FileExistsError, match="force=True"):
        nc.save(path, q)
    with pytest.raises(ValueError, match="needs its global scale"):
        nc.save(path, nc.Quantized("nvfp4", q.shape, q.codes, q.scales), force=True)
    assert path.read_bytes() == good
    with pytest.raises(ValueError, match=r'pass one of \["values.weight"\]'):
        nc.load(path, "other")

    changes = [(b'"U8"', b'"I8"'), (b"[4,32]", b"[4,33]"), (b"nvfp4", b"mxfp4"), (b"{", b"[")]
    for damaged in [good[:-1], good[:20], b"", *(good.replace(*change) for change in changes)]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"stored\.safetensors"):
            nc.load(path)
