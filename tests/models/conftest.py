"""These tests drive the `narrowcast` command and read its output with the usual Python packages."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def _remove_checkpoints(tmp_path):
    yield
    shutil.rmtree(tmp_path)


@pytest.fixture(scope="session")
def cli():
    """Runs a command that must succeed, and gives its JSON."""

    def run(*arguments):
        command = ["narrowcast", *map(str, arguments), "--json"]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run


@pytest.fixture(scope="session")
def download():
    """Gives a model's snapshot in the hub cache. Only CI insists on reaching the hub."""
    from huggingface_hub import snapshot_download

    def snapshot(model):
        try:
            patterns = ["*.json", "*.txt", "model.safetensors"]
            return Path(snapshot_download(model, allow_patterns=patterns))
        except Exception as error:
            if os.environ.get("CI"):
                raise
            pytest.skip(f"{model} cannot be downloaded: {error}")

    return snapshot


@pytest.fixture(scope="session")
def refusal():
    """Runs a command that must fail cleanly, and gives its message."""

    def run(*arguments):
        command = ["narrowcast", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 2, result.stdout + result.stderr
        assert "panicked" not in result.stderr
        return result.stderr

    return run


@pytest.fixture
def converted(tmp_path):
    """Converts a file to safetensors, and gives the tensors."""
    from safetensors.torch import load

    import narrowcast

    def run(source, to="f64", **options):
        target = tmp_path / "converted.safetensors"
        narrowcast.convert(source, target, to, force=True, **options)
        return load(target.read_bytes())

    return run


@pytest.fixture(scope="session")
def llama_cpp():
    import llama_cpp_tools

    if not llama_cpp_tools.find("llama-perplexity"):
        assert not os.environ.get("CI"), "llama.cpp is missing"
        pytest.skip("llama.cpp is neither on the PATH nor in LLAMA_CPP_BIN")
