"""Finding where a zero in the data makes an infinity that a later function brings back.

At a dose of zero, `1 / (1 + (half / dose) ** slope)` is 0 for every `half` and `slope`, so its
gradient is 0. The chain rule multiplies that zero by infinite slopes and gets NaN, unless reverse
mode is told to let the zero absorb them. That costs a comparison for each product, so it is done
only behind the functions that are found here.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tensorlib.graph.basic import Apply, Constant, Variable
from tensorlib.ops.composite import Identity
from tensorlib.ops.elemwise import Elemwise

# Their slopes vanish at one infinity or at both.
_LEVELLING = frozenset(
    {"exp", "exp2", "expm1", "sigmoid", "softplus", "logaddexp", "log1mexp", "tanh", "arctan"}
    | {"erf", "erfc", "log_ndtr"}
)
_KEEP_ZERO = frozenset({"neg", "abs", "sqrt", "pow", "true_div", "expm1", "log1p", "tanh"})
_LOGARITHMS = frozenset({"log", "log2", "log10"})


@dataclass(frozen=True, eq=False, repr=False)
class MayBeInfinite(Identity):
    """Marks an input that was computed elsewhere, by a formula with a pole."""


def infinite_values(nodes: Sequence[Apply]) -> set[Variable]:
    """The values in a graph of data alone that a zero in the data may make infinite."""
    return _trace(nodes, ())[1]


def levelling_nodes(nodes: Sequence[Apply], active: Collection[Variable]) -> set[Apply]:
    """The nodes that may turn such an infinity into a finite value with a slope of zero.

    `active` holds the variables that depend on those of differentiation; the others are data.
    """
    return _trace(nodes, active)[0]


def _trace(
    nodes: Sequence[Apply], active: Collection[Variable]
) -> tuple[set[Apply], set[Variable]]:
    held_at_zero: set[Variable] = set()
    infinite: set[Variable] = set()
    found = set()

    def may_be_zero(x: Variable) -> bool:
        return x in held_at_zero if x in active else _scalar(x) in (None, 0)

    for node in nodes:
        if not node.inputs:
            continue
        first, last = node.inputs[0], node.inputs[-1]
        name = node.op.name if isinstance(node.op, Elemwise) else None
        may_invert = name == "true_div" or (name == "pow" and (_scalar(last) or 0) <= 0)
        inverted = last if name == "true_div" else first
        if not infinite.isdisjoint(node.inputs):
            infinite.update(node.outputs)
            if name in _LEVELLING or (may_invert and inverted in infinite):
                found.add(node)
        has_pole = (may_invert or name in _LOGARITHMS) and may_be_zero(inverted)
        if has_pole or isinstance(node.op, MayBeInfinite):
            infinite.add(node.out)
        if name in _KEEP_ZERO:
            is_held = may_be_zero(first)
        elif name == "add":
            is_held = all(map(may_be_zero, node.inputs))
        else:
            factors = [x for x in node.inputs if x.dtype.startswith("float")]
            is_held = name in ("mul", None) and any(map(may_be_zero, factors))
        if is_held:
            held_at_zero.update(node.outputs)
    return found, infinite


def _scalar(x: Variable) -> float | None:
    """The value of a constant of one element, perhaps behind a cast or a new axis."""
    while len(x.args) == 1 and not isinstance(x.op, Elemwise):
        x = x.args[0]
    return x.data.item() if isinstance(x, Constant) and x.data.size == 1 else None
