"""The full conditional of an integer parameter, as terms that each read a few of its elements."""

import functools
import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlib import tensor as pt
from tensorlib.compile.sharedvalue import shared
from tensorlib.discrete.dependence import Dependence, Span
from tensorlib.discrete.guards import barrier, nan_as_impossible, without_checks
from tensorlib.errors import CHECK_ERRORS
from tensorlib.graph.basic import Variable, constant
from tensorlib.graph.replace import stand_in, transform, vectorize_graph
from tensorlib.model.joint import Values
from tensorlib.ops import scalar as s
from tensorlib.ops.composite import Identity, LengthCheck
from tensorlib.ops.control import Check
from tensorlib.ops.elemwise import Cast
from tensorlib.ops.indexing import Scatter
from tensorlib.ops.reduce import Reduce
from tensorlib.ops.scan import loop
from tensorlib.ops.shape import Broadcast, Concat, DimShuffle, Reshape, Retype
from tensorlib.rewrite.rules import number

_REARRANGEMENTS = DimShuffle | Reshape | Retype | Concat | Identity | Broadcast | LengthCheck
_SIGNS = {s.add: (1, 1), s.sub: (1, -1), s.neg: (-1,)}

Weighted = tuple[Variable, Any]  # A value, and a number or a scalar that multiplies it.


class Factor(NamedTuple):
    """Elements of a log-density, and the elements of the parameter that each of them reads."""

    logp: Variable
    span: Span


class Factors:
    """Some `terms` of a log-density, taken apart as far as that separates the elements of `z`.

    Attributes:
        factors: The parts that depend on `z`.
        rest: The other parts.
        reach: The greatest distance between two elements that one factor reads.
        work: About how many operations on one element the factors take.
        is_total: Whether they can be evaluated for any value of `z`, however unlikely.
    """

    def __init__(
        self, terms: Sequence[Variable], z: Variable, free: Collection[Variable], values: Values
    ) -> None:
        terms = without_checks(terms, [z])
        self.z, self._dependence = z, Dependence(terms, z, free, values)
        self.factors, self.rest = list[Factor](), list[Variable]()
        for term in terms:
            self._add(term)
        self.reach = max((factor.span.reach for factor in self.factors), default=0)
        self.work, self.is_total = self._dependence.work, self._dependence.is_total

    def _add(self, term: Variable) -> None:
        pending: list[Weighted] = [(term, 1)]
        while pending:
            x, weight = pending.pop()
            if self._reads_several(x) and (parts := self._addends(x, weight)) is not None:
                pending += parts
                continue
            logp = x.astype("float64") if type(weight) is int and weight == 1 else weight * x
            if x in self._dependence:
                self.factors.append(Factor(logp.astype("float64"), self._dependence.span(x)))
            else:
                self.rest.append(logp)

    def _reads_several(self, x: Variable) -> bool:
        return x in self._dependence and self._dependence.span(x).reach > 0

    def _addends(self, x: Variable, weight: Any) -> list[Weighted] | None:
        """Values whose weighted sums add up to that of `x`, or `None` if there are none."""
        op, inputs = x.op, x.args
        if isinstance(op, Check) and inputs[1] not in self._dependence:
            self.rest.append(op(constant(0.0), inputs[1]))
            return [(inputs[0], weight)]
        is_sum = isinstance(op, Reduce) and op.combiner == "add"
        is_widening = isinstance(op, Cast) and np.can_cast(inputs[0].dtype, x.dtype)
        if is_sum or is_widening or isinstance(op, DimShuffle | Reshape | Retype | Concat):
            return [(y, weight) for y in inputs[: op.n_operands]]
        if op in _SIGNS:
            signed = zip(inputs, _SIGNS[op], strict=True)
            return self._repeated(x, [(y, sign * weight) for y, sign in signed])
        if isinstance(op, Identity | Broadcast | LengthCheck):
            return self._repeated(x, [(inputs[0], weight)])
        if op in (s.mul, s.true_div):
            for y, scale in [inputs, inputs[::-1]] if op == s.mul else [inputs]:
                if not scale.ndim and scale not in self._dependence:
                    return [(y, op(weight, scale.astype("float64")))]
        if op == s.switch and type(weight) is int and weight > 0:
            for is_true, kept, other in (True, inputs[1], inputs[2]), (False, inputs[2], inputs[1]):
                if number(other) == -math.inf and (parts := self._repeated(x, [(kept, weight)])):
                    self._require(inputs[0], is_true)
                    return parts
        return None

    def _repeated(self, x: Variable, parts: list[Weighted]) -> list[Weighted] | None:
        """`parts`, each counted as often as it is broadcast in `x`."""

        def copies(y: Variable) -> int:
            if y.broadcastable == x.broadcastable:
                return 1
            sizes = [math.prod(self._dependence.shape(each)) for each in (x, y)]
            return sizes[0] // max(sizes[1], 1)

        try:
            return [(y, weight * copies(y)) for y, weight in parts]
        except CHECK_ERRORS:
            return None

    def _require(self, flags: Variable, is_true: bool) -> None:
        """Add factors that rule out every value for which some of `flags` is not as `is_true`."""
        op, joined_by = flags.op, "and_" if is_true else "or_"
        if self._reads_several(flags) and all(x.dtype == "bool" for x in flags.args[:1]):
            is_joined = getattr(op, "combiner", getattr(op, "name", None)) == joined_by
            if is_joined or op == s.invert or isinstance(op, _REARRANGEMENTS):
                for x in flags.args[: op.n_operands]:
                    self._require(x, not is_true if op == s.invert else is_true)
                return
        logp = barrier(flags if is_true else ~flags)
        if flags in self._dependence:
            self.factors.append(Factor(logp, self._dependence.span(flags)))
        else:
            self.rest.append(logp)

    def for_each(self, logp: Variable, x: Variable, candidates: Variable) -> Variable:
        """`logp` for each value of `x` along the first axis of `candidates`."""
        if self._dependence.is_regular:
            table = vectorize_graph(logp, {x: candidates})
        else:

            def step(_: list[Variable], rows: list[Variable]) -> Any:
                return [], transform([logp], {x: stand_in(rows[0], x)})

            table = loop(step, candidates.shape[0], [], [candidates])[1][0]
        shape = (candidates.type.shape[0], *logp.type.shape)
        return nan_as_impossible(pt.broadcast_to(table, shape))


def by_element(factors: Sequence[Factor], count: int) -> Variable:
    """For each of `count` elements, the sum of the terms for which it is the first that is read."""
    sums = [_sums_by_element(logp, span.first, count) for logp, span in factors]
    return functools.reduce(s.add, sums) if sums else pt.zeros(count, "float64")


def _sums_by_element(logp: Variable, first: np.ndarray, count: int) -> Variable:
    if count == 1:
        return logp.sum().reshape((1,))
    if not first.ndim:
        logp = logp.sum()
    for axis in reversed(range(first.ndim)):  # Sums along axes are quicker than scatters.
        if first.size and (first == first.take([0], axis)).all():
            logp, first = logp.sum(axis), first.take(0, axis)
    if np.array_equal(first.ravel(), np.arange(count)):
        return logp.reshape((count,))
    return Scatter(True)(pt.zeros(count, "float64"), logp.ravel(), shared(first.ravel()))
