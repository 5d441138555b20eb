"""The Java library, from its jar."""

import re
import shutil
import zipfile

import pytest


@pytest.fixture(scope="module")
def jar(tools, tmp_path_factory):
    tools.need("javac", "javadoc", "jar")
    tools.run(tools.root / "scripts/build-java", tools.built)
    return shutil.copy(tools.root / "target/narrowcast.jar", tmp_path_factory.mktemp("java"))


def test_the_library(tools, jar, hard_cases, tmp_path):
    source = tools.root / "java/test/Tests.java"
    tools.run("javac", "-Xlint:all", "-Werror", "-cp", jar, "-d", tmp_path, source)
    # The JVM prints a warning for each misuse of JNI.
    command = ["java", "-Xcheck:jni", "-cp", f"{jar}:{tmp_path}", "Tests"]
    assert tools.run(*command, input=hard_cases, cwd=tmp_path) == ""


def test_casts_give_the_same_bits_without_the_native_library(tools, jar, tmp_path):
    with zipfile.ZipFile(jar) as archive:
        archive.extractall(tmp_path)
    (library,) = tmp_path.glob("narrowcast/*/*narrowcast_java*")
    source = tools.root / "java/test/Casts.java"
    tools.run("javac", "-Xlint:all", "-Werror", "-cp", tmp_path, "-d", tmp_path, source)

    def run(*options):
        *casts, other = tools.run("java", *options, "-cp", tmp_path, "Casts").splitlines()
        return casts, other

    expected, other = run()
    assert other == "3.0"
    casts, other = run(f"-Djava.io.tmpdir={library}")
    assert casts == expected
    assert "set java.io.tmpdir" in other
    library.unlink()
    casts, other = run()
    assert casts == expected
    assert "no native library" in other


def test_the_example(tools, jar, tmp_path):
    shutil.copy(tools.root / "examples/java/Example.java", tmp_path)
    assert tools.run("java", "-cp", jar, "Example.java", cwd=tmp_path) == "4.0 0.099975586\n"
    for kind, name in {"sources": "Indexer.java", "javadoc": "Indexer.html"}.items():
        with zipfile.ZipFile(tools.root / f"target/narrowcast-{kind}.jar") as archive:
            assert f"narrowcast/{name}" in archive.namelist()


def test_the_examples_in_the_javadoc(tools, jar, tmp_path):
    text = "".join(path.read_text() for path in sorted(tools.root.glob("java/src/*/*.java")))
    found = re.findall(r"<pre>\{@code\n(.*?)\}</pre>", text, re.S)
    examples = [re.sub(r"(?m)^ *\*", "", example) for example in found]
    assert examples
    assert all("assert" in example for example in examples)
    body = "".join(f"{{\n{example}}}\n" for example in examples)
    main = f"public static void main(String[] arguments) {{\n{body}}}"
    (tmp_path / "Examples.java").write_text(f"import narrowcast.*;\nclass Examples {{ {main} }}\n")
    tools.run("java", "-ea", "-cp", jar, "Examples.java", cwd=tmp_path)
