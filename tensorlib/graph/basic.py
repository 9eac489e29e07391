"""Variables, and the nodes that compute them."""

from __future__ import annotations

import itertools
import os
import reprlib
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, lru_cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tensorlib import dtypes
from tensorlib.errors import ShapeError
from tensorlib.graph.operators import Operators, stack
from tensorlib.graph.types import TensorType, as_array
from tensorlib.pickling import Picklable, moved_names
from tensorlib.settings import config

if TYPE_CHECKING:
    from tensorlib.graph.op import Op

__all__ = ["Apply", "Constant", "SharedVariable", "Variable", "equal_computations"]

Origin = tuple[str, int]

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Compiled code and serial numbers belong to one process, and what a variable was built from would
# add whole graphs that nothing computes.
_NOT_PICKLED = frozenset({"_compiled", "entry_point", "serial", "_built_from"})
_serials = itertools.count(1)
_inherited_origin: ContextVar[Origin | None] = ContextVar("origin", default=None)


class Variable(Operators, Picklable, group="graph"):
    """A symbolic tensor: an input, or an output of the node `owner`."""

    __match_args__ = ("op", "args")

    # The value of an integer scalar that constants and static shapes decide.
    known: int | None = None
    # For the result of `x[key]`, what `set_subtensor` needs to know: x and the key.
    indexed_from: tuple[Variable, Any] | None = None

    def __init__(
        self,
        type: TensorType,
        owner: Apply | None = None,
        index: int | None = None,
        name: str | None = None,
    ) -> None:
        if not (name is None or isinstance(name, str)):
            raise TypeError(f"A variable's name is a string, not {name!r}.")
        self.type, self.owner, self.index, self.name = type, owner, index, name

    @property
    def dtype(self) -> str:
        """The name of the elements' type, such as "float64"."""
        return self.type.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.type.ndim

    @property
    def broadcastable(self) -> tuple[bool, ...]:
        """For each axis, whether it is declared to have length 1."""
        return self.type.broadcastable

    @property
    def op(self) -> Any:
        """The operation that computes this variable, if any."""
        return self.owner and self.owner.op

    @property
    def args(self) -> Sequence[Variable]:
        """The inputs of that operation."""
        return self.owner.inputs if self.owner else ()

    @cached_property
    def tag(self) -> SimpleNamespace:
        """A place for a user's own notes."""
        return SimpleNamespace()

    def clone(self) -> Variable:
        """A new input of the same type and name."""
        return self.type(self.name)

    def __repr__(self) -> str:
        return describe(self)

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in _NOT_PICKLED}
        if type(self.type) is TensorType:
            state["type"] = _first_equal(self.type)
        return state


@lru_cache(maxsize=1024)
def _first_equal(kind: TensorType) -> TensorType:
    """One object for all equal types, so that a pickle holds each type once."""
    return kind


# `case Call(op, (a, b))` matches a variable that `op` computes from a and b.
Call = Variable


class Constant(Variable):
    """A variable with a fixed value, `data`."""

    def __init__(self, type: TensorType, data: Any, name: str | None = None) -> None:
        self.data = np.array(data, dtype=type.dtype, order="C")
        self.data.flags.writeable = False
        super().__init__(TensorType(type.dtype, self.data.shape), name=name)
        if not self.data.ndim and type.dtype not in dtypes.FLOATS:
            self.known = int(self.data)

    @property
    def value(self) -> np.ndarray:
        return self.data

    @cached_property
    def checksum(self) -> bytes:
        from hashlib import sha256  # Loading OpenSSL would be a tenth of importing tensorlib.

        return sha256(self.data.data).digest()

    def clone(self) -> Variable:
        return self


class SharedVariable(Variable):
    """A variable whose value lives between calls, and which functions may update."""

    default_update: Variable | None = None

    _pickled_fields: ClassVar = {
        "_array": "value",
        "_borrowed": "borrowed",
        "_strict": "strict",
        "_allow_downcast": "allow_downcast",
    }

    def __init__(
        self,
        type: TensorType,
        value: Any,
        name: str | None = None,
        strict: bool = False,
        allow_downcast: bool | None = None,
        borrow: bool = False,
    ) -> None:
        super().__init__(type, name=name)
        self._strict, self._allow_downcast = strict, allow_downcast
        self.set_value(value, borrow)

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> Any:
        """A copy of the value or, with `borrow`, the stored array itself."""
        self._borrowed |= borrow
        return self.type.export(self._array if borrow else self._array.copy())

    def set_value(self, new_value: Any, borrow: bool = False) -> None:
        """Store a copy of `new_value` or, with `borrow`, the array itself where possible."""
        try:
            array = self.type.filter(new_value, self._strict, self._allow_downcast)
        except TypeError as error:
            raise TypeError(f"Cannot set the shared variable {self}: {error}.") from None
        self.store(array if borrow else array.copy(), borrow)

    def store(self, array: np.ndarray, borrowed: bool = False) -> None:
        """Take ownership of an array that already has this variable's type."""
        self._array, self._borrowed = array, borrowed

    def snapshot(self) -> np.ndarray:
        """The stored array: the same object for exactly as long as it is surely unchanged."""
        return self._array.view() if self._borrowed else self._array


class _OldestFirst(list):
    """Nodes in an order that a pickler can save without recursing. It opens as a plain list."""

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)


class _Pickling(threading.local):
    """By a node's id, the list in which this thread's pickler has it."""

    def __init__(self) -> None:
        self.listed = weakref.WeakValueDictionary[int, _OldestFirst]()


_pickling = _Pickling()


class Apply(Picklable, group="graph"):
    """One use of an op: its inputs, its outputs and the user's line that built it."""

    # Counts up as nodes are built. A node that was unpickled is older than any.
    serial = 0

    def __init__(self, op: Op, inputs: Iterable[Variable], outputs: Iterable[Variable]) -> None:
        self.op, self.inputs, self.outputs = op, list(inputs), list(outputs)
        for variable in self.inputs:
            if not isinstance(variable, Variable):
                raise TypeError(f"{op} got {variable!r}: wrap inputs in as_tensor_variable.")
        for index, variable in enumerate(self.outputs):
            variable.owner, variable.index = self, index
        self.serial = next(_serials)
        self.origin = _inherited_origin.get() or _users_line()

    @property
    def out(self) -> Variable:
        """The only output."""
        (output,) = self.outputs
        return output

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(describe(x, 1) for x in self.inputs)})"

    def __getstate__(self) -> dict[str, Any]:
        # Saving the ancestors first, oldest first, keeps deep graphs within the recursion limit.
        # The pickler's memo keeps the list alive, which tells its members not to list their own.
        ancestors, listed = _OldestFirst(), _pickling.listed
        if id(self) not in listed:
            ancestors += toposort(self.inputs, skip=lambda node: id(node) in listed)
            listed.update(dict.fromkeys(map(id, (self, *ancestors)), ancestors))
        state = {name: value for name, value in vars(self).items() if name not in _NOT_PICKLED}
        return {"ancestors": ancestors, **state}

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        del vars(self)["ancestors"]


def toposort(
    graphs: Iterable[Variable],
    blockers: Collection[Variable] | None = None,
    skip: Callable[[Apply], bool] | None = None,
) -> list[Apply]:
    """The nodes that compute `graphs` from `blockers`, each after those that it needs."""
    blocked = set(blockers) if isinstance(blockers, list | tuple) else blockers or ()
    order: list[Apply] = []
    seen: set[Apply] = set()
    stack: list[tuple[Apply | None, Iterator[Variable]]] = [(None, iter(graphs))]
    while stack:
        for variable in stack[-1][1]:
            node = variable.owner
            if node and node not in seen and variable not in blocked and not (skip and skip(node)):
                seen.add(node)
                stack.append((node, iter(node.inputs)))
                break
        else:
            if finished := stack.pop()[0]:
                order.append(finished)
    return order


def _users_line() -> Origin:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


@contextmanager
def on_behalf_of(node: Apply) -> Iterator[None]:
    """Nodes built inside the block report the line that built `node`."""
    token = _inherited_origin.set(node.origin)
    try:
        yield
    finally:
        _inherited_origin.reset(token)


def describe(variable: Variable, depth: int = 2) -> str:
    """The variable's name or, failing that, a short formula for it."""
    if variable.name:
        return variable.name
    if isinstance(variable, Constant):
        small = variable.data.size <= 4
        return str(variable.data.tolist()) if small else f"<array of shape {variable.data.shape}>"
    if not variable.owner:
        return f"<{variable.dtype} tensor of shape {variable.type.shape}>"
    shown = variable.args[: variable.op.n_operands][:4]
    return f"{variable.op}({', '.join(describe(x, depth - 1) for x in shown) if depth else '...'})"


def describe_work(nodes: Sequence[Apply]) -> str:
    """The operations of some nodes, and the user's lines that built them."""
    operations = dict.fromkeys(str(node.op) for node in nodes)
    lines = sorted({(os.path.basename(node.origin[0]), node.origin[1]) for node in nodes})
    return f"{', '.join(operations)} at {', '.join(f'{file}:{line}' for file, line in lines)}"


def constant(
    x: Any, name: str | None = None, ndim: int | None = None, dtype: Any = None
) -> Constant:
    """A constant holding a copy of `x`. Python's floats become `config.floatX`."""
    array = x.data if isinstance(x, Constant) else as_array(x)
    if dtype is None:
        if array.dtype.kind in "OSU":
            remedy = (
                "Turn labels into integer codes first, as pandas.factorize does."
                if any(isinstance(item, str | bytes) for item in array.flat)
                else "Pass numbers, an array of them, or a variable."
            )
            raise TypeError(f"The {type(x).__name__} {reprlib.repr(x)} is not a tensor. {remedy}")
        untyped = type(x) in (float, list, tuple) and array.dtype == "float64"
        dtype = config.floatX if untyped else array.dtype
    if ndim is not None:
        extra = max(array.ndim - ndim, 0)
        if array.shape[:extra] != (1,) * extra:
            raise ShapeError(f"A value of shape {array.shape} cannot have {ndim} axes.")
        array = array.reshape((1,) * (ndim - array.ndim) + array.shape[extra:])
    return Constant(TensorType(dtype, ()), array, name)


def as_variable(x: Any) -> Variable:
    """`x` itself, a constant, or the stack of a list that holds variables."""
    if isinstance(x, Variable):
        return x
    if isinstance(x, list | tuple) and _holds_variables(x):
        if isinstance(x[-1], dict):
            raise TypeError(f"{x[0]} comes with its updates: write `result, updates = scan(...)`.")
        return stack(x)
    if x is None:
        raise TypeError("None cannot be used as a tensor.")
    return constant(x)


def _holds_variables(items: Sequence[Any]) -> bool:
    return any(
        isinstance(x, Variable) or (isinstance(x, list | tuple) and _holds_variables(x))
        for x in items
    )


def equal_computations(
    xs: Sequence[Any],
    ys: Sequence[Any],
    in_xs: Sequence[Variable] | None = None,
    in_ys: Sequence[Variable] | None = None,
    strict_dtype: bool = True,
) -> bool:
    """Whether `xs` and `ys` are the same expressions, taking each of `in_xs` as its `in_ys`."""
    seen = set(zip(in_xs or (), in_ys or (), strict=True))
    pending = list(zip(map(as_variable, xs), map(as_variable, ys), strict=True))
    while pending:
        x, y = pair = pending.pop()
        if x is y or pair in seen:
            continue
        seen.add(pair)
        if isinstance(x, Constant) and isinstance(y, Constant):
            same_dtype = x.dtype == y.dtype or not strict_dtype
            if not (same_dtype and np.array_equal(x.data, y.data, equal_nan=True)):
                return False
        elif x.owner and (x.op, x.index, len(x.args)) == (y.op, y.index, len(y.args)):
            pending += zip(x.args, y.args, strict=True)
        else:
            return False
    return True


if not TYPE_CHECKING:
    __getattr__ = moved_names(__name__)
