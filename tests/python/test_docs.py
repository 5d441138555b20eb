"""The examples in README.md, docs/ and examples/ run.

The ```python blocks of a page and the `$ narrowcast` and `$ python` lines of its ```console blocks
run in order, in a scratch folder with a copy of samples/. The Python blocks share their names.
A command must succeed, unless the output below it has a line that starts with "error:", or it
ends in a comment such as "# exit status 1".
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from arrays import run_python

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def run_console(block):
    python = shlex.quote(sys.executable)
    programs = f'python() {{ {python} "$@"; }}; narrowcast() {{ python -m narrowcast "$@"; }}'
    for command, shown in COMMAND.findall(block):
        assert re.match(r"(\w+=\S* )*(narrowcast|python) ", command), f"use ```sh for: {command}"
        stated = re.search(r"# exit status (\d)", command)
        status = int(stated[1]) if stated else 2 * bool(re.search(r"^error:", shown, re.MULTILINE))
        script = f"{programs}\n{command}"
        done = subprocess.run(["bash", "-o", "pipefail", "-c", script], capture_output=True)
        assert done.returncode == status, f"{command}\n{os.fsdecode(done.stdout + done.stderr)}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    for folder in ("samples", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, body = block.groups()
        if language == "console":
            run_console(body)
        else:
            # The blank lines make a traceback point into the page.
            lines_before = "\n" * text.count("\n", 0, block.start(2))
            exec(compile(lines_before + body, str(page), "exec"), names)


def test_training_stalls_without_stochastic_rounding():
    done = run_python(ROOT / "examples" / "stochastic_training.py")
    assert done.returncode == 0, done.stderr
    _, start, *_, end = (line.split() for line in done.stdout.splitlines())
    _, _, nearest, stochastic = map(float, end)
    assert nearest > float(start[2]) / 2
    assert stochastic < nearest / 100
