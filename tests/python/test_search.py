"""`search` gives what sorting the scores of `vecdot` gives."""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import torch
from arrays import assert_same_bits

import narrowcast as nc

RNG = np.random.default_rng(0)
# Each row is there twice, so every score has a tie.
ROWS = np.tile(RNG.standard_normal((150, 256), np.float32), (2, 1))
ROWS[[7, 200], 3] = np.nan
QUERIES = RNG.standard_normal((8, 256), np.float32)
KINDS = ["q8_0", "nvfp4", "fp8-tensor", "fp8-block", "q4_k", "mxfp6-e2m3", "bf16", "e2m1-packed"]


def stored(rows, kind):
    return nc.cast(rows, kind) if kind in ("bf16", "e2m1-packed") else nc.quantize(rows, kind)


def assert_sorted(found, rows, queries, k):
    scores = np.stack([nc.vecdot(rows, query) for query in queries])
    order = np.argsort(-scores, kind="stable")[:, :k]
    assert found[1].dtype == np.int64
    assert found[1].tolist() == order.tolist()
    assert_same_bits(found[0], np.take_along_axis(scores, order, 1))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("k", [0, 5, 10**30])
def test_arrays_and_chunks(kind, k):
    rows = stored(ROWS, kind)
    assert_sorted(nc.search(rows, QUERIES, k), rows, QUERIES, k)
    lazy = stored(da.from_array(ROWS, ((140, 0, 3, 157), (256,))).rechunk({1: 100}), kind)
    found = dask.compute(*nc.search(lazy, QUERIES, k), scheduler="synchronous")
    assert_sorted(found, rows, QUERIES, k)
    scores, indices = nc.search(lazy, da.from_array(QUERIES[0], 50), k)
    assert scores.shape == indices.shape == (min(k, len(ROWS)),)
    assert indices.compute(scheduler="synchronous").tolist() == found[1][0].tolist()


def test_on_a_cluster(cluster):
    lazy = cluster.persist(da.from_array(ROWS, (40, 256)))
    found = cluster.gather(cluster.compute(list(nc.search(stored(lazy, "q8_0"), QUERIES, 9))))
    assert_sorted(found, stored(ROWS, "q8_0"), QUERIES, 9)


def test_the_scores_have_the_type_of_vecdot():
    whole = RNG.integers(-128, 128, (90, 256), np.int8)
    for rows, queries in [
        (whole, whole[:3]),
        (whole, whole[:3].tolist()),
        (whole.tolist(), whole[:3]),
        (whole, QUERIES.astype(np.float64) / 3),
        (stored(ROWS, "bf16"), (QUERIES.astype(np.float64) / 3).tolist()),
        (stored(ROWS, "q8_0"), (QUERIES.astype(np.float64) / 3).tolist()),
    ]:
        assert_sorted(nc.search(rows, queries, 4), rows, queries, 4)
    lazy = nc.search(da.from_array(whole, 20), whole[:3], 4)
    assert_sorted(dask.compute(*lazy, scheduler="synchronous"), whole, whole[:3], 4)


def test_tensors_give_tensors():
    scores, indices = nc.search(torch.eye(3).bfloat16(), torch.tensor([1.0, 3.0, 2.0]), 2)
    assert (scores.dtype, indices.dtype) == (torch.float32, torch.int64)
    assert (scores.tolist(), indices.tolist()) == ([3, 2], [1, 2])


def test_a_mapped_file_is_not_copied(tmp_path):
    nc.save(tmp_path / "rows.safetensors", stored(np.tile(ROWS, (20, 1)), "q8_0"))
    rows = nc.load(tmp_path / "rows.safetensors", mmap=True)
    tracemalloc.start()
    found = nc.search(rows, QUERIES, 3)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < rows.codes.nbytes / 20
    assert_sorted(found, rows, QUERIES, 3)


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_no_rows_and_bad_calls(wrap):
    rows = wrap(ROWS)
    assert np.asarray(nc.search(wrap(ROWS[:0]), QUERIES, 3)[0]).shape == (8, 0)
    for arguments, error, message in [
        ((rows, QUERIES[:, :5], 1), ValueError, r"\[256\] or \[n, 256\]"),
        ((stored(rows, "q8_0"), QUERIES[:, :5], 1), ValueError, r"\[256\] or"),
        ((rows[0], QUERIES, 1), ValueError, r"matrix of rows, not the shape \[256\]"),
        ((rows.astype(np.float64), QUERIES, 1), TypeError, "cast them to f32"),
        ((rows, stored(QUERIES, "q8_0"), 1), TypeError, "dequantize"),
        ((rows, QUERIES, -1), ValueError, "cannot be -1"),
        ((rows, QUERIES, 2.0), TypeError, "whole number"),
    ]:
        with pytest.raises(error, match=message):
            nc.search(*arguments)
