"""`NanGuardMode`: an error at the first operation that gives a NaN."""

import linecache
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tensorlib import dtypes
from tensorlib.compile.debug.stepping import Stepper, SteppingMode, Values
from tensorlib.graph.basic import Apply, Variable, describe, main_operands
from tensorlib.graph.elements import Index, first_true, index_in
from tensorlib.ops.elemwise import Cast, Elemwise
from tensorlib.ops.scalar import absorbing_mul, switch
from tensorlib.ops.shape import Broadcast, DimShuffle, Retype
from tensorlib.settings import config

__all__ = ["NanGuardMode"]

_BIG = 1e10


class _Guard(Stepper):
    @cached_property
    def maskable(self) -> set[Variable]:
        """The variables whose every use may discard a bad element, as a `switch` can."""
        exposed = set(self.graph.outputs)
        for node in reversed(self.graph.nodes):
            if node.op == switch:
                exposed.add(node.inputs[0])
            elif not isinstance(node.op, Elemwise | Cast) or (
                node.op != absorbing_mul and node.out in exposed
            ):
                exposed.update(node.inputs)
        elementwise = (node for node in self.graph.nodes if isinstance(node.op, Elemwise | Cast))
        return {node.out for node in elementwise} - exposed

    def bad(self, value: np.ndarray) -> np.ndarray:
        flags = np.zeros(value.shape, bool)
        if value.dtype.name in dtypes.FLOATS:
            flags |= np.isnan(value) & self.mode.nan_is_error
            flags |= np.isinf(value) & self.mode.inf_is_error
            flags |= (np.abs(value) > _BIG) & self.mode.big_is_error
        return flags

    def begin(self, arguments: Sequence[np.ndarray]) -> None:
        for x, value in zip(self.graph.inputs, arguments, strict=True):
            if (flags := self.bad(value)).any():
                at = first_true(flags)
                raise AssertionError(f"{_kind(value[at])} in the input {_shown(x, value, at)}.")

    def step(self, position: int, node: Apply, values: Values) -> None:
        super().step(position, node, values)
        if isinstance(node.op, Broadcast | DimShuffle | Retype):  # Perhaps of a constant infinity.
            return
        for x in node.outputs:
            if x not in self.maskable and (flags := self.bad(values[x])).any():
                raise AssertionError(self.report(x, first_true(flags), values))

    def report(self, x: Variable, at: Index, values: Values) -> str:
        """Describe the operation that first made this element bad, which may have been maskable."""
        while isinstance(x.op, Elemwise | Cast):
            sources = list(x.args)
            if x.op == switch:
                sources = [sources[1 if _element(values[sources[0]], at) else 2]]
            earlier = (y for y in sources if y in self.maskable)
            if (y := next((y for y in earlier if self.bad(_element(values[y], at))), None)) is None:
                break
            x, at = y, index_in(values[y], at)
        assert x.owner
        operands = [
            _shown(y, values[y], at) if isinstance(x.op, Elemwise | Cast) else describe(y, 1)
            for y in main_operands(x.owner)
        ]
        (file, line), place = x.owner.origin, f" at element {list(at)}" if at else ""
        code = linecache.getline(file, line).strip()
        return (
            f"{_kind(values[x][at])}: {x.op} of {' and '.join(operands)} gives {values[x][at]}"
            f"{place}.\nIt was built at {file}, line {line}" + (f":\n  {code}" if code else ".")
        )


def _element(operand: np.ndarray, at: Index) -> Any:
    return operand[index_in(operand, at)]


def _shown(x: Variable, value: np.ndarray, at: Index) -> str:
    return f"{describe(x, 1)}{list(index_in(value, at)) or ''} = {_element(value, at):.6g}"


def _kind(value: Any) -> str:
    return f"{'NaN' if np.isnan(value) else 'Inf' if np.isinf(value) else 'Big value'} detected"


class NanGuardMode(SteppingMode):
    """Runs in NumPy, and raises `AssertionError` at the first NaN, infinity or value beyond 1e10.

    The error names the operation, its operands and the line that built it. What a `switch` discards
    does not count. Each test is on unless its argument, or else the setting
    `config.NanGuardMode__nan_is_error` and so on, is false. The other arguments have no effect.
    """

    stepper = _Guard

    def __init__(
        self,
        nan_is_error: bool | None = None,
        inf_is_error: bool | None = None,
        big_is_error: bool | None = None,
        optimizer: Any = "default",
        linker: Any = None,
        db: Any = None,
    ) -> None:
        self.name = "NanGuardMode"
        self.nan_is_error = _is_on(nan_is_error, "nan")
        self.inf_is_error = _is_on(inf_is_error, "inf")
        self.big_is_error = _is_on(big_is_error, "big")

    def __repr__(self) -> str:
        return f"NanGuardMode({self.nan_is_error}, {self.inf_is_error}, {self.big_is_error})"


def _is_on(given: bool | None, test: str) -> bool:
    flag = getattr(config, f"NanGuardMode__{test}_is_error") if given is None else given
    return flag is None or (bool(flag) and flag not in ("False", "false", "0"))
