"""How rewrites are written: pure functions from a variable to a better one, or `None`."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from tensorlib.graph.basic import Constant, Variable
from tensorlib.graph.replace import stand_in
from tensorlib.graph.subgraph import merge_key
from tensorlib.ops.composite import Identity
from tensorlib.ops.elemwise import Cast, Elemwise
from tensorlib.ops.scalar import add, mul
from tensorlib.ops.shape import Broadcast, DimShuffle


class Context(NamedTuple):
    """What the engine knows of the variable that a rule is looking at.

    Attributes:
        is_data: Whether a variable depends on data and constants alone.
        exact: Whether a later operation could magnify a change in the last bit, as `floor` does.
    """

    is_data: Callable[[Variable], bool]
    exact: bool


class Rule(NamedTuple):
    triggers: tuple[Any, ...]
    function: Callable[..., Variable | None]
    takes_context: bool


def rule(*triggers: Any) -> Callable[[Callable[..., Variable | None]], Rule]:
    """Try `function(out, *inputs)` on the results of these elementwise functions or op classes.

    A function with a keyword argument `context` is also given the `Context`.
    """
    return lambda function: Rule(
        triggers, function, "context" in inspect.signature(function).parameters
    )


class RuleSet:
    """Rules in the order in which they are tried."""

    def __init__(self, *rules: Rule) -> None:
        self.rules = rules
        self._by_trigger: dict[Any, list[Rule]] = defaultdict(list)
        for each in rules:
            for trigger in each.triggers:
                self._by_trigger[trigger].append(each)

    def __add__(self, other: "RuleSet") -> "RuleSet":
        return RuleSet(*self.rules, *other.rules)

    def apply(self, x: Variable, context: Context) -> Variable | None:
        """The first replacement that a rule offers, checked to have the type of `x`."""
        op, args = x.op, x.args
        candidates = self._by_trigger.get(type(op), [])
        if isinstance(op, Elemwise):
            candidates = candidates + self._by_trigger.get(op, [])
        for _, function, takes_context in candidates:
            new = function(x, *args, context=context) if takes_context else function(x, *args)
            if new is not None:
                if new.dtype != x.dtype or not x.type.admits(new.type.shape):
                    raise AssertionError(f"{function.__name__} turned {x.type} into {new.type}.")
                return stand_in(new, x)
        return None


def number(x: Variable) -> Any:
    """The value that every element of `x` is known to have, or `None`."""
    while isinstance(x.op, Broadcast | DimShuffle) or (
        isinstance(x.op, Cast) and x.dtype == "float64"
    ):
        x = x.args[0]
    return x.data.item() if isinstance(x, Constant) and x.data.size == 1 else None


def is_scalar(x: Variable, value: float) -> bool:
    """Whether `x` is that number, with no axis that could make a result longer."""
    return number(x) == value and all(length == 1 for length in x.type.shape)


def same_expression(first: Variable, second: Variable) -> bool:
    """Whether two variables are one formula, named once or written out twice.

    A variable of differentiation, which is behind an `Identity`, equals only itself.
    """
    pending, seen = [(first, second)], set()
    while pending:
        x, y = pair = pending.pop()
        if x is y or pair in seen:
            continue
        seen.add(pair)
        if not _alike(x, y):
            return False
        operands = list(y.args)
        if x.op in (add, mul) and not all(map(_alike, x.args, operands)):
            operands.reverse()
        pending += zip(x.args, operands, strict=True)
    return True


def _alike(x: Variable, y: Variable) -> bool:
    """Whether two variables are equal, provided that their operands are."""
    if isinstance(x, Constant) and isinstance(y, Constant):
        return merge_key(x) == merge_key(y)
    if not x.owner or isinstance(x.op, Identity):
        return x is y
    return (x.op, x.index, len(x.args)) == (y.op, y.index, len(y.args))
