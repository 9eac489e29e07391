"""PyTensor's four solvers, with SciPy's names for their methods and options."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorlib import dtypes
from tensorlib import tensor as pt
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.graph.named import NamedTensor
from tensorlib.graph.replace import stand_in, transform
from tensorlib.graph.subgraph import Graph, close_over
from tensorlib.graph.traversal import ancestors
from tensorlib.ops.indexing import window
from tensorlib.ops.shape import Reshape, broadcast, concat, length, lengths, retype
from tensorlib.optimize.solution import Solution
from tensorlib.rewrite.stabilize import Stabilizer
from tensorlib.tensor.arguments import check_option, require

Options = Mapping[str, Any] | None

# For each function, the solver that stands in for each of SciPy's methods.
_METHODS = {
    "minimize": {
        "bfgs": "bfgs nelder-mead powell newton-cg cobyla cobyqa slsqp dogleg trust-constr "
        "trust-ncg trust-exact trust-krylov",
        "l-bfgs": "l-bfgs-b cg tnc",
    },
    "minimize_scalar": {"brent": "brent golden", "bounded": "bounded"},
    "root": {
        "dogleg": "hybr lm broyden1 broyden2 anderson linearmixing diagbroyden excitingmixing "
        "krylov df-sane"
    },
    "root_scalar": {
        "secant": "secant",
        "newton": "newton halley",
        "bracketed": "bisect brentq brenth ridder toms748",
    },
}
_KEYWORDS = {
    "minimize": {"tol", "bounds"},
    "minimize_scalar": {"tol", "bounds", "bracket"},
    "root": {"tol"},
    "root_scalar": {"xtol", "rtol", "maxiter", "bracket", "x1"},
}


def minimize(
    objective: Any,
    x: Variable | Sequence[Variable],
    method: str = "BFGS",
    jac: bool = True,
    hess: bool = False,
    use_vectorized_jac: bool = False,
    optimizer_kwargs: Options = None,
) -> tuple[Any, Variable]:
    """A local minimum of the scalar `objective` in `x`, from the value of `x`, and a success flag.

    `x` is a variable or a list of them. The methods "L-BFGS-B", "CG" and "TNC" run L-BFGS, and
    SciPy's others BFGS, with exact gradients whatever `jac` and `hess` say. `optimizer_kwargs` may
    hold `bounds`, `tol` and `options`, of which `maxiter` and `gtol` are read.
    """
    call = _Call("minimize", method, optimizer_kwargs, use_vectorized_jac)
    start, unknowns = call.flattened(x)
    limits = call.options.get("bounds")
    bounds = (
        []
        if limits is None
        else [
            broadcast(as_variable(side).astype(start.dtype), lengths(start))
            for side in _sides(limits)
        ]
    )
    solution, success = call.solve(call.scalar(objective), unknowns, start, bounds)
    return _like(x, _pieces(solution, unknowns)), success


def root(
    equations: Any,
    variables: Variable | Sequence[Variable],
    method: str = "hybr",
    jac: bool = True,
    use_vectorized_jac: bool = False,
    optimizer_kwargs: Options = None,
) -> tuple[Any, Variable]:
    """Values of `variables` at which `equations` are zero, from their own, and a success flag.

    There are as many equations as unknown elements. All of SciPy's methods run Powell's dogleg
    method with the exact Jacobian. Of `optimizer_kwargs`, only `options["maxiter"]` has an effect.
    """
    call = _Call("root", method, optimizer_kwargs, use_vectorized_jac)
    start, unknowns = call.flattened(variables)
    values = as_variable(equations).ravel()
    counts = length(values, 0), length(start, 0)
    message = "root needs an equation for each unknown, but has {} for {}. Use minimize otherwise."
    values = require(values, pt.eq(*counts), ShapeError, message, *counts)
    solution, success = call.solve(retype(values, start.type.shape), unknowns, start, [])
    return _like(variables, _pieces(solution, unknowns)), success


def minimize_scalar(
    objective: Any,
    x: Variable,
    method: str = "brent",
    bracket: Any = None,
    bounds: Any = None,
    optimizer_kwargs: Options = None,
) -> tuple[Variable, Variable]:
    """A local minimum of `objective` in the scalar `x`, and a success flag.

    The value of `x` is not read.
    The method "bounded" searches between two `bounds`. "brent" and "golden" walk downhill from the
    two points of `bracket`, by default 0 and 1, or search within three whose middle one is lowest.
    """
    call = _Call("minimize_scalar", method, optimizer_kwargs, bracket=bracket, bounds=bounds)
    start = call.scalar(call.unknown(x))
    if call.solver == "bounded":
        hints = call.points("bounds", start, 2)
    elif "bounds" in call.options:
        raise ValueError(f"minimize_scalar: the method {method!r} has no bounds; use 'bounded'.")
    else:
        call.options.setdefault("bracket", [0, 1])
        hints = call.points("bracket", start, 3)
    return call.solve(call.scalar(objective), [x], start, hints)


def root_scalar(
    equation: Any,
    variable: Variable,
    method: str = "secant",
    jac: bool = False,
    hess: bool = False,
    bracket: Any = None,
    optimizer_kwargs: Options = None,
) -> tuple[Variable, Variable]:
    """A value of the scalar `variable` at which `equation` is zero, and a success flag.

    "secant", "newton" and "halley" start from the variable's value. "brentq", "brenth", "bisect",
    "ridder" and "toms748" search a `bracket`, and give NaN unless the sign changes across it.
    `optimizer_kwargs` may hold `maxiter`, and the secant's second point `x1`.
    """
    call = _Call("root_scalar", method, optimizer_kwargs, bracket=bracket)
    start = call.scalar(call.unknown(variable))
    hints = call.points("bracket", start, 2) if call.solver == "bracketed" else []
    if call.solver == "secant":
        nearby = start + 1e-4 * pt.switch(start < 0, start - 1, start + 1)
        hints = [call.scalar(call.options.get("x1", nearby)).astype(start.dtype)]
    return call.solve(call.scalar(equation), [variable], start, hints)


class _Call:
    """One call of a public function: its checked choices, and the steps that all four share."""

    def __init__(
        self, name: str, method: Any, keywords: Options, vectorize: bool = False, **given: Any
    ) -> None:
        solvers = {each: own for own, names in _METHODS[name].items() for each in names.split()}
        method = method.lower() if isinstance(method, str) else method
        check_option(name, "method", method, solvers)
        keywords = {key: x for key, x in (keywords or {}).items() if x is not None}
        if unknown := keywords.keys() - _KEYWORDS[name] - {"options"}:
            raise NotImplementedError(
                f"{name} is compiled, and has no {sorted(unknown)} among its optimizer_kwargs: "
                f"it takes {sorted(_KEYWORDS[name])} and 'options'."
            )
        given = {key: x for key, x in given.items() if x is not None}
        if twice := given.keys() & keywords.keys():
            raise ValueError(f"{name} has {sorted(twice)} as an argument and in optimizer_kwargs.")
        self.name, self.solver, self.vectorize = name, solvers[method], bool(vectorize)
        self.options = {**keywords, **keywords.get("options", {}), **given}

    def unknown(self, x: Any) -> Variable:
        if isinstance(x, NamedTensor):
            raise TypeError(f"{self.name} goes by position, but {x} has dims: pass its `values`.")
        if not (isinstance(x, Variable) and x.dtype in dtypes.FLOATS):
            raise TypeError(f"{self.name} solves for a variable of floats, which {x!r} is not.")
        return x

    def scalar(self, value: Any) -> Variable:
        if (x := as_variable(value)).ndim:
            raise ShapeError(f"{self.name} needs a scalar, but {x} has shape {x.type.shape}.")
        return x

    def flattened(self, given: Any) -> tuple[Variable, list[Variable]]:
        """The elements of a variable or of several as one vector, and the list of the variables."""
        unknowns = list(map(self.unknown, given if isinstance(given, Sequence) else [given]))
        dtype = dtypes.promote(*(x.dtype for x in unknowns))
        return concat([x.ravel().astype(dtype) for x in unknowns], 0), unknowns

    def points(self, option: str, like: Variable, most: int) -> list[Variable]:
        """The two points of an option and, if it may have a third, that or NaN."""
        if option not in self.options:
            raise ValueError(f"{self.name}: this method needs the argument `{option}`.")
        x = as_variable(self.options[option]).astype(like.dtype).ravel()
        count = length(x, 0)
        message = f"{self.name}: `{option}` has {{}} points, but needs 2{' or 3' * (most > 2)}."
        x = require(x, pt.ge(count, 2) & pt.le(count, most), ValueError, message, count)
        return [x[0], x[1], pt.switch(pt.eq(count, 3), x[-1], np.nan)][:most]

    def solve(
        self, value: Variable, unknowns: list[Variable], start: Variable, hints: list[Variable]
    ) -> tuple[Variable, Variable]:
        """The solution, in the form of `start`, and the flag."""
        if value.dtype.startswith("complex"):
            raise TypeError(f"{self.name} is for real numbers, but {value} is {value.dtype}.")
        used = set(ancestors([value], blockers=unknowns))
        if missing := [x for x in unknowns if x not in used]:
            raise ValueError(f"{self.name}: {value} does not depend on {missing[0]}.")
        x = start.type("x")
        (value,) = transform([value], dict(zip(unknowns, _pieces(x, unknowns), strict=True)))
        body, constants = close_over([x], [value.astype(x.dtype)])
        steps, tolerance = (
            self.options.get("maxiter"),
            self.options.get("gtol", self.options.get("tol")),
        )
        op = Solution(
            self.solver,
            Graph(body.inputs, Stabilizer()(body.outputs)),
            None if steps is None else max(int(steps), 0),
            None if tolerance is None else float(tolerance),
            self.vectorize,
        )
        solution, success = op(start, *hints, *constants)
        return solution, success


def _pieces(flat: Variable, unknowns: Sequence[Variable]) -> list[Variable]:
    """The elements of `flat`, in the shapes and dtypes of the unknowns."""
    if len(unknowns) == 1 and flat.type == unknowns[0].type:
        return [flat]
    sizes: list[Any] = [math.prod(lengths(x)) for x in unknowns]  # type: ignore[arg-type]
    return [
        stand_in(Reshape()(window(flat, 0, first, size), *lengths(x)).astype(x.dtype), x)
        for x, first, size in zip(
            unknowns, itertools.accumulate(sizes, initial=0), sizes, strict=False
        )
    ]


def _like(given: Any, pieces: list[Variable]) -> Any:
    """As in PyTensor, a list of one scalar or vector gives a variable, and any other a list."""
    is_one = isinstance(given, Variable) or (len(pieces) == 1 and pieces[0].ndim <= 1)
    return pieces[0] if is_one else pieces


def _sides(bounds: Any) -> list[Any]:
    """The lower and the upper bounds, from SciPy's `Bounds` or from pairs in which None is open."""
    if hasattr(bounds, "lb"):
        return [bounds.lb, bounds.ub]
    return [
        [open_end if end is None else end for end in side]
        for side, open_end in zip(zip(*bounds, strict=True), (-np.inf, np.inf), strict=True)
    ]
