"""Derivatives of graphs."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tensorlib import dtypes
from tensorlib.errors import DisconnectedInputError
from tensorlib.graph.basic import Variable, as_variable, constant
from tensorlib.graph.op import DisconnectedType
from tensorlib.graph.traversal import ancestors
from tensorlib.ops.composite import StopGradient
from tensorlib.ops.reverse import cotangent_dtype, zero_cotangent
from tensorlib.ops.shape import Dim
from tensorlib.rewrite.stabilize import differentiate

__all__ = ["grad"]


def grad(
    cost: Variable | None,
    wrt: Any,
    consider_constant: Sequence[Variable] | None = None,
    disconnected_inputs: str = "raise",
    add_names: bool = True,
    known_grads: Mapping[Variable, Any] | None = None,
    return_disconnected: str = "zero",
    null_gradients: str = "raise",
) -> Any:
    """The gradient of the scalar `cost` in `wrt`, a variable or a list of them.

    No gradient flows through `consider_constant`. `known_grads` gives the gradients in some
    variables, from which differentiation goes on. A variable that `cost` does not depend on is an
    error, unless `disconnected_inputs` is "warn" or "ignore".
    """
    seeds = [(x, as_variable(known)) for x, known in (known_grads or {}).items()]
    if cost is None and not seeds:
        raise ValueError("grad needs a cost, or known_grads.")
    if cost is not None:
        cost = as_variable(cost)
        if cost.ndim:
            raise TypeError(
                f"The cost {cost} has shape {cost.type.shape}, but must be a scalar: "
                "sum it, or use jacobian."
            )
        seeds.append((cost, constant(1, dtype=cotangent_dtype(cost))))
    targets = list(wrt) if isinstance(wrt, list | tuple) else [wrt]
    for x in targets:
        if not isinstance(x, Variable):
            raise TypeError(f"A gradient is taken in a variable, not in {x!r}.")
    constants = set(consider_constant or ())
    outputs = [x for x, _ in seeds]
    cuts = {x for x in ancestors(outputs) if isinstance(x.op, Dim) or x.op == StopGradient(True)}
    connected = set(ancestors(outputs, blockers=cuts))

    results: list[Variable | None] = []
    seeds = [(x, seed) for x, seed in seeds if x.dtype in dtypes.FLOATS or x in targets]
    for x, found in zip(targets, differentiate(seeds, targets, constants), strict=True):
        if x not in connected:
            _report_disconnected(x, disconnected_inputs)
        if x not in connected and return_disconnected.lower() != "zero":
            results.append(None if return_disconnected.lower() == "none" else DisconnectedType()())
        else:
            results.append(zero_cotangent(x) if found is None else found)
    return type(wrt)(results) if isinstance(wrt, list | tuple) else results[0]


def _report_disconnected(x: Variable, action: str) -> None:
    message = (
        f"The cost does not depend on {x}. If that is intended, pass "
        "disconnected_inputs='ignore' for a gradient of zero."
    )
    if action == "raise":
        raise DisconnectedInputError(message)
    if action == "warn":
        warnings.warn(message, stacklevel=3)
    elif action != "ignore":
        raise ValueError(f"disconnected_inputs is 'raise', 'warn' or 'ignore', not {action!r}.")
