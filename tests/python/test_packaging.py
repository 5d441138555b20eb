"""What a user installs. scripts/check-install builds and installs it, which takes minutes."""

import json
import subprocess
import tarfile
from importlib.metadata import PathDistribution

from arrays import run_python

import narrowcast as nc


def test_the_source_package_is_complete(repository, tmp_path):
    done = run_python("-m", "maturin", "sdist", "--out", tmp_path, cwd=repository)
    assert done.returncode == 0, done.stderr
    with tarfile.open(tmp_path / f"narrowcast-{nc.__version__}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    source = tmp_path / f"narrowcast-{nc.__version__}"

    for pattern in ("*.py", "*.pyi", "py.typed"):
        for file in (repository / "python").rglob(pattern):
            assert (source / file.relative_to(repository)).read_bytes() == file.read_bytes()
    assert not list(source.rglob("*.so"))
    command = ["cargo", "metadata", "--no-deps", "--format-version=1"]
    crates = json.loads(subprocess.check_output(command, cwd=source))["packages"]
    needed = {d["name"] for crate in crates for d in crate["dependencies"] if "path" in d}
    assert "narrowcast-core" in needed <= {crate["name"] for crate in crates}


def test_the_wheel_metadata(repository, tmp_path):
    command = ["pep517", "write-dist-info", "--metadata-directory", tmp_path]
    done = run_python("-m", "maturin", *command, cwd=repository)
    assert done.returncode == 0, done.stderr
    wheel = PathDistribution(tmp_path / f"narrowcast-{nc.__version__}.dist-info")
    assert [name.split(">")[0] for name in wheel.requires] == ["numpy", "ml-dtypes"]
    assert "cp310-abi3" in wheel.read_text("WHEEL")
    (script,) = wheel.entry_points
    assert script.name == "narrowcast"
    assert callable(script.load())


def test_the_stubs_match_the_extension(repository):
    command = ["mypy.stubtest", "--mypy-config-file", "pyproject.toml", "narrowcast._native"]
    done = run_python("-m", *command, cwd=repository)
    assert done.returncode == 0, done.stdout + done.stderr


def test_everything_public_is_documented():
    assert [name for name in nc.__all__ if not getattr(nc, name).__doc__] == []
