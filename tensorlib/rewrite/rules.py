"""How rewrites are written: pure functions from a variable to a better one, or `None`."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from tensorlib.graph.basic import Constant, Variable
from tensorlib.graph.replace import stand_in
from tensorlib.ops.elemwise import Cast, Elemwise
from tensorlib.ops.shape import Broadcast, DimShuffle


class Rule(NamedTuple):
    triggers: tuple[Any, ...]
    function: Callable[..., Variable | None]


def rule(*triggers: Any) -> Callable[[Callable[..., Variable | None]], Rule]:
    """Try `function(out, *inputs)` on the results of these elementwise functions or op classes."""
    return lambda function: Rule(triggers, function)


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

    def apply(self, x: Variable) -> Variable | None:
        """The first replacement that a rule offers, checked to have the type of `x`."""
        candidates = self._by_trigger.get(type(x.op), [])
        if isinstance(x.op, Elemwise):
            candidates = candidates + self._by_trigger.get(x.op, [])
        for _, function in candidates:
            if (new := function(x, *x.args)) is not None:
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
