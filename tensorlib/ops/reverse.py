"""Reverse-mode differentiation.

What a choice did not take must contribute exactly zero, even where its derivative is NaN. Two
devices see to that. A cotangent that passed a scalar choice carries the condition as a *guard*,
which is applied only where it meets a cotangent from elsewhere. One that passed an elementwise
choice is *shielded*: from then on its zeros absorb whatever they multiply. So is one that passed a
function which levels off at an infinity in the data (`poles.py`).
"""

import functools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from tensorlib import dtypes
from tensorlib.errors import NullTypeGradError, ShapeError
from tensorlib.graph.basic import Apply, Variable, on_behalf_of
from tensorlib.graph.op import Cotangents, DisconnectedType, NullType
from tensorlib.graph.replace import stand_in
from tensorlib.graph.traversal import toposort
from tensorlib.ops.composite import StopGradient
from tensorlib.ops.control import IfElse
from tensorlib.ops.elemwise import Elemwise, cast
from tensorlib.ops.poles import levelling_nodes
from tensorlib.ops.reduce import reduce
from tensorlib.ops.scalar import MASKING, add, and_, eq, isnan, switch
from tensorlib.ops.shape import dims, drop, expand, full
from tensorlib.settings import config

# Deeper guards are applied at once, which keeps a long chain of choices linear.
_MAX_GUARDS = 8


class _Guard(NamedTuple):
    flag: Variable
    taken: bool
    lazy: bool


class _Term(NamedTuple):
    value: Variable
    guards: tuple[_Guard, ...]
    shielded: bool


def cotangent_dtype(x: Variable) -> str:
    return x.dtype if x.dtype in dtypes.INEXACT else config.floatX


def zero_cotangent(x: Variable) -> Variable:
    return full(dims(x), 0, cotangent_dtype(x))


def filled_with_zeros(
    cotangents: Sequence[Variable | None], variables: Sequence[Variable]
) -> list[Variable]:
    """The cotangents of `variables`, with zeros for those that have none."""
    pairs = zip(cotangents, variables, strict=True)
    return [zero_cotangent(x) if cotangent is None else cotangent for cotangent, x in pairs]


def zero_if_unused(results: Cotangents, cotangents: Cotangents) -> Cotangents:
    """The `results` of a gradient rule, with zero for NaN if its `cotangents` are all zero.

    A solver's rule needs it, since a solve that has failed may be one that no choice took.
    """
    is_unused = functools.reduce(and_, [eq(g, 0).all() for g in cotangents if g is not None])
    return [x if x is None else switch(is_unused & isnan(x), 0, x) for x in results]


def backpropagate(
    seeds: Sequence[tuple[Variable, Variable]],
    wrt: Sequence[Variable],
    constants: Collection[Variable] = (),
    shielded: bool = False,
) -> list[Variable | None]:
    """The cotangents of `wrt`, given pairs of a variable and its cotangent. `None` is zero."""
    nodes = toposort([x for x, _ in seeds], blockers=set(constants))
    active = set(wrt)
    for node in nodes:
        if not (active.isdisjoint(node.inputs) or isinstance(node.op, StopGradient)):
            active.update(
                x for x in node.outputs if x.dtype in dtypes.INEXACT and x not in constants
            )
    levelling = levelling_nodes(nodes, active)
    terms: dict[Variable, list[_Term]] = defaultdict(list)
    for x, cotangent in seeds:
        terms[x].append(_Term(_conform(cotangent, x), (), shielded))
    for node in reversed(nodes):
        flowing = {
            x: terms[x]
            for x in node.outputs
            if x in terms and x.dtype in dtypes.INEXACT and x not in constants
        }
        if flowing and not active.isdisjoint(node.inputs):
            with on_behalf_of(node):
                for x, term in _pull_back(node, flowing, [x in active for x in node.inputs]):
                    terms[x].append(term._replace(shielded=True) if node in levelling else term)
    return [stand_in(_total(x, terms[x], 0).value, x) if x in terms else None for x in wrt]


def _pull_back(
    node: Apply, flowing: Mapping[Variable, list[_Term]], wanted: list[bool]
) -> list[tuple[Variable, _Term]]:
    guards = _shared_guards([term for terms in flowing.values() for term in terms])
    totals = {x: _total(x, terms, len(guards)) for x, terms in flowing.items()}
    cotangents = [totals[x].value if x in totals else None for x in node.outputs]
    shielded = any(total.shielded for total in totals.values())
    op, choices = node.op, _choices(node)
    if op == switch and choices[1]:
        results: Sequence[Variable | None] = [None, *cotangents, *cotangents]
    elif isinstance(op, Elemwise):
        results = op.chain(node, cotangents[0], shielded)
        shielded |= op in MASKING
    else:
        results = op.vjp_node(node, cotangents, wanted)
        shielded |= getattr(op, "masks", False)
    if len(results) != len(node.inputs):
        raise ValueError(f"{op} has {len(node.inputs)} inputs, but gave {len(results)} gradients.")
    return [
        (x, _Term(_conform(result, x), guards + choice, shielded))
        for x, result, choice, is_wanted in zip(node.inputs, results, choices, wanted, strict=True)
        if is_wanted and result is not None and not isinstance(result.type, DisconnectedType)
    ]


def _choices(node: Apply) -> list[tuple[_Guard, ...]]:
    """For each input, the guard under which `node` uses it, if there is one."""
    lazy = isinstance(node.op, IfElse)
    if not (lazy or (node.op == switch and not node.inputs[0].ndim)):
        return [()] * len(node.inputs)
    flag, count = node.inputs[0], len(node.outputs)
    return [(), *[(_Guard(flag, True, lazy),)] * count, *[(_Guard(flag, False, lazy),)] * count]


def _shared_guards(terms: list[_Term]) -> tuple[_Guard, ...]:
    shared = terms[0].guards[:_MAX_GUARDS]
    for term in terms[1:]:
        while term.guards[: len(shared)] != shared:
            shared = shared[:-1]
    return shared


def _total(x: Variable, terms: list[_Term], depth: int) -> _Term:
    """The sum of the cotangents of `x`, with all but their first `depth` guards applied."""
    groups: dict[Any, list[_Term]] = defaultdict(list)
    for term in terms:
        groups[term.guards[depth] if len(term.guards) > depth else None].append(term)
    values = [term.value for term in groups.pop(None, [])]
    for guard, members in groups.items():
        value = _total(x, members, depth + 1).value
        zero = zero_cotangent(x) if guard.lazy else 0
        choose = IfElse() if guard.lazy else switch
        chosen = choose(guard.flag, *((value, zero) if guard.taken else (zero, value)))
        values.append(chosen)
    shielded = bool(groups) or any(term.shielded for term in terms)
    return _Term(functools.reduce(add, values), (), shielded)


def _conform(cotangent: Variable, x: Variable) -> Variable:
    """`cotangent` summed over the axes along which `x` was broadcast, in the right dtype."""
    if isinstance(cotangent.type, NullType):
        raise NullTypeGradError(cotangent.type.why_null)
    extra = cotangent.ndim - x.ndim
    if extra < 0:
        raise ShapeError(f"The gradient of {x} has {cotangent.ndim} axes, but needs {x.ndim}.")
    shape, kept = (
        cotangent.type.shape,
        [axis for axis in range(-x.ndim, 0) if x.type.shape[axis] == 1],
    )
    if extra or any(shape[axis] != 1 for axis in kept):
        axes = [*range(-cotangent.ndim, -x.ndim), *kept]
        single = all(shape[axis] == 1 for axis in axes)
        cotangent = expand(
            drop(cotangent, axes) if single else reduce("add", cotangent, axes), kept
        )
    return cast(cotangent, cotangent_dtype(x))
