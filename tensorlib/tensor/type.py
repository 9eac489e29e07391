"""Constructors of input variables.

Each of `scalar`, `vector`, `matrix`, `row`, `col` and `tensor3` to `tensor7` also exists with a
prefix for its dtype (`dvector` is a float64 vector), and in the plural, for making several at once.
"""

from collections.abc import Callable, Sequence
from typing import Any

from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable
from tensorlib.graph.types import StaticShape, TensorType

__all__ = ["TensorType", "tensor"]

DTYPE_PREFIXES = {
    "b": "int8",
    "w": "int16",
    "i": "int32",
    "l": "int64",
    "f": "float32",
    "d": "float64",
    "c": "complex64",
    "z": "complex128",
}
SHAPES: dict[str, StaticShape] = {
    "scalar": (),
    "vector": (None,),
    "matrix": (None, None),
    "row": (1, None),
    "col": (None, 1),
    **{f"tensor{ndim}": (None,) * ndim for ndim in range(3, 8)},
}


def tensor(
    name: str | None = None,
    *,
    dtype: Any = None,
    shape: Sequence[int | None] | None = None,
    broadcastable: Sequence[bool] | None = None,
) -> Variable:
    """An input of that dtype (`floatX` by default) and static shape."""
    return TensorType(dtype, shape, broadcastable=broadcastable)(name)


def _constructor(kind: str) -> Callable[..., Variable]:
    default = SHAPES[kind]

    def make(name: str | None = None, dtype: Any = None, shape: Any = default) -> Variable:
        result = tensor(name, dtype=dtype, shape=default if shape is None else shape)
        if not result.type.admits(default):
            raise ShapeError(f"The shape of a {kind} is like {default}, but {result} has {shape}.")
        return result.type(name, shape=default)

    make.__name__ = make.__qualname__ = kind
    make.__doc__ = f"An input of shape {default}, where `shape` may declare the open lengths."
    return make


def _several(make: Callable[..., Variable]) -> Callable[..., Any]:
    def make_several(*names: Any) -> Any:
        """Inputs with these names, with the letters of one string as names, or this many."""
        if len(names) == 1:
            names = (None,) * names[0] if isinstance(names[0], int) else tuple(names[0])
        return make(names[0]) if len(names) == 1 else [make(name) for name in names]

    return make_several


scalar, vector, matrix, row, col, tensor3, tensor4, tensor5, tensor6, tensor7 = map(
    _constructor, SHAPES
)


def _add_variants() -> None:
    for kind, shape in SHAPES.items():
        plural = "matrices" if kind == "matrix" else f"{kind}s"
        typed = {prefix: TensorType(dtype, shape) for prefix, dtype in DTYPE_PREFIXES.items()}
        for prefix, make in {"": globals()[kind], **typed}.items():
            variants = {prefix + kind: make, prefix + plural: _several(make)}
            globals().update(variants)
            __all__.extend(variants)


_add_variants()
