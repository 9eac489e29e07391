"""Merged rows and sufficient statistics: a sum with one term for each kind of row.

Data in which a term is linear, such as a count or a 0 or 1, are added up within each kind. The
other data are the *keys* that tell the kinds apart.
"""

from collections.abc import Callable
from typing import NamedTuple

from tensorlib.collapse.rows import Data, Rowed, RowWise, added, addends, has_rows, unwrapped
from tensorlib.collapse.summaries import Groups
from tensorlib.graph.basic import Call, Variable, constant
from tensorlib.ops import scalar as s
from tensorlib.ops.control import Check

# Densities nest their guards and products a few levels deep. The limit bounds the search.
_LINEAR_DEPTH = 12


class _Part(NamedTuple):
    """An operand in which a value is linear, with the data that weigh it and switch it on."""

    value: Variable
    weight: Variable | None = None
    mask: Variable | None = None


class _Linear(NamedTuple):
    """A value as `combine(*fixed, *parts)`, which is linear in the `parts` together."""

    combine: Callable[..., Variable]
    parts: list[_Part]
    fixed: tuple[Variable, ...] = ()


class Merger:
    """Merges the rows of sums and of checks, which share their groups where they can."""

    def __init__(self, data: Data) -> None:
        self._data, self._groups = data, dict[frozenset[Rowed], Groups]()

    def terms(self, x: Variable, depth: int = _LINEAR_DEPTH) -> tuple[Variable, int] | None:
        """The sum of the vector `x` within each kind of row, and how many there are, if it pays.

        Data in which `x` is linear are looked for `depth` levels down. At 0, all data are keys.
        """
        whole = RowWise(self._data, Rowed(x))
        if not whole.is_tabular:
            return None
        keyed = RowWise(self._data, *map(Rowed, _fixed_values(x, self._data, depth)))
        kinds = self._kinds(whole, keyed)
        return None if kinds is None else (kinds.summed(_Part(x), depth), kinds.count)

    def distinct(self, x: Rowed) -> Variable | None:
        """`x` on a row of each kind, if it pays. Whether all or any of it is true is unchanged."""
        whole = RowWise(self._data, x)
        kinds = self._kinds(whole, whole) if whole.is_tabular else None
        return None if kinds is None else kinds.values[x]

    def _kinds(self, whole: RowWise, keyed: RowWise) -> "_Kinds | None":
        keys = frozenset(keyed.columns)
        # Finer groups serve too, and then the work on their rows is done once for both uses.
        finer = (groups for known, groups in self._groups.items() if keys and keys <= known)
        groups = next(finer, None) or Groups.of(
            [column.rows_first for column in keyed.columns], like=whole.columns[0].rows_first
        )
        if not whole.is_short(len(self._data[groups.starts])):
            return None
        self._groups.setdefault(keys, groups)
        return _Kinds(groups, keyed, self._data)


class _Kinds:
    """The `count` kinds of row in some groups, and the `values` of `keyed` for each kind."""

    def __init__(self, groups: Groups, keyed: RowWise, data: Data) -> None:
        self._groups, self._data = groups, data
        self.count, self.values = len(data[groups.starts]), keyed.on_rows(groups.firsts)

    def summed(self, part: _Part, depth: int) -> Variable:
        """The sum of `weight * value` over the rows of each kind that pass the mask."""
        x, weight, mask = part
        if x in self._data:
            return self._total(x if weight is None else weight * x, mask)
        if not has_rows(x) or Rowed(x) in self.values:
            return self._total(constant(1.0) if weight is None else weight, mask) * self._at(x)
        linear = _as_linear(x, self._data, depth)
        assert linear is not None, "The other values are among the keyed ones."
        parts = (self._inner(part, inner, depth - 1) for inner in linear.parts)
        return linear.combine(*map(self._at, linear.fixed), *parts)

    def _inner(self, outer: _Part, inner: _Part, depth: int) -> Variable:
        weight, mask = (
            _both(s.mul, outer.weight, inner.weight),
            _both(s.and_, outer.mask, inner.mask),
        )
        total = self.summed(_Part(inner.value, weight, mask), depth)
        if inner.mask is None:
            return total
        # Where no row takes a branch it adds exactly zero, even if its value is not finite.
        return s.switch(self._total(constant(1.0), mask) > 0, total, 0)

    def _total(self, x: Variable, mask: Variable | None) -> Variable:
        return self._groups.sum(x if mask is None else s.switch(mask, x, 0))

    def _at(self, x: Variable) -> Variable:
        return self.values[Rowed(x)] if has_rows(x) else x


def _both(op: Callable[..., Variable], a: Variable | None, b: Variable | None) -> Variable | None:
    return a if b is None else b if a is None else op(a, b)


def _fixed_values(x: Variable, data: Data, depth: int) -> list[Variable]:
    """The values in `x` that have to be the same in all the rows of one kind."""
    if x in data or not has_rows(x):
        return []
    if (linear := _as_linear(x, data, depth)) is None:
        return [x]
    below = (y for part in linear.parts for y in _fixed_values(part.value, data, depth - 1))
    return list(dict.fromkeys([*linear.fixed, *below]))


def _as_linear(x: Variable, data: Data, depth: int) -> _Linear | None:
    """The vector `x` as a linear function of some of its operands, if it is one."""
    if not depth:
        return None
    if (bare := unwrapped(x)) is not x:
        return _Linear(_same, [_Part(bare)])
    if len(terms := addends(x, data)) > 1 or x.op == s.neg:
        signs = [sign for sign, _ in terms]
        parts = [_Part(term) for _, term in terms]
        return _Linear(lambda *sums: added(list(zip(signs, sums, strict=True))), parts)
    match x:
        case Call(Check() as check, (value, ok)):
            return _Linear(lambda total: check(total, ok), [_Part(value)])
        case Call(s.switch, (flag, a, b)):
            # A guard has a number on one side and is the same for all valid rows: a free key.
            if flag in data and has_rows(flag) and a not in data and b not in data:
                return _Linear(s.add, [_Part(a, mask=flag), _Part(b, mask=~flag)])
            return _Linear(s.switch, [_Part(a), _Part(b)], (flag,))
        case Call(s.mul | s.absorbing_mul | s.true_div, (a, b)):
            return _as_product(x, a, b, data)
    return None


def _as_product(x: Variable, a: Variable, b: Variable, data: Data) -> _Linear | None:
    def is_column(y: Variable) -> bool:
        return y in data and has_rows(y)

    if x.op == s.true_div:
        if is_column(b):
            return _Linear(_same, [_Part(a, 1 / b)])
        return None if _is_residual(a, data) else _Linear(_over, [_Part(a)], (b,))
    if is_column(a):
        mask = s.neq(a, 0) if x.op == s.absorbing_mul else None
        return _Linear(_same, [_Part(b, a, mask)])
    if x.op == s.mul and is_column(b):
        return _Linear(_same, [_Part(a, b)])
    if x.op == s.mul and not has_rows(b):
        a, b = b, a
    return None if _is_residual(b, data) else _Linear(x.op, [_Part(b)], (a,))


def _is_residual(x: Variable, data: Data) -> bool:
    """Whether `x` is like `y - mu`, which would lose its digits as `sum(y) - n * mu`."""
    return x not in data and x.op in (s.add, s.sub) and any(y in data and y.ndim for y in x.args)


def _same(x: Variable) -> Variable:
    return x


def _over(divisor: Variable, x: Variable) -> Variable:
    return x / divisor
