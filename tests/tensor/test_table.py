"""Every public operation, in every mode, against NumPy."""

from importlib import import_module

import pytest

import tensorlib.tensor as pt
from tensorlib.tensor import introspection, special, variable
from tensorlib.tensor import type as constructors
from tests.tensor.harness import CHECKS, check_rows, names_used
from tests.tensor.table import GROUPS

# Booleans and integers have no derivatives, and results of varying shape form no batch.
EMPTY = {("logic", "derivatives"), ("integers", "derivatives"), ("ragged", "batched")}


@pytest.mark.parametrize(
    ("group", "check"), [(g, c) for g in GROUPS for c in CHECKS if (g, c) not in EMPTY]
)
def test_rows(group, check, mode):
    check_rows(GROUPS[group], check, mode)


def test_every_public_operation_has_a_row():
    # Complex and special functions have their own tables, and the others hold no operations.
    elsewhere = [
        import_module("tensorlib.tensor.complex"),
        special,
        introspection,
        constructors,
        variable,
    ]
    operations = {name for name in pt.__all__ if not isinstance(getattr(pt, name), float | None)}
    operations -= {name for module in elsewhere for name in module.__all__}
    operations.add("logaddexp")
    assert operations - names_used([row for group in GROUPS.values() for row in group], pt) == set()
