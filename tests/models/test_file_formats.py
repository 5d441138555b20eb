"""Files written by safetensors, NumPy and ml_dtypes are read, and ours are read by them."""

import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

VALUES = np.random.default_rng(0).uniform(-5, 5, (5, 6, 4)).astype(np.float32)
NUMPY_TYPES = {
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
}
TORCH_TYPES = ["float64", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"]


@pytest.mark.parametrize("name", NUMPY_TYPES)
def test_ml_dtypes_arrays_go_both_ways(cli, tmp_path, name):
    expected = VALUES.astype(NUMPY_TYPES[name])
    np.save(tmp_path / "wide.npy", VALUES)
    cli("convert", tmp_path / "wide.npy", tmp_path / "ours.npy", "--to", name)
    ours = np.load(tmp_path / "ours.npy")
    assert ours.dtype.names == (name,)
    assert np.array_equal(ours.view(NUMPY_TYPES[name]), expected)

    np.save(tmp_path / "theirs.npy", expected)
    hint = [] if name in ("bf16", "e5m2") else ["--from", name]
    cli("convert", tmp_path / "theirs.npy", tmp_path / "back.npy", "--to", "f32", *hint)
    assert np.array_equal(np.load(tmp_path / "back.npy"), expected.astype(np.float32))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_numpy_arrays_of_every_form(cli, tmp_path, version):
    forms = [VALUES.T, VALUES.astype(">f8", order="F"), VALUES.astype(">i2"), VALUES > 0]
    for array in [*forms, np.array(1.1), np.zeros((3, 0, 2), order="F")]:
        with open(tmp_path / "in.npy", "wb") as file:
            np.lib.format.write_array(file, array, version=version)
        cli("convert", tmp_path / "in.npy", tmp_path / "out.npy", "--to", "f16", "--force")
        np.testing.assert_array_equal(
            np.load(tmp_path / "out.npy"), array.astype(np.float16), strict=True
        )


@pytest.mark.parametrize("name", TORCH_TYPES)
def test_safetensors_loads_what_torch_would_give(cli, tmp_path, name):
    floats = {"w": torch.tensor(VALUES), "scalar": torch.tensor(0.3), "empty": torch.zeros(0, 2)}
    others = {"mask": torch.tensor([True, False, True]), "ids": torch.tensor([2**62 + 1])}
    save_file(floats | others, tmp_path / "in.safetensors", metadata={"note": "é\n"})
    cli("convert", tmp_path / "in.safetensors", tmp_path / "out.safetensors", "--to", name)
    expected = {key: value.to(getattr(torch, name)) for key, value in floats.items()} | others
    torch.testing.assert_close(load_file(tmp_path / "out.safetensors"), expected, rtol=0, atol=0)
    with safe_open(tmp_path / "out.safetensors", "pt") as file:
        assert file.metadata() == {"note": "é\n"}


def test_fp4_is_packed_as_torch_packs_it(cli, tmp_path):
    np.save(tmp_path / "w.npy", VALUES)
    cli("convert", tmp_path / "w.npy", tmp_path / "out.safetensors", "--to", "e2m1")
    codes = VALUES.astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
    packed = load_file(tmp_path / "out.safetensors")["w"]
    assert packed.dtype == torch.float4_e2m1fn_x2
    assert np.array_equal(packed.view(torch.uint8), codes[..., ::2] | codes[..., 1::2] << 4)
