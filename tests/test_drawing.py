import re
import sys

import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.printing import pydotprint


def drawn(graph, **options):
    """The labels at both ends of each arrow."""
    text = pydotprint(graph, format="dot", return_image=True, var_with_name_simple=True, **options)
    labels = dict(re.findall(r'^(\w+) \[label="((?:[^"\\]|\\.)*)"', text.decode(), re.M))
    return {(labels[a], labels[b]) for a, b in re.findall(r"^(\w+) -> (\w+)", text.decode(), re.M)}


def test_graphs_functions_and_loops():
    x = pt.dvector('x"\\')
    y = pt.log(1 + x)
    y.name, quoted = "y", r"x\"\\"
    assert drawn(y) == {("1.0", "add"), (quoted, "add"), ("add", "log"), ("log", "y")}
    assert ("add", "log") not in drawn(y, compact=False)
    assert (quoted, "log1p") in drawn(tl.function([x], y, mode="FAST_COMPILE"))
    states, _ = tl.scan(lambda value: pt.sin(pt.cos(value)), x)
    assert ("cos", "sin") in drawn(states, scan_graphs=True) - drawn(states)


@pytest.mark.skipif(sys.platform == "win32", reason="The stand-in for dot is a shell script.")
def test_other_formats_go_through_graphviz(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RuntimeError, match="install Graphviz"):
        pydotprint(-pt.dvector("x"), tmp_path / "picture")
    (tmp_path / "dot").write_text('#!/bin/sh\nread first\necho "$1 $first"\n')
    (tmp_path / "dot").chmod(0o700)
    pydotprint(-pt.dvector("x"), tmp_path / "picture", format="svg")
    assert (tmp_path / "picture.svg").read_text() == "-Tsvg digraph {\n"
    assert "picture.svg" in capsys.readouterr().out
