"""What a user installs. scripts/check-install builds and installs it, which takes minutes."""

import inspect
import json
import pickle
import subprocess
import tarfile
from importlib.metadata import PathDistribution

import pytest
from arrays import FUNCTIONS, INTEGER_SCHEMES, SCHEMES, run_python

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


ROUNDING = "dtype=None, rounding='nearest-even', overflow='standard'"
ARITHMETIC = f"{ROUNDING}, out=None, threads=None, *, seed=None, offset=0, tile=None"
RELEASED_SIGNATURES = {
    "cast": f"(x, {ROUNDING}, seed=None, offset=0, out=None, threads=None, *, tile=None)",
    "multiply": f"(a, b, scale=1.0, {ARITHMETIC})",
    **dict.fromkeys(["add", "subtract", "divide"], f"(a, b, {ARITHMETIC})"),
    **dict.fromkeys(FUNCTIONS, "(x, out=None, threads=None)"),
}


@pytest.mark.parametrize("name", RELEASED_SIGNATURES)
def test_compiled_functions_take_what_they_show(name):
    function = getattr(nc, name)
    signature = inspect.signature(function)
    assert str(signature) == RELEASED_SIGNATURES[name]
    assert pickle.loads(pickle.dumps(function)) is function

    x = nc.cast([1.5], "bf16")
    bound = signature.bind(*(x for key in ("x", "a", "b") if key in signature.parameters))
    if name == "cast":
        bound.arguments["dtype"] = "f16"
    expected = function(*bound.args).tobytes()
    bound.apply_defaults()
    assert function(*bound.args, **bound.kwargs).tobytes() == expected
    assert function(**bound.arguments).tobytes() == expected


def test_everything_public_is_documented():
    assert [name for name in nc.__all__ if not getattr(nc, name).__doc__] == []


def test_the_package_and_its_tests_keep_up_with_the_library():
    assert set(nc._native.ELEMENTWISE) <= set(nc.__all__)
    assert nc._native.Scheme.names() == SCHEMES + INTEGER_SCHEMES
