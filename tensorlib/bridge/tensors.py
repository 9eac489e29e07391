"""Rules for PyTensor's ops on shapes, indices, reductions and products."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlib import gradient, signal
from tensorlib import tensor as pt
from tensorlib.bridge.checks import checks_parameters
from tensorlib.bridge.translate import RULES, Site, rule
from tensorlib.graph.basic import Constant, Variable, as_variable
from tensorlib.ops.control import Check
from tensorlib.ops.elemwise import cast
from tensorlib.ops.reduce import reduce
from tensorlib.ops.shape import Broadcast, Length, Retype, broadcast, full, iota, lengths
from tensorlib.random import RandomVariable
from tensorlib.tensor import fft, fourier
from tensorlib.tensor.shape import as_length, as_lengths, vector_of


def extents(x: Variable) -> list[Length]:
    """The lengths of `x`, without making a draw or a copy merely to measure it."""
    source = x.args[0] if isinstance(x.op, Retype) else x
    if isinstance(source.op, RandomVariable):
        sizes = source.op.batch_shape(source.args[1], source.args[2:])
    elif isinstance(source.op, Broadcast):
        sizes = list(map(as_length, source.args[1:]))
    else:
        return lengths(x)
    found = [*sizes, *lengths(x)[len(sizes) :]]
    return [size if n is None else n for n, size in zip(x.type.shape, found, strict=True)]


def _axes(site: Site, x: Variable) -> tuple[int, ...]:
    """PyTensor lets a scalar be reduced along an axis 0, as PyMC's `CAR` does."""
    is_whole = site.op.axis is None or not x.ndim
    return tuple(range(x.ndim) if is_whole else np.atleast_1d(site.op.axis).tolist())


def _mode(flag: Variable) -> Any:
    return flag if flag.known is None else "full" if flag.known else "valid"


RULES.update(
    dict.fromkeys(
        [
            *("TypeCastingOp", "ViewOp", "DeepCopyOp", "CpuContiguous", "SpecifyAssumptions"),
            *("ScalarFromTensor", "TensorFromScalar"),
        ],
        lambda site, x: x,
    ),
    MinibatchRandomVariable=lambda site, x, *total_size: x,
    ZeroGrad=lambda site, x: gradient.zero_grad(x),
    UndefinedGrad=lambda site, x: gradient.undefined_grad(x),
    DisconnectedGrad=lambda site, x: gradient.disconnected_grad(x),
    GradClip=lambda site, x: gradient.grad_clip(
        x, site.op.clip_lower_bound, site.op.clip_upper_bound
    ),
    GradScale=lambda site, x: gradient.grad_scale(x, site.op.multiplier),
    # Shapes
    Shape=lambda site, x: vector_of(extents(x)),
    Shape_i=lambda site, x: extents(x)[site.op.i],
    SpecifyShape=lambda site, x, *shape: pt.specify_shape(x, shape),
    DimShuffle=lambda site, x: x.dimshuffle(site.op.new_order),
    Reshape=lambda site, x, shape: pt.reshape(x, shape, site.op.ndim),
    JoinDims=lambda site, x: pt.join_dims(x, site.op.start_axis, site.op.n_axes),
    SplitDims=lambda site, x, shape: pt.split_dims(x, as_lengths(shape), site.op.axis),
    Join=lambda site, *xs: pt.concatenate([cast(x, site.dtype) for x in xs], site.op.axis),
    Split=lambda site, x, sizes: pt.split(x, sizes, site.op.len_splits, site.op.axis),
    Repeat=lambda site, x, repeats: pt.repeat(x, repeats, site.op.axis),
    # New tensors
    Alloc=lambda site, x, *shape: broadcast(x, as_lengths(shape)),
    AllocEmpty=lambda site, *shape: full(as_lengths(shape), 0, site.dtype),
    ARange=lambda site, start, stop, step: pt.arange(start, stop, step, site.dtype),
    Eye=lambda site, n, m, k: pt.eye(n, m, k, site.dtype),
    # Indices
    MakeSlice=lambda site, *parts: slice(*parts),
    ExtractDiag=lambda site, x: pt.diagonal(x, site.op.offset, site.op.axis1, site.op.axis2),
    FillDiagonal=lambda site, x, value: pt.fill_diagonal(x, value),
    FillDiagonalOffset=lambda site, x, value, offset: pt.fill_diagonal_offset(x, value, offset),
    Nonzero=lambda site, x: pt.nonzero(x),
    MakeList=lambda site, *xs: [xs],
    Choose=lambda site, a, choices: pt.choose(a, choices, site.op.mode),
    UnravelIndex=lambda site, at, shape: pt.unravel_index(at, shape, site.op.order),
    RavelMultiIndex=lambda site, *xs: pt.ravel_multi_index(
        xs[:-1], xs[-1], site.op.mode, site.op.order
    ),
    SortOp=lambda site, x: pt.sort(x, site.op.axis),
    ArgSortOp=lambda site, x: pt.argsort(x, site.op.axis),
    SearchsortedOp=lambda site, x, v, sorter=None: pt.searchsorted(x, v, site.op.side, sorter),
    # Along axes
    Argmax=lambda site, x: pt.argmax(x, _axes(site, x)),
    CumOp=lambda site, x: (pt.cumsum if site.op.mode == "add" else pt.cumprod)(x, site.op.axis),
    Softmax=lambda site, x: pt.softmax(x, _axes(site, x)),
    LogSoftmax=lambda site, x: pt.log_softmax(x, _axes(site, x)),
    LogSumExp=lambda site, x: pt.logsumexp(x, _axes(site, x)),
    # Products
    Dot=lambda site, a, b: pt.dot(a, b),
    Dot22=lambda site, a, b: a @ b,
    BatchedDot=lambda site, a, b: a @ b,
    RFFTOp=lambda site, x, sizes: fft.rfft_op(x, sizes),
    IRFFTOp=lambda site, x, sizes: fft.irfft_op(x, sizes),
    Fourier=lambda site, x, n, axis: (
        NotImplemented if axis.known is None else fourier.fft(x, n, axis)
    ),
    Convolve1d=lambda site, a, b, is_full: signal.convolve1d(a, b, _mode(is_full)),
    Convolve2d=lambda site, a, b, is_full: signal.convolve2d(a, b, _mode(is_full)),
)


@rule("MakeVector")
def _make_vector(site: Site, *xs: Variable) -> Variable:
    return vector_of([cast(x, site.dtype) for x in xs])


@rule("Unique")
def _unique(site: Site, x: Variable) -> Any:
    """PyTensor's inverse is a vector, where NumPy's has the shape of the tensor."""
    op = site.op
    x = pt.ravel(x) if op.axis is None else x
    return pt.unique(x, op.return_index, op.return_inverse, op.return_counts, op.axis)


@rule("Bartlett")
def _bartlett(site: Site, count: Variable) -> Variable:
    positions = iota(as_length(pt.maximum(count, 0)))
    return 1 - abs(2 * positions - (count - 1)) / pt.maximum(count - 1, 1)


@rule("CAReduce", "MaxAndMinCAReduce")
def _reduce(site: Site, x: Variable) -> Any:
    axes, name = _axes(site, x), type(site.op.scalar_op).__name__
    match name:
        case "Add" | "Mul":
            return (pt.sum if name == "Add" else pt.prod)(x, axes, site.dtype)
        case "MulWithoutZeros":
            return pt.prod(pt.switch(pt.eq(x, 0), 1, x), axes, site.dtype) * pt.any(x, axes)
        case "AND" | "OR" if site.dtype == "bool":
            return reduce("and_" if name == "AND" else "or_", cast(x, "bool"), axes)
        case "Maximum" | "Minimum":
            extreme, start = (pt.max, -math.inf) if name == "Maximum" else (pt.min, math.inf)
            return extreme(x, axes, initial=start if getattr(site.op, "initial", False) else None)
    return NotImplemented


def _key(site: Site, indices: Sequence[Any]) -> tuple[Any, ...]:
    """The numbers in an `idx_list` are positions among the node's index inputs."""

    def index(position: int | None) -> Any:
        x = None if position is None else indices[position]
        return x if x is None or x.known is None or x.dtype == "bool" else x.known

    return tuple(
        slice(index(at.start), index(at.stop), index(at.step))
        if isinstance(at, slice)
        else index(at)
        for at in site.op.idx_list
    )


@rule("Subtensor", "AdvancedSubtensor")
def _index(site: Site, x: Variable, *indices: Any) -> Variable:
    key = _key(site, indices)
    if all(isinstance(entry, slice) and entry == slice(None) for entry in key):
        return x
    return x[key[0] if len(key) == 1 else key]


@rule("IncSubtensor", "AdvancedIncSubtensor")
def _update(site: Site, x: Variable, y: Variable, *indices: Any) -> Variable:
    return pt.inc_subtensor(
        x[_key(site, indices)],
        y,
        set_instead_of_inc=site.op.set_instead_of_inc,
        ignore_duplicates=getattr(site.op, "ignore_duplicates", False),
    )


@rule("PermuteRowElements")
def _permute_rows(site: Site, x: Variable, order: Variable) -> Variable:
    return pt.take_along_axis(x, pt.argsort(order) if site.op.inverse else order, -1)


def all_of(conditions: Sequence[Variable]) -> Variable | None:
    """Whether scalar conditions all hold, or `None` if they surely do."""
    doubtful = [cast(x, "bool") for x in conditions if not (isinstance(x, Constant) and x.data)]
    return pt.all(pt.stack(doubtful)) if len(doubtful) > 1 else next(iter(doubtful), None)


@rule("CheckAndRaise")
def _check(site: Site, x: Variable, *conditions: Variable) -> Variable:
    if (ok := all_of(conditions)) is None:
        return x
    if checks_parameters(site.node):
        return pt.switch(ok, x, -math.inf)
    return Check(site.op.exc_type, site.op.msg)(x, ok)


@rule("BatchedDiag")
def _batched_diag(site: Site, x: Variable) -> Variable:
    return pt.switch(pt.eye(as_variable(lengths(x)[-1]), dtype="bool"), x[..., None], 0)
