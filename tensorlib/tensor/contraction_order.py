"""The order in which `einsum` multiplies its operands, when some lengths may be unknown."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

# Which operands to multiply in each step, whose product then goes to the end of the list.
Path = Sequence[Sequence[int]]

# What an unknown length is taken to be, for the first path.
_TYPICAL_LENGTH = 32
# Other paths are sought with each unknown length in turn much shorter or longer than the rest.
_SHORT, _MIDDLING, _LONG = 4, 256, 10**5
# No operand is larger than this, and NumPy could not describe a much larger one.
_MAX_ELEMENTS = 2**60
# A choice at run time is compiled for every path and keeps loops from fusing. So a path is added
# only if it cuts the multiplications by this factor, and by more than a few microseconds' worth.
_MIN_FACTOR, _MIN_SAVING, _MAX_PATHS = 2, 10**5, 4


def path_cost(path: Path, inputs: Sequence[str], result: str, sizes: Mapping[str, Any]) -> Any:
    """How many multiplications a path takes. The `sizes` of the labels may be variables."""
    terms, cost = list(inputs), 0
    for step in path:
        labels = dict.fromkeys("".join(terms.pop(at) for at in sorted(step, reverse=True)))
        cost = cost + math.prod(sizes[c] for c in labels)
        terms.append("".join(c for c in labels if c in result + "".join(terms)))
    return cost


def _best_path(inputs: Sequence[str], result: str, sizes: Mapping[str, int]) -> Path:
    operands = [np.broadcast_to(False, [sizes[c] for c in labels]) for labels in inputs]
    formula = f"{','.join(inputs)}->{''.join(c for c in result if c in sizes)}"
    method = "optimal" if len(inputs) < 6 else "greedy"
    return np.einsum_path(formula, *operands, optimize=(method, 2**62))[0][1:]


def candidate_paths(inputs: Sequence[str], result: str, static: Mapping[str, int]) -> list[Path]:
    """A few paths, of which one is near the best whatever the lengths outside `static` are."""
    if len(inputs) < 3:
        return [[range(len(inputs))]]
    known = {c: max(n, 1) for c, n in static.items()}
    unknown = [c for c in dict.fromkeys("".join(inputs)) if c not in static]
    paths = [_best_path(inputs, result, dict.fromkeys(unknown, _TYPICAL_LENGTH) | known)]
    for label, extreme in itertools.product(unknown, [_SHORT, _LONG]):
        sizes = dict.fromkeys(unknown, _MIDDLING) | {label: extreme} | known
        if any(math.prod(sizes[c] for c in labels) > _MAX_ELEMENTS for labels in inputs):
            continue
        best = _best_path(inputs, result, sizes)
        needed, *others = (path_cost(path, inputs, result, sizes) for path in [best, *paths])
        if min(others) > _MIN_FACTOR * needed + _MIN_SAVING:
            paths.append(best)
    return paths[:_MAX_PATHS]
