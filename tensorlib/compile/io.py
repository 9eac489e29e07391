"""Options for single inputs and outputs of a function."""

from dataclasses import dataclass
from typing import Any

from tensorlib.graph.basic import Variable
from tensorlib.pickling import Picklable

__all__ = ["In", "Out"]


@dataclass
class In(Picklable, group="function"):
    """An input with a keyword `name`, a default `value`, or an `update` of that default.

    `strict` and `allow_downcast` say which arguments are converted. Arguments are never changed or
    kept, so `mutable` and `borrow` have no effect.
    """

    variable: Variable
    name: str | None = None
    value: Any = None
    update: Variable | None = None
    mutable: bool | None = None
    strict: bool = False
    allow_downcast: bool | None = None
    autoname: bool = True
    implicit: bool | None = None
    borrow: bool | None = None


@dataclass
class Out(Picklable, group="function"):
    """An output. Results are always fresh arrays, so `borrow` has no effect."""

    variable: Variable
    borrow: bool = False
