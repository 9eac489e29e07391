"""Which operations must round exactly as they were written.

Multiplying by a reciprocal, regrouping a product or fusing it with a sum changes the last bit of a
result. That is harmless in a term of a log-density. It is not where the result goes on to a jump
or to the edge of a domain: `floor(49 * (1 / 49))` is 0, and a share that was exactly 1 may stop
being a probability. This analysis walks back from such operations and marks all that they rest on.
"""

import math
from collections.abc import Sequence
from enum import IntEnum

from tensorlib import dtypes
from tensorlib.graph.basic import Apply, Variable
from tensorlib.graph.subgraph import inner_graphs
from tensorlib.graph.traversal import toposort
from tensorlib.ops.control import Check
from tensorlib.ops.elemwise import Cast, Elemwise
from tensorlib.ops.indexing import Flip, Gather, Scatter, Slice, SliceUpdate
from tensorlib.ops.linalg import Cholesky, CholeskyAdjoint, TriangularSolve
from tensorlib.ops.products import Convolve, MatMul
from tensorlib.ops.reduce import Cumulative, Reduce
from tensorlib.ops.shape import Broadcast, Concat, Dim, DimShuffle, Reshape, Retype
from tensorlib.rewrite.rules import number


class Need(IntEnum):
    """How much of a value its users rely on."""

    ROUGH = 0  # An error of the size of its operands' rounding does no harm.
    SIGN = 1  # A small relative error does no harm, so its sign and its zeros are kept.
    EXACT = 2  # Every bit.


_VIEWS = Broadcast | DimShuffle | Reshape | Retype | Slice | Flip | Gather | Check
_LINEAR = Cumulative | MatMul | Convolve | Scatter | SliceUpdate | TriangularSolve | CholeskyAdjoint

# These pass a small relative error on as one, and keep zeros.
_KEEP_SIGN = frozenset(
    {"mul", "absorbing_mul", "true_div", "neg", "abs", "switch", "maximum", "minimum"}
    | {"expm1", "tanh", "sinh", "arctan", "arcsinh", "erf"}
)
# These are smooth and positive on the whole line.
_POSITIVE = frozenset({"exp", "exp2", "sigmoid", "softplus", "cosh", "erfc", "erfcx"})
# These are smooth on the whole line, and their zeros move with the operands' rounding.
_CANCELLING = frozenset({"add", "sub", "logaddexp", "sin", "cos", "log_ndtr"})
# These have a pole at zero, and otherwise behave like the last group.
_LOGARITHMIC = frozenset({"log", "log2", "log10", "gammaln", "digamma"})


def exact_nodes(outputs: Sequence[Variable], exact_outputs: bool = False) -> set[Apply]:
    """The nodes behind `outputs` whose rounding no rewrite may change."""
    return _analyse(outputs, Need.EXACT if exact_outputs else Need.ROUGH)[0]


def _analyse(outputs: Sequence[Variable], wanted: Need) -> tuple[set[Apply], dict[Variable, Need]]:
    nodes = toposort(outputs)
    nonnegative = nonnegative_values(nodes)
    needs, exact = dict.fromkeys(outputs, wanted), set()
    for node in reversed(nodes):
        floats = [x for x in node.outputs if x.dtype in dtypes.FLOATS]
        need = max((needs.get(x, Need.ROUGH) for x in floats), default=Need.ROUGH)
        if _needs_every_bit(node, need, nonnegative):
            exact.add(node)
            passed_on = Need.EXACT
        else:
            passed_on = _need_of_operands(node, need, nonnegative)
        for x in node.inputs:
            if x.dtype in dtypes.FLOATS:
                needs[x] = max(needs.get(x, Need.ROUGH), passed_on)
    return exact, needs


def _needs_every_bit(node: Apply, need: Need, nonnegative: set[Variable]) -> bool:
    """Whether the node itself must round as written, given the `need` of its result."""
    op = node.op
    if isinstance(op, Cholesky):
        # Its own rounding amounts to an error in the last bits of the matrix, and is another in
        # each mode, so nothing can rest on those bits.
        return False
    if graphs := inner_graphs(op).values():
        # A loop's results are its next inputs, so what it needs of any input it needs throughout.
        inner = ((graph, _analyse(graph.outputs, Need.ROUGH)[1]) for graph in graphs)
        return need > Need.ROUGH or any(needs.get(x) for g, needs in inner for x in g.inputs)
    if need != Need.SIGN:
        return need == Need.EXACT
    if isinstance(op, Elemwise):
        may_cancel = op.name in _CANCELLING or op.name in _LOGARITHMIC
    else:
        may_cancel = isinstance(op, _LINEAR) or (isinstance(op, Reduce) and op.combiner == "add")
    return may_cancel and node.out not in nonnegative


def _need_of_operands(node: Apply, need: Need, nonnegative: set[Variable]) -> Need:
    """What a node that is free to round otherwise needs of its operands."""
    op = node.op
    if isinstance(op, Elemwise):
        return _need_of_function(op, node.inputs, need, nonnegative)
    if isinstance(op, Cholesky):
        return Need.ROUGH
    if isinstance(op, Cast):
        return need if op.dtype in dtypes.FLOATS else Need.EXACT
    if isinstance(op, _VIEWS | _LINEAR | Concat | Reduce | Dim) or inner_graphs(op):
        return need
    return Need.EXACT


def _need_of_function(
    op: Elemwise, operands: list[Variable], need: Need, nonnegative: set[Variable]
) -> Need:
    if op.name in _KEEP_SIGN or op.name in _CANCELLING:
        return need
    if op.name in _POSITIVE or op.kind == "test":
        return Need.ROUGH
    if op.name in _LOGARITHMIC or op.name in ("sqrt", "sign"):
        return Need.SIGN
    if op.name == "log1p" and operands[0] in nonnegative:
        return Need.SIGN
    if op.name == "pow" and (power := number(operands[1])) is not None:
        return need if power % 1 == 0 else Need.SIGN
    if op.kind == "compare":
        bounds = [bound for x in operands if (bound := number(x)) is not None]
        if any(map(math.isinf, bounds)):
            return Need.ROUGH
        if 0 in bounds:
            return Need.SIGN
    return Need.EXACT


def nonnegative_values(nodes: list[Apply]) -> set[Variable]:
    """The values that cannot be negative, so that a sum of them cannot cancel."""
    found: set[Variable] = set()
    for node in nodes:
        found.update(x for x in node.inputs if not x.owner and (number(x) or 0) > 0)
        op, operands = node.op, node.inputs
        name = op.name if isinstance(op, Elemwise) else None
        if name in ("add", "mul", "true_div"):
            holds = found.issuperset(operands) or (name == "mul" and operands[0] is operands[1])
        elif name == "pow":
            holds = operands[0] in found or number(operands[1]) in (2, 4)
        elif isinstance(op, _VIEWS | Reduce):
            holds = operands[0] in found
        else:
            holds = name in _POSITIVE or name in ("abs", "sqrt")
        if holds:
            found.update(node.outputs)
    return found
