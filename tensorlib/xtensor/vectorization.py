"""Batching a graph over new named dims."""

from collections.abc import Mapping, Sequence
from typing import Any

from tensorlib.graph import replace as positional_graphs
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.graph.named import NamedTensor, positional
from tensorlib.graph.traversal import ancestors, truncated_graph_inputs
from tensorlib.ops.shape import broadcast, drop, lengths
from tensorlib.xtensor.alignment import aligned, arranged, check_dims, dim_lengths
from tensorlib.xtensor.type import Dims, XTensorVariable, as_dims, as_xtensor, named

__all__ = ["vectorize_graph"]


def _own_dims(x: Variable) -> Dims:
    """The dims of `x` or, for axes without names, some that no user gives."""
    return x.axis_names or tuple(f"<axis {axis}>" for axis in range(x.ndim))


def _with_dims(old: Variable, new: Any, tensor_dims: Dims) -> XTensorVariable:
    """A replacement as a named tensor that has all the dims of `old`."""
    if hasattr(new, "dims"):
        if old.ndim and not old.axis_names:
            raise TypeError(f"{old} has no dims to align {new} with: replace it by `.values`.")
        check_dims(new := as_xtensor(new), _own_dims(old))
        return new
    new = as_variable(new)
    if not 0 <= (extra := new.ndim - old.ndim) <= len(tensor_dims):
        raise ValueError(
            f"{new} has {new.ndim} axes and replaces {old}, which has {old.ndim}. Name each extra "
            f"axis in new_tensor_dims, which is {tensor_dims}, of xtensor's vectorize_graph."
        )
    return as_xtensor(new, (*tensor_dims[len(tensor_dims) - extra :], *_own_dims(old)))


def vectorize_graph(
    outputs: Any, replace: Mapping[Any, Any], *, new_tensor_dims: Sequence[str] = ()
) -> Any:
    """`outputs` computed for each element of the extra dims that the replacements have.

    A named replacement may have them anywhere. One without names has them as leading axes, which
    broadcast, and `new_tensor_dims` names those. Each output leads with the new dims of the
    replacements that it depends on: in order of appearance, but with `new_tensor_dims` last.
    """
    tensor_dims = as_dims(new_tensor_dims)
    news = {
        positional(old): _with_dims(positional(old), new, tensor_dims)
        for old, new in replace.items()
    }
    added = {
        old: [dim for dim in new.dims if dim not in _own_dims(old)] for old, new in news.items()
    }
    found = dict.fromkeys(dim for dims in added.values() for dim in dims)
    dims = [*(d for d in found if d not in tensor_dims), *(d for d in tensor_dims if d in found)]
    existing = {dim for old in news for dim in _own_dims(old)}
    if clash := existing.intersection(dims):
        raise ValueError(f"The new dims {sorted(clash)} are in the graph already: rename them.")

    by_name = [old for old in news if hasattr(replace[old], "dims")]
    news.update(zip(by_name, aligned([news[old] for old in by_name], existing)[0], strict=True))
    batched = {old: arranged(new, (*dims, *_own_dims(old))) for old, new in news.items()}

    def finish(output: Any, result: Variable) -> Any:
        used = list(ancestors([output], truncated_graph_inputs([output], news)))
        sources = [news[x] for x in used if x in news]
        own = [dim for dim in dims if any(dim in x.dims for x in sources)]
        if clash := {dim for x in used for dim in x.axis_names or ()}.intersection(own):
            raise ValueError(f"The new dims {sorted(clash)} are in the graph already: rename them.")
        lead = dims[len(dims) - (result.ndim - output.ndim) :]
        result = drop(result, [at for at, dim in enumerate(lead) if dim not in own])
        sizes = [_batch_length([*news.values()], dim) for dim in own]
        if own:  # A result that reads only the lengths of a replacement is not batched yet.
            result = broadcast(result, [*sizes, *lengths(result)[result.ndim - output.ndim :]])
        return named(result, (*own, *output.dims)) if isinstance(output, NamedTensor) else result

    single = isinstance(outputs, Variable | NamedTensor)
    given = [outputs] if single else list(outputs)
    results = positional_graphs.vectorize_graph([*map(positional, given)], batched)
    results = list(map(finish, given, results))
    return results[0] if single else results


def _batch_length(xs: Sequence[XTensorVariable], dim: str) -> Any:
    """The length of a new dim, to which any leading axes of length 1 broadcast."""
    sizes = [dim_lengths([x], [dim])[0] for x in xs if dim in x.dims]
    return next((size for size in sizes if size != 1), 1)
