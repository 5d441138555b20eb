"""What a user installs. scripts/check-install builds and installs it, which takes minutes."""

import ast
import graphlib
import inspect
import json
import pickle
import re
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
def test_functions_take_what_they_show(name):
    function = getattr(nc, name)
    signature = inspect.signature(function)
    bare = [it.replace(annotation=it.empty) for it in signature.parameters.values()]
    assert str(inspect.Signature(bare)) == RELEASED_SIGNATURES[name]
    assert pickle.loads(pickle.dumps(function)) is function

    x = nc.cast([1.5], "bf16")
    bound = signature.bind(*(x for key in ("x", "a", "b") if key in signature.parameters))
    if name == "cast":
        bound.arguments["dtype"] = "f16"
    expected = function(*bound.args).tobytes()
    bound.apply_defaults()
    assert function(*bound.args, **bound.kwargs).tobytes() == expected
    assert function(**bound.arguments).tobytes() == expected


@pytest.mark.parametrize("name", nc.__all__)
def test_an_editor_finds_the_documentation(name):
    """An editor reads the source, and cannot look into the extension."""
    (definition,) = ast.parse(inspect.getsource(getattr(nc, name))).body
    assert ast.get_docstring(definition) == inspect.getdoc(getattr(nc, name)) is not None


def imported_modules(file, package):
    """The files of `package` that `file` imports anywhere, even inside a function."""
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for alias in node.names:
                stems = (base / alias.name, base)
                paths = (stem / "__init__.py" if stem.is_dir() else stem for stem in stems)
                sources = (path.with_suffix(end) for path in paths for end in (".py", ".pyi"))
                yield next(source for source in sources if source.exists())
        elif isinstance(node, ast.Import | ast.ImportFrom):
            assert not re.match(rf"(from|import) {package.name}\b", ast.unparse(node))


def import_order(package):
    graph = {file: set(imported_modules(file, package)) for file in package.rglob("*.py")}
    return [file.stem for file in graphlib.TopologicalSorter(graph).static_order()]


def test_no_modules_import_each_other_in_a_circle(repository, tmp_path):
    order = import_order(repository / "python" / "narrowcast")
    assert order.index("_native") < order.index("_host") < order.index("_dispatch")
    for source in (repository / "crates" / "narrowcast-py" / "src").rglob("*.rs"):
        assert not re.search(r'"narrowcast\._(?!native")', source.read_text(encoding="utf-8"))

    (tmp_path / "a.py").write_text("from .b import f")
    (tmp_path / "b.py").write_text("def f():\n    from . import a")
    with pytest.raises(graphlib.CycleError):
        import_order(tmp_path)


def test_the_package_and_its_tests_keep_up_with_the_library():
    assert set(nc._native.ELEMENTWISE) <= set(nc.__all__)
    assert nc._native.Scheme.names() == SCHEMES + INTEGER_SCHEMES
