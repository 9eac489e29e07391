"""NumPy and SciPy, with a definition in their terms for each name that they spell differently."""

from functools import partial, reduce
from types import SimpleNamespace

import numpy as np
from scipy import special

RENAMED = {
    **{"sub": "subtract", "true_div": "divide", "int_div": "floor_divide", "neg": "negative"},
    **{"floor_div": "floor_divide", "sgn": "sign", "sqr": "square", "pow": "power"},
    **{"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"},
    **{"eq": "equal", "neq": "not_equal", "switch": "where", "round_half_to_even": "round"},
    **{"and_": "bitwise_and", "or_": "bitwise_or", "xor": "bitwise_xor", "cast": "astype"},
    **{"empty": "zeros", "empty_like": "zeros_like", "identity": "copy", "tensor_copy": "copy"},
    **{"as_tensor": "asarray", "as_tensor_variable": "asarray", "constant": "asarray"},
    **{"shape_padaxis": "expand_dims", "stacklists": "array", "inverse_permutation": "argsort"},
    **{"dense_dot": "dot"},
}


def _variadic(ufunc):
    return lambda *xs: reduce(ufunc, xs)


def _written(x, key, value, add):
    result = np.array(x)
    if add:
        np.add.at(result, key, np.broadcast_to(value, result[key].shape))
    else:
        result[key] = value
    return result


def _on_diagonal(x, value, offset=0):
    return np.where(np.eye(*x.shape, offset, dtype=bool), value, x)


def _logsumexp(x, axis=None, keepdims=False):
    return np.logaddexp.reduce(x, axis=axis, keepdims=keepdims)


DEFINED = {
    "add": _variadic(np.add),
    "mul": _variadic(np.multiply),
    "logaddexp": _variadic(np.logaddexp),
    "largest": _variadic(np.maximum),
    "smallest": _variadic(np.minimum),
    **dict.fromkeys(["sigmoid", "expit"], special.expit),
    **dict.fromkeys(["softplus", "log1pexp"], lambda x: np.logaddexp(x, 0)),
    **dict.fromkeys(["fill", "second"], lambda a, b: np.broadcast_arrays(a, b)[1]),
    "log1mexp": lambda x: np.log(-np.expm1(x)),
    "logsumexp": _logsumexp,
    "ceil_intdiv": lambda a, b: -(-a // b),
    "round_half_away_from_zero": lambda x: np.sign(x) * np.floor(abs(x) + 0.5),
    "iround": lambda x: np.round(x).astype("int64"),
    "max_and_argmax": lambda x, axis: (x.max(axis), x.argmax(axis)),
    "alloc": lambda value, *shape: np.full(shape, value),
    "identity_like": lambda x: np.eye(*x.shape, dtype=x.dtype),
    "fill_diagonal": _on_diagonal,
    "fill_diagonal_offset": _on_diagonal,
    "shape": lambda x: np.array(x.shape, "int64"),
    "flatten": lambda x, ndim=1: x.reshape(*x.shape[: ndim - 1], np.prod(x.shape[ndim - 1 :])),
    "shape_padleft": lambda x, n=1: x[(None,) * n],
    "shape_padright": lambda x, n=1: x[(..., *(None,) * n)],
    "broadcast_shape": lambda *xs: np.broadcast(*xs).shape,
    "join": lambda axis, *xs: np.concatenate(xs, axis),
    "horizontal_stack": lambda *xs: np.hstack(xs),
    "vertical_stack": lambda *xs: np.vstack(xs),
    "nonzero_values": lambda x: x[x != 0],
    "matvec": partial(np.einsum, "...ij,...j->...i"),
    "vecmat": partial(np.einsum, "...i,...ij->...j"),
    "set": partial(_written, add=False),
    "inc": partial(_written, add=True),
}

numpy = SimpleNamespace(
    **{
        **{name: value for name, value in vars(np).items() if not name.startswith("_")},
        **{ours: getattr(np, theirs) for ours, theirs in RENAMED.items()},
        **DEFINED,
    }
)
