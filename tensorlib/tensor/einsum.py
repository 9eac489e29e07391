"""Einstein summation, as a sequence of matrix products."""

import re
from collections import Counter
from string import ascii_letters
from typing import Any, NamedTuple

from tensorlib import dtypes
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.ops.control import IfElse
from tensorlib.ops.elemwise import cast
from tensorlib.ops.scalar import minimum
from tensorlib.ops.shape import drop, length, shuffle
from tensorlib.tensor.contraction_order import Path, candidate_paths, path_cost
from tensorlib.tensor.matrices import diagonal
from tensorlib.tensor.products import contract
from tensorlib.tensor.shape import specify_shape

__all__ = ["einsum"]

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


class _Term(NamedTuple):
    """A tensor with a letter for each axis."""

    value: Variable
    labels: str

    def arranged(self, labels: str) -> Variable:
        """The tensor with these axes, where a label that it lacks is a new one."""
        order = [self.labels.index(c) if c in self.labels else None for c in labels]
        return shuffle(self.value, order)

    def keeping(self, wanted: str) -> "_Term":
        """The sum over the other axes."""
        axes = [axis for axis, c in enumerate(self.labels) if c not in wanted]
        total = self.value.sum(axes, dtype=self.value.dtype) if axes else self.value
        return _Term(total, "".join(c for c in self.labels if c in wanted))


def _parse(subscripts: str, xs: list[Variable]) -> tuple[list[str], str]:
    """The labels of the operands and of the result, with unused letters in place of "..."."""
    left, arrow, result = subscripts.replace(" ", "").partition("->")
    inputs = left.split(",")
    if len(inputs) != len(xs) or not all(map(_TERM.fullmatch, [*inputs, result])):
        raise ValueError(f"{subscripts!r} is not a formula for einsum with the operands {xs}.")
    extras = [x.ndim - len(text.replace("...", "")) for text, x in zip(inputs, xs, strict=True)]
    for text, x, extra in zip(inputs, xs, extras, strict=True):
        if extra < 0 or (extra and "..." not in text):
            raise ShapeError(f"{x} has {x.ndim} axes, which the subscripts {text!r} do not fit.")
    spare = "".join(c for c in ascii_letters if c not in subscripts)[: max(extras)]
    if not arrow:
        result = "..." + "".join(sorted(c for c, n in Counter(left).items() if n == 1 and c > "."))
    labels = result.replace("...", spare)
    if len(set(labels)) < len(labels) or not set(labels) <= set(left + spare):
        raise ValueError(
            f"The result of {subscripts!r} must name each of its axes once, and only axes of the "
            "operands."
        )
    pairs = zip(inputs, extras, strict=True)
    return [text.replace("...", spare[len(spare) - extra :]) for text, extra in pairs], labels


def _without_repeats(x: Variable, labels: str) -> _Term:
    """A label that occurs twice selects a diagonal."""
    for c in labels:
        while labels.count(c) > 1:
            first, last = labels.index(c), labels.rindex(c)
            square = specify_shape(
                x, [length(x, first) if a == last else None for a in range(x.ndim)]
            )
            x = diagonal(square, 0, first, last)
            labels = labels[:first] + labels[first + 1 : last] + labels[last + 1 :] + c
    return _Term(x, labels)


def _without_units(term: _Term) -> _Term:
    """An axis that is declared to have length 1 broadcasts, just as if it were absent."""
    units = [axis for axis, flag in enumerate(term.value.broadcastable) if flag]
    labels = "".join(c for axis, c in enumerate(term.labels) if axis not in units)
    return _Term(drop(term.value, units), labels)


def _product(a: _Term, b: _Term, wanted: str) -> _Term:
    a, b = a.keeping(wanted + b.labels), b.keeping(wanted + a.labels)
    batch = "".join(c for c in a.labels if c in b.labels and c in wanted)
    summed = "".join(c for c in a.labels if c not in wanted)
    rows = "".join(c for c in a.labels if c not in b.labels)
    columns = "".join(c for c in b.labels if c not in a.labels)
    labels = batch + rows + columns
    if not summed or not (rows or columns):
        every = labels + summed if rows or columns else a.labels
        return _Term(a.arranged(every) * b.arranged(every), every).keeping(labels)
    left, right = a.arranged(batch + rows + summed), b.arranged(batch + summed + columns)
    return _Term(contract(left, right, len(batch), len(summed)), labels)


def _contracted(terms: list[_Term], result: str, path: Path) -> Variable:
    """The product of the terms, taken in the order of `path`."""
    terms = list(terms)
    for step in path:
        product, *factors = (terms.pop(position) for position in sorted(step, reverse=True))
        while factors:
            factor = factors.pop()
            product = _product(factor, product, result + "".join(t.labels for t in terms + factors))
        terms.append(product)
    if len(terms) > 1:
        raise ValueError(f"The path {path} does not use all operands of einsum.")
    return terms[0].keeping(result).arranged(result)


def _in_cheapest_order(terms: list[_Term], result: str) -> Variable:
    """The product of the terms. Where the best order turns on unknown lengths, they choose it."""
    inputs = [term.labels for term in terms]
    axes = [(c, length(x, axis)) for x, labels in terms for axis, c in enumerate(labels)]
    static = {c: n for c, n in axes if isinstance(n, int)}
    first, *others = candidate_paths(inputs, result, static)
    value = _contracted(terms, result, first)
    if others:
        sizes = {c: cast(n, "float64") for c, n in axes} | static
        least = path_cost(first, inputs, result, sizes)
        for path in others:
            cost = path_cost(path, inputs, result, sizes)
            value = IfElse()(cost < least, _contracted(terms, result, path), value)
            least = minimum(cost, least)
    return value


def einsum(subscripts: str, *operands: Any, optimize: Any = None) -> Variable:
    """NumPy's `einsum`. Products are ordered for speed, unless `optimize` lists a path."""
    xs = [*map(as_variable, operands)]
    inputs, result = _parse(subscripts, xs)
    dtype = dtypes.promote(*(x.dtype for x in xs))
    terms = [
        _without_units(_without_repeats(cast(x, "int64" if dtype == "bool" else dtype), labels))
        for x, labels in zip(xs, inputs, strict=True)
    ]
    if isinstance(optimize, list | tuple) and len(terms) > 2:
        path = [step for step in optimize if step != "einsum_path"]
        return cast(_contracted(terms, result, path), dtype)
    return cast(_in_cheapest_order(terms, result), dtype)
