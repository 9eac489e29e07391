"""Taking a user's arguments, and refusing bad ones."""

from collections.abc import Collection
from typing import Any

from tensorlib import dtypes
from tensorlib.graph.basic import as_variable
from tensorlib.ops.control import Check, fill_in


def as_operand(x: Any) -> Any:
    """A variable, unless `x` is a Python number, which adapts to the dtypes beside it."""
    return x if type(x) in dtypes.WEAK else as_variable(x)


def check_option(function: str, name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{function} cannot take {name}={value!r}: use one of {listed}.")


def require(x: Any, ok: Any, error: type[Exception], message: str, *shown: Any) -> Any:
    """`x`, unless `ok` is false. That raises now if it is known already, and otherwise when run.

    `message` and `shown` are as for `Check`.
    """
    holds = as_variable(ok).known
    if holds is None:
        return Check(error, message)(x, ok, *shown)
    if not holds:
        values = (y if (known := getattr(y, "known", None)) is None else known for y in shown)
        raise error(fill_in(message, *values))
    return x
