"""Copies of a graph in which some variables are exchanged for others."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Apply, Variable, as_variable, constant, on_behalf_of
from tensorlib.graph.named import NamedTensor, arranged_for, named_like, positional
from tensorlib.graph.op import insert_axes
from tensorlib.graph.operators import late
from tensorlib.graph.retype import retype
from tensorlib.graph.traversal import ancestors, toposort

__all__ = ["clone_replace", "graph_replace", "vectorize", "vectorize_graph"]

Replacements = Mapping[Variable, Any] | Iterable[tuple[Variable, Any]] | None
Builder = Callable[[Apply, list[Variable]], Sequence[Variable] | None]
Batcher = Callable[[Apply, Sequence[Variable], int], list[Variable]]

_batch_fallback: Batcher


def transform(
    outputs: Sequence[Variable], replaced: dict[Variable, Variable], build: Builder | None = None
) -> list[Variable]:
    """Rebuild whatever depends on a key of `replaced`, recording the new variables in it.

    `build` sees each node with its new inputs, and may return outputs to use in its place.
    """
    for node in toposort(outputs, blockers=replaced):
        inputs = [replaced.get(x, x) for x in node.inputs]
        if not build and inputs == node.inputs:
            continue
        with on_behalf_of(node):
            results = build(node, inputs) if build else None
            if results is None and inputs != node.inputs:
                results = node.op.rebuild_node(node, inputs)
                for old, new in zip(node.outputs, results, strict=True):
                    new.name = old.name
            if results is not None:
                for old, new in zip(node.outputs, results, strict=True):
                    replaced.setdefault(old, stand_in(new, old))
    return [replaced.get(x, x) for x in outputs]


def stand_in(new: Variable, old: Variable) -> Variable:
    """`new`, typed so that the users of `old` treat it alike, apart from any batch axes.

    They may rely on the lengths that `old` declares, and on its other axes not broadcasting.
    """
    if new.type.shape == old.type.shape:
        return new
    lead = new.ndim - old.ndim
    pairs = zip(old.type.shape, new.type.shape[lead:], strict=True)
    core = [theirs if ours is None and theirs != 1 else ours for ours, theirs in pairs]
    return retype(new, (*new.type.shape[:lead], *core))


def checked_replacements(replace: Replacements, batched: bool = False) -> dict[Variable, Variable]:
    """`replace` as a dictionary whose values have been made to fit their keys."""
    result = {}
    for key, value in dict(replace or {}).items():
        if not isinstance(old := positional(key), Variable):
            raise TypeError(f"Only variables can be replaced, not {old!r}.")
        given = arranged_for(old, value)
        is_number = type(given) is int or (type(given) is float and old.dtype.startswith("float"))
        new = constant(given, dtype=old.dtype) if is_number else as_variable(given)
        if getattr(new.type, "format", None) != getattr(old.type, "format", None):
            raise TypeError(f"Cannot replace {old}, a {old.type}, by {new}, a {new.type}.")
        if not np.can_cast(new.dtype, old.dtype):
            raise TypeError(
                f"Cannot replace {old}, of dtype {old.dtype}, by {new}, of dtype {new.dtype}: "
                f'use .astype("{old.dtype}"), or make {old} a {new.dtype} to begin with.'
            )
        if not old.type.admits(new.type.shape[max(new.ndim - old.ndim, 0) if batched else 0 :]):
            raise (ShapeError if batched else TypeError)(
                f"Cannot replace {old}, of shape {old.type.shape}, by {new}, of shape "
                f"{new.type.shape}. To add leading axes, use vectorize_graph."
            )
        result[old] = stand_in(new.astype(old.dtype), old)
    return result


def map_outputs(outputs: Any, compute: Callable[[list[Variable]], list[Variable]]) -> Any:
    """`compute` of one variable or of several, in the same form, and with any named dims."""
    single = isinstance(outputs, Variable | NamedTensor)
    given = [outputs] if single else list(outputs)
    results = list(map(named_like, given, compute([as_variable(positional(x)) for x in given])))
    return results[0] if single else results


def graph_replace(outputs: Any, replace: Replacements = None, *, strict: bool = True) -> Any:
    """`outputs` with variables replaced. With `strict`, each must occur in the graph."""
    replacements = checked_replacements(replace)

    def compute(variables: list[Variable]) -> list[Variable]:
        if strict and (unused := set(replacements).difference(ancestors(variables))):
            raise ValueError(f"{list(unused)} do not occur in the graph; strict=False allows that.")
        return transform(variables, replacements)

    return map_outputs(outputs, compute)


def clone_replace(output: Any, replace: Replacements = None, **options: Any) -> Any:
    """A copy of the graph of `output`, with variables replaced. Its inputs are not copied."""
    replacements = checked_replacements(replace)
    return map_outputs(output, lambda variables: transform(variables, replacements, _copy_node))


def _copy_node(node: Apply, inputs: list[Variable]) -> list[Variable]:
    return node.clone_with_new_inputs(inputs, strict=False).outputs


def vectorize_graph(outputs: Any, replace: Replacements) -> Any:
    """`outputs` computed for each element of the extra leading axes that the replacements have.

    A named tensor may have its extra dims anywhere, as in `xtensor.vectorization.vectorize_graph`.
    """
    replace = dict(replace or {})
    outputs = outputs if isinstance(outputs, Variable | NamedTensor) else list(outputs)
    given = [*(outputs if isinstance(outputs, list) else [outputs]), *replace.values()]
    if any(isinstance(x, NamedTensor) for x in given):
        return late("vectorize_graph", "xtensor.vectorization")(outputs, replace)
    replacements = checked_replacements(replace, batched=True)
    return map_outputs(outputs, lambda variables: transform(variables, replacements, _batch_node))


vectorize = vectorize_graph


def batch_fallback(batcher: Batcher) -> Batcher:
    """Register how to batch an op that has no rule of its own. `ops.scan` does it with a loop."""
    global _batch_fallback
    _batch_fallback = batcher
    return batcher


def _batch_node(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
    ranks = [new.ndim - old.ndim for old, new in zip(node.inputs, inputs, strict=True)]
    if not any(ranks):
        return None
    rank = max(ranks)
    inputs = [
        insert_axes(x, 0, rank - own) if own else x for x, own in zip(inputs, ranks, strict=True)
    ]
    outputs = node.op.batch_node(node, inputs, rank)
    return _batch_fallback(node, inputs, rank) if outputs is None else outputs
