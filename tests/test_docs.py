"""Every Python block of the README and the manual runs: a page's blocks in order, as one script."""

import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    """The page's Python blocks, each with the number of its first line."""
    text = page.read_text(encoding="utf-8")
    found = re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return [(text.count("\n", 0, match.start(1)), match[1]) for match in found]


def before_pymc(page):
    """The blocks before the first that needs the `bridge` extra."""
    needs_pymc = re.compile(r"^(import|from) .*\b(pymc\w*|pytensor|bambi|bridge)\b", re.MULTILINE)
    return list(itertools.takewhile(lambda block: not needs_pymc.search(block[1]), blocks(page)))


def run(page, chosen, folder):
    """In a process of its own, from a script whose line numbers are the page's."""
    source = ""
    for line, code in chosen:
        source += "\n" * (line - source.count("\n")) + code
    script = folder / f"page_{page.stem}.py"
    script.write_text(source, encoding="utf-8")
    environment = os.environ | {"MPLBACKEND": "agg", "PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def pages(wanted):
    return pytest.mark.parametrize("page", list(filter(wanted, PAGES)), ids=lambda page: page.name)


@pages(before_pymc)
def test_examples(page, tmp_path):
    run(page, before_pymc(page), tmp_path)


@pages(lambda page: before_pymc(page) != blocks(page))
def test_examples_with_pymc(page, tmp_path):
    pytest.importorskip("pymc", reason="`make test-bridge` runs this")
    run(page, blocks(page), tmp_path)


def test_a_failing_example_is_reported_with_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# Title\n```python\nx = 0\n```\nWords.\n```python\n1 / x\n```\n")
    with pytest.raises(AssertionError, match=r"(?s)line 7.*ZeroDivisionError"):
        run(page, blocks(page), tmp_path)


def test_the_readme_links_to_every_page_and_to_nothing_missing():
    links = set(re.findall(r"\]\((docs/[\w-]+\.md)", PAGES[0].read_text(encoding="utf-8")))
    assert links == {f"docs/{page.name}" for page in PAGES[1:]} - {
        "docs/index.md",
        "docs/reference.md",
    }
