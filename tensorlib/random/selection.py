"""Drawing positions: categories, samples and permutations."""

import math
from collections.abc import Sequence
from typing import Any

from tensorlib.graph.basic import Variable, as_variable
from tensorlib.ops.elemwise import cast
from tensorlib.ops.indexing import Gather, SearchSorted
from tensorlib.ops.reduce import Cumulative, greatest
from tensorlib.ops.scalar import eq
from tensorlib.ops.shape import Length, Reshape, drop, expand, iota, length, lengths, move
from tensorlib.random.domains import count, data, simplex, total
from tensorlib.random.variate import Drawer, distribution
from tensorlib.tensor.shape import as_length, as_lengths, normalize_axis


def _categories(draw: Drawer, p: Variable) -> Variable:
    sums = Cumulative("add", -1)(p)
    # The last edge is exactly 1, so that no draw lies beyond it.
    edges = sums / expand(greatest(sums, [-1]), [-1])
    noise = draw("uniform", 0, 1)
    if p.ndim == 1:
        return SearchSorted("right")(edges, noise)
    return total(cast(edges <= expand(noise, [-1]), "int64"))


@distribution("int64", "(p)->()", p=simplex)
def categorical(draw: Drawer, p: Any) -> Variable:
    """Positions along the last axis of `p`, each drawn with the probability that it holds."""
    return _categories(draw, p)


def _pick(x: Variable, lead: int, positions: Variable, depth: int) -> Variable:
    """`x` indexed along its axis `lead`. Earlier axes end where `positions` has `depth`."""
    after = positions.ndim - depth + lead - 1
    return Gather()(x, *(iota(length(x, axis), after - axis) for axis in range(lead)), positions)


def _positions(draw: Drawer, n: Variable, p: Variable | None, distinct: int | None) -> Variable:
    """Integers below `n`, which differ within the last `distinct` axes if that is a number."""
    size: Sequence[Any] = draw.size
    if p is not None:
        entries = as_variable(length(p, -1))
        p = draw.require(
            p,
            eq(entries, n),
            "p must have an entry for each item",
            **{"len(p)": entries, "the number of items": n},
        )
    if distinct is None and p is not None:
        return _categories(draw, p)
    if distinct is None:
        ok = (n > 0) | eq(as_variable(math.prod(size)), 0)
        n = draw.require(n, ok, "a must not be empty", **{"the number of items": n})
        return draw("integers", 0, n - cast(n > 0, "int64"))
    batch = size[: len(size) - distinct]
    wanted = as_variable(math.prod(size[len(batch) :]))
    items = n if p is None else total(cast(p > 0, "int64"))
    source = draw.require(
        n if p is None else p,
        wanted <= items,
        "there must be enough items to take without replacement",
        **{"size": wanted, "the number of possible items": items},
    )
    if source.ndim > (p is not None):
        source = drop(source, range(len(batch), len(size)))
    if p is None:
        return Reshape()(draw("subset", source, size=[*batch, wanted]), *size)
    scaled = source / expand(total(source), [-1])
    return Reshape()(draw("weighted_subset", scaled, size=[*batch, wanted]), *size)


def _items(draw: Drawer, a: Variable, p: Variable | None, distinct: int | None) -> Variable:
    lead = a.ndim - draw.op.cores[0]
    positions = _positions(draw, as_variable(length(a, lead)), p, distinct)
    return _pick(a, lead, positions, positions.ndim)


@distribution("int64", a=count)
def _choice__integers(draw: Drawer, a: Any, *, distinct: int | None) -> Variable:
    return _positions(draw, a, None, distinct)


@distribution("int64", "(),(n)->()", a=count, p=simplex)
def _choice__weighted_integers(draw: Drawer, a: Any, p: Any, *, distinct: int | None) -> Variable:
    return _positions(draw, a, p, distinct)


@distribution(None, "(n,...)->(...)", a=data)
def _choice__items(draw: Drawer, a: Any, *, distinct: int | None) -> Variable:
    return _items(draw, a, None, distinct)


@distribution(None, "(n,...),(n)->(...)", a=data, p=simplex)
def _choice__weighted_items(draw: Drawer, a: Any, p: Any, *, distinct: int | None) -> Variable:
    return _items(draw, a, p, distinct)


def choice(a: Any, size: Any = None, replace: bool = True, p: Any = None, **kwargs: Any) -> Any:
    """Items along the first axis of `a`, or integers below a scalar `a`, with probabilities `p`."""
    a, shape = as_variable(a), [] if size is None else as_lengths(size)
    kwargs |= {"size": shape, "distinct": None if replace else len(shape)}
    if p is None:
        return (_choice__items if a.ndim else _choice__integers)(a, **kwargs)
    if (p := as_variable(p)).ndim != 1:
        raise ValueError(f"In choice, p must be a vector, but {p} has shape {p.type.shape}.")
    return (_choice__weighted_items if a.ndim else _choice__weighted_integers)(a, p, **kwargs)


@distribution(None, "(...)->(...)", x=data)
def _permutation(draw: Drawer, x: Any, *, axis: int = 0) -> Variable:
    lead, depth = x.ndim - draw.op.cores[0], len(draw.size)
    order = draw("permutation", size=[*draw.size, length(x, lead + axis)])
    picked = _pick(move(x, lead + axis, 1, lead), lead, order, depth)
    return move(picked, depth, 1, depth + axis)


def permutation(x: Any, size: Any = None, *, axis: int = 0, **kwargs: Any) -> Any:
    """`x` with its slices along `axis` in a random order. A scalar stands for `arange(x)`."""
    x = as_variable(x)
    x = x if x.ndim else iota(as_length(x))
    return _permutation(x, size, axis=normalize_axis(x, axis), **kwargs)


@distribution(None, "(...)->(...)", x=data)
def _permuted(draw: Drawer, x: Any, *, axis: int | None) -> Variable:
    lead, depth = x.ndim - draw.op.cores[0], len(draw.size)
    shape: list[Any] = lengths(x)
    if axis is None:
        rows = Reshape()(x, *shape[:lead], math.prod(shape[lead:]))
    else:
        rows = move(x, lead + axis, 1, x.ndim - 1)
    size: list[Length] = [*draw.size, *lengths(rows)[lead:]]
    picked = _pick(rows, rows.ndim - 1, draw("permutation", size=size), len(size) - 1)
    if axis is None:
        return Reshape()(picked, *draw.size, *shape[lead:])
    return move(picked, picked.ndim - 1, 1, depth + axis)


def permuted(x: Any, size: Any = None, *, axis: int | None = None, **kwargs: Any) -> Any:
    """`x` with each of its lines along `axis` shuffled on its own, or with all of it shuffled."""
    x = as_variable(x)
    return _permuted(x, size, axis=None if axis is None else normalize_axis(x, axis), **kwargs)
