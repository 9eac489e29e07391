"""Taking in a user's arrays and labels, and refusing those that would give a wrong answer."""

from collections.abc import Collection, Iterable, Mapping, MappingView, Sequence
from typing import Any

import numpy as np

from tensorlib import dtypes
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import SharedVariable, Variable, as_variable
from tensorlib.graph.elements import first_true
from tensorlib.graph.traversal import ancestors, is_data, toposort
from tensorlib.graph.types import as_array, is_scipy_sparse
from tensorlib.model.joint import Dims, Joint, Known, evaluate, naming
from tensorlib.model.labels import axis_order, describe_labels, label_keys
from tensorlib.ops.control import IfElse
from tensorlib.ops.elemwise import Cast
from tensorlib.ops.indexing import Gather, Scatter
from tensorlib.ops.shape import DimShuffle, Retype

Shapes = Iterable[tuple[str, Dims, Sequence[int | None]]]

_RESIZING = (
    "To change a dim's length, give `set_data` all the data along it and its new coords at once. "
    "A parameter's length is fixed: for new groups, declare another and predict with `new=`."
)


def as_dims(dims: Any) -> Dims:
    names = () if dims is None else (dims,) if isinstance(dims, str) else tuple(dims)
    named = [name for name in names if name is not None]
    if not all(isinstance(name, str) and name not in ("chain", "draw") for name in named):
        raise ValueError(f"dims are strings other than 'chain' and 'draw', or None, unlike {dims}.")
    if len(set(named)) < len(named):
        raise ValueError(f"the dims {names} repeat a name: give the second axis one of its own.")
    return names


def as_coords(coords: Mapping[str, Any] | None) -> dict[str, Any]:
    """A private copy of each dim's labels. A pandas index cannot change, so it stays as it is."""
    result = {}
    for dim, given in (coords or {}).items():
        as_dims([dim])
        result[dim] = given if hasattr(given, "get_loc") else _label_array(given)
        if result[dim].ndim != 1:
            raise ValueError(
                f"The coords of {dim!r} must be a flat list of strings, numbers or dates, "
                f"not {given!r}."
            )
    return result


def _label_array(labels: Any) -> np.ndarray:
    # NumPy would drop the time zone of a polars column.
    if isinstance(labels, MappingView) or getattr(
        getattr(labels, "dtype", None), "time_zone", None
    ):
        labels = list(labels)  # type: ignore[call-overload]
    if isinstance(labels, list | tuple) and any(isinstance(label, tuple) for label in labels):
        return np.fromiter(labels, object)
    return np.array(labels)


def own_dims(value: Any) -> Dims | None:
    """The dims of an `xarray.DataArray`."""
    return tuple(value.dims) if hasattr(value, "coords") and hasattr(value, "dims") else None


def as_data(
    value: Any, dims: Dims, coords: Mapping[str, Any], movable: Collection[str] = ()
) -> tuple[np.ndarray, dict[str, Any]]:
    """`value` as an array with its axes in the order of `dims`, and the labels that it brings.

    An xarray object may bring other labels than `coords` for the `movable` dims.
    """
    labels: dict[Any, Any] = {}
    if (own := own_dims(value)) is not None:
        value = value.transpose(*axis_order(own, dims)) if len(own) == len(dims) else value
        pairs = zip(dims, value.dims, strict=False)
        labels = {dim: value.indexes[its] for dim, its in pairs if dim and its in value.indexes}
        for dim in labels.keys() & coords.keys():
            _check_labels(dim, labels[dim], coords[dim], may_differ=dim in movable)
    else:
        for dim, axis in zip(dims, _table_axes(value), strict=False):
            if dim and dim in coords and axis is not None:
                # Numbers and dates on a table's rows were seldom chosen as labels.
                are_names = all(isinstance(label, str) for label in axis)
                _check_labels(dim, axis, coords[dim], may_differ=not are_names)

    array = _as_numbers(value)
    if dims and len(dims) != array.ndim:
        raise ShapeError(f"the data have shape {array.shape}, which does not fit the dims {dims}.")
    return array, labels


def _table_axes(value: Any) -> list[Any]:
    """The labels along each axis of a pandas or polars object. The rows of polars have none."""
    if hasattr(value, "axes"):
        return value.axes
    return [None, names] if (names := column_names(value)) else []


def _as_numbers(value: Any) -> np.ndarray:
    if is_scipy_sparse(value):  # A sparse matrix stays one, once its indices have been checked.
        return evaluate(as_variable(value), {})
    if hasattr(value, "get_columns"):  # Beside floats, polars would turn dates into numbers.
        for column in value.get_columns():
            _as_numbers(column[:1])
    array = as_array(value)
    if array.dtype == object:  # Mixed or nullable columns.
        import pandas as pd

        words = [x for x in array.flat if isinstance(x, str | bytes)]
        array = np.array(words or np.where(pd.isna(array), np.nan, array).tolist())
        array = array.astype("float64") if array.dtype == object else array
    if array.dtype.kind not in "biufc":
        remedy = (
            "Count days from the first, for example."
            if array.dtype.kind in "mM"
            else "Turn labels into positions with `pandas.factorize` or `numpy.unique`."
        )
        raise TypeError(
            f"data must be numbers, but these are {array.dtype}, such as {array.ravel()[:1]}. "
            + remedy
        )
    return array


def _check_labels(dim: str, given: Any, known: Any, may_differ: bool) -> None:
    """Labels that have none in common with the coords are taken to follow a scheme of their own."""
    theirs, ours = label_keys(given), label_keys(known)
    if theirs == ours or len(theirs) != len(ours):
        return
    if set(theirs) == set(ours):
        row = next(i for i, label in enumerate(theirs) if label != ours[i])
        raise ValueError(
            f"the labels along {dim!r} are in another order than its coords: position {row} is "
            f"{given[row]}, not {known[row]}. Reorder them, or pass a plain NumPy array."
        )
    if not (may_differ or set(theirs).isdisjoint(ours)):
        raise _other_labels(dim, given, known)


def _other_labels(dim: str, given: Any, known: Any) -> ValueError:
    return ValueError(
        f"the labels along {dim!r} are {describe_labels(given)}, but the model has "
        f"{describe_labels(known)}. Select those, pass the new labels as coords, or pass a plain "
        "NumPy array."
    )


def column_names(value: Any) -> list[Any]:
    """Those of a table. Columns that are numbered or dated are a window that may move."""
    names = list(getattr(value, "columns", ()))
    return names if all(isinstance(name, str) for name in names) else []


def _check_columns(theirs: list[Any], ours: list[Any]) -> None:
    """A table with none of the names is taken to follow a scheme of its own."""
    if theirs != ours and len(theirs) == len(ours) and not set(theirs).isdisjoint(ours):
        raise ValueError(
            f"the columns are {theirs}, but the model has {list(map(str, ours))}. "
            "Select those, in that order, or pass a plain NumPy array."
        )


def storage_dtype(array: np.ndarray) -> str:
    """Integers are widened, so that later data need not be as small as the first."""
    if array.dtype.kind in "iu":
        return "int64"
    return "float32" if array.dtype == "float16" else dtypes.canonical(array.dtype)


def converted(array: np.ndarray, variable: Variable) -> np.ndarray:
    """`array` in the type of the data `variable`, provided that no more than rounding is lost."""
    if not variable.type.admits(array.shape):
        raise ShapeError(
            f"the new data have shape {array.shape}, but must fit {variable.type.shape}. An axis "
            "of length 1 is taken to broadcast, and so keeps its length, unless it has a dim."
        )
    if variable.type.is_compound or is_scipy_sparse(array) or array.dtype.kind == "c":
        return variable.type.filter(array, allow_downcast=variable.dtype in dtypes.INEXACT)
    with np.errstate(all="ignore"):
        result = array.astype(variable.dtype, order="C")
    if variable.dtype not in dtypes.FLOATS and (changed := result != array).any():
        raise ValueError(
            f"{describe_first(changed, array)}, which cannot be stored as {variable.dtype}. "
            "Correct it or, if fractions are meant, declare the data with floats."
        )
    return result


def describe_first(flags: np.ndarray, values: np.ndarray) -> str:
    at = first_true(flags)
    place = f"row {at[0]}" if at else "the value"
    place += f", element {list(at)}," if len(at) > 1 else ""
    others = int(flags.sum()) - 1
    return f"{place} is {values[at]}" + (f" (and {others} more are at fault)" if others else "")


def check_observed(values: np.ndarray) -> None:
    if (missing := np.isnan(as_array(values))).any():
        raise ValueError(
            f"{describe_first(missing, values)}, but observations cannot be missing or NaN. "
            "Leave those rows out, or pass an array to `observe` with impute=True."
        )


def agreed_lengths(
    shapes: Shapes, coords: Mapping[str, Any], remedy: str = _RESIZING
) -> dict[str, int]:
    """The length of each dim, on which its coords and all these variables must agree."""
    found = {dim: (len(labels), "the coords") for dim, labels in coords.items()}
    for name, dims, shape in shapes:
        if dims and len(dims) != len(shape):
            raise ShapeError(f"{name!r} has shape {tuple(shape)}, which does not fit dims {dims}.")
        for dim, length in zip(dims, shape, strict=False):
            if dim is None or length is None:
                continue
            expected, source = found.setdefault(dim, (length, repr(name)))
            if length != expected:
                raise ShapeError(
                    f"{name!r} has length {length} along {dim!r}, which has length {expected} in "
                    f"{source}. {remedy}"
                )
    return {dim: length for dim, (length, _) in found.items()}


def settled_shapes(joint: Joint, proposed: Known) -> Shapes:
    """The shapes that fix the dims' lengths, were the `proposed` data in place.

    Observations are left out unless they are proposed: to predict, one changes the other data only.
    """
    outcomes = joint.outcomes
    for name, parameter in joint.parameters.items():
        yield name, joint.dims.get(name, ()), parameter.value.type.shape
    for name, x in joint.data.items():
        if x in proposed or x not in outcomes:
            yield name, joint.dims.get(name, ()), proposed.get(x, x.snapshot()).shape


def dim_lengths(joint: Joint) -> dict[str, int]:
    return agreed_lengths(settled_shapes(joint, {}), joint.coords)


def check_lengths(joint: Joint, arrays: Mapping[str, np.ndarray], leading: int = 0) -> None:
    """Require that the model's dims can label these arrays, after their `leading` axes."""
    shapes = [(name, joint.dims.get(name, ()), x.shape[leading:]) for name, x in arrays.items()]
    agreed_lengths([*settled_shapes(joint, {}), *shapes], joint.coords)


def check_indices(outputs: Sequence[Variable], proposed: Known) -> None:
    """Require that every index which data alone decide is within its axis."""
    branches = {x for x in ancestors(outputs) if isinstance(x.op, IfElse)}  # Those may not be run.
    for node in toposort(outputs, blockers=branches):
        if not isinstance(node.op, Gather | Scatter):
            continue
        x, *indices = node.inputs
        if isinstance(node.op, Scatter):
            indices = indices[1:]  # The values to write come first.
        for axis, index in enumerate(indices):
            length = x.type.shape[axis]
            if length is None and is_data(x):
                length = evaluate(x, proposed).shape[axis]
            if length is not None and is_data(index):
                _check_index(index, x, length, proposed)


def _check_index(index: Variable, x: Variable, length: int, proposed: Known) -> None:
    while isinstance(index.op, DimShuffle | Retype) or (
        isinstance(index.op, Cast) and index.args[0].dtype in dtypes.INTEGERS
    ):
        index = index.args[0]
    # Data that are negative positions are nearly always pandas's code for an unseen category.
    least = 0 if isinstance(index, SharedVariable) else -length
    values = evaluate(index, proposed)
    if (outside := (values < least) | (values >= length)).any():
        raise IndexError(
            f"{describe_first(outside, values)} in the index {index}, which is out of range for "
            f"{x}: positions run from 0 to {length - 1}. A group that the model has not seen needs "
            "a parameter of its own."
        )


def note_replaced(joint: Joint, given: Mapping[str, Any], coords: Mapping[str, Any]) -> None:
    """Remember what `given` data say of their columns, and which observations they leave behind."""
    moved = {dim for name in given for dim in joint.dims.get(name, ())}
    outcomes = joint.outcomes
    for name, x in joint.data.items():
        if name in given:
            joint.left_at.pop(name, None)
            joint.columns[name] = column_names(given[name]) or joint.columns.get(name, [])
        elif x in outcomes:
            old = {d: joint.coords[d] for d in joint.dims.get(name, ()) if d in joint.coords}
            if any(dim in moved and old[dim] is not coords[dim] for dim in old):
                joint.left_at.setdefault(name, old)


def stale_data(joint: Joint) -> set[Variable]:
    """The observations that belong to other labels than their dims have now."""
    return {
        joint.data[name]
        for name, old in joint.left_at.items()
        if name in joint.data
        and any(label_keys(old[d]) != label_keys(joint.coords[d]) for d in old)
    }


def proposal(
    joint: Joint, given: Mapping[str, Any], new_coords: Mapping[str, Any]
) -> tuple[Known, dict[str, Any]]:
    """New data and coords, once all of them have passed every check."""
    fixed = {*new_coords, *(dim for name in joint.parameters for dim in joint.dims.get(name, ()))}
    coords = {**joint.coords, **new_coords}
    proposed: Known = {}
    for name, value in given.items():
        with naming(name):
            dims = joint.dims.get(name, ())
            array, labels = as_data(value, dims, coords, movable=coords.keys() - fixed)
            if (last := dims[-1] if dims else None) not in new_coords:
                for known in (joint.columns.get(name, []), list(coords.get(last or "", ()))):
                    _check_columns(column_names(value), known)
            proposed[joint.data[name]] = converted(array, joint.data[name])
            for dim in labels.keys() & coords.keys() & fixed:
                if label_keys(labels[dim]) != label_keys(coords[dim]):
                    raise _other_labels(dim, labels[dim], coords[dim])
        coords |= labels
        fixed |= labels.keys()  # The other new data must have these labels too.
    shapes = list(settled_shapes(joint, proposed))
    for name, observation in joint.observations.items():
        if not proposed.keys().isdisjoint(ancestors([observation.data])):
            with naming(name):
                check_observed(values := evaluate(observation.data, proposed))
            shapes.append((name, joint.dims.get(name, ()), values.shape))
    agreed_lengths(shapes, coords)
    check_indices([*(t.logp for t in joint.terms.values()), *joint.tracked.values()], proposed)
    return proposed, coords
