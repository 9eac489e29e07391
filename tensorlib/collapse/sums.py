"""The pass that shortens a log-density's sums over rows, by whichever rewrite pays for each."""

from collections.abc import Sequence

from tensorlib.collapse import rows
from tensorlib.collapse.designs import GATHER_COST, sparse_product
from tensorlib.collapse.flattening import flattened
from tensorlib.collapse.lookups import with_cheaper_indexing
from tensorlib.collapse.merging import Merger
from tensorlib.collapse.multivariate import sum_of_squared_rows
from tensorlib.collapse.rows import (
    Data,
    Rowed,
    RowWise,
    added,
    addends,
    factors,
    has_rows,
    is_costly,
    row_combiner,
    unwrapped,
    with_checks_of,
)
from tensorlib.collapse.selections import with_rows_selected_first
from tensorlib.collapse.squares import squared, sum_of_squares
from tensorlib.collapse.summaries import square_roots, where_true
from tensorlib.graph.basic import Apply, Call, Variable
from tensorlib.graph.replace import transform
from tensorlib.ops import scalar as s
from tensorlib.ops.control import Check
from tensorlib.ops.reduce import Reduce, reduce
from tensorlib.ops.shape import DimShuffle, Length, broadcast, length

# Densities nest their guards and factors a few levels deep. The limit bounds the search.
_TERM_DEPTH = 12
# So few rows are worth computing apart, even if all the others turn out to be needed too.
_FEW_ROWS = 0.25


class Shortener:
    """Rewrites a graph. `notes` say, for `plan`, what it did to the present data."""

    def __init__(self, data: Data) -> None:
        self.data, self.notes, self._merger = data, list[str](), Merger(data)
        self._kept = 0  # The rows that are left in the sums so far.

    def __call__(self, logp: Variable) -> Variable:
        for build in self._sparse_design, self._shorter_sum, self._shorter_check:
            (logp,) = transform([logp], {}, build)
        return with_cheaper_indexing(logp, self.data)

    def _sparse_design(self, node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if not isinstance(node.op, DimShuffle):
            return None
        if (product := sparse_product(node.op(*inputs), self.data)) is None:
            return None
        self.notes.append("A design matrix that is mostly zeros is kept sparse.")
        return [product]

    def _shorter_sum(self, node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if row_combiner(node, self.data) != "add":
            return None
        (x,) = inputs
        total = None
        if (selected := with_rows_selected_first(x, self.data, share=1)) is not x:
            total = self._sum_of_tensor(selected)
            if total is None:
                few = with_rows_selected_first(x, self.data, _FEW_ROWS)
                total = None if few is x else few.sum()
        total = self._sum_of_tensor(x) if total is None else total
        return None if total is None else [with_checks_of(total, x)]

    def _sum_of_tensor(self, x: Variable) -> Variable | None:
        """The shortened sum of the elements of `x` or, failing that, of its rows."""
        if x.ndim > 1 and (elements := flattened(x, self.data)) is not None:
            earlier, self._kept = list(self.notes), 0
            total = self._sum_within_budget(elements)
            # The elements that are kept have to gather what the matrix had by broadcasting.
            by_row = RowWise(self.data, Rowed(elements))
            if total is not None and by_row.is_short(GATHER_COST * self._kept):
                return total
            self.notes = earlier
        return self._sum_within_budget(reduce("add", x, range(1, x.ndim)))

    def _sum_within_budget(self, x: Variable) -> Variable | None:
        """The shortened sum of `x`. If the search takes too long, only equal rows are merged."""
        earlier = list(self.notes)
        with self.data.budget.search(x):
            return self._sum(x, _TERM_DEPTH)
        self.notes = earlier
        if (merged := self._merger.terms(x, depth=0)) is None:
            return None
        self._note(x, "are merged into", merged[1])
        return merged[0].sum()

    def _shorter_check(self, node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if (combiner := row_combiner(node, self.data)) in (None, "add"):
            return None
        (x,) = inputs
        distinct = self._merger.distinct(Rowed(x, -x.ndim))
        return None if distinct is None else [with_checks_of(reduce(combiner, distinct), x)]

    def _sum(self, x: Variable, depth: int) -> Variable | None:
        """The sum of the vector `x`, if any of it can be shortened."""
        if (total := self._in_parts(x, depth)) is not None:
            return total
        # Columns of data are summed once, which makes up for the counts if new rows do not merge.
        terms = addends(x, self.data)
        columns = [(sign, y.sum()) for sign, y in terms if y in self.data and has_rows(y)]
        rest = [(sign, y) for sign, y in terms if not (y in self.data and has_rows(y))]
        if not rest or (merged := self._merger.terms(added(rest))) is None:
            return None
        self._note(x, "are merged into", merged[1])
        return added([(1, merged[0].sum()), *columns])

    def _any_sum(self, x: Variable, count: Length, depth: int) -> Variable:
        """The sum of `x` over `count` rows, shortened or not."""
        total = self._sum(x, depth) if has_rows(x) else None
        if total is not None:
            return total
        self._kept += 0 if x in self.data else RowWise(self.data, Rowed(x)).count
        return broadcast(x, [count]).sum()

    def _in_parts(self, x: Variable, depth: int) -> Variable | None:
        """The sum of `x`, if it holds a sum of squares or a choice of rows that is worth taking."""
        x = unwrapped(x)
        if not depth or x in self.data or not has_rows(x):
            return None
        if (root := squared(x)) is not None:
            return self._compressed(x, sum_of_squares(root, self.data))
        if len(terms := addends(x, self.data)) > 1 or x.op == s.neg:
            return self._term_by_term(terms, length(x, 0), depth - 1)
        for inner, factor in factors(x):
            if not factor.ndim and (total := self._in_parts(inner, depth - 1)) is not None:
                return x.op(total, factor)
            if x.op == s.mul and has_rows(inner) and has_rows(factor) and factor in self.data:
                weighted = _weighted(unwrapped(inner), factor, self.data)
                return None if weighted is None else self._in_parts(weighted, depth)
        match x:
            case Call(Check() as check, (value, ok)):
                total = self._in_parts(value, depth - 1)
                return None if total is None else check(total, ok)
            case Call(Reduce(combiner="add", axes=(-1,)), (terms_of_row,)):
                if (root := squared(terms_of_row)) is not None:
                    return self._compressed(x, sum_of_squared_rows(root, self.data))
            case Call(s.switch, (flag, a, b)) if flag in self.data and has_rows(flag):
                return self._split(flag, a, b, depth - 1)
            case Call(s.switch, (flag, a, b)) if not flag.ndim:
                totals = self._both([(a, length(x, 0)), (b, length(x, 0))], depth - 1)
                return None if totals is None else s.switch(flag, *totals)
        return None

    def _compressed(self, x: Variable, found: tuple[Variable, int] | None) -> Variable | None:
        if found is None:
            return None
        self._note(x, "of squares are compressed to", found[1])
        return found[0]

    def _term_by_term(
        self, terms: Sequence[tuple[int, Variable]], count: Length, depth: int
    ) -> Variable | None:
        sums = [(sign, self._in_parts(term, depth)) for sign, term in terms]
        done = [(sign, total) for sign, total in sums if total is not None]
        rest = [term for term, (_, total) in zip(terms, sums, strict=True) if total is None]
        if done and rest:  # These stay together, as they may share their work.
            done.append((1, self._any_sum(added(rest), count, 0)))
        return added(done) if done else None

    def _split(self, flag: Variable, a: Variable, b: Variable, depth: int) -> Variable | None:
        """The sum of `switch(flag, a, b)`, with each branch computed on its own rows alone."""
        is_costly = self._has_costly_branch(a, b)
        if not (is_costly or len(self.data[flag]) >= rows.FEWEST_ROWS):
            return None
        sides = []
        for branch, taken in (a, where_true(flag)), (b, where_true(~flag)):
            on_rows = RowWise(self.data, Rowed(branch)).on_rows(taken)
            sides.append((on_rows.get(Rowed(branch), branch), length(taken, 0)))
        if is_costly:
            self.notes.append("Rows are split by a condition on the data.")
            return s.add(*(self._any_sum(*side, depth) for side in sides))
        totals = self._both(sides, depth)
        return None if totals is None else s.add(*totals)

    def _both(self, sides: Sequence[tuple[Variable, Length]], depth: int) -> list[Variable] | None:
        """The sums of two branches, if at least one can be taken in parts."""
        totals = [self._in_parts(x, depth) for x, _ in sides]
        if all(total is None for total in totals):
            return None
        pairs = zip(sides, totals, strict=True)
        return [self._any_sum(*side, 0) if total is None else total for side, total in pairs]

    def _has_costly_branch(self, a: Variable, b: Variable) -> bool:
        """Whether one of two branches does costly work on each row that the other does not.

        A guard does not count, since nearly all rows take its one real branch.
        """
        first, second = (set(RowWise(self.data, Rowed(x)).steps) for x in (a, b))
        is_guard = any(x in self.data and not x.ndim for x in (a, b))
        return not is_guard and any(is_costly(step.value.op) for step in first ^ second)

    def _note(self, x: Variable, what: str, kept: int) -> None:
        self._kept += kept
        self.notes.append(f"{RowWise(self.data, Rowed(x)).count:,} rows {what} {kept:,}.")


def _weighted(x: Variable, weight: Variable, data: Data) -> Variable | None:
    """`weight * x`, with the weight one level nearer to any squares in `x`."""
    if (root := squared(x)) is not None:
        return (root * square_roots(weight)) ** 2 if (data[weight] >= 0).all() else None
    if x.op in (s.add, s.sub, s.neg):
        return x.op(*(term * weight for term in x.args))
    for inner, factor in factors(x):
        if not factor.ndim:
            return x.op(inner * weight, factor)
        if factor in data:
            return inner * x.op(weight, factor)
    match x:
        case Call(Check() as check, (value, ok)):
            return check(value * weight, ok)
        case Call(s.switch, (flag, a, b)):
            return s.switch(flag, a * weight, b * weight)
    return None
