"""The public API is a promise: `api_snapshot.txt` lists it, and nothing there may break.

After adding a name or an optional argument, record it with `python -m tests.test_api`.
"""

import inspect
from functools import cached_property
from importlib import import_module
from inspect import Parameter
from pathlib import Path

import pytest

from tests.public_api import HAS_BRIDGE, public_objects, signature_text

SNAPSHOT = Path(__file__).with_name("api_snapshot.txt")

# PyTensor's other paths to the same objects.
ALIASES = """
    compile.builders compile.mode compile.ops compile.sharedvalue graph.op scan.utils tensor.basic
    tensor.exceptions tensor.extra_ops tensor.linalg tensor.math tensor.nlinalg tensor.random
    tensor.random.basic tensor.random.utils tensor.sharedvar tensor.signal tensor.signal.conv
    tensor.slinalg tensor.subtensor tensor.type tensor.variable
""".split()  # noqa: SIM905


def current():
    return {path: signature_text(x) for path, x in public_objects().items()}


def recorded():
    lines = (line.partition("(") for line in SNAPSHOT.read_text().splitlines())
    return {path: bracket + rest for path, bracket, rest in lines}


def is_testable(path):
    return HAS_BRIDGE or not path.startswith("bridge.")


def is_compatible(old_text, new_text):
    """Whether every call that the old signature allowed means the same under the new one."""
    if not (old_text and new_text):
        return not old_text
    old, new = (
        inspect.signature(eval(f"lambda {text[1:-1]}: None")).parameters
        for text in (old_text, new_text)
    )
    starred = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    for position, (name, was) in enumerate(old.items()):
        now = new.get(name)
        if now is None or was.default not in (was.empty, now.default):
            return False
        if was.kind == was.KEYWORD_ONLY:
            if now.kind not in (now.KEYWORD_ONLY, now.POSITIONAL_OR_KEYWORD):
                return False
        elif now.kind != was.kind or (
            was.kind != was.VAR_KEYWORD and list(new).index(name) != position
        ):
            return False
    return all(n in old or p.default is not p.empty or p.kind in starred for n, p in new.items())


def test_no_promised_name_is_gone_or_takes_other_arguments():
    now = current()
    broken = [
        f"{path}{was} is now {now.get(path, 'gone')}"
        for path, was in recorded().items()
        if is_testable(path) and not (path in now and is_compatible(was, now[path]))
    ]
    assert not broken, "\n".join(broken)


def test_every_public_name_is_recorded():
    assert not current().keys() - recorded().keys(), "If deliberate: python -m tests.test_api"


def test_every_public_name_has_a_docstring():
    undocumented = [
        path
        for path, x in public_objects().items()
        if (callable(x) or inspect.ismodule(x) or isinstance(x, property | cached_property))
        and not x.__doc__
    ]
    assert not undocumented, ", ".join(undocumented)


@pytest.mark.parametrize("path", ALIASES)
def test_other_paths_export_only_public_objects(path):
    module, public = import_module(f"tensorlib.{path}"), set(map(id, public_objects().values()))
    names = getattr(module, "__all__", [name for name in vars(module) if name[0] != "_"])
    assert names
    assert not [name for name in names if id(getattr(module, name)) not in public]


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ("(a, b=1, *, c=2)", True),
        ("(a=0, b=1, c=2, d=3, **options)", True),
        ("(b=1, a=0, *, c=2)", False),
        ("(x, b=1, *, c=2)", False),
        ("(a, b, *, c=2)", False),
        ("(a, b=5, *, c=2)", False),
        ("(a, *, b=1, c=2)", False),
        ("(a, b=1)", False),
        ("(a, b=1, *, c=2, d)", False),
        ("", False),
    ],
)
def test_which_changes_of_signature_are_compatible(new, expected):
    assert is_compatible("(a, b=1, *, c=2)", new) is expected


if __name__ == "__main__":
    entries = {path: text for path, text in recorded().items() if not is_testable(path)} | current()
    SNAPSHOT.write_text("".join(f"{path}{entries[path]}\n" for path in sorted(entries)))
