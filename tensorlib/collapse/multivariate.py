"""Multivariate Gaussian rows: a sum of squares of one linear map of each row's residuals.

Such a sum depends on the matrix of residuals only through its product with its own transpose. So
a few rows with the same product take its place, and the map is applied to those.
"""

from tensorlib.collapse.compression import compress_responses
from tensorlib.collapse.rows import Data, Rowed, RowWise, added, addends, has_rows, unwrapped
from tensorlib.collapse.summaries import Summary
from tensorlib.graph.basic import Variable
from tensorlib.graph.types import TensorType
from tensorlib.ops import scalar as s
from tensorlib.ops.linalg import TriangularSolve
from tensorlib.ops.products import MatMul
from tensorlib.ops.shape import DimShuffle, broadcast, concat, full, length


def sum_of_squared_rows(x: Variable, data: Data) -> tuple[Variable, int] | None:
    """The sum of the squares of the matrix `x`, and how many rows that keeps, if it pays."""
    whole = Rowed(x, -2)
    if not (by_row := RowWise(data, whole)).is_tabular:
        return None
    residuals = whole
    while (operand := _mapped_operand(residuals, by_row)) is not None:
        residuals = operand
    matrix, axis = residuals
    if (matrix.ndim, axis) != (2, -2) or (width := matrix.type.shape[-1]) in (None, 1):
        return None
    if (regression := _as_regression(matrix, width, data)) is None:
        return None
    responses, design, coefficients = regression
    kept = (predictors := coefficients.type.shape[0]) + width  # type: ignore[operator]
    if not by_row.is_short(kept):
        return None
    types = TensorType("float64", (kept, kept)), TensorType("float64", (predictors, width))
    triangle, centre = Summary(compress_responses, types)(design, responses)
    try:
        data[triangle]
    except OverflowError:
        return None
    rows = MatMul()(triangle[:, :predictors], coefficients - centre) + triangle[:, predictors:]
    mapped = RowWise(data, whole, stop=residuals).rebuilt(lambda _: rows, kept)[whole]
    return (mapped**2).sum(), kept


def _mapped_operand(rowed: Rowed, by_row: RowWise) -> Rowed | None:
    """What a value is a linear map of, if that is the same map in every row."""
    x, operands = rowed.value, by_row.steps.get(rowed, [])
    with_rows = [at for at, operand in enumerate(operands) if operand]
    if isinstance(x.op, MatMul) or x.op == s.mul:
        is_linear = len(with_rows) == 1
    elif isinstance(x.op, TriangularSolve):
        is_linear = with_rows == [1]
    else:
        is_view = isinstance(x.op, DimShuffle) or unwrapped(x) is not x
        is_linear = with_rows == [0] and (is_view or x.op in (s.true_div, s.neg))
    return operands[with_rows[0]] if is_linear else None


def _as_regression(x: Variable, width: int, data: Data) -> tuple[Variable, ...] | None:
    """`x` as `responses + design @ coefficients`, of which the first two are data."""
    responses, levels, designs, slopes = [], [(1, full([1, width], 0, x.dtype))], [], []
    for sign, addend in addends(x, data):
        term = unwrapped(addend)
        if not has_rows(term, -2):
            levels.append((sign, term))
        elif term in data:
            responses.append((sign, term))
        elif isinstance(term.op, MatMul) and term.args[0] in data:
            design, slope = term.args
            if (columns := design.type.shape[1] or slope.type.shape[0]) is None:
                return None
            designs.append(design)
            slopes.append(broadcast(slope if sign > 0 else -slope, [columns, width]))
        else:
            return None
    if not responses or x.dtype != "float64":
        return None
    count = length(responses[0][1], 0)
    return (
        broadcast(added(responses), [count, width]),
        concat([full([count, 1], 1, x.dtype), *designs], 1),
        concat([added(levels), *slopes], 0),
    )
