"""What a variable was built from, although its value does not depend on it.

`ones_like(a)` of a scalar is a constant, and so is `grad(3 * a, a)`. A function of either needs no
value for `a`, but a user who gives it one has made no mistake.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from tensorlib.graph.basic import Variable


def built_from(result: Variable, *arguments: Any) -> Variable:
    """`result`, with a note that the user built it from the variables among `arguments`."""
    sources = [x for x in arguments if isinstance(x, Variable) and x is not result]
    if sources:
        vars(result)["_built_from"] = [*vars(result).get("_built_from", ()), *sources]
    return result


def ingredients(
    outputs: Iterable[Variable],
    inputs: Collection[Variable],
    givens: Mapping[Variable, Variable],
) -> set[Variable]:
    """The variables that `outputs` depend on or were built from, as far back as `inputs`."""
    found: set[Variable] = set()
    pending = list(outputs)
    while pending:
        if (x := pending.pop()) not in found:
            found.add(x)
            if x in givens:
                pending.append(givens[x])
            elif x not in inputs:
                pending += [*x.args, *vars(x).get("_built_from", ())]
    return found
