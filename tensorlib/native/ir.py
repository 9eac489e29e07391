"""The loop IR: typed values, scalar or SIMD, in nested blocks; and the builder that writes it.

Pure operations are total, so the builder shares equal ones and moves each out of the loops that it
does not depend on. Integer arithmetic wraps around.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tensorlib import dtypes
from tensorlib.native.symbols import Symbol

_ITEMSIZES = {name: np.dtype(name).itemsize for name in dtypes.ALL} | {"ptr": 8}


class Type(NamedTuple):
    """The type of an IR value: a NumPy dtype's name or "ptr", and the number of SIMD lanes."""

    dtype: str
    lanes: int = 1

    @property
    def is_float(self) -> bool:
        return self.dtype[0] == "f"

    @property
    def itemsize(self) -> int:
        return _ITEMSIZES[self.dtype]


BOOL, INDEX, DOUBLE, POINTER = Type("bool"), Type("int64"), Type("float64"), Type("ptr")


@dataclass(eq=False, repr=False)
class Block:
    """A list of instructions: the body of a procedure, a loop or a branch."""

    depth: int
    # Nothing moves out of a branch, or to above this enclosing one.
    floor: Block | None
    body: list[Value] = field(default_factory=list)
    is_open: bool = True


def _binary(op: str, swap: bool = False) -> Callable[[Value, Any], Value]:
    return lambda a, b: a.builder.binary(op, *((b, a) if swap else (a, b)))


class Value:
    """An instruction and its result. `==` is identity: compare values with `eq` and `ne`."""

    __slots__ = ("args", "block", "builder", "detail", "number", "op", "type")

    def __init__(
        self, builder: Builder, op: str, type: Any, args: Sequence[Value], detail: Any, block: Block
    ) -> None:
        self.builder, self.op, self.args, self.detail, self.block = builder, op, args, detail, block
        self.type: Type = type
        self.number = builder.count = builder.count + 1

    @property
    def constant(self) -> Any:
        """The value, if it is known now; otherwise `None`."""
        return self.detail if self.op == "const" else None

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", True)
    # These two truncate, as in C. The divisor must be neither 0 nor -1.
    __floordiv__, __mod__ = _binary("div"), _binary("rem")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("shr")
    __lt__, __gt__, __le__, __ge__ = (
        _binary(op, swap) for op in ("lt", "le") for swap in (False, True)
    )
    eq, ne = _binary("eq"), _binary("ne")

    def __neg__(self) -> Value:
        if not self.type.is_float:
            return 0 - self
        return self.args[0] if self.op == "neg" else self.builder.unary("neg", self)

    def __invert__(self) -> Value:
        ones = int(np.iinfo(self.type.dtype).max) if self.type.dtype[0] == "u" else -1
        return self ^ (True if self.type.dtype == "bool" else ones)

    def __abs__(self) -> Value:
        if not self.type.is_float:
            return self.builder.select(self < 0, -self, self)
        return self.builder.unary("abs", self.args[0] if self.op == "neg" else self)

    def __bool__(self) -> bool:
        raise TypeError("An IR value has no truth value: use Builder.when or Builder.select.")

    def to(self, dtype: str) -> Value:
        """Convert as C does. A float must be within the range of an integer `dtype`."""
        if dtype == self.type.dtype:
            return self
        if dtype == "bool":
            return self.ne(0)
        if self.op == "const" and dtype == "float64":
            return self.builder.const(self.detail, Type(dtype, self.type.lanes))
        return self.builder.pure("convert", Type(dtype, self.type.lanes), self)

    def bits_as(self, dtype: str) -> Value:
        """Reinterpret the bits as another dtype of the same size."""
        return self.builder.pure("bitcast", Type(dtype, self.type.lanes), self)

    def lane(self, position: int) -> Value:
        """Extract one lane as a scalar."""
        if self.type.lanes == 1:
            return self
        if self.op in ("pack", "splat"):
            return self.args[position if self.op == "pack" else 0]
        if self.op == "const":
            return self.builder.const(self.detail, Type(self.type.dtype))
        return self.builder.pure("lane", Type(self.type.dtype), self, detail=position)

    def part(self, position: int, lanes: int) -> Value:
        """Extract one of the runs of `lanes` lanes. A scalar stands for any lanes, and stays."""
        if self.type.lanes <= lanes:
            return self
        if self.op in ("const", "splat"):
            return self.lane(0)
        return self.builder.pure("part", Type(self.type.dtype, lanes), self, detail=position)


@dataclass(frozen=True, repr=False)
class Pointer:
    """The address of elements of `dtype`. `p[i]` loads, `p[i] = v` stores, and `p + i` moves."""

    address: Value
    dtype: str

    def __add__(self, count: Value | int) -> Pointer:
        b = self.address.builder
        offset = b.coerce(count, INDEX)
        if offset.constant == 0:
            return self
        return Pointer(
            b.pure("offset", POINTER, self.address, offset, detail=self.dtype), self.dtype
        )

    def __getitem__(self, index: Value | int) -> Value:
        return (self + index).load()

    def __setitem__(self, index: Value | int, value: Any) -> None:
        (self + index).store(value)

    def load(self, lanes: int = 1, count: Value | None = None) -> Value:
        """Load consecutive elements. With `count`, only that many are read and the rest are 0."""
        masked = () if count is None else (count,)
        return self.address.builder.effect("load", Type(self.dtype, lanes), self.address, *masked)

    def store(self, value: Any, count: Value | None = None) -> None:
        """Store consecutive elements. With `count`, only that many lanes are written."""
        b, masked = self.address.builder, () if count is None else (count,)
        b.effect("store", None, self.address, b.coerce(value, Type(self.dtype)), *masked)

    def atomic_load(self) -> Value:
        """Load an integer that other threads change. Atomic operations have one total order."""
        return self.address.builder.effect("atomic_load", Type(self.dtype), self.address)

    def atomic(self, op: str, operand: Any) -> Value:
        """Apply "add", "and" or "exchange" to an integer in one step, and give the old value."""
        b, type = self.address.builder, Type(self.dtype)
        return b.effect("atomic", type, self.address, b.coerce(operand, type), detail=op)

    def prefetch(self) -> None:
        """Ask for the cache line at this address. It is only a hint, so any address will do."""
        self.address.builder.effect("prefetch", None, self.address)


@dataclass(frozen=True, repr=False)
class Local:
    """A small array on the stack, perhaps of SIMD values. Compilers keep it in registers."""

    address: Value
    type: Type

    def __getitem__(self, index: Value | int) -> Value:
        b = self.address.builder
        return b.effect("get", self.type, self.address, b.coerce(index, INDEX))

    def __setitem__(self, index: Value | int, value: Any) -> None:
        b = self.address.builder
        b.effect("set", None, self.address, b.coerce(index, INDEX), b.coerce(value, self.type))

    @property
    def value(self) -> Value:
        """The first element: a `Local` of one element is a mutable variable."""
        return self[0]

    def set(self, value: Any) -> None:
        self[0] = value

    @property
    def pointer(self) -> Pointer:
        return Pointer(self.address, self.type.dtype)


@dataclass(eq=False, repr=False)
class Procedure:
    """A function in the IR. Only an exported one can be called from outside its module."""

    name: str
    parameters: list[Value]
    result: Type
    body: Block
    is_exported: bool


_COMPARISONS = {"lt": operator.lt, "le": operator.le, "eq": operator.eq, "ne": operator.ne}
_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}


class Builder:
    """Builds one procedure. `address_of` makes the address of a `Symbol` available in it."""

    address_of: Callable[[Symbol], Value]

    def __init__(
        self, name: str, parameters: Sequence[Type], result: Type, has_fma: bool, is_exported: bool
    ) -> None:
        self.count, self.has_fma = 0, has_fma
        self.entry = self.block = Block(0, None)
        self.parameters = [
            Value(self, "parameter", kind, (), None, self.entry) for kind in parameters
        ]
        self.procedure = Procedure(name, self.parameters, result, self.entry, is_exported)
        self._known: dict[Any, Value] = {}

    def const(self, value: Any, type: Type = INDEX) -> Value:
        """A constant. Equal ones are the same `Value`."""
        value = float(value) if (is_float := type.is_float) else int(value)
        key = (type, repr(value) if is_float else value)  # Zeros have signs, and NaN is unequal.
        if (known := self._known.get(key)) is None:
            known = self._known[key] = Value(self, "const", type, (), value, self.entry)
        return known

    def coerce(self, x: Any, type: Type) -> Value:
        """Give `x` a type: a Python number becomes a constant, and a scalar fills all lanes."""
        if not isinstance(x, Value):
            return self.const(x, type)
        assert x.type.dtype == type.dtype, (x.type, type)
        if x.type.lanes >= type.lanes:
            return x
        return self.const(x.detail, type) if x.op == "const" else self.pure("splat", type, x)

    def _unify(self, *operands: Any, lanes: int = 1) -> list[Value]:
        """Coerce operands to one dtype and one number of lanes."""
        types = [x.type for x in operands if isinstance(x, Value)]
        dtype = types[0].dtype if types else "float64" if float in map(type, operands) else "int64"
        common = Type(dtype, max([lanes, *(each.lanes for each in types)]))
        return [self.coerce(x, common) for x in operands]

    def pure(self, op: str, type: Type, *args: Value, detail: Any = None) -> Value:
        """Add an instruction without side effects, as far out of the loops as its operands allow.

        An equal one that is in scope is reused. This is the IR's common subexpression elimination
        and its loop-invariant code motion.
        """
        key = (op, type, args, detail)
        value = self._known.get(key)
        if value is None or not value.block.is_open:
            block = self.block.floor or self.entry
            for arg in args:
                if arg.block.depth > block.depth:
                    block = arg.block
            value = self._known[key] = Value(self, op, type, args, detail, block)
            block.body.append(value)
        return value

    def effect(self, op: str, type: Type | None, *args: Value, detail: Any = None) -> Value:
        """Add an instruction that must stay where it is written, such as a load or a store."""
        self.block.body.append(Value(self, op, type, args, detail, self.block))
        return self.block.body[-1]

    def unary(self, op: str, x: Value) -> Value:
        """Apply one of neg, abs, sqrt, floor, ceil, trunc and rint to floats."""
        return self.pure(op, x.type, x)

    def binary(self, op: str, left: Any, right: Any) -> Value:
        """Apply a binary operator, folding constants and identities in index arithmetic."""
        if type(right) is int and type(left) is Value:  # Most of index arithmetic.
            right = self.const(right, left.type)
        alike = type(left) is type(right) is Value and left.type == right.type
        a, b = (left, right) if alike else self._unify(left, right)
        if a.type.dtype == "int64":
            if a.op == b.op == "const" and op in _COMPARISONS:
                return self.const(_COMPARISONS[op](a.detail, b.detail), Type("bool", a.type.lanes))
            if a.op == b.op == "const" and op in _ARITHMETIC:
                exact = _ARITHMETIC[op](a.detail, b.detail)
                return self.const((exact + 2**63) % 2**64 - 2**63, a.type)
            if op in ("add", "mul") and a.op == "const":
                a, b = b, a
            if b.op == "const":
                if op in _ARITHMETIC and b.detail == (1 if op == "mul" else 0):
                    return a
                if op == "mul" and b.detail == 0:
                    return b
        return self.pure(op, Type("bool", a.type.lanes) if op in _COMPARISONS else a.type, a, b)

    def select(self, flag: Value, if_true: Any, if_false: Any) -> Value:
        """Choose between two values, lane by lane. Both are computed."""
        a, b = self._unify(if_true, if_false, lanes=flag.type.lanes)
        if flag.op == "const":
            return a if flag.detail else b
        return self.pure("select", a.type, self.coerce(flag, Type("bool", a.type.lanes)), a, b)

    def min(self, left: Any, right: Any) -> Value:
        """The smaller one, or `right` if either is NaN."""
        return self.select(self.binary("lt", left, right), left, right)

    def max(self, left: Any, right: Any) -> Value:
        """The larger one, or `right` if either is NaN."""
        return self.select(self.binary("lt", right, left), left, right)

    def round_up(self, count: Value, multiple: int) -> Value:
        """The first multiple of a power of two that is no less than `count`."""
        if count.constant is not None:
            return self.const((count.constant + multiple - 1) & -multiple)
        return (count + (multiple - 1)) & -multiple

    def fma(self, x: Any, y: Any, z: Any) -> Value:
        """`x * y + z`, rounded once where the processor can."""
        a, b, c = self._unify(x, y, z)
        return self.pure("fma", a.type, a, b, c) if self.has_fma and a.type.is_float else a * b + c

    def pack(self, lanes: Sequence[Value]) -> Value:
        """A SIMD value made of these scalars."""
        return (
            lanes[0]
            if len(lanes) == 1
            else self.pure("pack", Type(lanes[0].type.dtype, len(lanes)), *lanes)
        )

    def lane_numbers(self, lanes: int) -> Value:
        """The SIMD value 0, 1, 2 and so on."""
        return self.pack([self.const(position) for position in range(lanes)])

    def across(self, op: str, x: Value) -> Value:
        """Reduce lanes to a scalar: the "sum" of floats, in any order, or "any" of booleans."""
        return x if x.type.lanes == 1 else self.pure(op, Type(x.type.dtype), x)

    def local(self, type: Type | str, count: int = 1, initial: Any = None) -> Local:
        """Allocate on the stack. With an `initial` value, the first element is set to it here."""
        element = Type(type) if isinstance(type, str) else type
        with self.at_entry():
            local = Local(self.effect("local", POINTER, detail=(element, max(count, 1))), element)
        if initial is not None:
            local.set(initial)
        return local

    def by_reference(self, value: Any, dtype: str) -> Pointer:
        """The address of a copy of `value`, as Fortran takes its arguments."""
        converted = value.to(dtype) if isinstance(value, Value) else value
        return self.local(dtype, initial=converted).pointer

    def call(
        self, callee: Symbol | Value | str, result: Type | None, *args: Value | Pointer
    ) -> Value:
        """Call an outside function, the one at an address, or one of this module by name."""
        values = [x.address if isinstance(x, Pointer) else x for x in args]
        if isinstance(callee, str):
            return self.effect("call", result, *values, detail=callee)
        address = callee if isinstance(callee, Value) else self.address_of(callee)
        return self.effect("call", result, address, *values)

    def procedure_address(self, name: str) -> Value:
        """The address of this procedure, or of an earlier one of the module."""
        return self.pure("procedure", POINTER, detail=name)

    def apply(self, symbol: Symbol, *args: Value) -> Value:
        """Call a pure outside function of doubles, once for each lane."""
        values, address = self._unify(*args), self.address_of(symbol)
        lanes = [[x.lane(at) for x in values] for at in range(values[0].type.lanes)]
        return self.pack([self.pure("apply", DOUBLE, address, *lane) for lane in lanes])

    def copy(self, target: Pointer, source: Pointer, count: Value | int) -> None:
        """Copy elements between places that do not overlap."""
        size = self.coerce(count, INDEX) * Type(source.dtype).itemsize
        self.effect("copy", None, target.address, source.address, size)

    @contextmanager
    def _inside(self, block: Block) -> Iterator[None]:
        outer, self.block = self.block, block
        yield
        self.block = outer

    def at_entry(self) -> Any:
        """Within this context, code goes before whichever loop or branch is being written."""
        return self._inside(self.entry)

    @contextmanager
    def loop(self, stop: Value | int, start: Value | int = 0, step: int = 1) -> Iterator[Value]:
        """`for i in range(start, stop, step)`, with a positive step."""
        body = Block(self.block.depth + 1, self.block.floor)
        counter = Value(self, "counter", INDEX, (), None, body)
        with self._inside(body):
            yield counter
        body.is_open = False
        bounds = self.coerce(start, INDEX), self.coerce(stop, INDEX)
        self.effect("for", None, *bounds, detail=(body, counter, step))

    @contextmanager
    def when(self, flag: Value) -> Iterator[None]:
        """`if flag`. Values made inside leave only through a `Local` or memory."""
        body = Block(self.block.depth + 1, None)
        body.floor = body
        with self._inside(body):
            yield
        body.is_open = False
        self.effect("if", None, flag, detail=(body,))

    def leave_loop(self) -> None:
        """`break`."""
        self.effect("break", None)

    def finish(self, result: Any) -> None:
        """Return from the function."""
        self.effect("return", None, self.coerce(result, self.procedure.result))

    def in_lanes(
        self, count: Value, lanes: int, compact: bool = False
    ) -> Iterator[tuple[Value, Value | None]]:
        """Write a SIMD loop over `count` elements, yielding for each copy of its body.

        Each item is the position and the number of lanes in use, which is `None` for all of them.
        There is one copy for the whole vectors and one for the masked tail or, if `compact`, a
        single masked copy for both.
        """
        known = count.constant
        if known is not None and known <= lanes:
            start = self.const(0)
            if known:
                yield start, None if known == lanes else count
        elif compact and (known is None or known % lanes):
            with self.loop(count, step=lanes) as position:
                yield position, self.min(count - position, lanes)
        else:
            whole = count & -lanes if known is None else self.const(known & -lanes)
            if whole.constant == lanes:
                yield self.const(0), None
            else:
                with self.loop(whole, step=lanes) as position:
                    yield position, None
            if known is None:
                with self.when(whole < count):
                    yield whole, count - whole
            elif known % lanes:
                yield whole, count - whole

    def in_lanes_between(
        self, count: Value, lanes: int, start: Value, stop: Value
    ) -> Iterator[tuple[Value, Value | None]]:
        """As `in_lanes`, for the elements between two multiples of `lanes` only."""
        known = count.constant
        whole = count & -lanes if known is None else self.const(known & -lanes)
        with self.loop(self.min(whole, stop), start, lanes) as position:
            yield position, None
        if known is None or known % lanes:
            with self.when((whole < count) & (start <= whole) & (whole < stop)):
                yield whole, count - whole


_ALWAYS_KEPT = frozenset(
    {"store", "set", "call", "copy", "atomic", "prefetch", "for", "if", "break", "return"}
)


def prune(block: Block, used: set[Value]) -> None:
    """Dead code elimination: drop the instructions whose results nothing uses."""
    kept = []
    for value in reversed(block.body):
        if value.op in _ALWAYS_KEPT or value in used:
            kept.append(value)
            used.update(value.args)
            if value.op in ("for", "if"):
                prune(value.detail[0], used)
    block.body = kept[::-1]
