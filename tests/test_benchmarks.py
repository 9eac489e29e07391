"""The benchmark of operations leaves none out."""

import re

import tensorlib.tensor as pt
from benchmarks.operation_cases import CASES
from tensorlib import linalg, signal
from tensorlib.tensor import introspection, special, variable
from tensorlib.tensor import type as constructors

# These do no work on the elements of a tensor.
UNTIMED = {"broadcast_shape", "constant", "shape", "size"}


def test_every_public_operation_has_a_case():
    timed = {word for case in CASES for word in re.findall(r"(\w+)[(\[]", case.name + "(")}
    timed |= UNTIMED.union(*(x.__all__ for x in (introspection, constructors, variable)))
    for module in pt, special, linalg, signal:
        values = {name: getattr(module, name) for name in module.__all__}
        covered = [value for name, value in values.items() if name in timed]
        missing = [
            name
            for name, value in values.items()
            if not isinstance(value, float | None) and not any(value is x for x in covered)
        ]
        assert missing == []
