"""Every relative link in README.md, CHANGELOG.md and docs/ leads to a file and a heading."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
FENCED = re.compile(r"^```.*?^```$", re.MULTILINE | re.DOTALL)


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """The names that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(page):
    without_code = re.sub(r"`[^`\n]*`", "", prose(page))
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", without_code):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert list(broken_links(page)) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "# What `a.b` costs\n\n```sh\n# comment\n```\n\n"
        "[1](a.md#what-ab-costs) [2](#what-ab-costs) [3](b.md) [4](a.md#cost) [5](#comment)\n"
    )
    assert list(broken_links(page)) == ["b.md", "a.md#cost", "#comment"]


def test_the_packages_description_has_no_relative_link():
    """A package index has none of the files."""
    name = re.search(r'^readme = "(.*)"', (ROOT / "pyproject.toml").read_text(), re.MULTILINE)[1]
    assert not re.search(r"\]\((?!\w+:)", prose(ROOT / name))
