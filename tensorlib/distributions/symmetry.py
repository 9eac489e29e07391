"""Proving from its formula that a matrix is symmetric, which spares a check in every evaluation.

The formula for the element `i, j` and that for `j, i` are each brought to a canonical form, in
which sums and products are unordered and signs are kept apart. Equal forms are a proof.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from tensorlib.graph.basic import Constant, Variable
from tensorlib.graph.subgraph import merge_key
from tensorlib.graph.traversal import toposort
from tensorlib.ops import scalar as s
from tensorlib.ops.composite import Identity
from tensorlib.ops.elemwise import Cast, Elemwise
from tensorlib.ops.products import MatMul
from tensorlib.ops.reduce import Reduce
from tensorlib.ops.shape import Broadcast, DimShuffle, Iota, Retype
from tensorlib.rewrite.rules import number

# A name for the position along each axis.
Point = tuple[str, ...]

_EVEN, _ODD = (s.abs, s.cos, s.cosh), (s.sin, s.tanh)
_COMMUTATIVE = (s.maximum, s.minimum, s.eq, s.neq, s.and_, s.or_)
# Deeper parts of a formula are compared as they stand, which keeps within Python's recursion limit.
_MAX_DEPTH = 60


class _Form(NamedTuple):
    """A formula, by its number in a table, times 1 or -1."""

    number: int
    sign: int = 1


def is_plainly_symmetric(x: Variable) -> bool:
    """Whether the formula for the matrices `x` makes them symmetric, up to rounding."""
    forms, batch = _Forms(x), tuple(f"batch {axis}" for axis in range(x.ndim - 2))
    return forms.of(x, (*batch, "i", "j"), 0) == forms.of(x, (*batch, "j", "i"), 0)


class _Forms:
    """The canonical forms of the elements of `result` and its ancestors."""

    def __init__(self, result: Variable) -> None:
        self._table: dict[Hashable, int] = {}
        self._found: dict[tuple[Variable, Point], _Form] = {}
        self._terms: dict[int, list[_Form]] = {}
        # One number for each whole tensor, however often its formula was written out.
        self._tensors: dict[Variable, int] = {}
        for node in toposort([result]):
            operands = tuple(map(self._tensor, node.inputs))
            for x in node.outputs:
                self._tensors[x] = self._new(node.op, x.index, operands).number
        self._on_diagonal = self._with_zero(s.eq, self._difference("i", "j"))

    def _new(self, *key: Hashable, sign: int = 1) -> _Form:
        return _Form(self._table.setdefault(key, len(self._table)), sign)

    def _tensor(self, x: Variable) -> int:
        if x not in self._tensors:
            self._tensors[x] = self._new(merge_key(x) if isinstance(x, Constant) else x).number
        return self._tensors[x]

    def of(self, x: Variable, at: Point, depth: int) -> _Form:
        """The form of the element of `x` at a point, which may have extra leading axes."""
        pairs = zip(x.type.shape, at[len(at) - x.ndim :], strict=True)
        at = tuple("" if n == 1 else name for n, name in pairs)
        if (x, at) not in self._found:
            is_open = x.owner and any(at) and depth < _MAX_DEPTH and x.dtype[0] != "u"
            form = self._computed(x, at, depth + 1) if is_open else None
            self._found[x, at] = form or self._stored(x, at)
        return self._found[x, at]

    def _stored(self, x: Variable, at: Point) -> _Form:
        """An element that is not looked into. A constant's own symmetry is read from its values."""
        if not isinstance(x, Constant):
            return self._new(self._tensor(x), at)
        data, names = x.data.squeeze(), tuple(filter(None, at))
        content = self._tensor(x) if data.ndim > 1 else (x.dtype, data.tobytes())
        if names[-2:] == ("j", "i") and x.dtype[0] != "u":
            for sign in 1, -1:
                if np.array_equal(data, sign * data.mT):
                    return self._new(content, (*names[:-2], "i", "j"), sign=sign)
        return self._new(content, names)

    def _computed(self, x: Variable, at: Point, depth: int) -> _Form | None:
        op, (first, *others) = x.op, x.args or [x]
        summed = f"sum {self._tensor(x)}"
        match op:
            case Iota():
                return self._new("position", at[0])
            case Retype() | Broadcast() | Identity():
                return self.of(first, at, depth)
            case Cast() if x.dtype.startswith("float"):
                inner = self.of(first, at, depth)
                return self._new(op, inner.number, sign=inner.sign)
            case DimShuffle():
                names = dict(zip(op.sources(first.ndim), at, strict=True))
                return self.of(first, tuple(names.get(a, "") for a in range(-first.ndim, 0)), depth)
            case Reduce(_, axes):
                kept = iter(at)
                at = tuple(
                    f"{summed} {a}" if a in axes else next(kept) for a in range(-first.ndim, 0)
                )
                return self._new(op, self._tensor(x), self.of(first, at, depth))
            case MatMul():
                left = self.of(first, (*at[:-1], summed), depth)
                right = self.of(others[0], (*at[:-2], summed, at[-1]), depth)
                return self._new(op, self._tensor(x), self._product(s.mul, left, right))
            case Elemwise():
                return self._elementwise(x, at, depth)
        return None

    def _elementwise(self, x: Variable, at: Point, depth: int) -> _Form:
        op, forms = x.op, [self.of(operand, at, depth) for operand in x.args]
        first, last, constant = forms[0], forms[-1], number(x.args[-1])
        negated = last._replace(sign=-last.sign)
        if op == s.neg:
            return negated
        if op in (s.add, s.sub):
            return self._sum([first, negated if op == s.sub else last])
        if op in (s.mul, s.true_div):
            return self._product(op, first, last)
        if op in _ODD:
            return self._new(op, first.number, sign=first.sign)
        if op in _EVEN or (op == s.pow and constant in (2, 4)):
            return self._new(op, first.number, *forms[1:])
        if op in (s.eq, s.neq) and constant == 0:
            return self._with_zero(op, first)
        if op == s.switch and first == self._on_diagonal:
            forms[1] = self.of(x.args[1], tuple("i" if name == "j" else name for name in at), depth)
        return self._new(op, *(sorted(forms) if op in _COMMUTATIVE else forms))

    def _difference(self, first: str, second: str) -> _Form:
        return self._sum([self._new("position", first), self._new("position", second, sign=-1)])

    def _with_zero(self, comparison: Elemwise, x: _Form) -> _Form:
        return self._new(comparison, x.number, "zero")

    def _sum(self, parts: Sequence[_Form]) -> _Form:
        """A sum with its inner sums written out, and with a first term that is not negated."""
        terms = sorted(
            _Form(term.number, term.sign * part.sign)
            for part in parts
            for term in self._terms.get(part.number, [_Form(part.number)])
        )
        sign = terms[0].sign
        terms = [_Form(term.number, term.sign * sign) for term in terms]
        total = self._new(s.add, *terms, sign=sign)
        if len(terms) < _MAX_DEPTH:  # Repeated doubling would otherwise take exponential time.
            self._terms[total.number] = terms
        return total

    def _product(self, op: Elemwise, a: _Form, b: _Form) -> _Form:
        numbers = a.number, b.number
        return self._new(op, *(sorted(numbers) if op == s.mul else numbers), sign=a.sign * b.sign)
