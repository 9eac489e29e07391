"""Derivatives of graphs."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlib import dtypes
from tensorlib.errors import DisconnectedInputError, GradientError, NullTypeGradError
from tensorlib.graph.basic import Variable, as_variable, constant
from tensorlib.graph.named import arranged_for, named_like, positional
from tensorlib.graph.op import Cotangents, DisconnectedType, NullType, grad_undefined
from tensorlib.graph.provenance import built_from
from tensorlib.graph.replace import stand_in, transform, vectorize_graph
from tensorlib.graph.traversal import ancestors
from tensorlib.graph.types import TensorType
from tensorlib.ops.composite import Identity, LengthCheck, StopGradient
from tensorlib.ops.indexing import Gather
from tensorlib.ops.reverse import cotangent_dtype, zero_cotangent
from tensorlib.ops.scalar import maximum, minimum
from tensorlib.ops.scan import loop
from tensorlib.ops.shape import Dim, Reshape, broadcast, dims, full, iota, lengths
from tensorlib.rewrite.stabilize import differentiate
from tensorlib.tensor.arguments import check_option

__all__ = [
    "DisconnectedInputError", "DisconnectedType", "GradientError", "Lop", "NullType",
    "NullTypeGradError", "Rop", "disconnected_grad", "disconnected_type", "grad", "grad_clip",
    "grad_not_implemented", "grad_scale", "grad_undefined", "hessian", "hessian_vector_product",
    "jacobian", "pullback", "pushforward", "subgraph_grad", "undefined_grad", "verify_grad",
    "zero_grad",
]  # fmt: skip

disconnected_type = DisconnectedType()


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
    error, unless `disconnected_inputs` is "warn" or "ignore"; `return_disconnected` then makes its
    gradient "zero", "none" or "disconnected". `add_names` and `null_gradients` have no effect.
    """
    seeds = [_with_cotangent(x, known) for x, known in (known_grads or {}).items()]
    if cost is None and not seeds:
        raise ValueError("grad needs a cost, or known_grads.")
    if cost is not None:
        cost = as_variable(cost)
        if cost.ndim:
            raise TypeError(
                f"The cost {cost} has shape {cost.type.shape}, but must be a scalar: "
                "sum it, or use jacobian."
            )
        if cost.dtype in dtypes.COMPLEX:
            raise TypeError(
                f"The cost {cost} is complex, but must be real: take real, imag or abs."
            )
        seeds.append((cost, constant(1, dtype=cotangent_dtype(cost))))
    targets = _listed(wrt)
    for x in targets:
        if not isinstance(x, Variable):
            raise TypeError(f"A gradient is taken in a variable, not in {x!r}.")
    constants = set(consider_constant or ())
    connected = _connected([x for x, _ in seeds])

    results: list[Variable | None] = []
    seeds = [(x, seed) for x, seed in seeds if x.dtype in dtypes.INEXACT or x in targets]
    for x, found in zip(targets, differentiate(seeds, targets, constants), strict=True):
        if x in connected:
            results.append(zero_cotangent(x) if found is None else found)
        else:
            _report_disconnected(f"The cost does not depend on {x}", "inputs", disconnected_inputs)
            results.append(_disconnected(x, return_disconnected))
    sources = [cost, *map(positional, [*(known_grads or {}), *(known_grads or {}).values()])]
    pairs = zip(results, targets, strict=True)
    return _like(wrt, [g if g is None else built_from(g, x, *sources) for g, x in pairs])


def _with_cotangent(x: Any, given: Any) -> tuple[Variable, Variable]:
    """A variable and a tensor that goes with it, without dims, and with their axes in one order."""
    return positional(x), as_variable(arranged_for(positional(x), given))


def _connected(outputs: Sequence[Variable]) -> set[Variable]:
    """The variables whose values, and not merely lengths, `outputs` depend on."""
    cuts = {x for x in ancestors(outputs) if isinstance(x.op, Dim) or x.op == StopGradient(True)}
    return set(ancestors(outputs, blockers=cuts))


def _disconnected(x: Variable, form: str) -> Variable | None:
    check_option("grad", "return_disconnected", form.lower(), ["zero", "none", "disconnected"])
    if form.lower() == "zero":
        return zero_cotangent(x)
    return None if form.lower() == "none" else disconnected_type()


def _report_disconnected(fault: str, side: str, action: str) -> None:
    message = f"{fault}. If that is intended, pass disconnected_{side}='ignore' to get zeros."
    check_option("grad", f"disconnected_{side}", action, ["raise", "warn", "ignore"])
    if action == "raise":
        raise DisconnectedInputError(message)
    if action == "warn":
        warnings.warn(message, stacklevel=3)


def _listed(given: Any) -> list[Any]:
    return [*map(positional, given if isinstance(given, list | tuple) else [given])]


def _like(given: Any, results: Sequence[Any]) -> Any:
    if isinstance(given, list | tuple):
        return type(given)(map(named_like, given, results))
    return named_like(given, results[0])


def _paired(variables: Any, directions: Any) -> dict[Variable, Variable]:
    """Each variable's direction, summed if the variable is listed twice."""
    keys = _listed(variables)
    both_lists = isinstance(variables, list | tuple) and isinstance(directions, list | tuple)
    values = list(directions) if both_lists else [directions]
    if len(keys) == 1 and isinstance(directions, list | tuple) and len(directions) == 1:
        values = list(directions) if isinstance(positional(directions[0]), Variable) else values
    if len(keys) != len(values):
        raise ValueError(f"{keys} need one vector each, but there are {len(values)}.")
    pairs: dict[Variable, Variable] = {}
    for x, direction in map(_with_cotangent, keys, values):
        if not x.type.admits(direction.type.shape):
            raise ValueError(
                f"{x} has shape {x.type.shape}, so the vector that goes with it cannot have shape "
                f"{direction.type.shape}."
            )
        direction = LengthCheck()(stand_in(direction, x), *dims(x))
        pairs[x] = pairs[x] + direction if x in pairs else direction
    return pairs


def pullback(
    f: Any,
    wrt: Any,
    cotangents: Any,
    consider_constant: Sequence[Variable] | None = None,
    disconnected_inputs: str = "raise",
    return_disconnected: str = "zero",
) -> Any:
    """`cotangents`, shaped like `f`, times the Jacobian of `f` in `wrt`. Each may be a list."""
    seeds = _paired(f, cotangents)
    return grad(None, wrt, consider_constant, disconnected_inputs, True, seeds, return_disconnected)


def pushforward(
    f: Any,
    wrt: Any,
    tangents: Any,
    disconnected_outputs: str = "raise",
    return_disconnected: str = "zero",
    use_op_pushforward: bool = False,
) -> Any:
    """The Jacobian of `f` in `wrt` times `tangents`, shaped like `wrt`. Each may be a list.

    It is always derived from the pullbacks, so `use_op_pushforward` has no effect.
    """
    # A pullback is linear in its cotangents, so its own pullback in them is the pushforward.
    outputs, directions = _listed(f), _paired(wrt, tangents)
    probes = [Identity()(full(dims(x), 1, cotangent_dtype(x))) for x in outputs]
    pulled = pullback(outputs, list(directions), probes, disconnected_inputs="ignore")
    pushed = pullback(pulled, probes, list(directions.values()), disconnected_inputs="ignore")
    for position, x in enumerate(outputs):
        if directions.keys().isdisjoint(_connected([x])):
            _report_disconnected(f"{x} does not depend on {wrt}", "outputs", disconnected_outputs)
            pushed[position] = _disconnected(x, return_disconnected)
    pairs = zip(pushed, outputs, strict=True)
    return _like(f, [y if y is None else built_from(y, x, *directions.values()) for y, x in pairs])


def Lop(f: Any, wrt: Any, eval_points: Any, *args: Any, **kwargs: Any) -> Any:
    """An older name for `pullback`."""
    return pullback(f, wrt, eval_points, *args, **kwargs)


def Rop(f: Any, wrt: Any, eval_points: Any, *args: Any, **kwargs: Any) -> Any:
    """An older name for `pushforward`."""
    kwargs.pop("use_op_rop_implementation", None)
    return pushforward(f, wrt, eval_points, *args, **kwargs)


def subgraph_grad(
    wrt: Sequence[Variable],
    end: Sequence[Variable],
    start: Mapping[Variable, Any] | None = None,
    cost: Variable | None = None,
    details: bool = False,
) -> tuple[Any, ...]:
    """The gradients in `wrt` and in `end`, of `cost` and from the known gradients `start`.

    None flows on through `end`, so its gradients can be the `start` of a later call. With
    `details`, the shares of `start` and of `cost` in those of `wrt` follow.
    """
    if cost is None and not start:
        raise ValueError("subgraph_grad needs a cost, or the known gradients `start`.")
    targets = [*wrt, *end]
    shares = [
        grad(None, targets, end, "ignore", known_grads=start) if start else None,
        None if cost is None else grad(cost, targets, end, "ignore"),
    ]
    totals = [sum(rest, first) for first, *rest in zip(*filter(None, shares), strict=True)]
    found = totals[: len(wrt)], totals[len(wrt) :]
    return (*found, *(share and share[: len(wrt)] for share in shares)) if details else found


def jacobian(
    expression: Any,
    wrt: Any,
    consider_constant: Sequence[Variable] | None = None,
    disconnected_inputs: str = "raise",
    vectorize: bool = False,
) -> Any:
    """Each element's gradient in `wrt`: a tensor with the axes of `expression`, then of `wrt`.

    A loop computes the rows or, with `vectorize`, one batched graph that is faster but holds every
    row's temporaries at once.
    """
    expression, targets = as_variable(expression), _listed(wrt)
    if not expression.ndim:
        return grad(expression, wrt, consider_constant, disconnected_inputs)
    count: Any = math.prod(lengths(expression))  # type: ignore[arg-type]
    position = TensorType("int64", ())("row")
    element = Gather()(Reshape()(expression, count), position)
    rows = grad(element, targets, consider_constant, disconnected_inputs)
    if vectorize:
        stacks = vectorize_graph(rows, {position: iota(count)})
        stacks = [broadcast(y, [count, *lengths(x)]) for x, y in zip(targets, stacks, strict=True)]
    else:
        _, stacks = loop(
            lambda _, at: ([], transform(rows, {position: at[0]})), count, [], [iota(count)]
        )
    pairs = zip(targets, stacks, strict=True)
    blocks = [Reshape()(y, *lengths(expression), *lengths(x)) for x, y in pairs]
    return _like(wrt, [built_from(block, *rows) for block in blocks])


def hessian(
    cost: Variable,
    wrt: Any,
    consider_constant: Sequence[Variable] | None = None,
    disconnected_inputs: str = "raise",
) -> Any:
    """The second derivatives of the scalar `cost` in `wrt`; for a list, one block for each."""
    targets = _listed(wrt)
    pairs = zip(grad(cost, targets, consider_constant, disconnected_inputs), targets, strict=True)
    return _like(wrt, [jacobian(g, x, consider_constant, "ignore") for g, x in pairs])


def hessian_vector_product(cost: Variable, wrt: Any, p: Any, **grad_kwargs: Any) -> Any:
    """The Hessian of `cost` in `wrt` times `p`, without forming the Hessian."""
    constants = grad_kwargs.get("consider_constant")
    return pullback(grad(cost, wrt, **grad_kwargs), wrt, p, constants, "ignore")


def _marked(op: Callable[[Any], Variable], x: Any) -> Variable:
    return named_like(x, op(positional(x)))


def zero_grad(x: Any) -> Variable:
    """`x`, with a gradient of zero."""
    return _marked(StopGradient(False), x)


def disconnected_grad(x: Any) -> Variable:
    """`x`, as if it did not depend on anything."""
    return _marked(StopGradient(True), x)


@dataclass(frozen=True, eq=False, repr=False)
class _UndefinedGrad(Identity):
    def vjp(self, cotangent: Variable, out: Variable, x: Variable) -> Cotangents:
        return [NullType(f"The gradient in {x} is needed, but it went through undefined_grad.")()]


@dataclass(frozen=True, eq=False, repr=False)
class _GradClip(Identity):
    lower: float
    upper: float

    def vjp(self, cotangent: Variable, out: Variable, x: Variable) -> Cotangents:
        return [minimum(maximum(cotangent, self.lower), self.upper)]


@dataclass(frozen=True, eq=False, repr=False)
class _GradScale(Identity):
    multiplier: float

    def vjp(self, cotangent: Variable, out: Variable, x: Variable) -> Cotangents:
        return [cotangent * self.multiplier]


def undefined_grad(x: Any) -> Variable:
    """`x`, through which it is an error to differentiate."""
    return _marked(_UndefinedGrad(), x)


def grad_clip(x: Any, lower_bound: float, upper_bound: float) -> Variable:
    """`x`, with the gradient that flows back through it clipped to the bounds."""
    if not lower_bound <= upper_bound:
        raise ValueError(f"grad_clip: the bounds {lower_bound} and {upper_bound} are not in order.")
    return _marked(_GradClip(float(lower_bound), float(upper_bound)), x)


def grad_scale(x: Any, multiplier: float) -> Variable:
    """`x`, with the gradient that flows back through it multiplied."""
    return _marked(_GradScale(float(multiplier)), x)


def grad_not_implemented(op: Any, x_pos: int, x: Variable, comment: str = "") -> Variable:
    """What an op's `grad` returns for an input whose derivative nobody has written."""
    why = f"The derivative of {op} in its input {x_pos}, {x}, is not implemented. {comment}"
    return NullType(why.strip())()


def verify_grad(
    fun: Callable[..., Variable],
    pt: Sequence[Any],
    n_tests: int = 2,
    rng: Any = None,
    eps: float | None = None,
    out_type: str | None = None,
    abs_tol: float | None = None,
    rel_tol: float | None = None,
    mode: Any = None,
    cast_to_output_type: bool = False,
    no_debug_ref: bool = True,
) -> None:
    """Raise `GradientError` unless the gradient of `fun` at the arrays `pt` fits its differences.

    Each test weighs the output's elements at random. An element is wrong if it is beyond both
    tolerances, whose defaults, like that of the step `eps`, suit the least precise dtype.
    `cast_to_output_type` and `no_debug_ref` have no effect.
    """
    from tensorlib.compile.function import function  # `grad` alone needs no compiler.

    point = [np.array(value) for value in pt]
    if others := [str(value.dtype) for value in point if value.dtype.name not in dtypes.FLOATS]:
        raise TypeError(f"verify_grad moves its arguments, so they must be floats, not {others}.")
    inputs = [TensorType(x.dtype, x.shape)(f"argument {i}") for i, x in enumerate(point)]
    output = fun(*inputs)
    if not isinstance(output, Variable):
        raise TypeError(f"verify_grad needs a function with one output, but it gave {output}.")
    single = "float32" in (out_type, output.dtype, *(x.dtype for x in inputs))
    step, tolerance = (3e-3, 1e-2) if single else (1e-6, 1e-4)
    abs_tol, rel_tol = (tolerance if given is None else given for given in (abs_tol, rel_tol))

    weights = TensorType("float64", output.type.shape)("weights")
    slopes = pullback(output, inputs, weights, disconnected_inputs="ignore")
    options = {"mode": mode, "on_unused_input": "ignore"}
    forward = function(inputs, output, **options)
    backward = function([weights, *inputs], slopes, **options)
    generator = np.random.default_rng() if rng is None else rng
    for _ in range(n_tests):
        drawn = generator.uniform(0.5, 1.5, forward(*point).shape)
        for number, exact in enumerate(backward(drawn, *point)):
            for at in np.ndindex(exact.shape):
                rough = np.sum(drawn * _difference(forward, point, number, at, eps or step))
                error = abs(exact[at] - rough)
                if not (error <= abs_tol or error <= rel_tol * (abs(exact[at]) + abs(rough))):
                    raise GradientError(
                        f"At element {at} of argument {number}, the gradient is {exact[at]}, but "
                        f"finite differences give {rough}."
                    )


def _difference(
    fn: Callable[..., Any], point: list[np.ndarray], number: int, at: tuple[int, ...], step: float
) -> np.ndarray:
    """The central difference of `fn` in one element of one argument."""
    above, below = point[number].copy(), point[number].copy()
    above[at] += step
    below[at] -= step
    high, low = (fn(*point[:number], x, *point[number + 1 :]) for x in (above, below))
    return np.subtract(high, low, dtype="float64") / float(above[at] - below[at])
