"""Functions of each element, which broadcast by name, and products."""

from collections.abc import Callable
from string import ascii_letters
from typing import Any

from tensorlib import tensor as pt
from tensorlib.graph.basic import Variable
from tensorlib.xtensor.alignment import (
    aligned,
    arranged,
    chosen_dims,
    in_stored_order,
    keeping_dims,
)
from tensorlib.xtensor.reduction import reduced
from tensorlib.xtensor.type import Dims, XTensorVariable, as_dims, as_xtensor, named

# Each is the function of `tensorlib.tensor` with that name.
_ELEMENTWISE = """
    abs add and_ angle arccos arccosh arcsin arcsinh arctan arctan2 arctanh betainc betaincinv
    bitwise_and bitwise_not bitwise_or bitwise_xor ceil clip complex conj conjugate cos cosh deg2rad
    eq equal erf erfc erfcinv erfcx erfinv exp exp2 expit expm1 floor floor_div gamma gammainc
    gammaincc gammainccinv gammaincinv gammal gammaln gammau ge greater greater_equal gt hyp2f1 i0
    i1 identity imag int_div invert isinf isnan iv ive j0 j1 jv kve le less less_equal log log10
    log1mexp log1p log2 logical_and logical_not logical_or logical_xor lt maximum minimum mod mul
    ndtri_exp neg neq not_equal or_ owens_t polygamma pow power psi rad2deg real reciprocal round
    second sigmoid sign sin sinh softplus sqr sqrt square sub switch tan tanh tri_gamma true_div
    trunc xor
""".split()  # noqa: SIM905
_OTHER_NAMES = {
    **{"bitwise_invert": "invert", "floor_divide": "int_div", "multiply": "mul"},
    **{"negative": "neg", "subtract": "sub", "true_divide": "true_div"},
}

__all__ = ["cast", "dot", "logsumexp", "softmax", "where"]
__all__ += [*_ELEMENTWISE, *_OTHER_NAMES]


def _has_no_axes(x: Any) -> bool:
    """Such operands are passed on as they are, so Python's numbers adapt to the others' dtypes."""
    return x is None or type(x) in (int, float) or (isinstance(x, Variable) and not x.ndim)


def _working_order(xs: list[XTensorVariable], dims: Dims) -> list[str]:
    """`dims`, with those of the operand that has the most in the order in which it is stored."""
    main = in_stored_order(max(xs, key=lambda x: x.ndim)).dims if xs else ()
    stored = iter(main)
    return [next(stored) if dim in main else dim for dim in dims]


def _by_name(name: str) -> Callable[..., XTensorVariable]:
    function = getattr(pt, name)

    def elementwise(*operands: Any) -> XTensorVariable:
        xs, dims = aligned([x for x in operands if not _has_no_axes(x)])
        order = _working_order(xs, dims)
        values = (arranged(x, order) for x in xs)
        result = function(*(x if _has_no_axes(x) else next(values) for x in operands))
        return named(result, order).transpose(*dims)

    elementwise.__name__ = elementwise.__qualname__ = name
    elementwise.__doc__ = "The function of `tensor` with this name, broadcasting by name."
    return elementwise


globals().update({name: _by_name(name) for name in _ELEMENTWISE})
globals().update({name: globals()[same] for name, same in _OTHER_NAMES.items()})
where, _clip = globals()["switch"], globals()["clip"]


def clip(x: Any, min: Any = None, max: Any = None) -> XTensorVariable:
    """`x` limited to an interval, whose ends broadcast by name."""
    return _clip(x, min, max)


def cast(x: Any, dtype: Any) -> XTensorVariable:
    """`x` converted to `dtype`."""
    return keeping_dims(x, lambda y: named(pt.cast(y.values, dtype), y.dims))


def softmax(x: Any, dim: Any = None) -> XTensorVariable:
    """`exp(x)`, scaled to sum to one over some dims, or over all."""
    dims = chosen_dims(x := as_xtensor(x), dim)
    return keeping_dims(
        x, lambda y: named(pt.softmax(y.values, [*map(y.dims.index, dims)]), y.dims)
    )


def logsumexp(x: Any, dim: Any = None) -> XTensorVariable:
    """`log(exp(x).sum(dim))` without overflow."""
    return reduced(pt.logsumexp, x, dim)


def dot(x: Any, y: Any, dim: Any = None) -> XTensorVariable:
    """The sum of products over some dims: by default those that both have, and for `...` all."""
    (x, y), dims = aligned([x, y])
    shared = [each for each in x.dims if each in y.dims]
    summed = shared if dim is None else dims if dim is ... else as_dims(dim)
    if missing := [each for each in summed if each not in dims]:
        raise ValueError(f"The dims {missing} are in neither {x} nor {y}, which have {dims}.")
    kept = [each for each in dims if each not in summed]
    left, right, result = (
        "".join(ascii_letters[dims.index(each)] for each in own) for own in (x.dims, y.dims, kept)
    )
    return named(pt.einsum(f"{left},{right}->{result}", x.values, y.values), kept)
