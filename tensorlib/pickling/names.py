"""Stable names for what pickles hold, such as "op.Cast" and "distribution.Normal".

A name does not say which module defines the class, so the class is free to move.
"""

import pickle
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from tensorlib.version import __version__

# For the first part of a name, the packages that may define it, those most often needed first.
PACKAGES = {
    "graph": ("graph", "random", "compile", "sparse", "xtensor"),
    "op": (
        "ops",
        "linalg",
        "random",
        "gradient",
        "compile",
        "printing",
        "rewrite",
        "collapse.summaries",
        "sparse",
        "integrate",
        "optimize",
    ),
    "function": ("compile", "rewrite.request"),
    "distribution": ("distributions",),
    "constraint": ("distributions",),
    "transform": ("distributions",),
    "model": ("model",),
    "trace": ("sampling.saving",),
    "bridge": ("bridge",),
}

REGISTRY: dict[str, Any] = {}


def register(name: str, value: Any) -> None:
    """Give a class or a function its stable name."""
    other = REGISTRY.get(name, value)
    if (other.__module__, other.__qualname__) != (value.__module__, value.__qualname__):
        raise TypeError(f"{value} and {other} are both pickled as {name!r}: give one `pickled_as`.")
    REGISTRY[name] = value


def find(name: str) -> Any:
    """What has this stable name. Modules are imported until one of them registers it."""
    if name in REGISTRY:
        return REGISTRY[name]
    for package in PACKAGES.get(name.partition(".")[0], ()):
        for module in _modules(f"tensorlib.{package}"):
            import_module(module)
            if name in REGISTRY:
                return REGISTRY[name]
    raise too_new(repr(name))


def _modules(package: str) -> Iterator[str]:
    yield package
    from pkgutil import walk_packages

    for module in walk_packages(getattr(import_module(package), "__path__", []), f"{package}."):
        if not module.name.endswith("__main__"):
            yield module.name


def too_new(what: str) -> pickle.UnpicklingError:
    """The error for something in a pickle that only a later release can have written."""
    return pickle.UnpicklingError(
        f"This pickle has {what}, which tensorlib {__version__} does not know. "
        "Upgrade tensorlib to the release that wrote it, or a later one."
    )
