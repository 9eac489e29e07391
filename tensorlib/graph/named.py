"""What the graph's tools need to know of tensors with named dims.

A named tensor is a view of one variable, and is no part of a graph itself. Ops and the compiler
therefore never meet one: whatever takes it from a user exchanges it for its `values`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tensorlib.pickling import Picklable

if TYPE_CHECKING:
    from tensorlib.graph.basic import Variable


class NamedTensor(Picklable, group="graph"):
    """The base of `xtensor`'s variables. As a key, or in a set, it is the same as its `values`."""

    values: Variable
    dims: tuple[str, ...]

    def _with_values(self, values: Variable, dims: Sequence[str]) -> Any:
        raise NotImplementedError

    def __hash__(self) -> int:
        return hash(self.values)


def positional(x: Any) -> Any:
    """The values of a named tensor. Anything else is returned as it is."""
    return x.values if isinstance(x, NamedTensor) else x


def named_like(model: Any, x: Any) -> Any:
    """`x` with the dims of `model`, if that is a named tensor and `x` has as many axes."""
    if not isinstance(model, NamedTensor) or x is None or x.ndim != len(model.dims):
        return x
    return model._with_values(x, model.dims)


def arranged_for(target: Variable, value: Any) -> Any:
    """A value for `target`, without names, and with its axes in the order of the target's dims.

    Unless both have names, as a named tensor and an `xarray.DataArray` do, it stays as it is.
    """
    wanted = target.axis_names
    if wanted is None or not hasattr(value, "dims"):
        return value
    if set(value.dims) != set(wanted):
        raise TypeError(
            f"{target} has the dims {wanted}, so a value with the dims {tuple(value.dims)} does "
            "not fit it: rename those or, to add dims, use vectorize_graph"
        )
    return value.transpose(*wanted).values
