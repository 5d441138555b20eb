"""The installed C and C++ library."""

import ctypes
import os
import re
import shutil
import subprocess

import pytest

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
SANITIZED = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


@pytest.fixture(scope="module")
def prefix(tools, tmp_path_factory):
    # The files must work wherever they are moved.
    folder = tmp_path_factory.mktemp("c")
    tools.run(tools.root / "scripts/install-c", folder / "first", tools.built)
    yield (folder / "first").rename(folder / "prefix")
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def package(tools, prefix):
    """The compiler's flags for some of pkg-config's packages."""

    def flags(*names):
        tools.need("pkg-config")
        command = ["pkg-config", "--cflags", "--libs", *names]
        environment = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
        found = subprocess.run(command, capture_output=True, text=True, env=environment)
        tools.require(found.returncode == 0, names[-1])
        return found.stdout.replace("-I/usr/", "-isystem/usr/").split()

    return flags


@pytest.fixture
def run_test(tools, package, tmp_path):
    def run(compiler, name, *flags, packages=(), **options):
        source, program = tools.root / "crates/narrowcast-c/tests" / name, tmp_path / "test"
        tools.run(
            compiler, *STRICT, *flags, source, *package("narrowcast", *packages), "-o", program
        )
        tools.run(program, **options)

    return run


@pytest.mark.parametrize(("compiler", "flags"), [("gcc", SANITIZED), ("clang", [])])
def test_the_c_interface(tools, run_test, compiler, flags):
    tools.require(os.path.exists("/usr/include/dlpack/dlpack.h"), "DLPack's header")
    run_test(compiler, "interface.c", "-std=c99", *flags)


def test_the_callers_opencl_buffers(tools, run_test):
    tools.require(os.environ.get("NARROWCAST_TEST_DEVICE") == "opencl", "an OpenCL device")
    run_test("gcc", "opencl.c", "-std=c99", packages=["OpenCL"])


@pytest.mark.parametrize(
    ("compiler", "flags"), [("g++", ["-std=c++17", *SANITIZED]), ("clang++", ["-std=c++20", "-O1"])]
)
def test_the_scalars_give_rusts_bits(run_test, hard_cases, compiler, flags):
    run_test(compiler, "scalars.cpp", *flags, input=hard_cases)


@pytest.mark.parametrize(
    ("compiler", "flags"), [("g++", ["-std=c++23", *SANITIZED]), ("clang++", ["-std=c++17"])]
)
def test_ranges(run_test, compiler, flags):
    run_test(compiler, "ranges.cpp", *flags, packages=["eigen3"])


def test_the_scalars_need_only_the_include_folder_of_a_clone(tools, tmp_path):
    shutil.copytree(tools.root / "crates/narrowcast-c/include", tmp_path / "include")
    program = "int main(int count, char **) { return narrowcast::f16(count + 2048.0) != 2048; }"
    (tmp_path / "a.cpp").write_text(f"#include <narrowcast.hpp>\n{program}")
    tools.run("g++", "-std=c++17", "-Iinclude", "a.cpp", cwd=tmp_path)
    tools.run(tmp_path / "a.out")


def test_the_scalars_compile_in_cuda_device_code(tools, prefix):
    try:
        nvrtc = ctypes.CDLL("libnvrtc.so.12")
    except OSError:
        tools.require(False, "NVRTC 12")
    source = (tools.root / "crates/narrowcast-c/tests/kernel.cu").read_bytes()
    program, log = ctypes.c_void_p(), ctypes.create_string_buffer(1 << 22)
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"kernel.cu", 0, None, None) == 0
    options = [b"-std=c++17", b"-arch=sm_80", os.fsencode(f"-I{prefix}/include")]
    status = nvrtc.nvrtcCompileProgram(program, 3, (ctypes.c_char_p * 3)(*options))
    nvrtc.nvrtcGetProgramLog(program, log)
    assert (status, log.value.decode()) == (0, "")


def test_the_c_example_with_pkg_config(tools, package, tmp_path):
    shutil.copy(tools.root / "examples/c/example.c", tmp_path)
    tools.run("cc", "-std=c99", *STRICT, "example.c", *package("narrowcast"), cwd=tmp_path)
    assert tools.run(tmp_path / "a.out") == "2e66 7bff\n"


def test_the_cpp_example_with_cmake(tools, prefix, tmp_path):
    shutil.copytree(tools.root / "examples/cpp", tmp_path / "source")
    tools.run("cmake", "-S", "source", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    tools.run("cmake", "--build", "build", cwd=tmp_path)
    for program in ["example", "example_static"]:
        assert tools.run(tmp_path / "build" / program) == "0.25 5000\n"


@pytest.mark.parametrize(
    ("compiler", "standard", "header", "margin"),
    [("gcc", "c99", "narrowcast.h", " *"), ("g++", "c++17", "narrowcast.hpp", "//")],
)
def test_the_examples_in_the_headers(
    tools, prefix, package, tmp_path, compiler, standard, header, margin
):
    """An example is the indented lines after an empty line of a comment."""
    text = "".join(path.read_text() for path in sorted(prefix.glob("include/**/*.h*")))
    start = re.escape(margin)
    found = re.findall(rf"^{start}\n((?:{start}     .*\n)+)", text, re.M)
    examples = [re.sub(f"(?m)^{start}", "", example) for example in found]
    assert examples
    assert all("assert" in example for example in examples)
    alias = "namespace nc = narrowcast;" if compiler == "g++" else ""
    body = "".join(f"{{\n{example}}}\n" for example in examples)
    program = f"#include <assert.h>\n#include <{header}>\n{alias}\nint main(void) {{\n{body}}}\n"
    (tmp_path / "a.c").write_text(program)
    tools.run(compiler, f"-std={standard}", *STRICT, "a.c", *package("narrowcast"), cwd=tmp_path)
    tools.run(tmp_path / "a.out")
