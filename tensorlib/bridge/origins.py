"""Finding the user's line behind a PyTensor variable, so that errors can point to it."""

import contextlib
import functools
import os
from typing import Any

import pytensor

from tensorlib.bridge.translate import Translator
from tensorlib.graph.basic import PACKAGE_FOLDER, Origin, built_at


@functools.cache
def _plumbing() -> tuple[str, ...]:
    """The folders and files that lie between a user's line and the variables that it builds."""
    import pymc

    folders = (os.path.dirname(package.__file__) + os.sep for package in (pytensor, pymc))
    return *folders, functools.__file__, contextlib.__file__


def _origin(x: Any) -> Origin | None:
    """PyTensor keeps the innermost frames of the stack that built each variable."""
    for stack in getattr(x.tag, "trace", ())[:1]:
        for file, line, *_ in reversed(stack):
            if not file.startswith(_plumbing()):
                # What PyMC builds at our request has no line of the user's.
                return None if file.startswith(PACKAGE_FOLDER) else (file, line)
    return None


def built_like(*variables: Any) -> contextlib.AbstractContextManager[None]:
    """Nodes built inside the block report the line of the first of `variables` that knows one."""
    origin = next(filter(None, map(_origin, variables)), None)
    return built_at(origin) if origin else contextlib.nullcontext()


class LocatingTranslator(Translator):
    """A translator whose nodes report the lines that built PyTensor's."""

    def apply(self, node: Any) -> list[Any]:
        with built_like(*node.outputs):
            return super().apply(node)
