"""Taking in the parameters of adstock and saturation curves."""

from typing import Any

from tensorlib import dtypes
from tensorlib.errors import ParameterError
from tensorlib.graph.basic import Variable
from tensorlib.ops.control import Check, verbatim
from tensorlib.ops.elemwise import cast, common_dtype
from tensorlib.settings import config
from tensorlib.tensor.arguments import as_operand


def in_one_float(*values: Any) -> list[Variable]:
    """The values in their common float dtype, or in `config.floatX` if none is a float."""
    operands = [*map(as_operand, values)]
    dtype = common_dtype(operands)
    return [cast(x, dtype if dtype in dtypes.FLOATS else config.floatX) for x in operands]


def checked(value: Variable, ok: Variable, requirement: str) -> Variable:
    """`value`, or a `ParameterError` that states the requirement, wherever it is not `ok`."""
    message = f"{requirement}, but {verbatim(value)} is {{}}."
    return Check(ParameterError, message)(value, ok, value)
