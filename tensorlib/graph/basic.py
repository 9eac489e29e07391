"""Variables, and the nodes that compute them."""

from __future__ import annotations

import itertools
import os
import reprlib
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cached_property, lru_cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np

from tensorlib import dtypes
from tensorlib.errors import ShapeError
from tensorlib.graph.named import NamedTensor, arranged_for, named_like, positional
from tensorlib.graph.operators import Operators, late, stack
from tensorlib.graph.types import NoneTypeT, TensorType, as_array, is_scipy_sparse
from tensorlib.pickling import Picklable, as_call, moved_names
from tensorlib.pickling.names import register
from tensorlib.settings import config

if TYPE_CHECKING:
    from tensorlib.graph.op import Op

__all__ = [
    "Apply", "Constant", "SharedVariable", "Variable", "clone", "clone_get_equiv",
    "equal_computations",
]  # fmt: skip

Origin = tuple[str, int]

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Compiled code and serial numbers belong to one process, and what a variable was built from would
# add whole graphs that nothing computes.
_NOT_PICKLED = frozenset({"_compiled", "entry_point", "serial", "auto_name", "_built_from"})
_serials = itertools.count(1)
_inherited_origin: ContextVar[Origin | None] = ContextVar("origin", default=None)


class Variable(Operators, Picklable, group="graph"):
    """A symbolic tensor: an input, or an output of the node `owner`."""

    __match_args__ = ("op", "args")

    # The value of an integer scalar that constants and static shapes decide.
    known: int | None = None
    # For the result of `x[key]`, what `set_subtensor` needs to know: x and the key.
    indexed_from: tuple[Variable, Any] | None = None
    # The dims of the named tensor whose values these are.
    axis_names: tuple[str, ...] | None = None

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

    @property
    def owner_op(self) -> Any:
        """The op of `owner`, or `None` for an input."""
        return self.op

    @property
    def owner_op_and_inputs(self) -> tuple[Any, ...]:
        """`owner_op` followed by its inputs, for a `match` statement."""
        return self.op, *self.args

    def get_parents(self) -> list[Apply]:
        """`owner` in a list, which is empty for an input."""
        return [self.owner] if self.owner else []

    @cached_property
    def auto_name(self) -> str:
        """A name that no other variable of this process has."""
        return f"auto_{next(_serials)}"

    @cached_property
    def tag(self) -> SimpleNamespace:
        """A place for a user's own notes. `trace` has the file and the line that built `owner`."""
        return SimpleNamespace(trace=[[(*self.owner.origin, "", "")]] if self.owner else [])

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
        if not self.data.ndim and type.dtype not in dtypes.INEXACT:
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


class _NoneConstant(Constant):
    """`None` as the input of an op: the `size` of a draw that leaves it to its parameters."""

    def __init__(self) -> None:
        super().__init__(NoneTypeT(), [], "NoneConst")
        self.type = NoneTypeT()

    def _pickled_form(self, name: str) -> Any:
        return as_call("graph.none")


NoneConst = _NoneConstant()


def _none() -> Constant:
    return NoneConst


register("graph.none", _none)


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
            new_value = arranged_for(self, new_value)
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

    @property
    def nin(self) -> int:
        """The number of inputs."""
        return len(self.inputs)

    @property
    def nout(self) -> int:
        """The number of outputs."""
        return len(self.outputs)

    def default_output(self) -> Variable:
        """The output that calling the op returns."""
        index = self.op.default_output
        return self.out if index is None else self.outputs[index]

    def get_parents(self) -> list[Variable]:
        """The inputs, in a new list."""
        return list(self.inputs)

    def clone(self) -> Apply:
        """Another node with this op and these inputs."""
        return self.clone_with_new_inputs(self.inputs)

    def clone_with_new_inputs(self, inputs: Sequence[Variable], strict: bool = True) -> Apply:
        """Another node with this op, whose outputs have the same names.

        With `strict`, each input is converted to the type of the one that it replaces.
        """
        pairs = zip(self.inputs, inputs, strict=True)
        inputs = [old.type.filter_variable(new) if strict else new for old, new in pairs]
        with on_behalf_of(self):
            outputs = self.op.rebuild_node(self, inputs)
        for old, new in zip(self.outputs, outputs, strict=True):
            new.name = old.name
        return cast(Apply, outputs[0].owner)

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


def as_set(variables: Iterable[Variable] | None) -> Collection[Variable]:
    """The variables in a form that is quick to search. A set or a dictionary is not copied."""
    return variables if isinstance(variables, set | dict | frozenset) else set(variables or ())


def toposort(
    graphs: Iterable[Variable],
    blockers: Iterable[Variable] | None = None,
    skip: Callable[[Apply], bool] | None = None,
) -> list[Apply]:
    """The nodes that compute `graphs` from `blockers`, each after those that it needs."""
    blocked = as_set(blockers)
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


def clone_get_equiv(
    inputs: Iterable[Variable],
    outputs: Iterable[Variable],
    copy_inputs: bool = True,
    copy_orphans: bool = True,
    memo: dict[Any, Any] | None = None,
) -> dict[Any, Any]:
    """The copy of each variable and node between `inputs` and `outputs`, added to `memo`.

    Orphans are the inputs of the graph that `inputs` does not list. Constants and shared variables
    are never copied.
    """
    copies = {} if memo is None else memo
    inputs, outputs = [*map(positional, inputs)], [*map(positional, outputs)]

    def copy_of(x: Variable, wanted: bool = copy_orphans) -> Variable:
        if x not in copies:
            copies[x] = x.clone() if wanted and not isinstance(x, SharedVariable) else x
        return copies[x]

    for x in inputs:
        copy_of(x, copy_inputs)
    for node in toposort(outputs, blockers=set(copies)):
        copies[node] = node.clone_with_new_inputs([*map(copy_of, node.inputs)])
        for old, new in zip(node.outputs, copies[node].outputs, strict=True):
            copies.setdefault(old, new)
    for x in outputs:
        copy_of(x)
    return copies


def clone(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    copy_inputs: bool = True,
    copy_orphans: bool | None = None,
) -> tuple[list[Variable], list[Variable]]:
    """The inputs and the outputs of a copy of the graph between them. See `clone_get_equiv`."""
    orphans = copy_inputs if copy_orphans is None else copy_orphans
    copies = clone_get_equiv(inputs, outputs, copy_inputs, orphans)
    return [named_like(x, copies[x]) for x in inputs], [named_like(x, copies[x]) for x in outputs]


def _users_line() -> Origin:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


class _BuiltAt:
    """Every rewrite enters one for each node, and `contextmanager` takes three times as long."""

    __slots__ = ("_origin", "_token")

    def __init__(self, origin: Origin) -> None:
        self._origin = origin

    def __enter__(self) -> None:
        self._token = _inherited_origin.set(self._origin)

    def __exit__(self, *error: object) -> None:
        _inherited_origin.reset(self._token)


def built_at(origin: Origin) -> AbstractContextManager[None]:
    """Nodes built inside the block report this file and line."""
    return _BuiltAt(origin)


def on_behalf_of(node: Apply) -> AbstractContextManager[None]:
    """Nodes built inside the block report the line that built `node`."""
    return _BuiltAt(node.origin)


def describe(variable: Variable, depth: int = 2) -> str:
    """The variable's name or, failing that, a short formula for it."""
    if variable.name:
        return variable.name
    if isinstance(variable, Constant):
        small = variable.data.size <= 4
        return str(variable.data.tolist()) if small else f"<array of shape {variable.data.shape}>"
    if not variable.owner:
        return f"<{variable.dtype} tensor of shape {variable.type.shape}>"
    return describe_call(variable.owner, depth)


def describe_call(node: Apply, depth: int = 2) -> str:
    """A short formula for a node's results, whatever names they have."""
    shown = (describe(x, depth - 1) for x in main_operands(node))
    return f"{node.op}({', '.join(shown) if depth else '...'})"


def main_operands(node: Apply) -> list[Variable]:
    """The inputs that are worth showing in a message: the first few, without any lengths."""
    return node.inputs[: node.op.n_operands][:4]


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
    elif array.dtype.kind == "c" and dtypes.canonical(dtype) not in dtypes.COMPLEX:
        raise TypeError(f"{dtype} cannot hold the complex {reprlib.repr(x)}: take its real part.")
    if ndim is not None:
        extra = max(array.ndim - ndim, 0)
        if array.shape[:extra] != (1,) * extra:
            raise ShapeError(f"A value of shape {array.shape} cannot have {ndim} axes.")
        array = array.reshape((1,) * (ndim - array.ndim) + array.shape[extra:])
    return Constant(TensorType(dtype, ()), array, name)


def as_variable(x: Any) -> Variable:
    """`x` itself, a constant, or the stack of a list that holds variables."""
    if isinstance(x, Variable) and x is not NoneConst:
        return x
    if isinstance(x, NamedTensor):
        if x.dims:
            raise TypeError(
                f"{x} has the named dims {x.dims}, but here axes go by position. Use the functions "
                "of tensorlib.xtensor, or order and drop the names: x.transpose(...).values."
            )
        return x.values
    if isinstance(x, list | tuple) and _holds_variables(x):
        if isinstance(x[-1], dict):
            raise TypeError(f"{x[0]} comes with its updates: write `result, updates = scan(...)`.")
        return stack(x)
    if x is None or x is NoneConst:
        raise TypeError("None cannot be used as a tensor.")
    if is_scipy_sparse(x):
        return late("constant", "sparse")(x)
    return constant(x)


def _holds_variables(items: Sequence[Any]) -> bool:
    return any(
        isinstance(x, Variable | NamedTensor)
        or (isinstance(x, list | tuple) and _holds_variables(x))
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
    pairs = list(zip(xs, ys, strict=True))
    if any(getattr(x, "dims", ()) != getattr(y, "dims", ()) for x, y in pairs):
        return False
    pending = [(as_variable(positional(x)), as_variable(positional(y))) for x, y in pairs]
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
