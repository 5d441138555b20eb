"""Stores embeddings in several schemes, and counts the true neighbours that a search finds."""

import tempfile
from pathlib import Path

import numpy as np

import narrowcast as nc

ROWS, WIDTH, QUERIES, BEST = 20_000, 384, 20, 10

# Unit vectors in clusters stand in for the embeddings of a model.
rng = np.random.default_rng(0)
centres = rng.standard_normal((200, WIDTH), np.float32)
vectors = centres[rng.integers(len(centres), size=ROWS + QUERIES)]
vectors += rng.standard_normal(vectors.shape, np.float32)
vectors /= np.sqrt(nc.vecdot(vectors, vectors))[:, None]
embeddings, queries = vectors[:ROWS], vectors[ROWS:]


def nearest(stored: np.ndarray | nc.Quantized) -> list[set[int]]:
    _, indices = nc.search(stored, queries, BEST)
    return [set(row) for row in indices]


truth = nearest(embeddings)
print(f"{'f32':11} {embeddings.nbytes / 1e6:4.1f} MB")
for scheme in ("q8_0", "fp8-channel", "nvfp4"):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "embeddings.safetensors"
        nc.save(path, nc.quantize(embeddings, scheme))
        stored, megabytes = nc.load(path), path.stat().st_size / 1e6
    found = sum(len(result & wanted) for result, wanted in zip(nearest(stored), truth, strict=True))
    print(f"{scheme:11} {megabytes:4.1f} MB, finds {found} of the {QUERIES * BEST} neighbours")
