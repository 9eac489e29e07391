"""Elementwise functions that are written as graphs, and their derivatives of any order.

A series is differentiated in forward mode: the derivatives are summed in the same loop as the
value, which keeps no history and runs until they too have converged.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import nan
from typing import Any

from tensorlib.graph.basic import Apply, Variable, constant
from tensorlib.graph.op import Cotangents, NullType, Primitive
from tensorlib.graph.shapes import Shape, StaticShapes
from tensorlib.graph.traversal import toposort
from tensorlib.ops import scalar as s
from tensorlib.ops.composite import Composite
from tensorlib.ops.elemwise import Elemwise, cast, row, scipy_special
from tensorlib.ops.reduce import reduce
from tensorlib.ops.scan import loop
from tensorlib.ops.shape import broadcast, common_lengths, expand
from tensorlib.pickling import as_call
from tensorlib.pickling.names import register, too_new

# A series that needs more terms gives NaN. The incomplete gamma function takes 9 sqrt(a) at worst.
_MAX_TERMS = 1_000_000
_NEGLIGIBLE = 2.0**-55

Step = Callable[..., tuple[Sequence[Variable], Sequence[Variable], Any]]

# Pickles hold a formula's name, not its functions.
_FORMULAS: dict[str, "Formula"] = {}


def scipy_row(name: str, arity: int, partials: Callable[..., Sequence[Any]]) -> Elemwise:
    """Add the function that `scipy.special` has under this name to the elementwise table."""
    return row(name, arity, "float", scipy_special(name), partials)


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """The polynomial with these coefficients, the constant first."""
    return functools.reduce(lambda total, c: total * x + c, reversed(coefficients))  # type: ignore[arg-type,return-value]


def alternating(n: Variable) -> Variable:
    """`(-1) ** n` for whole `n`."""
    return 1 - 2 * (n - 2 * s.floor(n / 2))


def _double(x: Any) -> Variable:
    return cast(x, "float64")


@dataclass(frozen=True, eq=False, repr=False)
class Formula(Composite):
    """An elementwise `function` of float64 graphs, differentiated in the operands listed in `wrt`.

    `rule(out, *operands)` gives the partial derivatives, as for a row of the elementwise table.
    Without one, the function itself is differentiated, but only once it is known to be needed.
    """

    name: str
    function: Callable[..., Variable] = field(compare=False, repr=False)
    rule: Callable[..., Sequence[Any]] | None = field(default=None, compare=False, repr=False)
    wrt: tuple[int, ...] = ()

    extents_node = Primitive.extents_node

    def __post_init__(self) -> None:
        _FORMULAS.setdefault(self.name, self)

    def __str__(self) -> str:
        return self.name + "".join(f"_d{position}" for position in self.wrt)

    def _pickled_form(self, name: str) -> Any:
        return as_call("op.special_function", self.name, self.wrt)

    def make_node(self, *operands: Any) -> Apply:
        return Primitive.make_node(self, *map(_double, operands))

    def extents(self, shapes: StaticShapes, *operands: Variable) -> Shape:
        return shapes.broadcast(*operands)

    def expand(self, *operands: Variable) -> Variable:
        # Copies tell the operands apart, even if one variable is passed twice.
        copies = [x * 1 for x in operands]
        result = self.function(*copies)
        for position in self.wrt:
            _, (result,) = _push_forward([result], {copies[position]: _double(1)})
        return result

    def derivative(self, position: int) -> "Formula":
        return replace(self, rule=None, wrt=tuple(sorted((*self.wrt, position))))

    def partials(self, out: Variable, *operands: Variable) -> Sequence[Any]:
        if self.rule:
            return self.rule(out, *operands)
        return [self.derivative(position)(*operands) for position in range(len(operands))]

    def vjp(self, cotangent: Variable, out: Variable, *operands: Variable) -> Cotangents:
        return [
            partial if isinstance(partial.type, NullType) else s.absorbing_mul(cotangent, partial)
            for partial in self.partials(out, *operands)
        ]


def _formula_named(name: str, wrt: Sequence[int]) -> Formula:
    if name not in _FORMULAS:
        raise too_new(f"the function {name!r}")
    return functools.reduce(Formula.derivative, wrt, _FORMULAS[name])


register("op.special_function", _formula_named)


@dataclass(frozen=True, eq=False, repr=False)
class _Series(Composite):
    """`_Series(...)(needed, *firsts, *state, *parameters)`: see `series`."""

    step: Step
    n_sums: int
    n_state: int

    def make_node(self, *inputs: Variable) -> Apply:
        like = functools.reduce(s.add, inputs)
        return Apply(self, inputs, [like.type() for _ in range(self.n_sums)])

    def split(self, values: Sequence[Any]) -> tuple[Sequence[Any], ...]:
        end = self.n_sums + self.n_state
        return values[: self.n_sums], values[self.n_sums : end], values[end:]

    def expand(self, needed: Variable, *inputs: Variable) -> list[Variable]:
        firsts, state, parameters = self.split(inputs)
        rank = max(x.ndim for x in (needed, *inputs))
        shape = common_lengths([expand(x, range(rank - x.ndim)) for x in (needed, *inputs)], rank)

        def advance(carries: list[Variable], _: list[Variable]) -> Any:
            n, busy, *rest = carries
            totals, state = self.split(rest)[:2]
            terms, state, unfinished = self.step(n, *state, *parameters)
            # Each element stops by itself, so that its result does not depend on the others.
            sums = [s.switch(busy, x + term, x) for x, term in zip(totals, terms, strict=True)]
            for total, term in zip(sums, terms, strict=True):
                unfinished = (abs(term) > _NEGLIGIBLE * abs(total)) | unfinished
            busy = busy & unfinished
            state = [
                broadcast(x, shape) if x.broadcastable != busy.broadcastable else x for x in state
            ]
            return [n + 1, busy, *sums, *state], [~reduce("or_", busy)]

        starts = [_double(1), *(broadcast(x, shape) for x in (needed, *firsts, *state))]
        (_, busy, *finals), _ = loop(advance, _MAX_TERMS, starts, stops=True, histories=False)
        return [s.switch(busy, nan, total) for total in finals[: self.n_sums]]

    def with_tangents(self, inputs: Sequence[Variable], tangents: Sequence[Any]) -> list[Variable]:
        """The sums, followed by their tangents. A tangent of `None` is zero."""
        firsts, state, parameters = self.split(inputs[1:])
        d_firsts, d_state, d_parameters = self.split(tangents[1:])
        moving = [i for i, tangent in enumerate(d_parameters) if tangent is not None]
        count = self.n_state

        def step(n: Variable, *values: Variable) -> Any:
            state, d_state = values[:count], values[count : 2 * count]
            given, d_given = values[2 * count : len(values) - len(moving)], values[::-1]
            copies = [x * 1 for x in given]
            seeds = dict(zip(state, d_state, strict=True))
            seeds.update(zip((copies[i] for i in reversed(moving)), d_given, strict=False))
            terms, after, unfinished = self.step(n, *state, *copies)
            new, slopes = (self.split(part) for part in _push_forward([*terms, *after], seeds))
            return [*new[0], *slopes[0]], [*new[1], *slopes[1]], unfinished

        return series(
            step,
            [*firsts, *(0 if x is None else x for x in d_firsts)],
            [*state, *(0 if x is None else x for x in d_state)],
            [*parameters, *(d_parameters[i] for i in moving)],
            inputs[0],
        )


def series(
    step: Step, firsts: Sequence[Any], state: Sequence[Any], parameters: Sequence[Any], needed: Any
) -> list[Variable]:
    """Sums that start from `firsts`, for the elements where they are `needed`.

    `step(n, *state, *parameters)` gives the terms for n = 1, 2, ..., the next state, and where to
    go on even if the terms are negligible. It must use no other variables.
    """
    inputs = map(_double, (*firsts, *state, *parameters))
    return _Series(step, len(firsts), len(state)).make_node(cast(needed, "bool"), *inputs).outputs


def continued_fraction(
    level: Callable[..., tuple[Variable, Variable]],
    first: Variable,
    parameters: Sequence[Variable],
    needed: Variable,
) -> Variable:
    """`1 / (first + a1 / (b1 + a2 / (b2 + ...)))`, where `level(n, *parameters)` is `an, bn`.

    Steed's algorithm makes it a series of the differences between convergents.
    """

    def step(n: Variable, term: Variable, ratio: Variable, *parameters: Variable) -> Any:
        numerator, denominator = level(n, *parameters)
        carried = numerator * ratio
        ratio = 1 / (denominator + carried)
        term = -carried * ratio * term
        return [term], [term, ratio], False

    start = 1 / first
    return series(step, [start], [start, start], parameters, needed)[0]


def _push_forward(
    outputs: Sequence[Variable], seeds: Mapping[Variable, Variable]
) -> tuple[list[Variable], list[Variable]]:
    """Elementwise `outputs`, rebuilt to share their loops with their tangents, and the tangents."""
    values: dict[Variable, Variable] = {}
    tangents = dict(seeds)
    for node in toposort(outputs, blockers=set(seeds)):
        slopes = [tangents.get(x) for x in node.inputs]
        inputs = [values.get(x, x) for x in node.inputs]
        is_moving = any(slope is not None for slope in slopes)
        if isinstance(node.op, _Series) and is_moving:
            results = node.op.with_tangents(inputs, slopes)
            tangents.update(zip(node.outputs, results[node.op.n_sums :], strict=True))
        else:
            results = node.outputs if inputs == node.inputs else node.op.rebuild_node(node, inputs)
            if is_moving and (slope := _chain(node.op, results[0], inputs, slopes)) is not None:
                tangents[node.out] = slope
        values.update(zip(node.outputs, results, strict=False))
    zero = constant(0, dtype="float64")
    return [values.get(x, x) for x in outputs], [tangents.get(x, zero) for x in outputs]


def _chain(op: Any, out: Variable, inputs: list[Variable], slopes: list[Any]) -> Variable | None:
    if op.partials is None:
        return None
    terms = []
    for partial, slope in zip(op.partials(out, *inputs), slopes, strict=True):
        if slope is None or partial is None:
            continue
        if not isinstance(partial, Variable):
            terms.append(slope if partial == 1 else slope * partial)
        else:
            terms.append(
                s.switch(partial, slope, 0) if partial.dtype == "bool" else slope * partial
            )
    return functools.reduce(s.add, terms) if terms else None
