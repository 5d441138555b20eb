"""What differs between systems. scripts/check-windows runs this file, so it needs only NumPy."""

import json
import sys

import numpy as np
import pytest
from arrays import run_python

import narrowcast as nc


def test_pythons_integers_are_read_alike_whatever_numpys_default():
    assert nc.add([2**31 - 1], [1]).tolist() == [2**31]
    assert nc.dequantize(nc.quantize([[1, 2]], "mxfp4")).tolist() == [[1, 2]]
    assert nc.add([np.int32(1)], [np.int32(2)]).dtype == np.int32


def test_a_mapped_file_is_never_overwritten(tmp_path):
    path = tmp_path / "rows.safetensors"
    old, new = (nc.quantize([[value, 1.0]], "mxfp4") for value in (2.0, 4.0))
    nc.save(path, old)
    mapped = nc.load(path, mmap=True)
    if sys.platform == "win32":
        with pytest.raises(OSError, match="close any program"):
            nc.save(path, new, force=True)
    else:
        nc.save(path, new, force=True)
    assert nc.dequantize(mapped).tolist() == [[2, 1]]
    del mapped
    nc.save(path, new, force=True)
    assert nc.dequantize(nc.load(path)).tolist() == [[4, 1]]


def test_paths_beyond_ascii(repository, tmp_path):
    path = tmp_path / "mödel 模型.safetensors"
    nc.convert(repository / "samples/tiny.safetensors", path, to="bf16")
    done = run_python("-m", "narrowcast", "inspect", path, "--json")
    assert json.loads(done.stdout)["tensors"][0]["file"] == path.name
