"""The examples in README.md, docs/ and examples/ run, and print what the manual shows.

The ```python blocks of a page and the `$` lines of its ```console blocks run in order, in a scratch
folder with a copy of samples/. The Python blocks share their names. A command must succeed, unless
the output below it has a line that starts with "error:", or it ends in a comment such as
"# exit status 1".

The lines below a command must appear in its output, in that order. So must the lines of a ```text
block that follows a ```python block, directly or after a paragraph that ends in "prints:". A page
may leave lines out, and `...` stands for any text within a line.

Without llama.cpp, or if `hf download` fails, the rest of that section is skipped, except in CI.
Pages run llama.cpp with `llama-simple`, since its other tools can exit before all is printed.
"""

import contextlib
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("python/README.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
PRINTED = re.compile(r"\n+(?:(?:.+\n)*.*prints:\n+)?```text\n((?s:.*?))^```$", re.MULTILINE)
PYTHON_ARGUMENTS = {
    "python": [],
    "narrowcast": ["-m", "narrowcast"],
    "hf": ["-m", "huggingface_hub.cli.hf"],
}


def check_shown(shown, output):
    remaining = (" ".join(line.split()) for line in output.splitlines())
    for line in shown.splitlines():
        line = " ".join(line.split())
        if line not in ("", "..."):
            pattern = ".*".join(map(re.escape, line.split("...")))
            found = any(re.fullmatch(pattern, printed) for printed in remaining)
            assert found, f"the page shows\n{line}\nbut the output is\n{output}"


def skip_outside_ci(reason):
    assert not os.environ.get("CI"), reason
    pytest.skip(reason)


def locate(program):
    """What the shell should run for a program of the manual."""
    if program.startswith("llama-"):
        path = shutil.which(program, path=os.environ.get("LLAMA_CPP_BIN"))
        return [path or skip_outside_ci("llama.cpp is neither on the PATH nor in LLAMA_CPP_BIN")]
    return [sys.executable, *PYTHON_ARGUMENTS[program]]


def run_command(command, shown):
    start = re.match(r"(?:\w+=\S* )*(narrowcast|python|hf|llama-simple) ", command)
    assert start, f"use ```sh for: {command}"
    programs = {start[1], *PYTHON_ARGUMENTS}
    functions = [f'{name}() {{ command {shlex.join(locate(name))} "$@"; }}' for name in programs]
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", "\n".join([*functions, command])],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    if start[1] == "hf" and done.returncode != 0:
        skip_outside_ci(f"the model cannot be downloaded: {done.stdout[-300:]}")
    stated = re.search(r"# exit status (\d)", command)
    status = int(stated[1]) if stated else 2 * bool(re.search(r"^error:", shown, re.MULTILINE))
    assert done.returncode == status, f"{command}\n{done.stdout}"
    check_shown(shown, done.stdout)


def run_python_block(block, path, names):
    # The blank lines make a traceback point into the page.
    lines_before = "\n" * block.string.count("\n", 0, block.start(2))
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(compile(lines_before + block[2], str(path), "exec"), names)
    if shown := PRINTED.match(block.string, block.end()):
        check_shown(shown[1], output.getvalue())


def run_page(text, path):
    names, skipped = {"__name__": "__main__"}, {}
    for block in BLOCK.finditer(text):
        section = text.count("\n## ", 0, block.start())
        if section in skipped:
            continue
        try:
            if block[1] == "python":
                run_python_block(block, path, names)
            else:
                for command, shown in COMMAND.findall(block[2]):
                    run_command(command, shown)
        except pytest.skip.Exception as skip:
            skipped[section] = skip.msg
    if skipped:
        pytest.skip("; ".join(skipped.values()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    for folder in ("samples", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    run_page(page.read_text(encoding="utf-8"), page)


@pytest.mark.parametrize(
    "template",
    [
        "```console\n$ python -c '{code}'\n{shown}\n```\n",
        "```python\n{code}\n```\n\n```text\n{shown}\n```\n",
        "```python\n{code}\n```\n\nThe program\nprints:\n\n```text\n{shown}\n```\n",
    ],
    ids=["console", "python", "python-and-prose"],
)
def test_a_page_fails_if_it_shows_what_is_not_printed(template):
    code = 'print("one 1.5", "two   2.5", "three 3.5", sep="\\n")'
    run_page(template.format(code=code, shown="one 1...\n...\nthree  3.5"), "page.md")
    for shown in ["one 1.6", "one", "one 2...", "two 2.5\none 1.5", "one 1.5\none 1.5"]:
        with pytest.raises(AssertionError, match="the page shows"):
            run_page(template.format(code=code, shown=shown), "page.md")


@pytest.mark.parametrize("example", sorted(path.name for path in ROOT.glob("examples/*.py")))
def test_a_page_shows_the_output_of_each_example(example):
    blocks = (body for page in PAGES for _, body in BLOCK.findall(page.read_text(encoding="utf-8")))
    shown = dict(pair for block in blocks for pair in COMMAND.findall(block))
    assert shown.get(f"python examples/{example}")
