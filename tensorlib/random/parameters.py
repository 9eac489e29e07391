"""Shapes of parameters, for subclasses of `RandomVariable`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlib.graph.basic import Variable, as_variable
from tensorlib.ops.shape import broadcast, lengths
from tensorlib.tensor.shape import broadcast_shape


def broadcast_params(params: Sequence[Any], ndims_params: Sequence[int]) -> list[Any]:
    """Arrays or variables, broadcast together but for the last `ndims_params[i]` axes of each."""
    symbolic = any(isinstance(x, Variable) for x in params)
    xs: list[Any] = [as_variable(x) if symbolic else np.asarray(x) for x in params]
    shapes: list[Any] = [lengths(x) if symbolic else x.shape for x in xs]
    leads = [shape[: len(shape) - n] for shape, n in zip(shapes, ndims_params, strict=True)]
    batch = (
        broadcast_shape(*leads, arrays_are_shapes=True) if symbolic else np.broadcast_shapes(*leads)
    )
    fill: Any = broadcast if symbolic else np.broadcast_to
    triples = zip(xs, shapes, leads, strict=True)
    return [fill(x, (*batch, *shape[len(lead) :])) for x, shape, lead in triples]


def supp_shape_from_ref_param_shape(
    *, ndim_supp: int, dist_params: Sequence[Any], param_shapes: Any = None, ref_param_idx: int
) -> tuple[Any, ...]:
    """The shape of one draw, where that is the last `ndim_supp` lengths of one parameter."""
    shape = (
        dist_params[ref_param_idx].shape if param_shapes is None else param_shapes[ref_param_idx]
    )
    if not 0 < ndim_supp <= len(sizes := tuple(shape)):
        raise ValueError(
            f"Parameter {ref_param_idx} has {len(sizes)} axes, so no last {ndim_supp}."
        )
    return sizes[-ndim_supp:]
