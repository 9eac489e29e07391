"""`wrap_jax`: a JAX function as a differentiable operation."""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlib import dtypes
from tensorlib.compile.function import function
from tensorlib.errors import MissingInputError
from tensorlib.graph.basic import Apply, Variable
from tensorlib.graph.op import Cotangents, Op
from tensorlib.graph.types import TensorType
from tensorlib.pickling import Picklable

__all__ = ["wrap_jax"]


class JaxOp(Op):
    """Applies `fn`, a function from JAX arrays to a list of them."""

    def __init__(self, name: str, fn: Callable[..., Any], otypes: Sequence[TensorType]) -> None:
        self.name, self.fn, self.result_types = name, fn, otypes

    def __str__(self) -> str:
        return self.name

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_jitted"}

    @functools.cached_property
    def _jitted(self) -> Callable[..., Any]:
        import jax

        return jax.jit(self.fn)

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, inputs, [kind() for kind in self.result_types])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        from tensorlib.link.jax.trace import numpy_semantics

        with numpy_semantics():
            for cell, result in zip(output_storage, self._jitted(*inputs), strict=True):
                cell[0] = np.asarray(result)

    def jax_function(self, node: Apply) -> Callable[..., Any]:
        return self.fn

    def vjp_node(self, node: Apply, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        moving = [at for at, x in enumerate(node.inputs) if wanted[at] and x.dtype in dtypes.FLOATS]
        seeds = {at: g for at, g in enumerate(cotangents) if g is not None}
        fn = _Pullback(self.fn, moving, list(seeds))
        op = JaxOp(f"gradient of {self}", fn, [node.inputs[at].type for at in moving])
        found = dict(zip(moving, op(*node.inputs, *seeds.values(), return_list=True), strict=True))
        return [found.get(at) for at in range(len(node.inputs))]


class _Pullback(Picklable, group="op", pickled_as="JaxPullback"):
    """From the arguments of `fn` and cotangents of its `seeded` results, those of the `moving`."""

    def __init__(self, fn: Callable[..., Any], moving: list[int], seeded: list[int]) -> None:
        self.fn, self.moving, self.seeded = fn, moving, seeded

    def __call__(self, *arrays: Any) -> list[Any]:
        import jax

        arguments, cotangents = arrays[: -len(self.seeded)], arrays[-len(self.seeded) :]

        def restricted(moved: dict[int, Any]) -> list[Any]:
            results = self.fn(*(moved.get(at, x) for at, x in enumerate(arguments)))
            return [results[at] for at in self.seeded]

        _, pull = jax.vjp(restricted, {at: arguments[at] for at in self.moving})
        (found,) = pull(list(cotangents))
        return [found[at] for at in self.moving]


class _Call(Picklable, group="op", pickled_as="JaxCall"):
    """A call of `fn` on a pytree, as a function from the arrays in its gaps to those it returns."""

    def __init__(self, fn: Any, is_wrapper: bool, structure: Any, leaves: list[Any]) -> None:
        self.fn, self.is_wrapper, self.structure = fn, is_wrapper, structure
        self.leaves = [None if isinstance(x, Variable) else x for x in leaves]

    def result(self, *arrays: Any) -> tuple[list[Any], Any]:
        """The leaves and the structure of all that the function returns."""
        import jax

        args, kwargs = self.structure.unflatten(_filled(self.leaves, arrays))
        fn = self.fn.__wrapped__ if self.is_wrapper else self.fn
        return jax.tree.flatten(fn(*args, **kwargs))

    def __call__(self, *arrays: Any) -> list[Any]:
        return [x for x in self.result(*arrays)[0] if _is_array(x)]


def _is_array(x: Any) -> bool:
    return isinstance(x, np.ndarray | np.generic | sys.modules["jax"].Array)


def _filled(leaves: list[Any], values: Sequence[Any]) -> list[Any]:
    """`None` is no leaf of a pytree, so it can mark the places of the values."""
    remaining = iter(values)
    return [next(remaining) if x is None else x for x in leaves]


def _shape_of(x: Variable, allow_eval: bool, name: str) -> tuple[Any, ...]:
    if None not in x.type.shape:
        return x.type.shape
    with contextlib.suppress(MissingInputError):
        if allow_eval:
            return tuple(function([], x.shape, "FAST_COMPILE", no_default_updates=True)().tolist())
    raise ValueError(
        f"JAX needs the shape of {x} to trace {name}, but it is {x.type.shape}: declare it, or "
        "use specify_shape."
    )


def wrap_jax(jax_function: Callable[..., Any] | None = None, *, allow_eval: bool = True) -> Any:
    """Decorate a function that JAX can jit, so that it takes and gives variables, with gradients.

    Arguments and results may be pytrees, whose other leaves stay as they are. The variables need
    static shapes or, with `allow_eval`, shapes that shared variables and constants decide. JAX mode
    traces the function with the rest of the graph; the other modes call its jitted form.
    """
    if jax_function is None:
        return functools.partial(wrap_jax, allow_eval=allow_eval)
    name = getattr(jax_function, "__name__", type(jax_function).__name__)

    @functools.wraps(jax_function, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        from tensorlib.link.jax.trace import numpy_semantics  # It explains how to install JAX.

        jax = sys.modules["jax"]
        leaves, structure = jax.tree.flatten((args, kwargs))
        inputs = [x for x in leaves if isinstance(x, Variable)]
        # As a decorator, the wrapper has taken the name under which pickle would seek the function.
        is_named = getattr(sys.modules.get(wrapper.__module__), name, None) is wrapper
        call = _Call(wrapper if is_named else jax_function, is_named, structure, leaves)
        returned: list[Any] = []

        def trace(*arrays: Any) -> list[Any]:
            results, tree = call.result(*arrays)
            returned[:] = [None if _is_array(x) else x for x in results], tree
            return [x for x in results if _is_array(x)]

        examples = [jax.ShapeDtypeStruct(_shape_of(x, allow_eval, name), x.dtype) for x in inputs]
        with numpy_semantics():
            found = jax.eval_shape(trace, *examples)
        is_static = not any(None in x.type.shape for x in inputs)
        otypes = [TensorType(x.dtype, x.shape if is_static else (None,) * x.ndim) for x in found]
        outputs = JaxOp(name, call, otypes)(*inputs, return_list=True)
        return returned[1].unflatten(_filled(returned[0], outputs))

    return wrapper
