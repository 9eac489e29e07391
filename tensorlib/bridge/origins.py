"""Finding the user's line behind a PyTensor variable, so that errors can point to it."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import pytensor

import tensorlib
from tensorlib.bridge.translate import Translator
from tensorlib.graph.basic import Apply, Origin, on_behalf_of

_OURS = f"{Path(tensorlib.__file__).parent}/"


@functools.cache
def _plumbing() -> tuple[str, ...]:
    """The folders and files that lie between a user's line and the variables that it builds."""
    import pymc

    folders = (f"{Path(package.__file__).parent}/" for package in (pytensor, pymc))
    return *folders, functools.__file__, contextlib.__file__


def _origin(x: Any) -> Origin | None:
    """PyTensor keeps the innermost frames of the stack that built each variable."""
    for stack in getattr(x.tag, "trace", ())[:1]:
        for file, line, *_ in reversed(stack):
            if not file.startswith(_plumbing()):
                # What PyMC builds at our request has no line of the user's.
                return None if file.startswith(_OURS) else (file, line)
    return None


@contextlib.contextmanager
def built_like(*variables: Any) -> Iterator[None]:
    """Nodes built inside the block report the line of the first of `variables` that knows one."""
    if origin := next(filter(None, map(_origin, variables)), None):
        with on_behalf_of(cast(Apply, SimpleNamespace(origin=origin))):
            yield
    else:
        yield


class LocatingTranslator(Translator):
    """A translator whose nodes report the lines that built PyTensor's."""

    def apply(self, node: Any) -> list[Any]:
        with built_like(*node.outputs):
            return super().apply(node)
